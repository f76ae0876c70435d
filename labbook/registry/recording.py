"""Writes. Each function works inside the caller's transaction, from `Database.write`."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain, islice
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

from labbook.registry import stages
from labbook.registry.queries import RUN_COLUMNS, among
from labbook.registry.records import Product, ResultRecord, RunRecord, canonical, store_param

if TYPE_CHECKING:
    from sqlmodel import SQLModel

ROWS_AT_ONCE = 500
"""In one statement. Each statement gives up the GIL, and a busy training loop keeps it for 5 ms."""
JSON_COLUMNS = ("notes", "provenance")


def add_runs(db: Connection, runs: Collection[RunRecord]) -> None:
    """Insert new runs with their parameters and tags; a parent comes before its children."""
    columns = [*RUN_COLUMNS.values(), *JSON_COLUMNS]
    rows, params, tags = [], [], []
    for run in runs:
        rows.append([*(getattr(run, name) for name in RUN_COLUMNS), "{}", "{}"])
        params += [(run.id, name, *store_param(value)) for name, value in run.params.items()]
        tags += [(run.id, tag) for tag in run.tags]
    db.executemany(f"INSERT INTO run ({', '.join(columns)}) VALUES ({marks(columns)})", rows)
    put(db, "param", params)
    put(db, "tag", tags)


def add_absent_runs(db: Connection, runs: Collection[RunRecord]) -> None:
    """Insert those of these runs that the lab book lacks, and put them in their sweeps."""
    where, arguments = among(id=[run.id for run in runs])
    present = {run_id for (run_id,) in db.execute(f"SELECT id FROM run {where}", arguments)}
    absent = [run for run in runs if run.id not in present]
    add_runs(db, absent)
    for run in absent:
        for sweep in run.sweeps:
            add_to_sweep(db, sweep, [run.id])


def set_params(db: Connection, run_id: str, params: Mapping[str, Any]) -> None:
    """Replace all of a run's parameters."""
    db.execute("DELETE FROM param WHERE run_id = ?", [run_id])
    put(db, "param", [(run_id, name, *store_param(value)) for name, value in params.items()])


def drop_results(db: Connection, run_id: str, names: Collection[str]) -> None:
    where, arguments = among(run_id=[run_id], name=names)
    db.execute(f"DELETE FROM result {where}", arguments)


def drop_training_state(db: Connection, run_id: str) -> None:
    """Leave nothing that a later attempt would build on, so that it starts over."""
    db.execute("DELETE FROM stage WHERE run_id = ?", [run_id])
    _drop_resume_state(db, run_id)


def _drop_resume_state(db: Connection, run_id: str) -> None:
    query = "DELETE FROM checkpoint WHERE run_id = ? AND name = ?"
    db.execute(query, [run_id, stages.RESUME_STATE])


def add_results(db: Connection, results: Mapping[str, Iterable[ResultRecord]]) -> None:
    """Record results by run id, in place of any with the same name and coordinates."""
    put(
        db,
        Product.RESULT,
        (
            (run_id, each.name, canonical(each.at), each.value, each.reason)
            for run_id, records in results.items()
            for each in records
        ),
    )


def add_products(
    db: Connection, run_id: str, rows: Iterable[tuple[Product, tuple[Any, ...]]]
) -> str | None:
    """Record what a run has produced. Returns the hash of a resume state that this outdates."""
    by_kind = defaultdict(list)
    for kind, values in rows:
        by_kind[kind].append((run_id, *values))
    before = stages.resume_state(db, run_id)
    for kind, group in by_kind.items():
        put(db, kind, group)
    if any(row[1] == stages.TRAIN for row in by_kind[Product.STAGE]):
        _drop_resume_state(db, run_id)
    return before if before != stages.resume_state(db, run_id) else None


def add_to_sweep(db: Connection, name: str, ids: Iterable[str]) -> None:
    """Put runs in a sweep, which is created if it is new."""
    db.execute("INSERT OR IGNORE INTO sweep (name, created) VALUES (?, ?)", [name, time.time()])
    put(db, "member", ((name, run_id) for run_id in ids))


def update_run(db: Connection, run_id: str, **columns: Any) -> None:
    """Set columns of a run's row, named as in `tables.Run`."""
    assignments = ", ".join(f"{name} = ?" for name in columns)
    values = [json.dumps(each) if name in JSON_COLUMNS else each for name, each in columns.items()]
    db.execute(f"UPDATE run SET {assignments} WHERE id = ?", [*values, run_id])


def clear(db: Connection, run_id: str) -> None:
    """Delete what a run has produced, so that it can start over."""
    for table in Product:
        db.execute(f"DELETE FROM {table} WHERE run_id = ?", [run_id])


def drop_points_after(db: Connection, run_id: str, last_steps: Mapping[str, int]) -> None:
    """Cut each curve after its step in `last_steps`, and delete the curves that have none."""
    db.execute(
        "DELETE FROM point WHERE run_id = ? AND NOT EXISTS (SELECT 1 FROM json_each(?) "
        "AS last WHERE last.key = point.name AND last.value >= point.step)",
        [run_id, json.dumps(last_steps)],
    )


def put(db: Connection, table: str | type[SQLModel], rows: Iterable[tuple[Any, ...]]) -> None:
    """Insert or replace rows, given in the order of the table's columns."""
    name = table if isinstance(table, str) else table.__tablename__
    waiting = iter(rows)
    while some := list(islice(waiting, ROWS_AT_ONCE)):
        values = ", ".join([f"({marks(some[0])})"] * len(some))
        arguments = list(chain.from_iterable(some))
        db.execute(f"INSERT OR REPLACE INTO {name} VALUES {values}", arguments)


def marks(columns: Iterable[object]) -> str:
    """A placeholder for each column."""
    return ", ".join("?" for _ in columns)
