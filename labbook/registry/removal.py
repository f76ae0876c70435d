"""Removing runs. Their files stay until `garbage.collect`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from sqlite3 import Connection

from labbook.errors import LabbookError
from labbook.registry import garbage, membership, queries, recording, stages
from labbook.registry.database import Database
from labbook.registry.records import RunRecord


def descendants(runs: Mapping[str, RunRecord], ids: Collection[str]) -> list[str]:
    """The runs below those in `ids` that are not themselves among them."""
    children = defaultdict(list)
    for run in runs.values():
        children[run.parent_id].append(run.id)
    found, open_ids = dict.fromkeys(ids), list(ids)
    while open_ids:
        new = [child for child in children[open_ids.pop()] if child not in found]
        found |= dict.fromkeys(new)
        open_ids += new
    return list(found)[len(set(ids)) :]


def remove(
    book: Database, db: Connection, ids: Collection[str], sweeps: Collection[str] = ()
) -> int:
    """Delete runs with all their rows, and sweeps that are named or left empty. Returns the size
    of the checkpoints that this releases."""
    if live := [run_id for run_id in ids if book.files.is_held(run_id)]:
        raise LabbookError(f"Run {live[0]} is running. Stop it first; nothing was removed.")
    if submitted := [run_id for run_id in ids if book.files.job(run_id).exists()]:
        raise LabbookError(
            f"Run {submitted[0]} was sent to Slurm. Cancel its job and run `labbook gc`, or run "
            "its sweep again to collect it; nothing was removed."
        )
    if children := descendants(queries.runs(db, book.files), ids):
        raise LabbookError(f"Run {children[0]} was trained on one of these; nothing was removed.")
    hashes = stages.hashes(db, ids)
    # Where a run's origin is not recorded, its sweeps' dates tell it, and those are about to go.
    members = [run_id for sweep in sweeps for run_id in queries.members(db, sweep)]
    membership.mark_standalone(db, members, membership.standalone(db, members))
    membership.unmark_whole_sweeps(db)
    db.execute("PRAGMA secure_delete = ON")  # or the rows' bytes stay in the file
    where, arguments = queries.among(id=ids)
    db.execute(f"DELETE FROM run {where}", arguments)
    where, arguments = queries.among(name=sweeps)
    db.execute(f"DELETE FROM sweep {where} OR name NOT IN (SELECT sweep FROM member)", arguments)
    return garbage.release(book.files, db, hashes)


def repeat_removals(book: Database, base: Database, sides: list[Database]) -> list[str]:
    """After versions that began as `base` are merged, take out again what one of them removed,
    unless the other has built on it since. Returns those runs. Their checkpoints stay."""
    with base.read() as db:
        before, sweeps_before = queries.runs(db, base.files), queries.sweeps(db)
    gone: set[str] = set()
    gone_sweeps: set[str] = set()
    for side in sides:
        with side.read() as db:
            gone |= before.keys() - set(queries.run_ids(db))
            gone_sweeps |= sweeps_before.keys() - set(queries.sweep_names(db))
    with book.write() as db:
        runs, members = queries.runs(db, book.files), queries.sweeps(db)
        sweeps = [s for s in gone_sweeps if set(members.get(s, ())) <= set(sweeps_before[s])]
        needed: set[str] = set()
        for run in runs.values():
            if run.id not in gone or not set(run.sweeps) <= set(before[run.id].sweeps):
                needed.update(each.id for each in queries.lineage(runs, run.id))
        ids = [run_id for run_id in runs if run_id not in needed]
        hashes = stages.hashes(db, ids)
        remove(book, db, ids, sweeps)
        garbage.reclaim(book.files, hashes)  # the other branch still has these runs
    return ids


def start_over(book: Database, db: Connection, run_id: str) -> None:
    """Delete what an unfinished run has produced, and release its checkpoints."""
    hashes = stages.hashes(db, [run_id])
    recording.clear(db, run_id)
    garbage.release(book.files, db, hashes)
