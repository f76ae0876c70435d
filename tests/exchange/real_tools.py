"""Has the real tools log made-up trainings, offline: `python real_tools.py TOOL`, in a folder."""

import math
import os
import random
import sys
import time

OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_SILENT": "true",
    "WANDB_USER_EMAIL": "someone@example.org",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "DO_NOT_TRACK": "true",
    "HF_HUB_OFFLINE": "1",
    "KERAS_BACKEND": "torch",
    "LOGNAME": "someone",
}

GRID = [{"opt": {"lr": lr}, "seed": seed} for lr in (0.1, 0.01) for seed in range(5)]


def training(config):
    """Three steps of values that float32 holds exactly, as TensorBoard needs."""
    draw = random.Random(repr(config))
    for step in range(3):
        accuracy = draw.randrange(400) + (300 if config["opt"]["lr"] == 0.1 else 0)
        yield step, {"loss": 2.0**-step, "val/acc": accuracy / 1024}


def log_grid(wandb):
    for config in GRID:
        run = wandb.init(project="cnn", group="lr", config=config)
        for step, values in training(config):
            run.log(values, step=step)
        run.finish()


def labbook():
    import labbook as wandb

    log_grid(wandb)


def wandb():
    import wandb

    log_grid(wandb)


def wandb_traps():
    import wandb

    config = {"acc": "top1", "epochs": 50, "data": "/home/someone/cifar", "long": "x" * 70_000}
    run = wandb.init(project="my traps", name="crash", tags=["a", "b"], notes="why", config=config)
    run.config.update({"late": 1})
    for epoch in range(2):
        run.log({"acc": epoch / 2, "val": {"loss": 1.0}, "h": wandb.Histogram([1, 2]), "t": "text"})
    run.summary["best"] = 0.75
    run.finish(exit_code=1)
    with wandb.init(project="my traps", name="nan") as run:
        run.log({"nll": 1.0, "acc": 0.5})
        run.log({"nll": math.nan, "acc": 0.25})
        run.summary["acc"] = 0.5
    with wandb.init(project="my traps", name="best") as run:
        run.define_metric("acc", summary="max")
        run.log({"acc": 0.75})
        run.log({"acc": 0.25})


def tensorboard():
    from torch.utils.tensorboard import SummaryWriter

    for number, config in enumerate(GRID):
        with SummaryWriter(f"runs/{number}") as writer:
            for step, values in training(config):
                for name, value in values.items():
                    writer.add_scalar(name, value, step, new_style=number % 2 == 0)
            writer.add_hparams({"opt.lr": config["opt"]["lr"], "seed": config["seed"]}, values)


def mlflow(uri="mlruns"):
    import mlflow

    mlflow.set_tracking_uri(uri)
    mlflow.set_experiment("cnn")
    for config in GRID:
        with mlflow.start_run():
            mlflow.log_params({"opt.lr": config["opt"]["lr"], "seed": config["seed"]})
            for step, values in training(config):
                mlflow.log_metrics(values, step=step)
    mlflow.set_experiment("traps")
    with mlflow.start_run(run_name="empty"):
        pass
    with mlflow.start_run(run_name="deleted") as deleted:
        mlflow.log_metric("acc", 1.0)
    mlflow.delete_run(deleted.info.run_id)
    tags = {"stage": "pilot", "owner": "someone"}
    mlflow.start_run(run_name="typed", description="why", tags=tags)
    mlflow.log_params({"on": True, "k": None, "sizes": [1, 2], "code": "007", "lr": 1e-5})
    for value in (0.25, 0.75, 0.5):
        mlflow.log_metric("acc", value)
        time.sleep(0.002)  # only the time orders points that have no step
    mlflow.end_run("FAILED")
    with mlflow.start_run(run_name="search"), mlflow.start_run(run_name="inf", nested=True):
        mlflow.log_metric("loss", 1.0, step=0)
        mlflow.log_metric("loss", math.inf, step=1)


def mlflow_db():
    mlflow("sqlite:///mlflow.db")


def lightning():
    import lightning
    import torch
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    class Model(lightning.LightningModule):
        def __init__(self, lr, seed, dtype=torch.float32, shape=(1, 2)):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            self.log("train_loss", 1 / (1 + self.global_step))
            return self.layer(batch).sum()

        def validation_step(self, batch):
            self.log("val_acc", self.current_epoch / 4)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.hparams.lr)

    data = torch.utils.data.DataLoader(torch.ones(2, 1))
    for logger in (CSVLogger("csv"), TensorBoardLogger("events")):
        quiet = {"enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(logger=logger, max_epochs=2, log_every_n_steps=1, **quiet)
        trainer.fit(Model(0.1, 0), data, data)


def hydra():
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.core.hydra_config import HydraConfig
    from torch.utils.tensorboard import SummaryWriter

    defaults = {"opt": {"lr": 1.0}, "seed": 0, "out": "${hydra:runtime.output_dir}"}
    ConfigStore.instance().store("config", defaults)

    @hydra.main(version_base=None, config_name="config")
    def train(config):
        with SummaryWriter(f"{HydraConfig.get().runtime.output_dir}/tb/version_0") as writer:
            writer.add_scalar("acc", config.opt.lr + config.seed, 0)

    sys.argv[1:] = ["--multirun", "opt.lr=0.5,0.25", "seed=0,1"]
    train()


def keras():
    import keras
    import numpy as np

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    data, log = (np.ones((4, 1)), np.ones(4)), keras.callbacks.CSVLogger("training.log")
    model.fit(*data, epochs=4, validation_data=data, validation_freq=2, callbacks=[log], verbose=0)


def trainer():
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": (super().forward(x) - labels).square().mean()}

    data = [{"x": torch.ones(1), "labels": torch.ones(1)} for _ in range(16)]
    for lr in (0.1, 0.01):
        every = {"logging_steps": 1, "save_steps": 2, "eval_strategy": "epoch"}
        arguments = TrainingArguments(f"out/{lr}", learning_rate=lr, num_train_epochs=2, **every)
        Trainer(Model(1, 1), arguments, train_dataset=data, eval_dataset=data).train()


if __name__ == "__main__":
    os.environ.update(OFFLINE)
    globals()[sys.argv[1]]()
