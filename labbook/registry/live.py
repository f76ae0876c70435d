"""Reads about runs in progress, which cost the same however many finished runs there are."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from sqlite3 import Connection

from labbook.registry.files import Files
from labbook.registry.records import load_number

BEFORE_ALL_STEPS = -(2**63)


def stop_file(files: Files, run_id: str) -> Path:
    """Its presence asks a run to stop. It goes when the run's lock does."""
    return files.folder / "staging" / run_id / "stop"


def held_ids(files: Files) -> list[str]:
    """The names of the locks that live processes hold; each live run has a staging folder."""
    return [path.name for path in files.folder.glob("staging/*") if files.is_held(path.name)]


def has_heartbeat(db: Connection, run_id: str, heartbeat: float | None) -> bool:
    """Whether the lab book has the run, at least as far as the write at that time."""
    query = "SELECT 1 FROM run WHERE id = ? AND ifnull(heartbeat, 0) >= ?"
    return db.execute(query, [run_id, heartbeat or 0]).fetchone() is not None


def curve_names(db: Connection, run_id: str) -> list[str]:
    """Found by one seek for each curve, where DISTINCT would read every point."""
    query = """
        WITH RECURSIVE found(name) AS (
            SELECT min(name) FROM point WHERE run_id = :id
            UNION ALL
            SELECT (SELECT min(name) FROM point WHERE run_id = :id AND name > found.name)
            FROM found WHERE name IS NOT NULL
        )
        SELECT name FROM found WHERE name IS NOT NULL
    """
    return [name for (name,) in db.execute(query, {"id": run_id})]


def last_points(db: Connection, run_id: str) -> dict[str, tuple[int, float]]:
    """Each of a run's curves with its highest step, and its value there."""
    query = "SELECT step, value FROM point WHERE run_id = ? AND name = ? ORDER BY step DESC LIMIT 1"
    found = {}
    for name in curve_names(db, run_id):
        step, value = db.execute(query, [run_id, name]).fetchone()
        found[name] = (step, load_number(value))
    return found


def points_after(
    db: Connection, run_id: str, last_steps: Mapping[str, int]
) -> dict[str, list[tuple[int, float]]]:
    """The points of each of these curves that come after its given step."""
    query = "SELECT step, value FROM point WHERE run_id = ? AND name = ? AND step > ? ORDER BY step"
    found = {}
    for name, last in last_steps.items():
        rows = db.execute(query, [run_id, name, last])
        found[name] = [(step, load_number(value)) for step, value in rows]
    return found
