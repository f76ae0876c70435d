"""Against the real libraries: torch, IPython, Lightning, the Trainer, and wandb offline."""

import json
from importlib.util import find_spec

import pytest

import labbook

pytestmark = pytest.mark.slow


def needs(*packages):
    absent = [name for name in packages if find_spec(name) is None]
    return pytest.mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


def test_under_torchrun_only_rank_0_records(write, launch, shown):
    name = write("""
        import os, labbook
        labbook.init(project="ddp", config={"lr": 1})
        from torch.utils.data import DataLoader
        loader = DataLoader(range(4), num_workers=1, multiprocessing_context="fork")
        for _ in range(2):
            for batch in loader:
                labbook.log({"rank": int(os.environ["RANK"]), "x": batch * labbook.config.lr})
    """)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    process = launch(*torchrun, "--nproc-per-node", 2, name)
    assert process.wait() == 0, process.communicate()
    (run,) = shown()
    assert (run["status"], run["results"]) == ("done", {"rank": 0, "x": 3})
    assert len(run["curves"]["x"]) == 8


@needs("IPython")
def test_a_notebook(script, shown):
    script("""
        from IPython.core.interactiveshell import InteractiveShell
        cell = InteractiveShell.instance().run_cell
        train = "import labbook; labbook.init(project='nb'); labbook.log({'loss': 1.0})"
        cell(train)
        cell(train + "; 1 / 0")
        cell(train)
        cell("a_typo_in_another_cell")
        cell(train + "; raise KeyboardInterrupt")
        cell("labbook.log({'accuracy': 0.5})")
    """)
    assert [run["status"] for run in shown()] == ["done", "failed", "done", "done"]


@needs("IPython")
def test_a_notebook_sweeps_a_function_and_notices_an_edit(script, shown):
    script("""
        from IPython.core.interactiveshell import InteractiveShell
        cell = InteractiveShell.instance().run_cell
        for number in (1, 2):
            cell(f"def train(x: int): return dict(y={number} * x)")
            cell(f"import labbook; labbook.sweep(train, x={number})").raise_error()
    """)
    first, second = shown()
    assert (first["backend"], second["results"]) == ("notebook_train", {"y": 4})
    assert None is not first["code"] != second["code"]


@needs("omegaconf")
def test_a_hydra_config(shown):
    from omegaconf import OmegaConf

    config = OmegaConf.create({"opt": {"lr": 0.1, "betas": [0.9, 0.99]}, "lr": "${opt.lr}"})
    labbook.init(config=config).finish()
    assert shown()[0]["params"] == {"opt.lr": 0.1, "opt.betas": [0.9, 0.99], "lr": 0.1}


@needs("lightning")
def test_the_lightning_logger(script, shown):
    stderr = script("""
        import contextlib, lightning, torch
        from labbook.tracking.lightning import LabbookLogger

        class Model(lightning.LightningModule):
            def __init__(self, lr, crash):
                super().__init__()
                self.save_hyperparameters()
                self.weight = torch.nn.Parameter(torch.ones(()))

            def training_step(self, batch):
                assert not (self.hparams.crash and self.global_step == 3)
                self.log("train/loss", self.weight**2)
                return self.weight**2

            def validation_step(self, batch):
                self.log("val/weight", self.weight)

            def test_step(self, batch):
                self.log("test/weight", self.weight)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), self.hparams.lr)

        data = torch.utils.data.DataLoader(torch.zeros(2))
        for crash in (False, True, False):
            logger = LabbookLogger(project="lit", group="lr")
            trainer = lightning.Trainer(logger=logger, max_epochs=2, log_every_n_steps=1)
            with contextlib.suppress(AssertionError):
                trainer.fit(model := Model(0.25, crash), data, data)
                trainer.test(model, data)
    """)
    first, crashed, last = shown()
    assert [run["status"] for run in (first, crashed, last)] == ["done", "failed", "done"]
    assert (last["params"], last["sweeps"]) == ({"lr": 0.25, "crash": False}, ["lr"])
    # Each step halves the weight.
    assert first["curves"]["train/loss"] == [[step, 0.25**step] for step in range(4)]
    assert first["results"]["val/weight"] == first["results"]["test/weight"] == 1 / 16
    assert "went back" not in stderr


@needs("lightning")
def test_lightning_under_ddp_spawn_has_one_run(script, shown):
    source = """
        import lightning, torch
        from labbook.tracking.lightning import LabbookLogger

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(()))

            def training_step(self, batch):
                self.log("rank", float(self.global_rank))
                return self.weight**2

            def test_step(self, batch):
                self.log("tested", 1.0)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        if __name__ == "__main__":
            trainer = lightning.Trainer(
                logger=LabbookLogger(project="lit"), max_epochs=1, log_every_n_steps=1,
                accelerator="cpu", devices=2, strategy="ddp_spawn",
            )
            trainer.fit(model := Model(), data := torch.utils.data.DataLoader(torch.zeros(4)))
            trainer.test(model, data)
    """
    script(source, GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")
    (run,) = shown()
    assert (run["status"], run["curves"]["rank"]) == ("done", [[0, 0], [1, 0]])
    assert run["results"]["tested"] == 1


@needs("transformers", "accelerate")
def test_the_trainer_callback(script, shown, folder):
    script(
        """
        import json, torch
        from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
        from labbook.tracking.huggingface import LabbookCallback

        data = [{"input_ids": torch.arange(4), "labels": torch.arange(4)}] * 4
        for seed in (1, 2):
            model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1))
            args = TrainingArguments(
                f"out-{seed}", max_steps=3, logging_steps=1, seed=seed, report_to=[], use_cpu=True,
                save_strategy="no",
            )
            callbacks = [LabbookCallback(project="lm", config={"width": 4})]
            trainer = Trainer(model, args, train_dataset=data, callbacks=callbacks)
            trainer.train()
            trainer.evaluate(data)
        json.dump(trainer.state.log_history, open("history.json", "w"))
    """,
        HF_HUB_OFFLINE=1,
    )
    first, second = shown()
    history = json.loads((folder / "history.json").read_text())
    assert second["curves"]["loss"] == [[row["step"], row["loss"]] for row in history[:3]]
    assert (second["status"], second["results"]["eval_loss"]) == ("done", history[-1]["eval_loss"])
    differing = {name for name, value in first["params"].items() if second["params"][name] != value}
    assert (differing, first["params"]["width"]) == ({"seed"}, 4)


WANDB_SCRIPT = """
    import argparse
    import numpy as np
    import wandb

    def train(args):
        run = wandb.init(project="ridge", group="wd", config=args, tags=["demo"], notes="Why")
        wandb.config.update({"model": {"width": 20}})
        wandb.define_metric("val/error", summary="min")
        draw = np.random.default_rng(wandb.config.seed)
        x, held = draw.normal(size=(2, 15, wandb.config.model["width"]))
        y, w = x[:, 0] + draw.normal(size=15), np.zeros(20)
        for epoch in range(20):
            w -= 0.05 * (x.T @ (x @ w - y) / 15 + args.wd * w)
            wandb.log({"train/loss": np.mean((x @ w - y) ** 2)}, commit=False)
            wandb.log({"val/error": np.mean((held @ w - held[:, 0]) ** 2), "w": {"top": w.max()}})
        wandb.log({"weights": wandb.Histogram(w)})
        wandb.log({"late": 1}, step=100)
        run.summary["norm"] = np.linalg.norm(w)
        wandb.finish()

    for wd in (0.0, 10.0):
        for seed in range(5):
            train(argparse.Namespace(wd=wd, seed=seed))
"""


@needs("wandb")
def test_a_wandb_script_gives_the_same_live_and_imported(script, cli, shown, folder):
    script(WANDB_SCRIPT.replace("import wandb", "import labbook as wandb"))
    test = ("stats", "mannwhitney", "--metric", "norm", "--by", "wd", "--json")
    (live,) = cli(*test).json
    assert live["p"] == pytest.approx(2 / 252)  # 5 v 5, wholly apart
    cli("report")
    assert "val/error" in (folder / "report.html").read_text()
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": folder}
    script(WANDB_SCRIPT, **offline)
    cli("import", "wandb", "--db", "imported.db")
    assert cli(*test, "--db", "imported.db").json[0]["p"] == live["p"]
    keys = ("backend", "sweeps", "status", "params", "curves", "results", "tags")
    for ours, theirs in zip(shown(), shown("--db", "imported.db"), strict=True):
        assert {key: ours[key] for key in keys} == {key: theirs[key] for key in keys}
