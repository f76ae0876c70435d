"""Names, tags, notes and the code fingerprint, through retries, merges and removal."""

from dataclasses import replace

import pytest

from labbook.registry import labels, queries, recording
from labbook.registry.database import Database
from labbook.registry.merge import merge
from labbook.registry.records import new_id


def label(book, run_id, name, tags, note, written):
    with book.write() as db:
        labels.set_name(db, run_id, name)
        labels.add_tags(db, [run_id], tags)
        labels.add_run_note(db, run_id, note, written)
        labels.add_sweep_note(db, "walk", f"sweep: {note}", written)


def labelled(book):
    with book.read() as db:
        (run,) = queries.runs(db, book.files).values()
        return run.name, run.tags, labels.run_notes(db)[run.id], labels.sweep_notes(db)["walk"]


@pytest.fixture
def run_id(cli):
    """A failed run in the sweep "walk", which the same command finishes once it is mended."""
    return cli("sweep", "walk", "--fault", "exit", "--json", code=1).json["runs"][0]["id"]


def test_they_read_back_and_outlast_a_fresh_start(cli, book, run_id, monkeypatch):
    label(book, run_id, "first", ["b", "a", "007", "a"], "later", 2.0)
    label(book, run_id, "second", ["a", "c"], "'; earlier\né", 1.0)
    with book.write() as db:
        labels.remove_tags(db, [run_id], ["b", "absent"])
    monkeypatch.setenv("TOY_MENDED", "1")
    cli("sweep", "walk", "--fault", "exit")
    name, tags, notes, sweep_notes = labelled(book)
    assert (name, tags) == ("second", ["007", "a", "c"])
    assert notes == [(1.0, "'; earlier\né"), (2.0, "later")]
    assert [note.text for note in sweep_notes] == [f"sweep: {note.text}" for note in notes]
    assert cli("show", run_id, "--json").json["notes"] == {"unit": "metres"}


def test_new_runs_bring_theirs_and_cost_no_more_queries(book, run_id, runs):
    def read():
        with book.read() as db:
            statements = []
            db.set_trace_callback(statements.append)
            return list(queries.runs(db, book.files).values()), len(statements)

    (first,), count = read()
    added = [replace(first, id=new_id(), sweeps=[], code="abc", name="n", tags=["t"]) for _ in "12"]
    with book.write() as db:
        recording.add_runs(db, added)
    assert read() == ([first, *added], count)


@pytest.mark.parametrize(("own_name", "kept"), [("ours", "ours"), (None, "theirs")])
@pytest.mark.parametrize("further", [False, True])
def test_a_merge_keeps_the_union_once(
    cli, book, folder, run_id, runs, monkeypatch, own_name, kept, further
):
    other = Database(folder / "other.db")
    label(book, run_id, None, ["both"], "both", 1.0)
    merge(other, book)
    label(book, run_id, own_name, ["ours"], "ours", 2.0)
    label(other, run_id, "theirs", ["theirs"], "theirs", 2.0)
    if further:
        monkeypatch.setenv("TOY_MENDED", "1")
        cli("sweep", "walk", "--fault", "exit", "--db", other.path)
        with other.write() as db:
            recording.update_run(db, run_id, code="abc")
    assert merge(book, other).updated == [run_id]
    once = name, tags, notes, sweep_notes = labelled(book)
    assert (name, tags) == (kept, ["both", "ours", "theirs"])
    assert [note.text for note in notes] == tags and len(sweep_notes) == 3
    assert (runs()[0].code == "abc") == further
    assert merge(book, other).unchanged == [run_id]
    merge(other, book)
    assert labelled(book) == once
    assert labelled(other) == ("theirs", *once[1:])


def test_a_copy_can_leave_them_behind(book, folder, run_id):
    label(book, run_id, "name", ["tag"], "note", 1.0)
    merge(copy := Database(folder / "copy.db"), book, with_labels=False)
    assert labelled(copy) == (None, [], [], [])


def test_removal_leaves_no_trace_of_them(cli, book, run_id):
    label(book, run_id, "secret", ["secret"], "secret", None)
    cli("rm", "walk", "--yes")
    assert b"secret" not in book.path.read_bytes()
