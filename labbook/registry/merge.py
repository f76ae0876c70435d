"""Copies runs from one lab book into another: a colleague's, a shard's, a cluster job's."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from sqlite3 import Connection

from labbook.errors import BookLocked, LabbookError, UsageError
from labbook.registry import (
    garbage,
    labels,
    membership,
    merge_sweeps,
    queries,
    recording,
    removal,
    schema,
    stages,
    tables,
)
from labbook.registry.database import Database
from labbook.registry.files import sha256_of, write_durably
from labbook.registry.records import SETTLED, Product, RunRecord, new_id


@dataclass(frozen=True)
class KeptApart:
    """An incoming sweep whose name a different experiment has here."""

    sweep: str
    renamed: str
    differs_in: str


@dataclass
class Merged:
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    """Runs that the other book had taken further, or has more results, tags or notes for."""
    unchanged: list[str] = field(default_factory=list)
    files: int = 0
    absent: int = 0
    """Checkpoints of these runs whose files neither book has."""
    kept_apart: list[KeptApart] = field(default_factory=list)


def merge(
    book: Database,
    other: Database,
    ids: Collection[str] | None = None,
    with_labels: bool = True,
    join_sweeps: bool = False,
) -> Merged:
    """Bring in `other`'s runs, or those in `ids`, which must include their ancestors.

    Tags and notes add up, and a run takes their name for it only if it has none. Without
    `with_labels`, all three stay behind. A sweep whose name another experiment has here gets a
    new one, unless `ids` or `join_sweeps` is given.
    """
    if book.path == other.path:
        raise UsageError(f"{other.path} is this lab book. Name another, or give --db.")
    with other.read() as source:
        hashes = stages.hashes(source, ids)
    book.exists()  # refuses a file that is no lab book before a folder is made beside it
    holder = f"merge-{new_id()}"
    with book.files.hold(holder):
        # Files can be large, so they are copied before the database is locked.
        staged = _stage_files(book, other, hashes, book.files.staging(holder))
        with _both(book, other) as (target, source):
            theirs = queries.runs(source, other.files, ids)
            if not all(run_id.isalnum() for run_id in theirs):  # ids become names of files
                raise LabbookError(f"{other.path} has a run id that labbook did not write.")
            renamed = {}
            if ids is None and not join_sweeps:
                renamed = merge_sweeps.local_names(target, source, book.files, theirs)
            sweeps = {name: local for name, (local, _) in renamed.items()}
            merged = _merge_rows(book, target, source, theirs, sweeps, with_labels)
            merged.kept_apart = [KeptApart(name, *new) for name, new in renamed.items() if new[1]]
            wanted = stages.hashes(target, [*merged.added, *merged.updated, *merged.unchanged])
            garbage.reclaim(book.files, wanted)
            for sha256 in staged.keys() & wanted:
                book.files.keep(staged[sha256], sha256)
                merged.files += 1
    book.files.lock(holder).unlink(missing_ok=True)
    merged.absent = sum(not book.files.checkpoint(sha256).exists() for sha256 in wanted)
    return merged


@contextmanager
def _both(book: Database, other: Database) -> Iterator[tuple[Connection, Connection]]:
    """A write on `book` and a read of `other`. To wait for one while holding the other would
    deadlock with a merge in the opposite direction."""
    while True:
        with ExitStack() as held:
            source = held.enter_context(other.read())
            try:
                # The inner of the two is the one that SQLite's complaints are put down to.
                target = held.enter_context(book.write(wait=False))
            except BookLocked:
                pass
            else:
                yield target, source
                return
        with book.write():  # waits for its turn, holding nothing else
            pass
        time.sleep(random.uniform(0, 0.2))  # so that two merges don't stay in step


def _stage_files(
    book: Database, other: Database, hashes: set[str], folder: Path
) -> dict[str, Path]:
    staged = {}
    for sha256 in hashes:
        source = other.files.checkpoint(sha256)
        if book.files.checkpoint(sha256).exists() or not source.exists():
            continue
        if sha256_of(source) != sha256:
            raise LabbookError(f"The checkpoint {source} is damaged. Copy it again, or delete it.")
        staged[sha256] = folder / sha256
        try:
            os.link(source, staged[sha256])  # checkpoints never change, so they can be shared
        except OSError:
            write_durably(staged[sha256], source.read_bytes())
    return staged


def _merge_rows(
    book: Database,
    target: Connection,
    source: Connection,
    theirs: dict[str, RunRecord],
    sweeps: dict[str, str],
    with_labels: bool,
) -> Merged:
    """`sweeps` has our names for those of their sweeps that have another here."""
    names = _local_ids(target, source, book, theirs)
    ours = queries.runs(target, book.files, names.values())
    merged = Merged()
    for run in theirs.values():
        _classify(merged, book, names[run.id], ours.get(names[run.id]), run)
    for run_id in merged.updated:
        removal.start_over(book, target, run_id)
    before = _result_counts(target, merged.unchanged)
    in_sweeps = [run.id for run in theirs.values() if run.sweeps]
    alone = {names[run_id] for run_id in membership.standalone(source, in_sweeps)}
    alone |= membership.standalone(target, ours)
    _copy(target, source, names, merged, theirs, ours)
    membership.mark_standalone(target, [names[run_id] for run_id in in_sweeps], alone)
    merge_sweeps.copy(target, source, names, sweeps)
    gained = {run_id for run_id, _ in _result_counts(target, merged.unchanged) - before}
    if with_labels:
        gained |= _copy_labels(target, source, names, sweeps, theirs, ours)
    merged.updated += [run_id for run_id in merged.unchanged if run_id in gained]
    merged.unchanged = [run_id for run_id in merged.unchanged if run_id not in gained]
    return merged


def _local_ids(
    target: Connection, source: Connection, book: Database, theirs: dict[str, RunRecord]
) -> dict[str, str]:
    """Each incoming run's id here: its own, unless the two books each trained it separately.

    That happens when a book is copied with a run unfinished. If the weights differ, mixing the
    two would pair results with the wrong model, so theirs comes in as a repeat.
    """
    ours = queries.runs(target, book.files, theirs)
    our_files, their_files = stages.checkpoints(target, ours), stages.checkpoints(source, ours)
    names = {run_id: run_id for run_id in theirs}
    for run_id, own in ours.items():
        run = theirs[run_id]
        apart = own.status in SETTLED and run.status in SETTLED and own.finished != run.finished
        if apart and (our_files[run_id], own.status) != (their_files[run_id], run.status):
            names[run_id] = new_id(seed=f"{run_id} {run.finished}")
    # Such a repeat may be coming back to where it has its first id.
    where, arguments = queries.among(identity={run.identity for run in theirs.values()})
    query = f"SELECT identity, created, finished, id FROM run {where} AND finished IS NOT NULL"
    trainings = {row[:3]: row[3] for row in target.execute(query, arguments)}
    return {
        run_id: trainings.get((run.identity, run.created, run.finished), names[run_id])
        for run_id, run in theirs.items()
    }


def _classify(
    merged: Merged, book: Database, run_id: str, own: RunRecord | None, run: RunRecord
) -> None:
    if own is None:
        merged.added.append(run_id)
    elif _is_further(run, own) and not book.files.is_held(run_id):
        merged.updated.append(run_id)
    else:
        merged.unchanged.append(run_id)


def _is_further(run: RunRecord, own: RunRecord) -> bool:
    # Wall time adds up over a run's attempts, so it orders them even where the clocks disagree.
    theirs, ours = ((each.wall_seconds or 0, each.heartbeat or 0) for each in (run, own))
    later = theirs > ours and run.progress >= own.progress
    return own.status not in SETTLED and (run.status in SETTLED or later)


def _result_counts(db: Connection, ids: list[str]) -> set[tuple[str, int]]:
    where, arguments = queries.among(run_id=ids)
    return set(db.execute(f"SELECT run_id, count(*) FROM result {where} GROUP BY 1", arguments))


def _copy(
    target: Connection,
    source: Connection,
    names: dict[str, str],
    merged: Merged,
    theirs: dict[str, RunRecord],
    ours: dict[str, RunRecord],
) -> None:
    target.execute("PRAGMA defer_foreign_keys = ON")  # a parent may come after its child
    whole = {*merged.added, *merged.updated}
    _copy_runs(target, source, names, [run_id for run_id in theirs if names[run_id] in whole])
    # A run that is finished on both sides may have gained measures on theirs.
    finished = {run_id for run_id, own in ours.items() if own.status in SETTLED}
    filled = [
        run_id
        for run_id, run in theirs.items()
        if names[run_id] in whole or (names[run_id] in finished and run.status in SETTLED)
    ]
    for table in ("param", *Product):
        _copy_rows(target, source, table, names, filled)


def _copy_runs(
    target: Connection, source: Connection, names: dict[str, str], ids: list[str]
) -> None:
    columns = [name for name in tables.Run.model_fields if name != "display_name"]
    where, arguments = queries.among(id=ids)
    query = f"SELECT {schema.select_list(source, 'run', columns)} FROM run {where} ORDER BY rowid"
    rows = [dict(zip(columns, row, strict=True)) for row in source.execute(query, arguments)]
    for row in rows:
        row["id"], row["parent_id"] = names[row["id"]], names.get(row["parent_id"])
    # Not REPLACE, which would delete the row first, and its place in sweeps with it.
    target.executemany(
        f"INSERT INTO run ({', '.join(columns)}) VALUES (:{', :'.join(columns)}) ON CONFLICT "
        f"DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in columns[1:])}",
        rows,
    )


def _copy_rows(
    target: Connection, source: Connection, table: str, names: dict[str, str], ids: list[str]
) -> None:
    where, arguments = queries.among(run_id=ids)
    rows = source.execute(f"SELECT * FROM {table} {where}", arguments)
    columns = [each[0] for each in rows.description]
    conflict = "NOTHING"
    if table == Product.STAGE:  # they computed what we could not
        conflict = "UPDATE SET missing = excluded.missing, final = excluded.final WHERE NOT final"
    target.executemany(
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({recording.marks(columns)}) "
        f"ON CONFLICT DO {conflict}",
        ((names[row[0]], *row[1:]) for row in rows),
    )


def _copy_labels(
    target: Connection,
    source: Connection,
    names: dict[str, str],
    sweeps: dict[str, str],
    theirs: dict[str, RunRecord],
    ours: dict[str, RunRecord],
) -> set[str]:
    """Add the names, tags and notes that we lack. Returns the runs that gained any."""
    their_notes = labels.run_notes(source, theirs)
    gained = set()
    for run in theirs.values():
        run_id, changes = names[run.id], target.total_changes
        if run.name is not None and (run_id not in ours or ours[run_id].name is None):
            labels.set_name(target, run_id, run.name)
        labels.add_tags(target, [run_id], run.tags)
        for note in their_notes[run.id]:
            labels.add_run_note(target, run_id, note.text, note.written)
        if target.total_changes > changes:
            gained.add(run_id)
    incoming = {sweep for run in theirs.values() for sweep in run.sweeps}
    for sweep, notes in labels.sweep_notes(source, incoming).items():
        for note in notes:
            labels.add_sweep_note(target, sweeps.get(sweep, sweep), note.text, note.written)
    return gained
