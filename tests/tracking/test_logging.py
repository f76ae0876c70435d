"""`labbook.init` and the rest of what a script calls, in this process."""

import argparse
import copy
import math
import pickle
import random
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest

import labbook
from labbook.errors import BookError, UsageError


def test_a_run_has_its_settings_curves_and_results(shown):
    with labbook.init(project="cnn", group="lr", config={"lr": 0.1, "seed": 0}) as run:
        for step in range(3):
            run.log({"loss": 1 / (1 + step), "accuracy": step}, step=step)
        run.summary["accuracy"] = 0.93
        run.summary["verdict"] = "fine"
        run.log({"accuracy": 7}, step=3)
        assert (run.summary["loss"], run.summary.accuracy) == (1 / 3, 0.93)
    (stored,) = shown()
    assert (stored["id"], stored["backend"], stored["sweeps"]) == (run.id, "cnn", ["lr"])
    assert (stored["status"], stored["params"]) == ("done", {"lr": 0.1, "seed": 0})
    assert stored["curves"]["loss"] == [[0, 1], [1, 0.5], [2, 1 / 3]]
    assert stored["results"] == {"loss": 1 / 3, "accuracy": 0.93}
    assert stored["notes"] == {"verdict": "fine"} and stored["cost"]["wall_seconds"] > 0
    with pytest.raises(UsageError, match="has finished"):
        run.log({"loss": 0.0})


def test_steps_count_as_wandb_documents(shown):
    labbook.init()
    labbook.log({"a": 0})
    labbook.log({"a": 1}, commit=False)
    labbook.log({"b": 1})
    labbook.log({"a": 10}, step=10)
    labbook.log({"b": 10})
    labbook.log({"a": 11})
    labbook.finish()
    assert shown()[0]["curves"] == {
        "a": [[0, 0], [1, 1], [10, 10], [11, 11]],
        "b": [[1, 1], [10, 10]],
    }


def test_any_order_of_points_gives_what_a_dict_would(shown):
    draw, expected = random.Random(0), {}
    with labbook.init() as run:
        for _ in range(3000):
            name, step, value = draw.choice("abc"), draw.randrange(900), draw.random()
            run.log({name: value}, step=step)
            expected.setdefault(name, {})[step] = value
    (stored,) = shown()
    assert {name: dict(points) for name, points in stored["curves"].items()} == expected
    assert stored["results"] == {name: points[max(points)] for name, points in expected.items()}


def test_tensors_and_nested_dicts_are_values(shown, recwarn):
    import torch

    with labbook.init() as run:
        loss = torch.tensor([2.0], requires_grad=True) * 2
        run.log({"loss": loss, "val": {"acc": np.float32(0.5), "n": np.array([3])}, "ok": True})
        run.summary.update({"best": {"acc": torch.tensor(0.25)}})
    assert shown()[0]["results"] == {
        "loss": 4,
        "val.acc": 0.5,
        "val.n": 3,
        "ok": 1,
        "best.acc": 0.25,
    }
    assert not recwarn


@dataclass
class AsDataclass:
    lr: float
    opt: dict


class AsClass:
    lr = 0.1

    def __init__(self):
        self.opt = {"wd": 2}

    def method(self):
        return self


@pytest.mark.parametrize(
    "config",
    [
        {"lr": 0.1, "opt": {"wd": 2}},
        argparse.Namespace(lr=0.1, opt=argparse.Namespace(wd=2)),
        AsDataclass(0.1, {"wd": 2}),
        AsClass(),
        "config.yaml",
    ],
    ids=type,
)
def test_a_config_comes_in_any_form(shown, write, config):
    write("lr:\n  value: 0.1\nopt:\n  wd: 2\n", "config.yaml")
    labbook.init(config=config)
    assert labbook.config.lr == labbook.config["lr"] == 0.1
    labbook.finish()
    assert shown()[0]["params"] == {"lr": 0.1, "opt.wd": 2}


def test_a_config_may_change_until_the_end(shown):
    labbook.config.early = 1
    run = labbook.init(
        config={"opt": {"wd": 0}, "secret_sauce": 1}, config_exclude_keys=["secret_sauce"]
    )
    labbook.config.update(argparse.Namespace(lr=0.1), allow_val_change=True)
    labbook.config = {"assigned": 2}
    labbook.config.setdefaults({"lr": 9, "depth": 3})
    run.config["opt"]["wd"] = 5
    for duplicate in (copy.deepcopy(run.config), pickle.loads(pickle.dumps(run.config))):
        duplicate.lr = 7
    labbook.finish()
    assert shown()[0]["params"] == {"early": 1, "opt.wd": 5, "lr": 0.1, "assigned": 2, "depth": 3}


@pytest.mark.parametrize("kind", [dict, argparse.Namespace])
def test_a_loop_may_reuse_one_config(shown, kind):
    inner = kind()
    for lr in (1, 2):
        (inner if kind is dict else vars(inner))["lr"] = lr
        labbook.init(config={"opt": inner})
    labbook.finish()
    assert [run["params"] for run in shown()] == [{"opt.lr": 1}, {"opt.lr": 2}]


def test_names_tags_and_notes(shown):
    run = labbook.init(name="first", tags=["a", "b"], notes="why")
    run.name = "second"
    run.tags = (*run.tags[1:], "c")
    assert labbook.run is run
    labbook.finish()
    (stored,) = shown()
    assert (stored["name"], stored["tags"], labbook.run) == ("second", ["b", "c"], None)
    assert [note["text"] for note in stored["user_notes"]] == ["why"]


def test_what_is_not_kept_is_named_once(shown, capsys):
    labbook.login(key="unused")
    run = labbook.init(entity="team", settings=labbook.Settings(silent=True), sync_tensorboard=True)
    for _ in range(3):
        labbook.watch(object(), log="all")
        table = labbook.Table(columns=["a"])
        table.add_data(1)
        artifact = labbook.Artifact("model", type="model")
        artifact.add_file("absent.pt")
        run.log_artifact(artifact).wait()
        labbook.save("absent.pt")
        labbook.log({"x": 1, "image": labbook.Image(None), "text": "a", "all": np.ones(2)})
        labbook.log({"matrix": labbook.plot.confusion_matrix(), "table": table, "none": None})
    labbook.finish()
    said = capsys.readouterr().err
    for name in ("watch", "Table", "Image", '"text"', '"all"', "Files", "sync_tensorboard"):
        assert said.count(name) == 1, name
    assert shown()[0]["results"] == {"x": 1}
    with pytest.raises(AttributeError, match=r"labbook\.open"):
        labbook.Api()


def test_define_metric_adds_results(shown):
    with labbook.init() as run:
        run.log({"val/acc": 0.9})
        run.define_metric("val/*", summary="max,mean")
        for value in (0.3, math.nan, 0.6):
            run.log({"val/acc": value})
    expected = {"val/acc": 0.6, "val/acc.max": 0.9, "val/acc.mean": 0.6}
    assert shown()[0]["results"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "values", "status"),
    [
        ("train/loss", [1, math.nan], "diverged"),
        ("val_loss", [1, math.inf], "diverged"),
        ("Loss", [math.nan, math.nan], "diverged"),
        ("loss", [math.nan, 1], "done"),
        ("loss_scale", [1, math.inf], "done"),
        ("precision", [1, math.nan], "done"),
    ],
)
def test_a_loss_that_ends_non_finite_is_divergence(shown, name, values, status):
    with labbook.init() as run:
        for value in values:
            run.log({name: value, "other_loss": 1})
    (stored,) = shown()
    assert (stored["status"], len(stored["curves"][name])) == (status, 2)


@pytest.mark.parametrize(
    ("config", "groups", "samples"),
    [({"lr": 1}, "aaa", 3), ({"lr": 1, "seed": 0}, "aaa", 1), ({"seed": 0}, "abb", 2)],
)
def test_which_runs_are_separate_samples(config, groups, samples):
    for score, group in enumerate(groups):
        with labbook.init(project="p", group=group, config=config) as run:
            run.summary["score"] = score
    assert len(set(labbook.open().sql("SELECT identity FROM run").identity)) == samples


def test_children_of_one_parent_are_one_sample(cli):
    for wd in (0, 1):
        for seed in range(3):
            name = f"model-{wd}-{seed}"
            with labbook.init(project="net", name=name, config={"wd": wd, "seed": seed}) as net:
                pass
            for index, parent in enumerate([net, net.id, name]):
                with labbook.init(project="probe", parent=parent, config={"seed": index}) as run:
                    run.summary["score"] = wd * 100 + seed * 10 + index
    cells = labbook.open().table("score", "wd")
    assert (list(cells.n), list(cells["mean"])) == ([3, 3], [11, 111])
    with pytest.raises(UsageError, match="no parent run"):
        labbook.init(parent="absent")


def test_resuming_by_id(shown):
    with pytest.raises(UsageError, match="to resume"):
        labbook.init(project="p", id="mine", resume="must")
    with labbook.init(project="p", id="mine", resume="allow", config={"lr": 1}, tags=["a"]) as run:
        assert (run.id, run.resumed) == ("mine", False)
        run.log({"loss": 3.0})
        run.summary["best"] = 3
        run.save({"w": np.ones(2)})
    with labbook.init(project="p", id="mine", resume="must", tags=["b"]) as run:
        assert (run.resumed, run.step, run.config.lr, run.summary["best"]) == (True, 1, 1, 3)
        assert list(run.weights(framework="np")["w"]) == [1, 1]
        run.log({"loss": 2.0})
    (stored,) = shown()
    assert (stored["curves"], stored["tags"]) == ({"loss": [[0, 3], [1, 2]]}, ["a", "b"])
    assert (stored["status"], stored["results"]) == ("done", {"loss": 2, "best": 3})
    with pytest.raises(UsageError, match="Give another id"):
        labbook.init(project="p", id="mine", resume="never")
    labbook.init(project="p", id="mine").finish()
    assert shown()[0] == stored and len(shown()) == 2


def test_gc_frees_a_checkpoint_that_was_saved_over(cli):
    with labbook.init() as run:
        for epoch in range(4):
            run.save({"layer": {"w": np.full(2, epoch)}}, name="best")
            if epoch == 1:
                run.weights("best", "np")
    assert cli("gc", "--json").json["files"] == 3
    assert list(labbook.open().stored(run.id).weights("best", "np")["layer.w"]) == [3, 3]


def test_resume_auto_takes_up_only_its_own_unfinished_run(shown):
    for seed in (0, 1):
        labbook.init(project="p", config={"seed": seed}).finish(exit_code=1)
    resumed = [labbook.init(project="p", config={"seed": 0}, resume="auto").resumed for _ in "ab"]
    labbook.finish()
    assert resumed == [True, False]
    assert [run["status"] for run in shown()] == ["done", "failed", "done"]


def test_a_locked_lab_book_stalls_no_call(book, runs, until, shown):
    labbook.init(project="earlier").finish()
    with closing(sqlite3.connect(book.path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        # In this very thread, so any call that waited for the lock would never return.
        with labbook.init(project="net", name="kept") as net:
            net.log({"loss": 1.0})
            time.sleep(0.5)
            net.save({"w": np.ones(2)})
        with labbook.init(project="probe", parent=net) as probe:
            probe.log({"loss": 2.0})
    until(lambda: len(runs("done")) == 3)
    _, first, second = shown()
    assert (first["name"], first["results"], second["parent"]) == ("kept", {"loss": 1}, net.id)
    assert first["checkpoints"][0]["present"]


def test_a_foreign_file_is_refused_before_training(folder):
    (folder / "labbook.db").write_text("no database, " * 100)
    with pytest.raises(BookError, match="not a lab book"):
        labbook.init()
    assert labbook.run is None


def test_a_disabled_run_writes_nothing(folder):
    with labbook.init(mode="disabled", config={"lr": 1}, name="x") as run:
        labbook.log({"loss": 1.0})
        assert (labbook.config.lr, run.summary["loss"]) == (1, 1)
    assert list(folder.iterdir()) == []


def test_names_with_slashes_work_in_every_command(cli, folder):
    for lr in (0.1, 0.2):
        for seed in range(5):
            config = {"opt": {"lr": lr}, "seed": seed}
            with labbook.init(project="My CNN", group="lr, again", config=config) as run:
                for step in range(3):
                    run.log({"val/acc": lr + step + seed / 100, "train/loss": seed - step})
    first, second, *_ = (each["id"] for each in cli("ls", "--json").json)
    for command in (
        ["ls", "--sort", "-val/acc", "--where", "val/acc > 2.15 and opt.lr > 0"],
        ["show", first],
        ["diff", first, second],
        ["stats", "mannwhitney", "--metric", "val/acc", "--by", "opt.lr"],
        ["stats", "wilcoxon", "--metric", "val/acc", "--by", "opt.lr", "--where", "val/acc > 0"],
        ["stats", "kendall", "--x", "train/loss", "--y", "val/acc"],
        ["table", "--metric", "val/acc", "--rows", "opt.lr"],
    ):
        assert "val/acc" in cli(*command).stdout, command
    assert len(cli("ls", "--where", "val/acc>2.15", "--json").json) == 5
    cli("plot", "--y", "val/acc", "--x", "opt.lr")
    cli("plot", "--curve", "val/acc", "--by", "opt.lr")
    cli("report")
    assert "val/acc" in (folder / "report.html").read_text()
    cli("export", "lr again", "--to", "runs.csv")
    cli("import", "runs.csv", "--db", "copy.db")
    assert list(labbook.open("copy.db").table("val/acc", "opt.lr").n) == [5, 5]


def test_fractional_steps_lose_no_point(shown):
    with labbook.init() as run:
        for tenth in range(25):
            run.log({"loss": tenth}, step=tenth / 10)
            run.log({"acc": -tenth}, step=tenth / 10)
    curves = shown()[0]["curves"]
    assert curves["loss"] == [[tenth, tenth] for tenth in range(25)]
    assert curves["acc"] == [[tenth, -tenth] for tenth in range(25)]
    assert curves["given_step"] == [[tenth, tenth / 10] for tenth in range(1, 25)]


def test_wandbs_rarer_calls(shown):
    with labbook.init(project="p") as first:
        assert (first.project_name(), first.settings.mode) == ("p", "offline")
    with labbook.init(project="p", resume=first.id) as run:
        assert run.resumed and len(shown()) == 1
    assert issubclass(labbook.errors.CommError, Exception)
