"""A backend gains a field, loses one or is edited, and its earlier runs keep their meaning."""

import importlib
import os
import sys

import pytest

from labbook import plugins

SOURCE = """
import os
from typing import ClassVar

from labbook.backend import Backend, Data, measure


class Mine(Backend):
    x: int = 0
    {body}

    def train(self, run):
        if os.environ.get("TOY_BUG"):
            raise ValueError
        run.result(score=self.x + getattr(self, "boost", 0) + self.seed / 10 + {shift})

    @measure(default=False)
    def echo(self, run):
        run.result(echo=getattr(self, "boost", -1))


class Child(Backend):
    parent_backend: ClassVar = "mine"

    def train(self, run):
        run.result(size=self.seed)
"""
SWEEP = ("sweep", "mine", "--name", "s", "--seeds", "4")


@pytest.fixture
def edit(folder, monkeypatch):
    """Rewrite an installed plugin, as the next command would find it."""
    info = folder / "plugin" / "mine-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[labbook.backends]\nmine = mine:Mine\nchild = mine:Child\n"
    )
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(*lines, shift=0):
        (info.parent / "mine.py").write_text(SOURCE.format(body="\n    ".join(lines), shift=shift))
        sys.modules.pop("mine", None)
        importlib.invalidate_caches()
        plugins.installed.cache_clear()

    yield write
    sys.modules.pop("mine", None)


def counts(cli, by, metric="score"):
    rows = cli("table", "--metric", metric, "--rows", by, "--over", "code", "--json").json
    return {row[by]: row["n"] for row in rows}


def score(cli, *flags):
    (result,) = cli("run", "mine", *flags, "--json").json["results"]
    return result["value"]


def test_queries_see_the_value_that_planning_took_and_a_new_default_changes_nothing(
    cli, edit, runs
):
    edit()
    cli(*SWEEP)
    edit("boost: float = 0.0")
    assert "its default, 0.0, is taken to hold for 4" in cli(*SWEEP, "--boost", "0,100").stderr
    assert len(runs()) == 8
    assert counts(cli, "boost") == {0: 4, 100: 4}
    edit("boost: float = 100.0")
    assert (score(cli), score(cli, "--boost", "100"), score(cli, "--boost", "0")) == (100, 100, 0)
    assert len(runs()) == 8


def test_a_default_is_written_down_even_when_nothing_trains_but_not_by_a_dry_run(cli, edit, book):
    edit()
    cli(*SWEEP)
    edit("boost: float = 0.0")
    before = book.path.read_bytes()
    assert "--boost is new" in cli(*SWEEP, "--dry-run").stderr
    assert book.path.read_bytes() == before
    assert "none trained now" in cli(*SWEEP).stdout
    edit("boost: float = 100.0")
    assert score(cli) == 100


def test_a_declared_value_holds_whatever_the_default(cli, edit, book, runs):
    edit()
    cli(*SWEEP)
    edit("boost: float = 100.0", 'added: ClassVar = {"boost": 0}')
    before = book.path.read_bytes()
    assert "is new" not in cli(*SWEEP, "--boost", "0").stderr
    assert book.path.read_bytes() == before
    old = runs()[0].id
    assert cli("run", "mine", "--from", old, "--json").json["id"] == old
    cli("eval", old)
    assert cli("sql", "SELECT value FROM result WHERE name = 'echo'", "--json").json == [
        {"value": 0}
    ]
    cli(*SWEEP)
    assert counts(cli, "boost") == {0: 4, 100: 4}


def test_a_declaration_puts_a_wrong_assumption_right(cli, edit):
    edit()
    cli(*SWEEP)
    edit("boost: float = 100.0")
    cli(*SWEEP)
    edit("boost: float = 100.0", 'added: ClassVar = {"boost": 0}')
    assert "4 trained now" in cli(*SWEEP).stdout
    assert counts(cli, "boost") == {0: 4, 100: 4}
    assert score(cli) == 100


def test_a_sweep_says_that_a_new_default_makes_it_start_over(cli, edit):
    edit("boost: float = 0.5")
    cli(*SWEEP)
    edit("boost: float = 1.5")
    assert "--boost 0.5 (now 1.5)" in cli(*SWEEP, "--dry-run").stderr
    for value in ("0.5", "2"):
        assert "other settings" not in cli(*SWEEP, "--boost", value, "--dry-run").stderr


def test_a_misspelt_declaration_is_named(cli, edit):
    edit()
    cli(*SWEEP)
    edit("boost: float = 1.0", 'added: ClassVar = {"bost": 0}')
    assert 'Did you mean "boost"' in cli(*SWEEP, code=1).stderr


def test_a_merge_makes_older_and_newer_runs_and_their_children_comparable(cli, edit, runs):
    for fields, levels, db in (("", [], "old.db"), ("boost: float = 0.0", [0, 100], "labbook.db")):
        edit(fields)
        cli(*SWEEP, *(f"--boost={level}" for level in levels), "--db", db)
        cli("sweep", "child", "--parent", "s", "--db", db)
    cli("merge", "old.db")
    assert len(runs()) == 24
    assert len({run.identity for run in runs()}) == 16
    assert counts(cli, "boost") == counts(cli, "boost", "size") == {0: 4, 100: 4}
    assert "none trained now" in cli("sweep", "child", "--parent", "s").stdout


def test_a_removed_field_neither_retrains_nor_counts_twice(cli, edit, runs):
    edit("unused: int = 7")
    cli(*SWEEP, "--x", "0,1")
    cli("sweep", "child", "--parent", "s")
    edit()
    assert "Reusing 8 runs with --unused 7" in cli(*SWEEP, "--x", "0,1").stderr
    cli("sweep", "child", "--parent", "s")
    assert len(runs()) == 16
    cli("eval", "s")
    cli("run", "mine", "--from", runs()[0].id, "--again")
    cli(*SWEEP, "--x", "0,1")
    assert len({run.identity for run in runs()}) == 16
    edit('removed: ClassVar = {"unused": 7}')
    assert "--unused" not in cli(*SWEEP, "--x", "0,1,2").stderr
    assert {run.params["unused"] for run in runs() if run.backend == "mine"} == {7}
    assert counts(cli, "x") == {0: 4, 1: 4, 2: 4}


def test_runs_that_differed_in_a_removed_field_stay_apart(cli, edit, runs):
    edit("boost: float = 0.0")
    cli(*SWEEP, "--boost", "0,100")
    edit()
    dry = cli(*SWEEP, "--dry-run", "--json")
    assert dry.json["left"] == 4 and "earlier runs differ in --boost" in dry.stderr
    edit('removed: ClassVar = {"boost": 0}')
    assert "none trained now" in cli(*SWEEP).stdout
    assert score(cli) == 0
    assert counts(cli, "boost") == {0: 4, 100: 4}
    boosted = next(run for run in runs() if run.params["boost"])
    assert "no longer offers" in cli("eval", boosted.id, code=1).stderr


def test_a_sweep_keeps_its_runs_if_only_others_differed_in_a_removed_field(cli, edit):
    edit("boost: float = 0.0")
    cli(*SWEEP)
    cli("run", "mine", "--boost", "100")
    edit()
    assert "none trained now" in cli(*SWEEP).stdout
    assert score(cli) == 0


def test_a_renamed_field_gets_no_false_value(cli, edit, runs):
    edit("lift: float = 0.0")
    cli(*SWEEP, "--lift", "0,100")
    edit("boost: float = 0.0")
    assert "4 trained now" in cli(*SWEEP).stdout
    assert not any({"lift", "boost"} <= run.params.keys() for run in runs())


def test_a_colleagues_runs_with_a_field_unknown_here_never_stand_in_for_ours(cli, edit, runs):
    edit()
    cli(*SWEEP)
    edit("boost: float = 100.0")
    cli(*SWEEP, "--db", "theirs.db")
    edit()
    cli("merge", "theirs.db")
    assert len({run.identity for run in runs()}) == 8
    assert score(cli) == 0


def test_reusing_runs_from_other_code_is_said(cli, edit, runs):
    edit()
    cli(*SWEEP)
    edit("# a comment", '"""And a docstring."""')
    assert "other mine code" not in cli(*SWEEP).stderr
    edit(shift=1)
    for flags in (["--dry-run"], []):
        assert "Reusing 4 runs from other mine code" in cli(*SWEEP, "--x", "0,1", *flags).stderr
    old, new = ({run.code for run in runs() if run.params["x"] == x} for x in (0, 1))
    assert len(old) == len(new) == 1 and old != new and None not in old | new
    assert old.pop() in cli("diff", runs()[0].id, runs()[-1].id).stdout


def test_a_run_has_the_code_that_trained_it_not_the_code_that_queued_it(
    cli, edit, runs, monkeypatch
):
    edit()
    monkeypatch.setenv("TOY_BUG", "1")
    cli("run", "mine", code=1)
    monkeypatch.delenv("TOY_BUG")
    edit(shift=1)
    cli(*SWEEP)
    (code,) = {run.code for run in runs("done")}
    assert code is not None


def test_a_run_resumed_after_an_edit_has_neither_code(cli, edit, runs, monkeypatch):
    def train(self, run):
        for step in run.steps(3, sys.modules["toys"].Position()):
            assert not (step == 2 and os.environ.get("TOY_BUG"))

    plugins.backend("walk")
    monkeypatch.setenv("LABBOOK_SNAPSHOT_SECONDS", "0")
    monkeypatch.setenv("TOY_BUG", "1")
    edit()
    monkeypatch.setattr(plugins.backend("mine"), "train", train)
    cli("run", "mine", code=1)
    first = runs()[0].code
    monkeypatch.delenv("TOY_BUG")
    edit(shift=1)
    monkeypatch.setattr(plugins.backend("mine"), "train", train)
    assert "Other code began this run" in cli("run", "mine").stderr
    cli("run", "mine", "--x", "1")
    assert len({first, *(run.code for run in runs())}) == 3


def test_labbooks_own_backends_have_no_code():
    from labbook.execution.code import code_of

    assert code_of("vit", plugins.backend("vit")) is None


PREPARE = (
    'data: str = "birds"',
    "def prepare(self, parent): return self, Data(self.data, os.environ[self.data])",
)


def test_from_never_trains_on_other_data_of_the_same_name(cli, edit, runs, monkeypatch):
    edit(*PREPARE)
    monkeypatch.setenv("birds", "theirs")
    start = ("run", "mine", "--from", cli("run", "mine", "--json").json["id"], "--x", "1")
    monkeypatch.setenv("birds", "mine")
    assert "is not the data that run" in cli(*start, code=2).stderr
    assert len(runs()) == 1
    assert "is not the data that run" in cli(*start, "--data", "birds").stderr
    edit(*PREPARE, "find_data = classmethod(lambda cls, data: 'copy')")
    monkeypatch.setenv("copy", "theirs")
    cli(*start)
    assert [run.data_fingerprint for run in runs()] == ["theirs", "mine", "theirs"]
    assert "is not the data that run" in cli(*start, "--data", "birds").stderr
