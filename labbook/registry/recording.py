"""Writes. Each function works inside the caller's transaction, from `Database.write`."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from sqlite3 import Connection
from typing import Any

from sqlmodel import SQLModel

from labbook.registry import stages, tables
from labbook.registry.queries import RUN_COLUMNS
from labbook.registry.records import Product, ResultRecord, RunRecord, canonical, store_param

PRODUCTS: dict[Product, type[tables.OfRun]] = {
    Product.POINT: tables.Point,
    Product.RESULT: tables.Result,
    Product.STAGE: tables.Stage,
    Product.CHECKPOINT: tables.Checkpoint,
    Product.ARRAY: tables.Array,
}
"""The tables that training and measuring fill."""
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
    put(db, tables.Param, params)
    put(db, tables.Tag, tags)


def add_results(db: Connection, results: Mapping[str, Iterable[ResultRecord]]) -> None:
    """Record results by run id, in place of any with the same name and coordinates."""
    put(
        db,
        tables.Result,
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
        put(db, PRODUCTS[kind], group)
    if any(row[1] == stages.TRAIN for row in by_kind[Product.STAGE]):
        query = "DELETE FROM checkpoint WHERE run_id = ? AND name = ?"
        db.execute(query, [run_id, stages.RESUME_STATE])
    return before if before != stages.resume_state(db, run_id) else None


def add_to_sweep(db: Connection, name: str, ids: Iterable[str]) -> None:
    """Put runs in a sweep, which is created if it is new."""
    db.execute("INSERT OR IGNORE INTO sweep (name, created) VALUES (?, ?)", [name, time.time()])
    put(db, tables.Member, ((name, run_id) for run_id in ids))


def update_run(db: Connection, run_id: str, **columns: Any) -> None:
    """Set columns of a run's row, named as in `tables.Run`."""
    assignments = ", ".join(f"{name} = ?" for name in columns)
    values = [json.dumps(each) if name in JSON_COLUMNS else each for name, each in columns.items()]
    db.execute(f"UPDATE run SET {assignments} WHERE id = ?", [*values, run_id])


def mark_imported(db: Connection, file: str, former_ids: Mapping[str, str | None]) -> None:
    """Record which file these runs came from, and what each was called there, if anything."""
    db.executemany(
        # json_patch leaves out a key whose value is null.
        "UPDATE run SET notes = json_patch('{}', json_object('imported_from', ?, 'former_id', ?)) "
        "WHERE id = ?",
        [(file, former_id, run_id) for run_id, former_id in former_ids.items()],
    )


def clear(db: Connection, run_id: str) -> None:
    """Delete what a run has produced, so that it can start over."""
    for table in PRODUCTS.values():
        db.execute(f"DELETE FROM {table.__tablename__} WHERE run_id = ?", [run_id])


def drop_points_after(db: Connection, run_id: str, last_steps: Mapping[str, int]) -> None:
    """Cut each curve after its step in `last_steps`, and delete the curves that have none."""
    db.execute(
        "DELETE FROM point WHERE run_id = ? AND NOT EXISTS (SELECT 1 FROM json_each(?) "
        "AS last WHERE last.key = point.name AND last.value >= point.step)",
        [run_id, json.dumps(last_steps)],
    )


def put(db: Connection, table: type[SQLModel], rows: Iterable[tuple[Any, ...]]) -> None:
    """Insert or replace rows, given in the order of the table's fields."""
    names = list(table.model_fields)
    target = f"{table.__tablename__} ({', '.join(names)})"
    db.executemany(f"INSERT OR REPLACE INTO {target} VALUES ({marks(names)})", rows)


def marks(columns: Iterable[str]) -> str:
    """A placeholder for each column."""
    return ", ".join("?" for _ in columns)
