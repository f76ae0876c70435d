"""`note`, `tag`, `rename`, `watch` and `stop`."""

import itertools
import math
import random

import pytest

import labbook
from core.conftest import toys  # noqa: F401
from labbook.display import watching
from labbook.registry import live


@pytest.fixture
def ids(cli):
    sweep = cli("sweep", "walk", "--name", "walks", "--drift", "0,1", "--seeds", 4, "--json")
    return [run["id"] for run in sweep.json["runs"]]


def test_labels_show_and_change_no_test(cli, ids):
    test = ("stats", "mannwhitney", "--metric", "distance", "--by", "drift", "--json")
    before = cli(*test).json
    cli("rename", ids[0], "[red]first")
    cli("tag", "walks", "all")
    cli("tag", "[red]first", "best,odd", "one")
    cli("tag", ids[0], "odd", "--remove")
    cli("note", ids[0][:5], "a slip")
    cli("note", ids[0], "why", "I ran this\n\x1b[2Jagain")
    assert len(cli("note", ids[0], "--remove", 1, "--json").json["user_notes"]) == 1
    cli("note", "walks", "does drift matter?")
    assert [row["id"] for row in cli("export", "[red]first", "--format", "json").json] == [ids[0]]
    text = cli("show", "[red]first").stdout
    for part in ("([red]first)", "Tags: all, best, one", "  why I ran this\n", "drift matter?"):
        assert part in text
    assert "\x1b" not in text + cli("note", ids[0]).stdout and "a slip" not in text
    assert [run["id"] for run in cli("ls", "--where", "tag = best", "--json").json] == ids[:1]
    assert cli(*test).json == before
    assert cli("rename", ids[0], "", "--json").json == {"id": ids[0], "name": None}


def test_a_renamed_sweep_keeps_its_runs_and_notes(cli, ids):
    cli("note", "walks", "why")
    cli("rename", "walks", "strolls")
    assert len(cli("ls", "--sweep", "strolls", "--json").json) == 8
    assert "why" in cli("note", "strolls").stdout


def test_mistakes_change_nothing(cli, ids, book):
    cli("sweep", "walk", "--name", "other")
    for run_id in ids[:2]:
        cli("rename", run_id, "twin")
    before = book.path.read_bytes()
    for words, message in [
        (["note", "walsk", "x"], '"walks"'),
        (["note", "walks", " "], "empty"),
        (["note", "walks", "--remove", 1], "no note 1"),
        (["tag", "twin", "x"], "2 runs are called"),
        (["tag", "walks", "a\nb"], "printable"),
        (["tag", "walks", ","], "Give a tag"),
        (["rename", "walks", "other"], "already"),
        (["rename", "walks", "a,b"], "comma"),
        (["stop", "walks"], "is a sweep"),
    ]:
        assert message in cli(*words, code=2).stderr
    assert book.path.read_bytes() == before


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_stopped_run_resumes_and_its_sweep_goes_on(cli, start, until, runs, jobs):
    sweep = ("sweep", "walk", "--length", "2000,3,4")
    process = start(*sweep, "--jobs", jobs, TOY_PAUSE=0.05)
    run = until(lambda: [each for each in runs("running") if each.params["length"] == 2000])[0]
    (seen,) = [each for each in cli("watch", "--json").json if each["id"] == run.id]
    assert seen["progress"] < 1 and "loss" in seen["last"]
    cli("stop", run.id)
    assert process.wait() == 1
    assert [each.status for each in runs()] == ["interrupted", "done", "done"]
    assert "Resuming at step" in cli(*sweep).stderr
    assert len(cli("show", run.id, "--json").json["curves"]["loss"]) == 2000


def test_watch_reads_each_point_once_and_no_finished_run(ids, book, monkeypatch):
    read, original = [], live.points_after

    def counting(db, run_id, steps):
        found = original(db, run_id, steps)
        read.extend((run_id, name, point) for name, points in found.items() for point in points)
        return found

    monkeypatch.setattr(live, "points_after", counting)
    watcher = watching.Watcher(book, [], [])
    with labbook.init(name="mine") as run:
        for first in (0, 50):
            for step in range(first, first + 50):
                run.log({"acc": step, "val/loss": -step})
            run.set_progress(0.5)
            run._recorder.flush()
            watcher.update()
        _, _, headline, loss, accuracy = watching.screen(watcher, 80, 24)
    assert len(read) == len(set(read)) == 200
    assert "mine" in headline and "50%" in headline and "step 99" in headline
    assert (loss.split()[:2], accuracy[-1], loss[-1]) == (["val/loss", "-99"], "█", "▁")
    watcher.update()
    assert watching.screen(watcher, 80, 24)[-1] == f"{run.id} mine: done"


def test_watch_refuses_a_foreign_file(cli, book):
    assert "No run is running" in cli("watch").stdout
    book.path.write_text("no database, " * 100)
    assert "not a lab book" in cli("watch", code=1).stderr


def test_any_number_of_runs_fits_the_screen(book):
    started = [labbook.init(reinit="create_new", config={"seed": seed}) for seed in range(12)]
    for run in started:
        run.log(dict.fromkeys("abcdef", 1.0))
        run._recorder.flush()
    watcher = watching.Watcher(book, [], [])
    watcher.update()
    for height in range(5, 120):
        assert 4 <= len(watching.screen(watcher, 80, height)) <= height
    for run in started:
        run.finish()


def test_a_trace_holds_the_means_of_its_stretches():
    draw, trace, steps = random.Random(0), watching.Trace(), itertools.count()
    values = [draw.random() for _ in range(4000)]
    for start in range(0, 4000, 37):
        trace.extend([(next(steps), value) for value in values[start : start + 37]])
    assert trace.means == pytest.approx([sum(values[i : i + 8]) / 8 for i in range(0, 4000, 8)])
    assert watching.spark([1e308, math.nan, -1e308], 9) == "█!▁"
    assert watching.spark([0.1] * 443, 60) == "▁" * 60
