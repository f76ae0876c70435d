"""Reads about curves."""

from __future__ import annotations

from collections.abc import Iterator
from sqlite3 import Connection


def owners(db: Connection) -> dict[str, set[str]]:
    """The ids of the runs that have each curve, in the order of the curves' names."""
    found: dict[str, set[str]] = {}
    for name, run_id in sorted(db.execute("SELECT DISTINCT name, run_id FROM point")):
        found.setdefault(name, set()).add(run_id)
    return found


def length(db: Connection, run_id: str, name: str) -> int:
    query = "SELECT count(*) FROM point WHERE run_id = ? AND name = ?"
    return int(db.execute(query, [run_id, name]).fetchone()[0])


def points(db: Connection, run_id: str, name: str) -> Iterator[tuple[int, float | None]]:
    """Steps and values in order, one at a time. None stands for NaN."""
    query = "SELECT step, value FROM point WHERE run_id = ? AND name = ? ORDER BY step"
    return db.execute(query, [run_id, name])
