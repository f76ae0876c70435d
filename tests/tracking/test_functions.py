"""Sweeps of a function or a class in a file, from the command line and from Python."""

import os
import random
import sys
from unittest.mock import Mock

import pytest

import labbook
from labbook.errors import UsageError

FUNCTION = '''
    from __future__ import annotations
    import os, random, time
    from typing import Literal
    import labbook
    from helper import SCALE
    print("chatter")

    def train(lr: float, kind: Literal["a", "b"] = "a", wd=0, flip: bool = False, seed: int = 0,
              device="cpu", cast=float):
        """Pretends to train."""
        with open("trace", "a") as file:
            print(os.getpid(), device, file=file)
        with labbook.init(project="ignored", tags=["swept"], config={"extra": 1}) as run:
            for step in range(3):
                run.log({"train/loss": cast("nan") if lr > 5 else lr / (1 + step)})
        labbook.finish()
        while lr == 4:
            time.sleep(0.01)
        return {"score": SCALE * lr + wd + seed / lr, "noise": random.random()}
'''
CLASS = """
    from labbook.backend import Backend, measure

    class Mine(Backend):
        size: int = 1

        def train(self, run):
            for step in run.steps(3):
                run.log(step, val_loss=float("inf") if self.size == 9 else 1.0)
            run.result(twice=2 * self.size)

        @measure(default=False)
        def later(self, run):
            run.result(thrice=3 * self.size)
"""


@pytest.fixture(autouse=True)
def files(write):
    write(FUNCTION)
    write("SCALE = 10", "helper.py")
    write(CLASS, "models.py")


def test_a_function_is_swept_and_only_what_is_missing(cli, shown, folder):
    sweep = ("sweep", "train.py:train", "--lr", "1,2", "--wd", "0.5", "--flip", "--json")
    assert cli(*sweep, "--seeds", 2).json["done"] == 4
    assert cli(*sweep, "--seeds", 3, "--jobs", 2).json["done"] == 6
    workers = [line.split()[0] for line in (folder / "trace").read_text().splitlines()]
    assert len(workers) == 6 and str(os.getpid()) not in workers[4:]
    for run in shown():
        lr, seed = run["params"]["lr"], run["params"]["seed"]
        assert run["params"] == {"lr": lr, "seed": seed, "kind": "a", "wd": 0.5, "flip": True}
        assert (run["backend"], run["sweeps"], run["tags"]) == ("train", ["train-lr"], ["swept"])
        noise = random.Random(seed).random()
        score = 10 * lr + 0.5 + seed / lr
        assert run["results"] == {"score": score, "noise": noise, "train/loss": lr / 3}
        assert run["code"]
    assert str(folder).encode() not in (folder / "labbook.db").read_bytes()


def test_a_function_fails_or_diverges_alone(cli, shown):
    cli("sweep", "train.py:train", "--lr", "0,9,1", code=1)
    failed, diverged, done = shown()
    assert (failed["status"], done["status"]) == ("failed", "done")
    assert "ZeroDivisionError" in failed["error"] and "function.py" not in failed["error"]
    assert (diverged["status"], len(diverged["curves"]["train/loss"])) == ("diverged", 3)


def test_an_edit_shows_and_a_new_version_trains_anew(cli, write, shown):
    command = ("run", "train.py:train", "--lr", 1)
    cli(*command)
    write(edited := FUNCTION.replace("SCALE * lr", "SCALE * lr * 2"))
    assert "other train code" in cli(*command).stderr and len(shown()) == 1
    write(edited + "    train.version = 2")
    cli(*command)
    assert [run["results"]["score"] for run in shown()] == [10, 20]


def test_run_takes_a_function_too(cli, folder):
    assert "Pretends to train" in cli("run", "train.py:train", "--help").stdout
    run = cli("run", "train.py:train", "--lr", 1, "--device", "cuda:1", "--json").json
    assert run["status"] == "done" and "cuda:1" in (folder / "trace").read_text()


@pytest.mark.parametrize(("works", "device"), [(True, "cuda"), (False, "cpu")])
def test_a_function_gets_a_gpu_only_if_it_works(monkeypatch, works, device):
    torch, seen = Mock(), []
    if not works:
        torch.ones.side_effect = RuntimeError("no kernel image is available")

    def train(device):
        seen.append(device)

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", torch)
        labbook.sweep(train)
    assert seen == [device]


def test_a_class_needs_no_package(cli, shown, start, write):
    cli("sweep", "models.py:Mine", "--size", "2,9", "--name", "sizes", code=1)
    assert [run["status"] for run in shown()] == ["done", "diverged"]
    evaluate = ("eval", "sizes", "--measures", "later")
    assert "LABBOOK_BACKENDS" in start(*evaluate, LABBOOK_BACKENDS="").communicate()[1]
    assert start(*evaluate, LABBOOK_BACKENDS="models.py:Mine").wait() == 0
    assert shown()[0]["results"] == {"twice": 4, "thrice": 6}
    cli("sweep", write('backend = "models.py:Mine"\ngrid.size = [2, 3]', "more.toml"))
    assert len(shown()) == 3


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("absent.py:train", 2, "no file"),
        ("train.py", 2, "train.py:train"),
        ("train.py:trian", 2, 'Did you mean "train"'),
        ("train.py:train", 2, "--lr"),
        ("train.py:train --lr fast", 2, "--lr can't be fast"),
        ("train.py:train --learning-rate 1", 2, "Did you mean --lr?"),
        ("helper.py:SCALE", 1, "Backend"),
        ("eager.py:train", 1, "__main__"),
        ("odd.py:untyped", 2, '"model"'),
        ("odd.py:taken", 2, 'Rename the argument "load"'),
    ],
)
def test_a_mistake_gets_a_message(cli, write, book, words, code, message):
    write("raise SystemExit(2)", "eager.py")
    write("def untyped(model): ...\ndef taken(load=1): ...", "odd.py")
    assert message in cli("sweep", *words.split(), code=code).stderr
    assert not book.exists()


def test_stop_lets_the_sweep_go_on(cli, start, until, runs):
    process = start("sweep", "train.py:train", "--lr", "4,1")
    (run,) = until(lambda: runs("running"))
    assert "Stopped" in cli("stop", run.id).stdout
    assert process.wait() == 1
    assert [each.status for each in runs()] == ["interrupted", "done"]


def test_python_sweeps_any_function():
    calls = []

    def square(x: int = 1, name: str = "a"):
        calls.append(x)
        return {"y": x * x}

    assert list(labbook.sweep(square, x=range(3)).y) == [0, 1, 4]
    frame = labbook.sweep(square, {"name": "a"}, x=(2, 3), name="more")
    assert (list(frame.y), calls) == ([4, 9], [0, 1, 2, 3])
    with pytest.raises(UsageError, match="top level"):
        labbook.sweep(square, x=[1, 2], jobs=2)
    with pytest.raises(UsageError, match='no setting "z"'):
        labbook.sweep(square, z=[1, 2])
    with pytest.raises(UsageError, match="takes a function"):
        labbook.sweep({"method": "grid"})
    with pytest.warns(UserWarning, match="1 of 2 runs"):
        assert list(labbook.sweep("train.py:train", lr=[0, 1]).status) == ["failed", "done"]


def test_a_script_sweeps_its_own_function_in_workers(script, cli):
    script("""
        import labbook

        def train(lr: float = 1.0):
            return {"score": 2 * lr}

        if __name__ == "__main__":
            assert list(labbook.sweep(train, lr=[1, 2], jobs=2).score) == [2, 4]
    """)
    assert "none trained now" in cli("sweep", "train.py:train", "--lr", "1,2").stdout


def experiments(folder, write, *values):
    for number, value in enumerate(values, 1):
        (folder / f"project/exp{number}").mkdir(parents=True)
        write(f"VALUE = {value}", f"project/exp{number}/constants.py")
        source = "from constants import VALUE\ndef fit(seed=0): return {'acc': VALUE}"
        write(source, f"project/exp{number}/fit.py")


def test_namesakes_never_share_runs_and_a_move_trains_nothing(cli, write, folder, shown):
    def sweep(project, *names):
        db = ("--db", f"{project}/labbook.db")
        for name in names:
            cli("sweep", f"{project}/{name}/fit.py:fit", "--seeds", 2, "--jobs", 2, *db)
        return [(run["backend"], run["results"]["acc"]) for run in shown(*db)][::2]

    experiments(folder, write, 1, 2, 1)
    expected = [("fit", 1), ("exp2_fit", 2), ("exp3_fit", 1)]
    assert sweep("project", "exp1", "exp2", "exp3") == expected
    os.environ["LABBOOK_BACKENDS"] = ""
    (folder / "project").rename("moved")
    (folder / "moved/exp2").rename("moved/second")
    assert sweep("moved", "second", "exp3", "exp1") == expected
    assert str(folder).encode() not in (folder / "moved/labbook.db").read_bytes()


def test_namesakes_in_one_process(write, folder):
    experiments(folder, write, 1, 2)
    sweep = '[[sweep]]\nname = "s{0}"\nbackend = "project/exp{0}/fit.py:fit"\n'
    assert sorted(labbook.sweep(write(sweep.format(1) + sweep.format(2), "s.toml")).acc) == [1, 2]
    frames = [labbook.sweep(f"project/exp{number}/fit.py:fit", seeds=2) for number in (2, 1)]
    assert [list(frame.acc) for frame in frames] == [[2, 2], [1, 1]]


def test_a_sweep_file_finds_namesakes_in_the_lab_book_that_it_is_given(cli, write, folder, shown):
    experiments(folder, write, 1, 2)
    for name in ("exp1", "exp2"):
        file = write(f'[[sweep]]\nname = "{name}"\nbackend = "project/{name}/fit.py:fit"', "s.toml")
        cli("sweep", file, "--db", "other.db")
    assert [run["results"]["acc"] for run in shown("--db", "other.db")] == [1, 2]


def test_a_function_gets_its_paths_and_the_lab_book_none(cli, write, folder, shown, start):
    source = """
        from pathlib import Path
        def read(data: Path, out=str(Path(__file__).parent / "a")):
            return {"acc": float(data.read_text()), "found": float(Path(out).is_dir())}
    """
    write(source, "read.py")
    for name, text in {"a": "1", "b": "2"}.items():
        (folder / name).mkdir()
        write(text, f"{name}/d.txt")
    command = ("sweep", "read.py:read", "--data", f"{folder}/a/d.txt,{folder}/b/d.txt")
    cli(*command, "--jobs", 2)
    assert "none trained now" in cli(*command).stdout
    runs = shown()
    assert [run["results"] for run in runs] == [{"acc": 1, "found": 1}, {"acc": 2, "found": 1}]
    assert str(folder).encode() not in (folder / "labbook.db").read_bytes()
    for name in [name for name in os.environ if name.startswith("LABBOOK_PATH_")]:
        del os.environ[name]
    assert "--data again" in cli("run", "read.py:read", "--from", runs[0]["id"], code=2).stderr


def test_a_type_may_be_imported_only_for_type_checkers(cli, write):
    write("def fit(lr: float = 1, model: Net = None) -> Scores: return {'loss': lr}", "fit.py")
    cli("sweep", "fit.py:fit", "--lr", "0.25")
    assert "0.25" in cli("table", "--metric", "loss", "--by", "lr").stdout


def test_an_argument_named_like_a_flag_is_explained(cli, write):
    write("def fit(name='resnet'): ...", "fit.py")
    assert 'Call it "my_name"' in cli("sweep", "fit.py:fit", code=1).stderr
