"""How runs came to be in sweeps, which `rm` and `merge` go by."""

from __future__ import annotations

from collections.abc import Collection
from sqlite3 import Connection
from typing import NamedTuple

from labbook.registry.queries import among
from labbook.registry.schema import select_list


class SweepRecord(NamedTuple):
    """See `tables.Sweep`."""

    name: str
    created: float
    shard_of: str | None


def sweep_records(db: Connection) -> list[SweepRecord]:
    columns = select_list(db, "sweep", SweepRecord._fields)
    return [SweepRecord(*row) for row in db.execute(f"SELECT {columns} FROM sweep ORDER BY 2, 1")]


def mark_shard(db: Connection, sweep: str, whole: str) -> None:
    db.execute("UPDATE sweep SET shard_of = ? WHERE name = ?", [whole, sweep])


def rename_in_shards(db: Connection, old: str, new: str) -> None:
    """Follow a sweep's new name in each `shard_of` that counts its runs."""
    for sweep in sweep_records(db):
        if sweep.shard_of:
            key, size, divided = sweep.shard_of.split(" ", 2)
            if divided == old:
                mark_shard(db, sweep.name, f"{key} {size} {new}")


def standalone(db: Connection, ids: Collection[str]) -> set[str]:
    """Those of the runs that were there before any sweep asked for them."""
    where, arguments = among(id=ids)
    query = f"""
        SELECT id, {select_list(db, "run", ["standalone"])}, version > 0 AND finished < first, first
        FROM (
            SELECT *, (
                SELECT min(sweep.created) FROM member JOIN sweep ON sweep = sweep.name
                WHERE run_id = run.id
            ) AS first FROM run {where}
        )
    """
    found = set()
    for run_id, recorded, finished_before, first_sweep in db.execute(query, arguments):
        # Format 0001 did not record it, so there the dates must tell.
        if first_sweep is None or (finished_before if recorded is None else recorded):
            found.add(run_id)
    return found


def mark_standalone(db: Connection, ids: Collection[str], alone: Collection[str]) -> None:
    """Record that of these runs, whose sweeps are changing, those in `alone` are standalone."""
    rows = [(run_id in alone, run_id) for run_id in ids]
    db.executemany("UPDATE run SET standalone = ?1 WHERE id = ?2 AND standalone IS NOT ?1", rows)
