"""Reading and completing the settings of runs whose backend has gained or lost a field."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from sqlite3 import Connection
from typing import Any

from labbook.registry.queries import among
from labbook.registry.records import store_param

ASSUMED = "assumed_settings"
"""The key in a run's `notes` that names the settings which only a default has supplied."""


def extent(db: Connection) -> object:
    """A value that changes whenever a run is added or removed, and is quick to read."""
    query = "SELECT (SELECT count(*) FROM run), (SELECT id FROM run ORDER BY rowid DESC LIMIT 1)"
    return db.execute(query).fetchone()


def trained_by(db: Connection, backend: str) -> list[str]:
    """The ids of a backend's runs, without those that were imported under its name."""
    query = "SELECT id FROM run WHERE backend = ? AND version > 0"
    return [run_id for (run_id,) in db.execute(query, [backend])]


def identities(db: Connection, ids: Collection[str]) -> dict[str, str]:
    where, arguments = among(id=ids)
    return dict(db.execute(f"SELECT id, identity FROM run {where}", arguments))


def child_backends(db: Connection, ids: Collection[str]) -> list[str]:
    where, arguments = among(parent_id=ids)
    return [name for (name,) in db.execute(f"SELECT DISTINCT backend FROM run {where}", arguments)]


def assumed(db: Connection, ids: Collection[str]) -> dict[str, list[str]]:
    """By run, the settings that were filled in from a default."""
    where, arguments = among(id=ids)
    query = (
        f"SELECT id, json_extract(notes, '$.{ASSUMED}') AS names FROM run {where} AND names > ''"
    )
    return {run_id: names.split(", ") for run_id, names in db.execute(query, arguments)}


def fill_in(db: Connection, run_id: str, values: Mapping[str, Any], guesses: list[str]) -> None:
    """Set a run's settings, and which of all its settings are now assumed."""
    db.executemany(
        "INSERT OR REPLACE INTO param (run_id, name, value, is_json) VALUES (?, ?, ?, ?)",
        [(run_id, name, *store_param(value)) for name, value in values.items()],
    )
    patch = json.dumps({ASSUMED: ", ".join(guesses) or None})  # null takes the key away
    db.execute("UPDATE run SET notes = json_patch(notes, ?) WHERE id = ?", [patch, run_id])


def set_identities(db: Connection, by_id: Mapping[str, str]) -> None:
    rows = [(identity, run_id) for run_id, identity in by_id.items()]
    db.executemany("UPDATE run SET identity = ? WHERE id = ?", rows)
