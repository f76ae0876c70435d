"""Folders that the real tools write, offline."""

import math
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from scipy.stats import mannwhitneyu

from exchange.real_tools import GRID, training

pytestmark = pytest.mark.slow
NEEDS = {"wandb_traps": "wandb", "mlflow_db": "mlflow", "trainer": "transformers"}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The folder in which one of `real_tools` has run."""
    root = tmp_path_factory.mktemp("tools")

    def call(tool):
        if not (root / tool).exists():
            package = NEEDS.get(tool, tool)
            if find_spec(package) is None:
                pytest.skip(f"needs {package}")
            (root / tool).mkdir()
            script = Path(__file__).with_name("real_tools.py")
            variables = os.environ | {"LABBOOK_DB": str(root / tool / "labbook.db")}
            subprocess.run(
                [sys.executable, script, tool], cwd=root / tool, env=variables, check=True
            )
        return root / tool

    return call


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("tool", ["wandb", "tensorboard", "mlflow", "mlflow_db", "labbook"])
def test_the_same_runs_give_the_same_test_from_each_tracker(cli, written, compare, tool):
    folder = written(tool)
    if tool == "labbook":
        cli("merge", folder / "labbook.db")
    else:
        before = snapshot(folder)
        cli("import", folder)
        assert "0 added, 0 updated" in cli("import", folder).stdout
        assert snapshot(folder) == before
    last = [list(training(config))[-1][1]["val/acc"] for config in GRID]
    assert compare("val/acc", "opt.lr") == (
        [5, 5],
        pytest.approx(mannwhitneyu(last[:5], last[5:])[1]),
    )
    listed = cli("export", "--where", "seed >= 0", "--json").json
    assert [run["params"] for run in listed] == [
        {"opt.lr": config["opt"]["lr"], "seed": config["seed"]} for config in GRID
    ]
    assert [run["curves"]["val/acc"] for run in listed] == [
        [[step, values["val/acc"]] for step, values in training(config)] for config in GRID
    ]


def test_wandb(cli, written, runs, book):
    cli("import", written("wandb_traps"))
    crash, nan, best = runs()
    assert (crash.backend, crash.name, crash.status) == ("my-traps", "crash", "failed")
    assert (crash.tags, crash.notes) == (["a", "b"], ["why"])
    assert (crash.params["acc"], crash.params["late"], len(crash.params["long"])) == (
        "top1",
        1,
        70_000,
    )
    assert crash.results == {"acc": 0.5, "val.loss": 1, "best": 0.75}
    assert (nan.status, nan.results["acc"]) == ("diverged", 0.5)
    assert best.results["acc.max"] == 0.75
    assert b"someone" not in book.path.read_bytes()


def test_a_wandb_run_that_is_still_going_is_updated_later(cli, written, runs):
    shutil.copytree(min(written("wandb").glob("wandb/offline-*")), "run", symlinks=True)
    [path] = Path("run").glob("*.wandb")
    whole = path.read_bytes()
    path.write_bytes(whole[:-10])
    assert "cut off" in cli("import", "run").stderr
    assert [run.status for run in runs()] == ["interrupted"]
    path.write_bytes(whole)
    cli("import", path)
    assert [run.status for run in runs()] == ["done"]


@pytest.mark.parametrize("tool", ["mlflow", "mlflow_db"])
def test_mlflow(cli, written, runs, book, tool):
    shutil.copytree(written(tool), "copy")
    for folder in Path("copy").glob("mlruns/*/*/artifacts"):
        folder.rmdir()  # as git would
    cli("import", "copy")
    found = {run.name: run for run in runs() if run.backend == "traps"}
    assert sorted(found) == ["empty", "inf", "search", "typed"]
    typed = found["typed"]
    assert typed.params == {"on": True, "k": None, "sizes": [1, 2], "code": "007", "lr": 1e-5}
    assert (typed.status, typed.tags, typed.notes) == ("failed", ["stage=pilot"], ["why"])
    assert typed.curves == {"acc": [(0, 0.25), (1, 0.75), (2, 0.5)]}
    assert (found["inf"].results, found["inf"].status) == ({"loss": math.inf}, "diverged")
    assert found["inf"].sweeps == ["search"]
    assert b"someone" not in book.path.read_bytes()


def test_lightning_with_two_loggers_is_one_run(cli, written, runs):
    cli("import", written("lightning"))
    [run] = runs()
    assert {"lr": 0.1, "seed": 0, "shape": [1, 2]}.items() <= run.params.items()
    assert run.results == {"epoch": 1, "train_loss": 0.25, "val_acc": 0.25}


def test_hydra(cli, written, runs):
    cli("import", written("hydra"))
    found = [(run.params["opt.lr"] + run.params["seed"], run.results["acc"]) for run in runs()]
    assert found == [(value, value) for value in (0.5, 1.5, 0.25, 1.25)]


def test_keras(cli, written, runs):
    cli("import", written("keras"))
    [run] = runs()
    assert [step for step, _ in run.curves["val_loss"]] == [1, 3]
    assert len(run.curves["loss"]) == 4


def test_the_hugging_face_trainer(cli, written, runs):
    cli("import", written("trainer"))
    assert [run.params["learning_rate"] for run in runs()] == [0.1, 0.01]
    assert [(run.status, len(run.curves["loss"])) for run in runs()] == [("done", 4)] * 2
    assert runs()[0].params["lr_scheduler_type"] == "linear"


@pytest.fixture
def events():
    """Write one event file into a folder, and return its path."""
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    def call(folder, points, tag="loss"):
        before = set(Path().rglob("*tfevents*"))
        with SummaryWriter(folder) as writer:
            writer.add_scalar("hp_metric", -1, 0)
            for step, value in points:
                writer.add_scalar(tag, value, step)
        [path] = set(Path().rglob("*tfevents*")) - before
        return path

    return call


def test_tensorboard_resumes_restarts_and_bad_ends(cli, events, runs):
    events("runs/resumed", [(0, 9), (1, 8), (2, 7), (3, 6)])
    events("runs/resumed", [(2, 5)])
    events("runs/twice", [(0, 4), (1, 3)])
    events("runs/twice", [(0, 2), (1, 1)])
    events("runs/none", [])
    events("runs/nan", [(0, 1), (1, math.nan)], "Loss/train")
    path = events("runs/cut", [(0, 2), (1, 1)])
    path.write_bytes(path.read_bytes()[:-3])
    cli("import", "runs")
    resumed, first, second, nan, cut = runs()
    assert resumed.curves == {"loss": [(0, 9), (1, 8), (2, 5)]}
    assert (first.results, second.results) == ({"loss": 3}, {"loss": 1})
    assert (nan.status, cut.status, cut.results) == ("diverged", "interrupted", {"loss": 2})


def test_tensorboard_subfolders_and_host_names(cli, events, runs, book, monkeypatch):
    from torch.utils.tensorboard import SummaryWriter

    monkeypatch.setattr("socket.gethostname", lambda: "someone.example.org")
    events("runs/keras/train", [(0, 2)])
    events("runs/keras/validation", [(0, 3)])
    with SummaryWriter(comment="_lr0.1") as writer:
        writer.add_scalars("loss", {"a": 1, "b": 2}, 0)
    with SummaryWriter("runs/search") as writer:
        for lr in (1, 2):
            writer.add_hparams({"lr": lr}, {"acc": lr / 4})
    cli("import", "runs")
    keras, default, *search = runs()
    assert keras.results == {"train/loss": 2, "validation/loss": 3}
    assert (default.params, default.results) == ({"lr": 0.1}, {"loss/a": 1, "loss/b": 2})
    assert [(run.params["lr"], run.results["acc"]) for run in search] == [(1, 0.25), (2, 0.5)]
    assert b"someone" not in book.path.read_bytes()
