"""Reads over many runs. Each takes a fixed number of queries, however many runs there are."""

from __future__ import annotations

import json
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import fields
from functools import cache
from sqlite3 import Connection
from typing import Any

from labbook.errors import IsASweep, UsageError, unknown
from labbook.registry.files import Files
from labbook.registry.records import ResultRecord, RunRecord, Status, load_number
from labbook.registry.schema import select_list

RUN_COLUMNS = {
    each.name: "display_name" if each.name == "name" else each.name
    for each in fields(RunRecord)
    if each.name not in ("params", "sweeps", "tags")
}
"""The column of each field that a record has from the run's own row."""
SHORTEST_PREFIX = 4
BOOLEANS = {"true": True, "false": False}
"""Nearly all JSON parameters are these, and parsing them would take a third of a read."""

Curves = dict[str, list[tuple[int, float]]]


def among(**filters: Collection[str] | None) -> tuple[str, list[str]]:
    """A WHERE clause and its arguments: each column among its values, or any where None."""
    tests, arguments = [], []
    for column, values in filters.items():
        if values is not None:
            tests.append(f"{column} IN (SELECT value FROM json_each(?))")
            arguments.append(json.dumps(list(values)))
    return " WHERE " + (" AND ".join(tests) or "1"), arguments


def runs(
    db: Connection, files: Files, ids: Collection[str] | None = None, with_params: bool = True
) -> dict[str, RunRecord]:
    """Runs by id, oldest first, with their sweeps, tags and (most of the work) parameters."""
    where, arguments = among(id=ids)
    columns = select_list(db, "run", RUN_COLUMNS.values())
    rows = db.execute(f"SELECT {columns} FROM run {where} ORDER BY created, rowid", arguments)
    found = {row[0]: RunRecord(*row) for row in rows}
    for run in found.values():
        run.synthetic = bool(run.synthetic)
        if run.status == Status.RUNNING and not files.is_held(run.id):
            run.status = Status.LOST.value
    where, arguments = among(run_id=ids)
    for run_id, name, value, is_json in db.execute(
        f"SELECT run_id, name, value, is_json FROM param {where} AND ?", [*arguments, with_params]
    ):
        if is_json:
            value = BOOLEANS[value] if value in BOOLEANS else json.loads(value)
        found[run_id].params[name] = value
    for run_id, sweep in db.execute(f"SELECT run_id, sweep FROM member {where}", arguments):
        found[run_id].sweeps.append(sweep)
    for run_id, tag in db.execute(f"SELECT run_id, name FROM tag {where} ORDER BY 1, 2", arguments):
        found[run_id].tags.append(tag)
    return found


def results(
    db: Connection, ids: Collection[str] | None = None, names: Collection[str] | None = None
) -> dict[str, list[ResultRecord]]:
    """Results by run id. Equal coordinates share one dict: don't change it."""
    where, arguments = among(run_id=ids, name=names)
    coordinates = cache(json.loads)
    found = defaultdict(list)
    for run_id, name, at, value, reason in db.execute(
        f"SELECT run_id, name, at, value, reason FROM result {where}", arguments
    ):
        found[run_id].append(ResultRecord(name, coordinates(at), load_number(value), reason))
    return found


def curves(
    db: Connection, ids: Collection[str] | None = None, names: Collection[str] | None = None
) -> dict[str, Curves]:
    """Each run's curves by name, as (step, value) in the order of steps."""
    where, arguments = among(run_id=ids, name=names)
    found: dict[str, Curves] = defaultdict(lambda: defaultdict(list))
    for run_id, name, step, value in db.execute(
        f"SELECT run_id, name, step, value FROM point {where} ORDER BY 1, 2, 3", arguments
    ):
        found[run_id][name].append((step, load_number(value)))
    return found


def remarks(db: Connection, ids: Collection[str] | None = None) -> dict[str, dict[str, Any]]:
    """Each run's `error`, `notes`, `provenance`, and `missing`: why a measure gave no results."""
    where, arguments = among(id=ids)
    rows = db.execute(f"SELECT id, error, notes, provenance FROM run {where}", arguments)
    found = {
        run_id: {
            "error": error,
            "notes": json.loads(notes),
            "provenance": json.loads(provenance),
            "missing": {},
        }
        for run_id, error, notes, provenance in rows
    }
    where, arguments = among(run_id=ids)
    for run_id, name, missing in db.execute(
        f"SELECT run_id, name, missing FROM stage {where} AND missing IS NOT NULL", arguments
    ):
        found[run_id]["missing"][name] = missing
    return found


def sweeps(db: Connection) -> dict[str, list[str]]:
    """The ids in each sweep, oldest first."""
    found = defaultdict(list)
    for name, run_id in db.execute(
        "SELECT sweep, run_id FROM member JOIN sweep ON sweep = sweep.name "
        "JOIN run ON run_id = run.id ORDER BY sweep.created, run.created, run.rowid"
    ):
        found[name].append(run_id)
    return dict(found)


def members(db: Connection, sweep: str) -> list[str]:
    """The ids in one sweep, oldest first."""
    query = (
        "SELECT id FROM member JOIN run ON run_id = id WHERE sweep = ? ORDER BY created, run.rowid"
    )
    return [run_id for (run_id,) in db.execute(query, [sweep])]


def backends(db: Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT DISTINCT backend FROM run")]


def run_ids(db: Connection, identity: str | None = None) -> list[str]:
    """The ids of all runs, or of the repeats of one experiment."""
    where, arguments = among(identity=None if identity is None else [identity])
    return [run_id for (run_id,) in db.execute(f"SELECT id FROM run {where}", arguments)]


def sweep_names(db: Connection) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM sweep")]


def column_names(db: Connection) -> list[str]:
    """The names of all parameters, also as `backend.name`, and of all results and coordinates."""
    query = """
        SELECT name FROM param UNION SELECT name FROM result
        UNION SELECT backend || '.' || name FROM param JOIN run ON id = run_id
        UNION SELECT key FROM (SELECT DISTINCT at FROM result), json_each(at)
    """
    return [name for (name,) in db.execute(query)]


def find_run(db: Connection, name: str) -> str:
    """The one run that is called `name`, or whose id starts with it. A sweep's name is refused."""
    if members(db, name):
        listing = shlex.join(["labbook", "ls", "--sweep", name])
        raise IsASweep(name, f"Name one of its runs, from `{listing}`.")
    return _named(db, name) or _complete_id(db, name, "run", ())


def find_runs(db: Connection, name: str) -> list[str]:
    """The ids in the sweep of that name, or else the one run that `find_run` would give."""
    if ids := members(db, name):
        return ids
    if run_id := _named(db, name):
        return [run_id]
    if len(name) < SHORTEST_PREFIX:  # or a misspelt sweep could hit a run
        error = unknown("run or sweep", name, sweep_names(db))
        raise UsageError(f"{error} An id needs at least {SHORTEST_PREFIX} characters here.")
    return [_complete_id(db, name, "run or sweep", sweep_names(db))]


def _named(db: Connection, name: str) -> str | None:
    """The run with this whole id, or else the one that the user has given this name."""
    columns = select_list(db, "run", ["id", "display_name"])
    query = f"SELECT id FROM (SELECT {columns} FROM run) WHERE ? IN (id, display_name)"
    ids: list[str] = [run_id for (run_id,) in db.execute(query, [name])]
    if name in ids:
        return name
    if len(ids) > 1:
        raise UsageError(
            f'{len(ids)} runs are called "{name}", such as {ids[0]} and {ids[1]}. Give an id.'
        )
    return ids[0] if ids else None


def _complete_id(db: Connection, prefix: str, kind: str, also_suggest: Collection[str]) -> str:
    ids = run_ids(db)
    matches = [run_id for run_id in ids if prefix and run_id.startswith(prefix.lower())]
    if not matches:
        raise unknown(kind, prefix, [*ids, *also_suggest])
    if len(matches) > 1:
        raise UsageError(
            f'{len(matches)} runs start with "{prefix}", such as {matches[0]} and {matches[1]}. '
            "Type more of the id."
        )
    return matches[0]


def lineage(everything: Mapping[str, RunRecord], run_id: str) -> list[RunRecord]:
    """The run, its parent, and so on up."""
    chain = [everything[run_id]]
    while (parent := chain[-1].parent_id) is not None:
        chain.append(everything[parent])
    return chain
