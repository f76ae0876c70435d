"""Reads about one run: its stages, checkpoints, arrays and relatives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from sqlite3 import Connection

from labbook.registry.queries import among

TRAIN = "train"
"""The stage that comes before the measures."""
SNAPSHOT = ".resume"
"""The checkpoint that an unfinished run goes on from."""


def completed(db: Connection, run_id: str) -> dict[str, str]:
    """The key of each stage that needs no other try."""
    return dict(db.execute("SELECT name, key FROM stage WHERE run_id = ? AND final", [run_id]))


def checkpoints(db: Connection, ids: Collection[str] | None = None) -> dict[str, dict[str, str]]:
    """Each run's checkpoint hashes by name."""
    where, arguments = among(run_id=ids)
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for run_id, name, sha256 in db.execute(
        f"SELECT run_id, name, sha256 FROM checkpoint {where}", arguments
    ):
        found[run_id][name] = sha256
    return found


def arrays(db: Connection, run_id: str, prefix: str = "") -> dict[str, bytes]:
    query = "SELECT name, content FROM array WHERE run_id = ? AND instr(name, ?) = 1"
    return dict(db.execute(query, [run_id, prefix]))


def peer_ids(db: Connection, run_id: str) -> list[str]:
    """The other finished runs of the same backend and data that share a sweep with this one."""
    query = """
        SELECT DISTINCT other.id FROM run AS own
        JOIN member AS mine ON mine.run_id = own.id
        JOIN member AS theirs ON theirs.sweep = mine.sweep
        JOIN run AS other ON other.id = theirs.run_id
        WHERE own.id = ? AND other.identity != own.identity AND other.status = 'done'
          AND other.backend = own.backend AND other.version = own.version
          AND other.data_fingerprint IS own.data_fingerprint
    """
    return [other for (other,) in db.execute(query, [run_id])]


def child_ids(db: Connection, run_id: str) -> list[str]:
    query = "SELECT id FROM run WHERE parent_id = ? ORDER BY created, rowid"
    return [child for (child,) in db.execute(query, [run_id])]
