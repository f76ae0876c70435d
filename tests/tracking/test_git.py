"""Real git replaces the lab book while a run trains."""

import shutil
import subprocess

import pytest

BACKENDS = """
    import os, time
    from typing import ClassVar
    import numpy as np
    from labbook.backend import Backend

    class Base(Backend):
        def train(self, run):
            run.save({"w": np.ones(2)})

    class Child(Backend):
        parent_backend: ClassVar = "models_base"

        def train(self, run):
            run.save({"w": np.zeros(2)}, name="early")
            for step in run.steps(120):
                run.log(step, loss=1.0)
                while step in (39, 79) and not os.path.exists(f"go-{step}"):
                    time.sleep(0.01)
            run.result(total=run.parent.weights(framework="np")["w"].sum())
"""
SCRIPT = """
    import os, time
    import numpy as np
    import labbook
    with labbook.init(project="base") as base:
        base.save({"w": np.ones(2)})
    with labbook.init(project="child", parent=base, group="children", tags=["kept"]) as run:
        run.save({"w": np.zeros(2)}, name="early")
        for step in range(120):
            run.log({"loss": 1.0})
            while step in (39, 79) and not os.path.exists(f"go-{step}"):
                time.sleep(0.01)
        run.summary["total"] = 2
"""


def git(*args):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", *who, *args], check=True, capture_output=True)


@pytest.fixture(params=["backend", "script"])
def train(request, write, launch, cli, folder):
    """Starts a child run, which waits after 40 and 80 points, in a repository."""
    write(BACKENDS, "models.py")
    write(SCRIPT)
    git("init")
    git("add", "models.py", "train.py")
    git("commit", "-m", "Code")

    def begin():
        if request.param == "script":
            return launch("train.py")
        cli("run", "models.py:Base")
        return launch(
            "-m", "labbook", "sweep", "models.py:Child", "--name", "children", "--seeds", 2
        )

    begin.count = 2 if request.param == "backend" else 1
    return begin


@pytest.fixture
def points(cli, book):
    def count():
        return book.exists() and cli("sql", "SELECT count(*) n FROM point", "--json").json[0]["n"]

    return count


def commit_book():
    git("add", "labbook.db")
    git("commit", "-m", "Runs")


@pytest.mark.parametrize("committed", ["never", "before", "midway"])
def test_a_run_stays_whole(train, points, until, shown, folder, book, committed):
    if committed == "before":
        with book.write():
            pass
        commit_book()
    process = train()
    until(lambda: points() == 40)
    if committed == "midway":
        commit_book()
    (folder / "go-39").touch()
    until(lambda: points() == 80)
    git("stash", "--include-untracked", "--", "labbook.db")
    (folder / "go-79").touch()
    stderr = process.communicate()[1]
    assert process.returncode == 0 and "was replaced" in stderr, stderr
    parent, *children = shown()
    assert (parent["status"], parent["checkpoints"][0]["present"]) == ("done", True)
    assert len(children) == train.count
    for run in children:
        assert (run["status"], run["parent"], run["sweeps"]) == ("done", parent["id"], ["children"])
        assert [step for step, _ in run["curves"]["loss"]] == list(range(120))
        assert (run["results"]["total"], run["checkpoints"][0]["present"]) == (2, True)
        assert len(run["provenance"]["git"]["commit"]) == 40
    book.verify()


def test_a_run_whose_book_is_overwritten_in_place_is_not_done(train, points, until, shown, folder):
    process = train()
    until(lambda: points() == 40)
    shutil.copy("labbook.db", "backup")
    (folder / "go-39").touch()
    until(lambda: points() == 80)
    shutil.copy("backup", "labbook.db")
    (folder / "go-79").touch()
    assert "Traceback" not in process.communicate()[1]
    run = shown()[1]
    assert run["status"] == "failed" and "overwritten" in run["error"]
