"""What users put on runs and sweeps: names, tags and notes. Writes need `Database.write`.

A run's name and tags are read with it, by `queries.runs`. The run or sweep must exist.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import product
from sqlite3 import Connection

from labbook.errors import UsageError
from labbook.registry import membership, queries
from labbook.registry.queries import among
from labbook.registry.records import UserNote


def rename_sweep(db: Connection, old: str, new: str) -> None:
    """Raises `UsageError` if the name is taken, since that would join two sweeps for good."""
    if new == old:
        return
    if new in queries.sweep_names(db):
        raise UsageError(f'There is a sweep "{new}" already. Choose another name.')
    db.execute("PRAGMA defer_foreign_keys = ON")
    for table, column in (("sweep", "name"), ("member", "sweep"), ("sweep_note", "sweep")):
        db.execute(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", [new, old])
    membership.rename_in_shards(db, old, new)


def set_name(db: Connection, run_id: str, name: str | None) -> None:
    """Name a run, or with None take its name away. Names need not be unique."""
    db.execute("UPDATE run SET display_name = ? WHERE id = ?", [name, run_id])


def add_tags(db: Connection, ids: Iterable[str], tags: Iterable[str]) -> None:
    db.executemany("INSERT OR IGNORE INTO tag (run_id, name) VALUES (?, ?)", product(ids, tags))


def remove_tags(db: Connection, ids: Collection[str], tags: Collection[str]) -> None:
    where, arguments = among(run_id=ids, name=tags)
    db.execute(f"DELETE FROM tag {where}", arguments)


def add_run_note(db: Connection, run_id: str, text: str, written: float | None = None) -> None:
    """Add a note, dated now unless `written` is given. One with equal date and text stays one."""
    _add_note(db, "run_note", run_id, text, written)


def add_sweep_note(db: Connection, sweep: str, text: str, written: float | None = None) -> None:
    _add_note(db, "sweep_note", sweep, text, written)


def remove_note(db: Connection, owner: str, note: UserNote, of_sweep: bool) -> None:
    table, key = ("sweep_note", "sweep") if of_sweep else ("run_note", "run_id")
    db.execute(f"DELETE FROM {table} WHERE {key} = ? AND written = ? AND text = ?", [owner, *note])


def run_notes(db: Connection, ids: Collection[str] | None = None) -> dict[str, list[UserNote]]:
    """Users' notes by run id, oldest first."""
    return _notes(db, "run_note", "run_id", ids)


def sweep_notes(db: Connection, names: Collection[str] | None = None) -> dict[str, list[UserNote]]:
    """Users' notes by sweep, oldest first."""
    return _notes(db, "sweep_note", "sweep", names)


def _add_note(db: Connection, table: str, owner: str, text: str, written: float | None) -> None:
    row = [owner, time.time() if written is None else written, text]
    db.execute(f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?)", row)


def _notes(
    db: Connection, table: str, key: str, owners: Collection[str] | None
) -> dict[str, list[UserNote]]:
    where, arguments = among(**{key: owners})
    query = f"SELECT {key}, written, text FROM {table} {where} ORDER BY 1, 2, 3"
    found = defaultdict(list)
    for owner, written, text in db.execute(query, arguments):
        found[owner].append(UserNote(written, text))
    return found
