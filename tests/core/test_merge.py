"""Merging, shards, removal and garbage."""

import io
import shutil
import threading

import pytest

from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.merge import merge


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


def test_removing_a_sweep_spares_a_run_that_it_only_reused(cli, runs, theirs):
    cli("sweep", "walk", "--name", "a", "--drift", "1")
    alone = cli("run", "walk", "--json").json["id"]
    for name in ("a", "b"):
        cli("sweep", "walk", "--name", name, "--drift", "0,1,2")
    cli("merge", "labbook.db", "--db", theirs.path)
    for db in ("labbook.db", theirs.path):
        assert "gc" not in cli("rm", "a", "--yes", "--db", db).stdout  # nothing was freed
        assert (
            f"Kept 1 run from before the sweep: {alone}" in cli("rm", "b", "-y", "--db", db).stdout
        )
    assert [run.id for run in runs()] == [run.id for run in runs(other=theirs)] == [alone]


@pytest.mark.parametrize("recorded", [True, False], ids=["today", "from 0.1.0"])
def test_a_shared_run_goes_with_its_last_sweep(cli, book, runs, recorded):
    alone = cli("run", "walk", "--json").json["id"]
    for name in ("a", "b"):
        cli("sweep", "walk", "--name", name, "--drift", "0,1,2")
    if not recorded:
        with book.write() as db:
            db.execute("UPDATE run SET standalone = NULL")
    cli("rm", "a", "--yes")
    assert len(runs()) == 3
    cli("rm", "b", "--yes")
    assert [run.id for run in runs()] == [alone]


def sweeps_of(book):
    with book.read() as db:
        return {name: len(ids) for name, ids in queries.sweeps(db).items()}


@pytest.mark.parametrize(
    ("their_flags", "difference"),
    [("--drift 0,1 --length 9", "length"), ("--drift 5 --size 8,16", "size")],
)
def test_sweeps_that_share_only_a_name_stay_apart(cli, book, theirs, their_flags, difference):
    for flags, db in (("--drift 0,1", book.path), (their_flags, theirs.path)):
        cli("sweep", "walk", "--name", "s", *flags.split(), "--db", db)
        cli("sweep", "leaf", "--name", "kids", "--parent", "s", "--db", db)
    assert f"differ in {difference}, so the other one is s~2" in cli("merge", theirs.path).stderr
    assert "s~" not in cli("merge", theirs.path).stderr
    cli("merge", book.path, "--db", theirs.path)
    cli("merge", theirs.path)
    assert sweeps_of(book) == sweeps_of(theirs) == {"s": 2, "s~2": 2, "kids": 2, "kids~2": 2}


def test_parts_of_one_sweep_are_joined(cli, book):
    cli("sweep", "walk", "--name", "s", "--drift", "0,1", "--shard", "1/2")
    cli("sweep", "walk", "--name", "s", "--drift", "0,1", "--shard", "2/2", "--db", "shard.db")
    cli("sweep", "walk", "--name", "s", "--drift", "0,1", "--seed", "5", "--db", "seeds.db")
    cli("sweep", "walk", "--name", "s", "--length", "9", "--db", "by-hand.db")
    cli("merge", "shard.db", "seeds.db")
    cli("merge", "by-hand.db", "--join-sweeps")
    assert sweeps_of(book) == {"s": 5}


def test_opposite_merges_do_not_wait_for_each_other(cli, book, theirs, runs, monkeypatch):
    cli("run", "walk")
    cli("run", "walk", "--drift", "1", "--db", theirs.path)
    write, both_reading, arrived = Database.write, threading.Barrier(2), set()

    def held_up(self, *args, **options):
        """As behind a slow query: each merge has its source open before the other writes."""
        if self.path not in arrived:
            arrived.add(self.path)
            both_reading.wait(30)
        return write(self, *args, **options)

    monkeypatch.setattr(Database, "write", held_up)
    monkeypatch.setattr("labbook.registry.database.ATTEMPT", 0.05)
    pairs = [(book, theirs), (theirs, book)]
    threads = [threading.Thread(target=merge, args=pair, daemon=True) for pair in pairs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
        assert not thread.is_alive()
    assert len(runs()) == len(runs(other=theirs)) == 2


def test_a_runs_name_serves_for_its_id(cli, runs):
    first = cli("run", "walk", "--json").json["id"]
    cli("run", "walk", "--again")
    cli("run", "leaf")
    cli("rename", first, "first")
    assert cli("run", "leaf", "--parent", "first", "--json").json["parent"] == first
    assert cli("eval", "first", "--json").json[0]["id"] == first
    assert first in cli("rm", "first", "--children", "--yes", "--json").json["runs"]


def set_clock_ahead(book):
    with book.write() as db:
        db.execute(
            "UPDATE run SET created = created + 3600, heartbeat = heartbeat + 3600, "
            "finished = finished + 3600"
        )


def test_a_clock_that_was_ahead_stops_no_retry(cli, book, monkeypatch):
    cli("run", "walk", "--fault", "exit", code=1)
    set_clock_ahead(book)
    monkeypatch.setenv("TOY_MENDED", "1")
    assert cli("run", "walk", "--fault", "exit", "--json").json["status"] == "done"


def test_a_repeat_counts_even_after_a_clock_that_was_ahead(cli, book, monkeypatch):
    cli("run", "walk")
    set_clock_ahead(book)
    monkeypatch.setenv("TOY_RESULT", "fresh")
    repeat = cli("run", "walk", "--again", "--json").json["id"]
    assert cli("run", "walk", "--json").json["id"] == repeat
    newest = cli("run", "walk", "--drift", "1", "--json").json["id"]
    assert cli("run", "leaf", "--json").json["parent"] == newest
    assert cli("table", "--metric", "fresh", "--rows", "drift", "--json").json[0]["n"] == 1


def test_a_later_attempt_wins_a_merge_whatever_the_clocks_say(cli, book, theirs, runs):
    cli("run", "walk", "--fault", "exit", code=1)
    cli("merge", book.path, "--db", theirs.path)
    cli("run", "walk", "--fault", "exit", "--db", theirs.path, code=1)
    set_clock_ahead(book)
    assert cli("merge", book.path, "--db", theirs.path, "--json").json[0]["updated"] == []
    assert cli("merge", theirs.path, "--json").json[0]["updated"] == [runs()[0].id]
