"""Reads and writes for `import` and `export`."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from sqlite3 import Connection
from typing import Any

from labbook.registry.queries import among
from labbook.registry.recording import set_params
from labbook.registry.records import RunRecord, load_number


def sources(db: Connection) -> dict[str, dict[str, Any]]:
    """What `import` recorded about each run that it added, by id."""
    query = "SELECT id, notes FROM run WHERE json_extract(notes, '$.imported_from') IS NOT NULL"
    return {run_id: json.loads(notes) for run_id, notes in db.execute(query)}


def replace_settings(db: Connection, run_id: str, run: RunRecord) -> None:
    """Give a stored run this record's backend, identity, parent, data and parameters."""
    db.execute(
        "UPDATE run SET backend = ?, identity = ?, parent_id = ?, data_name = ?, "
        "data_fingerprint = ? WHERE id = ?",
        [run.backend, run.identity, run.parent_id, run.data_name, run.data_fingerprint, run_id],
    )
    set_params(db, run_id, run.params)


def remove_if_childless(db: Connection, ids: Collection[str]) -> None:
    """Delete those of these units whose runs have all moved to another."""
    where, arguments = among(id=ids)
    parents = "SELECT parent_id FROM run WHERE parent_id IS NOT NULL"
    db.execute(f"DELETE FROM run {where} AND id NOT IN ({parents})", arguments)


def add_curve(db: Connection, run_id: str, name: str, points: Iterable[tuple[int, float]]) -> None:
    rows = ((run_id, name, step, value) for step, value in points)
    db.executemany("INSERT INTO point (run_id, name, step, value) VALUES (?, ?, ?, ?)", rows)


def curve_lengths(db: Connection, ids: Collection[str]) -> Mapping[tuple[str, str], int]:
    """The number of points by run id and curve, in the order of both."""
    where, arguments = among(run_id=ids)
    query = f"SELECT run_id, name, count(*) FROM point {where} GROUP BY 1, 2 ORDER BY 1, 2"
    return {(run_id, name): count for run_id, name, count in db.execute(query, arguments)}


def points_from(
    db: Connection, run_id: str, name: str, step: int, most: int
) -> list[tuple[int, float]]:
    """Up to `most` points of one curve, from this step on."""
    query = "SELECT step, value FROM point WHERE run_id = ? AND name = ? AND step >= ?"
    rows = db.execute(f"{query} ORDER BY step LIMIT ?", [run_id, name, step, most])
    return [(step, load_number(value)) for step, value in rows]
