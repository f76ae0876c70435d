"""How runs came to be in sweeps, which `rm` and `merge` go by."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from sqlite3 import Connection
from typing import NamedTuple

from labbook.registry.queries import among
from labbook.registry.schema import select_list


class SweepRecord(NamedTuple):
    """See `tables.Sweep`."""

    name: str
    created: float
    shard_of: str | None


class Whole(NamedTuple):
    """What all the shards of a sweep have in common, on any machine. Its text is `shard_of`."""

    digest: str
    size: int
    divided: str
    """The sweep that has `size` runs when whole: this one, or the one that its parents are in."""

    def __str__(self) -> str:
        return f"{self.digest} {self.size} {self.divided}"


def _whole(shard_of: str) -> Whole:
    digest, size, divided = shard_of.split(" ", 2)
    return Whole(digest, int(size), divided)


def sweep_records(db: Connection) -> list[SweepRecord]:
    columns = select_list(db, "sweep", SweepRecord._fields)
    return [SweepRecord(*row) for row in db.execute(f"SELECT {columns} FROM sweep ORDER BY 2, 1")]


def mark_shard(db: Connection, sweep: str, whole: str | None) -> None:
    db.execute("UPDATE sweep SET shard_of = ? WHERE name = ?", [whole, sweep])


def rename_in_shards(db: Connection, old: str, new: str) -> None:
    """Follow a sweep's new name in each `shard_of` that counts its runs."""
    for sweep in sweep_records(db):
        if sweep.shard_of:
            mark_shard(db, sweep.name, renamed_whole(sweep.shard_of, {old: new}))


def renamed_whole(shard_of: str | None, names: Mapping[str, str]) -> str | None:
    """A `shard_of`, once sweeps have these new names."""
    if not shard_of:
        return None
    whole = _whole(shard_of)
    return str(whole._replace(divided=names.get(whole.divided, whole.divided)))


def of_one_whole(one: SweepRecord, other: SweepRecord) -> bool:
    if not (one.shard_of and other.shard_of):
        return False
    return _whole(one.shard_of).digest == _whole(other.shard_of).digest


def lacking_whole(db: Connection, shard_of: str) -> Whole | None:
    """The whole, if some of its runs are in other shards' lab books, yet to be merged."""
    whole = _whole(shard_of)
    query = "SELECT count(DISTINCT identity) FROM member JOIN run ON id = run_id WHERE sweep = ?"
    [present] = db.execute(query, [whole.divided]).fetchone()
    return whole if present < whole.size else None


def unmark_whole_sweeps(db: Connection) -> None:
    """Call before removing runs, which would otherwise seem to be in another shard."""
    for sweep in sweep_records(db):
        if sweep.shard_of and not lacking_whole(db, sweep.shard_of):
            mark_shard(db, sweep.name, None)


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
