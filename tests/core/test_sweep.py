"""Which runs a sweep has, and that it does only what is missing."""

import math
import shutil
import sys
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import create_model

from labbook import plugins
from labbook.backend import Data
from labbook.cli import live
from labbook.errors import UsageError, close_names
from labbook.execution.spec import Spec, expand
from sweep_summaries import settings_of


def test_a_grid_trains_each_run_once_in_one_process(cli, traced):
    sweep = ("sweep", "walk", "--name", "s", "--drift", "0,0.1,1e-1", "--mirror", "true,false")
    summary = cli(*sweep, "--seeds", "2", "--json").json
    assert sorted(settings_of(summary, "drift", "mirror", "seed")) == [
        (drift, mirror, seed) for drift in (0, 0.1) for mirror in (False, True) for seed in (0, 1)
    ]
    cli(*sweep, "--seeds", "3")
    assert len(traced()) == len({words[0] for words in traced()}) == 12


def test_a_run_can_be_in_many_sweeps(cli, runs):
    cli("run", "walk")
    cli("sweep", "walk", "--name", "a", "--drift", "0,1")
    cli("sweep", "walk", "--name", "x'; drop [red]", "--drift", "0,2")
    assert [sorted(run.sweeps) for run in runs()] == [
        ["a", "x'; drop [red]"],
        ["a"],
        ["x'; drop [red]"],
    ]


def test_arms_are_crossed_with_the_grid(cli):
    arms = ("--arm", "drift=1 length=2", "--arm", "drift=3,label='a b'")
    summary = cli("sweep", "walk", *arms, "--size", "8,16", "--json").json
    assert settings_of(summary, "drift", "length", "label", "size") == [
        (1, 2, None, 8),
        (1, 2, None, 16),
        (3, 5, "a b", 8),
        (3, 5, "a b", 16),
    ]


def test_more_draws_keep_the_earlier_ones(cli, traced):
    sweep = ("sweep", "walk", "--drift", "log:0.01:10", "--length", "uniform:1:3", "--json")
    few, many = (settings_of(cli(*sweep, "--draws", n).json, "drift", "length") for n in (3, 5))
    assert many[:3] == few
    assert len(traced()) == 5


@given(st.floats(1e-6, 1e3), st.floats(1.01, 1e4), st.sampled_from(["log", "uniform"]))
@settings(derandomize=True, max_examples=20, suppress_health_check=list(HealthCheck), deadline=None)
def test_draws_fill_their_range_evenly(low, ratio, kind):
    high = low * ratio
    spec = Spec(
        backend="walk", draws=400, grid={"drift": f"{kind}:{low}:{high}", "length": "uniform:1:4"}
    )
    cells = list(expand(spec, plugins.backend("walk"), 1))
    middle = math.sqrt(low * high) if kind == "log" else (low + high) / 2
    assert all(low <= cell["drift"] <= high for cell in cells)
    assert 0.35 < sum(cell["drift"] < middle for cell in cells) / 400 < 0.65
    assert {cell["length"] for cell in cells} == {1, 2, 3, 4}


def test_children_fan_out_over_a_parent_sweep(cli, runs):
    cli("sweep", "walk", "--name", "walks", "--seeds", "3")
    summary = cli("sweep", "leaf", "--parent", "walks", "--scale", "1,2", "--json").json
    assert sorted(run["parent"] for run in summary["runs"]) == sorted(
        [r.id for r in runs()[:3]] * 2
    )


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--drift", "0,1,-1"], "--drift can't be -1"),
        (["--drift", "0,1", "--seeds", str(10**30)], "limit is 20,000"),
        (["--drift", "log:1:2", "--draws", str(10**12)], "limit is 20,000"),
        (["--drift", "log:0:1", "--draws", "2"], "LOW above 0"),
        (["--drift", "log:1:2"], "--draws"),
        (["--seed", "1,2", "--seeds", "2"], "not both"),
        (["--drift", "1", "--arm", "drift=2"], "both by an arm"),
        (["--name", "a,b"], "no comma"),
        (["--shard", "0/2"], "Count from 1"),
        (["--gpus", "1"], "--executor slurm"),
        (["--device", "gpu", "--dry-run"], "--device can't be gpu"),
        (["--seeds", "0,1,2"], "--seed 0,1,2"),
        (["--seeds", "0"], "a count"),
        (["--drift", "0,", "5"], "as in 0,5."),
    ],
)
def test_every_run_is_checked_before_any_trains(cli, book, args, message):
    assert message in cli("sweep", "walk", *args, code=2).stderr
    assert not book.path.exists()


def test_a_dry_run_counts_and_estimates_but_writes_nothing(cli, book, runs):
    sweep = ("sweep", "walk", "--length", "2,3000", "--json")
    assert cli(*sweep, "--dry-run").json["seconds_left"] is None
    assert not book.path.exists()
    cli(*sweep)
    before = book.path.read_bytes()
    summary = cli(*sweep, "--seeds", "3", "--dry-run").json
    assert (summary["done"], summary["left"]) == (2, 4)
    assert summary["seconds_left"] == pytest.approx(2 * sum(run.wall_seconds for run in runs()))
    assert "2 done, 4 left" in cli(*sweep[:-1], "--seeds", "3", "--dry-run").stdout
    assert book.path.read_bytes() == before


@pytest.mark.parametrize(("fault", "jobs"), [("raise", 1), ("crash", 2)])
def test_failures_neither_stop_a_sweep_nor_hide_in_it(cli, runs, traced, monkeypatch, fault, jobs):
    arms = [f"--arm=fault={fault}", "--arm=drift=1", "--arm=drift=2"]
    output = cli("sweep", "walk", *arms, "--seeds", "2", "--jobs", jobs, code=1)
    assert len(runs("done")) == 4
    assert [run.id in output.stderr for run in runs("failed")] == [True, True]
    monkeypatch.setenv("TOY_MENDED", "1")
    cli("sweep", "walk", *arms, "--seeds", "2")
    assert (len(runs("done")), len(traced())) == (6, 8)


def test_a_new_field_with_a_default_orphans_no_run(cli, monkeypatch, traced):
    sweep = ("sweep", "walk", "--name", "walks", "--drift", "0,1")
    cli(*sweep)
    cli("sweep", "leaf", "--parent", "walks")
    newer = create_model("Walk", __base__=plugins.backend("walk"), wind=(float, 0))
    monkeypatch.setattr(sys.modules["toys"], "Walk", newer)
    cli(*sweep)
    cli("sweep", "leaf", "--parent", "walks")
    assert len(traced()) == 4
    cli(*sweep, "--wind", "0,1")
    assert len(traced()) == 6
    monkeypatch.setattr(newer, "version", 2)
    cli(*sweep)
    assert len(traced()) == 8


def test_a_repeated_flag_adds_values(cli):
    summary = cli("sweep", "walk", "--drift", "0,1", "--drift", "2", "--dry-run", "--json").json
    assert settings_of(summary, "drift") == [(0,), (1,), (2,)]


@pytest.mark.parametrize(
    ("words", "values"),
    [
        ("--mirror", [True]),
        ("--no-mirror --drift 1", [False]),
        ("--mirror --no-mirror", [True, False]),
        ("--mirror false,true", [False, True]),
    ],
)
def test_a_switch_works_as_in_run_or_takes_a_list(cli, words, values):
    summary = cli("sweep", "walk", "--dry-run", "--json", *words.split()).json
    assert [run["params"]["mirror"] for run in summary["runs"]] == values


def test_a_sweep_says_when_its_data_has_changed(cli, monkeypatch):
    def said(fingerprint, *flags):
        data = Data("birds", fingerprint)
        monkeypatch.setattr(plugins.backend("walk"), "prepare", lambda self, _: (self, data))
        return "other data called birds" in cli("sweep", "walk", *flags).stderr

    told = [said("1"), said("1"), said("2", "--dry-run"), said("2"), said("2")]
    assert told == [False, False, True, True, False]


def test_a_guess_at_how_to_resume_is_told_how(cli):
    for guess in ("resume", "sweep"):
        assert "repeat the command" in cli(guess, "walks", code=2).stderr


def test_the_limit_on_runs_is_exact():
    spec = Spec(backend="walk", seeds=5000, grid={"drift": [0, 1]})
    assert len(list(expand(spec, plugins.backend("walk"), parents=2))) == 10_000  # on each
    with pytest.raises(UsageError, match="20,001 runs"):
        expand(Spec(backend="walk", seeds=6667), plugins.backend("walk"), parents=3)


def test_a_sweeps_time_left_is_never_below_that_of_a_running_one(cli, runs, monkeypatch):
    cli("sweep", "walk", "--seeds", "3")
    quick, slow, _ = records = runs()
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(live, "time", clock)
    view = live.LogView()
    view.begin(records, finished=0)
    view.ended(quick.id, "done")
    view.progress(slow.id, "train", 0, 100)
    clock.monotonic = lambda: 24
    view.progress(slow.id, "train", 8, 100)  # 276 s more, and then the third run
    assert view.tally() == "1 of 3 done, 1 running, 0 failed; about 5 min left"


def test_a_failed_measure_or_parent_never_exits_with_zero(cli, book, monkeypatch):
    sweep = ("sweep", "walk", "--name", "walks", "--seeds", "2")
    cli(*sweep, "--skip", "spread,company")
    monkeypatch.setenv("TOY_BUG", "1")
    assert "a measure that failed" in cli(*sweep, "--measures", "spread", code=1).stderr
    shutil.rmtree(book.files.folder)
    monkeypatch.setenv("TOY_ROUNDING", "0.1")
    assert "waits for its parent" in cli("sweep", "leaf", "--parent", "walks", code=1).stderr


def test_a_sweeps_last_line_counts_runs(cli):
    sweep = ("sweep", "walk", "--name", "s", "--skip", "company", "--fault")
    assert cli(*sweep, "none").stdout == "Sweep s: 1 run done (1 trained now).\n"
    line = cli(*sweep, "none,exit", "--measures", "oddities", code=1).stdout
    assert line == "Sweep s: 1 run done, 1 failed (1 trained now, 1 measured).\n"
    assert cli(*sweep, "none").stdout == "Sweep s: 1 run done (none trained now).\n"


def test_a_long_name_suggests_its_initials():
    assert close_names("weight-decay", ["wd", "weights", "decay_steps"]) == ["wd"]
    assert close_names("--learning_rate", ["--lr", "--layer"]) == ["--lr"]
    assert close_names("per_clas", ["pc", "per_class"]) == ["per_class"]


def test_prepare_is_called_once_for_the_values_that_it_ignores(cli, monkeypatch, folder):
    calls, walk = [], plugins.backend("walk")

    def prepare(self, parent):
        calls.append(self.drift)
        return self.model_copy(update={"label": f"at {self.drift}"}), None

    monkeypatch.setattr(walk, "prepare", prepare)
    sweep = ("sweep", "walk", "--drift", "0,1", "--seeds", "3", "--dry-run", "--json")
    plain = cli(*sweep).json
    monkeypatch.setattr(walk, "prepare_ignores", ("seed",))
    assert cli(*sweep).json == plain
    assert len(calls) == 6 + 2
    monkeypatch.setattr(sys.modules["toys"], "Walk", type("Own", (walk,), {"prepare": prepare}))
    cli(*sweep)
    assert len(calls) == 6 + 2 + 6
