"""Merging, shards, removal and garbage."""

import io
import shutil

import pytest

from labbook.registry.database import Database


@pytest.fixture
def theirs(folder):
    return Database(folder / "theirs" / "labbook.db")


def dump(book):
    with book.read() as db:
        return list(db.iterdump())


def test_merging_keeps_lineage_and_twice_equals_once(cli, book, theirs, runs, contents):
    cli("sweep", "walk", "--name", "walks", "--seeds", "2", "--db", theirs.path)
    cli("sweep", "leaf", "--parent", "walks", "--db", theirs.path)
    untouched = theirs.path.read_bytes()
    assert len(cli("merge", "theirs", "--json").json[0]["added"]) == 4
    once = dump(book)
    assert len(cli("merge", theirs.path, "--json").json[0]["unchanged"]) == 4
    assert dump(book) == once
    assert runs() == runs(other=theirs)
    assert contents(book) == contents(theirs)
    assert theirs.path.read_bytes() == untouched
    shutil.rmtree(theirs.path.parent)
    assert "Retraining" not in cli("run", "leaf", "--scale", "5").stderr


def test_shards_divide_a_sweep_and_merge_into_the_whole(cli, book, folder, contents, traced):
    sweep = ("sweep", "walk", "--drift", "0,1", "--seeds", "4", "--skip", "company")
    for index in (1, 2, 3):
        cli(*sweep, "--shard", f"{index}/3", "--db", f"{index}.db")
    cli("merge", "1.db", "2.db", "3.db")
    cli(*sweep)
    assert len(traced()) == 8
    cli(*sweep, "--db", "whole.db")
    assert contents(book) == contents(Database(folder / "whole.db"))


def test_the_side_that_came_further_wins_and_measures_add_up(
    cli, book, theirs, contents, monkeypatch
):
    finished = cli("run", "walk", "--skip", "spread", "--json").json["id"]
    cli("run", "walk", "--fault", "exit", code=1)
    shutil.copy(book.path, "stale.db")
    cli("merge", book.path, "--db", theirs.path)
    monkeypatch.setenv("TOY_MENDED", "1")
    cli("run", "walk", "--fault", "exit", "--db", theirs.path)
    cli("eval", finished, "--measures", "spread", "--db", theirs.path)
    assert len(cli("merge", theirs.path, "--json").json[0]["updated"]) == 2
    cli("merge", "stale.db")
    assert contents(book) == contents(theirs)


def test_one_run_finished_differently_on_each_side_stays_two(cli, book, theirs, runs, monkeypatch):
    run = ("run", "walk", "--fault", "exit")
    cli(*run, code=1)
    cli("merge", book.path, "--db", theirs.path)
    monkeypatch.setenv("TOY_MENDED", "1")
    own = cli(*run, "--json").json
    monkeypatch.setenv("TOY_ROUNDING", "1e-9")
    cli(*run, "--db", theirs.path)
    cli("run", "leaf", "--db", theirs.path)
    cli("merge", theirs.path, theirs.path)
    cli("merge", book.path, "--db", theirs.path)
    cli("merge", theirs.path)
    assert len(runs(other=theirs)) == 3
    _, repeat, leaf = runs()
    assert leaf.parent_id == repeat.id
    assert cli("show", own["id"], "--json").json == own


def test_checkpoints_that_did_not_come_along_are_counted_and_can_follow(cli, theirs):
    cli("sweep", "walk", "--name", "walks", "--seeds", "2", "--db", theirs.path)
    later = theirs.files.folder.rename("later")
    assert "Absent: 2 checkpoints" in cli("merge", theirs.path).stderr
    assert "2 parents without" in cli("sweep", "leaf", "--parent", "walks", "--dry-run").stderr
    later.rename(theirs.files.folder)
    [merged] = cli("merge", theirs.path, "--json").json
    assert (merged["files"], merged["absent"]) == (2, 0)


def test_a_bad_source_merges_nothing(cli, book, theirs):
    cli("run", "walk", "--db", theirs.path)
    assert "no lab book" in cli("merge", theirs.path, "absent.db", code=2).stderr
    assert "this lab book" in cli("merge", theirs.path, "--db", theirs.path, code=2).stderr
    next(theirs.files.folder.glob("checkpoints/*")).write_bytes(b"cut")
    assert "damaged" in cli("merge", theirs.path, code=1).stderr
    assert not book.path.exists()


def test_rm_protects_parents_and_asks_first(cli, runs, monkeypatch):
    parent = cli("run", "walk", "--json").json["id"]
    cli("run", "leaf")
    assert "--children" in cli("rm", parent, "--yes", code=2).stderr
    assert "--yes" in cli("rm", parent, "--children", code=2).stderr
    keyboard = io.StringIO("n\ny\n")
    keyboard.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", keyboard)
    cli("rm", parent, "--children", code=1)
    assert len(runs()) == 2
    cli("rm", parent, "--children")
    assert runs() == []


def test_removing_a_sweep_spares_what_another_has_and_gc_frees_the_rest(cli, book, runs):
    cli("sweep", "walk", "--name", "a", "--label", "shared,secret", "--seeds", "1")
    cli("sweep", "walk", "--name", "a", "--drift", "7")
    cli("sweep", "walk", "--name", "b", "--label", "shared")
    cli("rm", "a", "--yes")
    assert [(run.params["label"], run.sweeps) for run in runs()] == [("shared", ["b"])]
    assert cli("gc", "--dry-run", "--json").json == cli("gc", "--json").json
    assert len(list(book.files.folder.glob("checkpoints/*"))) == 1  # the two labels share a file
    assert cli("gc", "--json").json == {"files": 0, "bytes": 0, "unknown": []}
    assert b"secret" not in book.path.read_bytes()
    cli("run", "leaf")
