"""Reads about one run: its stages, checkpoints, arrays and relatives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from sqlite3 import Connection

from labbook.registry.queries import among
from labbook.registry.records import RunRecord

TRAIN = "train"
"""The stage that comes before the measures."""
RESUME_STATE = ".resume"
"""The checkpoint that an unfinished run goes on from."""


def completed(db: Connection, run_id: str) -> dict[str, str]:
    """The key of each stage that needs no other try."""
    return completed_by_run(db, [run_id])[run_id]


def completed_by_run(db: Connection, ids: Collection[str]) -> dict[str, dict[str, str]]:
    where, arguments = among(run_id=ids)
    return _by_run(db.execute(f"SELECT run_id, name, key FROM stage {where} AND final", arguments))


def checkpoints(db: Connection, ids: Collection[str] | None = None) -> dict[str, dict[str, str]]:
    """Each run's checkpoint hashes by name."""
    where, arguments = among(run_id=ids)
    return _by_run(db.execute(f"SELECT run_id, name, sha256 FROM checkpoint {where}", arguments))


def _by_run(rows: Iterable[tuple[str, str, str]]) -> dict[str, dict[str, str]]:
    """Rows of (run id, name, value) as each run's values by name. Any other run has none."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for run_id, name, value in rows:
        found[run_id][name] = value
    return found


def hashes(db: Connection, ids: Collection[str] | None) -> set[str]:
    """The hashes of all these runs' checkpoints."""
    where, arguments = among(run_id=ids)
    return {sha256 for (sha256,) in db.execute(f"SELECT sha256 FROM checkpoint {where}", arguments)}


def resume_state(db: Connection, run_id: str) -> str | None:
    """The hash of the state that the run's training would go on from."""
    return checkpoints(db, [run_id])[run_id].get(RESUME_STATE)


def arrays(db: Connection, run_id: str, prefix: str = "") -> dict[str, bytes]:
    query = "SELECT name, content FROM array WHERE run_id = ? AND instr(name, ?) = 1"
    return dict(db.execute(query, [run_id, prefix]))


def finished_alongside(db: Connection, run: RunRecord) -> list[str]:
    """The finished runs of the same backend and data in any of this run's sweeps."""
    where, sweeps = among(sweep=run.sweeps)
    query = f"""
        SELECT DISTINCT id FROM member JOIN run ON id = run_id {where}
        AND status = 'done' AND backend = ? AND version = ? AND data_fingerprint IS ?
    """
    arguments = [*sweeps, run.backend, run.version, run.data_fingerprint]
    return [run_id for (run_id,) in db.execute(query, arguments)]


def child_ids(db: Connection, run_id: str) -> list[str]:
    query = "SELECT id FROM run WHERE parent_id = ? ORDER BY created, rowid"
    return [child for (child,) in db.execute(query, [run_id])]
