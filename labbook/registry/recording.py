"""Writes. Each function works inside the caller's transaction, from `Database.write`."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sqlalchemy.dialects.sqlite import insert
from sqlmodel import Session, SQLModel, col, delete, update

from labbook.registry import tables
from labbook.registry.database import driver
from labbook.registry.queries import RUN_COLUMNS
from labbook.registry.records import ResultRecord, RunRecord, canonical, store_param

PRODUCTS: list[type[tables.OfRun]] = [
    tables.Point,
    tables.Result,
    tables.Stage,
    tables.Checkpoint,
    tables.Array,
]
"""The tables that training and measuring fill."""


def add_runs(session: Session, runs: Collection[RunRecord]) -> None:
    """Insert new runs with their parameters; a parent comes before its children."""
    blank: dict[str, Any] = {"notes": {}, "provenance": {}}
    rows = [{**blank, **{name: getattr(run, name) for name in RUN_COLUMNS}} for run in runs]
    if rows:
        session.exec(insert(tables.Run), params=rows)
    put(
        session,
        tables.Param,
        ((run.id, name, *store_param(value)) for run in runs for name, value in run.params.items()),
    )


def add_results(session: Session, results: Mapping[str, Iterable[ResultRecord]]) -> None:
    """Record results by run id, in place of any with the same name and coordinates."""
    put(
        session,
        tables.Result,
        (
            (run_id, each.name, canonical(each.at), each.value, each.reason)
            for run_id, records in results.items()
            for each in records
        ),
    )


def add_to_sweep(session: Session, name: str, ids: Iterable[str]) -> None:
    session.exec(
        insert(tables.Sweep).values(name=name, created=time.time()).on_conflict_do_nothing()
    )
    put(session, tables.Member, ((name, run_id) for run_id in ids))


def update_run(session: Session, run_id: str, **columns: Any) -> None:
    session.exec(update(tables.Run).where(col(tables.Run.id) == run_id).values(columns))


def clear(session: Session, run_id: str, kinds: Iterable[type[tables.OfRun]] = PRODUCTS) -> None:
    """Delete what a run has produced, so that it can start over."""
    for table in kinds:
        session.exec(delete(table).where(col(table.run_id) == run_id))


def put(session: Session, table: type[SQLModel], rows: Iterable[tuple[Any, ...]]) -> None:
    """Insert or replace rows, given in the order of the table's fields.

    This goes to the driver because ORM objects would be ten times too slow for curve points.
    """
    names = list(table.model_fields)
    driver(session).executemany(
        f"INSERT OR REPLACE INTO {table.__tablename__} ({', '.join(names)}) "
        f"VALUES ({', '.join('?' * len(names))})",
        rows,
    )
