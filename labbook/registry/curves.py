"""Reads about curves."""

from __future__ import annotations

from sqlite3 import Connection


def owners(db: Connection) -> dict[str, set[str]]:
    """The ids of the runs that have each curve, in the order of the curves' names."""
    found: dict[str, set[str]] = {}
    for name, run_id in sorted(db.execute("SELECT DISTINCT name, run_id FROM point")):
        found.setdefault(name, set()).add(run_id)
    return found
