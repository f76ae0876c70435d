"""The sweeps' part of a merge: which of two lab books' sweeps are the same one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from sqlite3 import Connection

from labbook.registry import membership, queries
from labbook.registry.files import Files
from labbook.registry.membership import SweepRecord
from labbook.registry.records import RunRecord, canonical


def local_names(
    target: Connection, source: Connection, files: Files, theirs: Mapping[str, RunRecord]
) -> dict[str, tuple[str, str]]:
    """The incoming sweeps that get another name here, such as wd~2, each with that name and why."""
    ours = {sweep.name: sweep for sweep in membership.sweep_records(target)}
    incoming = membership.sweep_records(source)
    copies = {sweep.name: _copy_of(sweep, ours.values()) for sweep in incoming}
    taken = {*ours, *(name for name, own in copies.items() if own is None)}
    members = defaultdict(list)
    for run in theirs.values():
        for name in run.sweeps:
            members[name].append(run)
    renamed: dict[str, tuple[str, str]] = {}
    kept_apart: set[str] = set()
    for sweep in incoming:  # oldest first, so parents come before their children
        runs = members[sweep.name]
        if earlier := copies[sweep.name]:
            if earlier != sweep.name:
                renamed[sweep.name] = earlier, ""
                kept_apart.update(run.id for run in runs)
            continue
        own = ours.get(sweep.name)
        if own is None:
            continue
        own_runs = list(queries.runs(target, files, queries.members(target, own.name)).values())
        difference = _difference(own_runs, runs)
        if not difference and any(run.parent_id in kept_apart for run in runs):
            difference = "parents"
        if difference and {run.id for run in own_runs}.isdisjoint(run.id for run in runs):
            renamed[sweep.name] = _free_name(sweep.name, taken), difference
            kept_apart.update(run.id for run in runs)
    return renamed


def copy(
    target: Connection, source: Connection, ids: Mapping[str, str], names: Mapping[str, str]
) -> None:
    """Put the incoming runs in their sweeps. Both mappings lead from theirs to ours."""
    where, arguments = queries.among(run_id=ids)
    rows = source.execute(f"SELECT sweep, run_id FROM member {where}", arguments).fetchall()
    wanted = {sweep for sweep, _ in rows}
    target.executemany(
        "INSERT OR IGNORE INTO sweep (name, created, shard_of) VALUES (?, ?, ?)",
        [
            (
                names.get(sweep.name, sweep.name),
                sweep.created,
                membership.renamed_whole(sweep.shard_of, names),
            )
            for sweep in membership.sweep_records(source)
            if sweep.name in wanted
        ],
    )
    target.executemany(
        "INSERT OR IGNORE INTO member (sweep, run_id) VALUES (?, ?)",
        [(names.get(sweep, sweep), ids[run_id]) for sweep, run_id in rows],
    )


def _copy_of(sweep: SweepRecord, ours: Iterable[SweepRecord]) -> str | None:
    """Our name for this very sweep, if a copy of the file or a merge has brought it, or another
    shard of it, before."""
    for own in ours:
        if _stem(own.name) != _stem(sweep.name):
            continue
        if own.created == sweep.created or membership.of_one_whole(own, sweep):
            return own.name
    return None


def _stem(name: str) -> str:
    return re.sub(r"~\d+$", "", name)


def _free_name(name: str, taken: set[str]) -> str:
    number = 2
    while (free := f"{_stem(name)}~{number}") in taken:
        number += 1
    taken.add(free)
    return free


def _difference(ours: list[RunRecord], theirs: list[RunRecord]) -> str | None:
    """A setting that shows two sweeps to be different experiments, rather than parts of one."""
    here, there = _values(ours), _values(theirs)
    shared = [name for name in here if name in there]
    for name in shared:
        if len(here[name]) == len(there[name]) == 1 and here[name] != there[name]:
            return name
    only_here = [name for name in shared if len(here[name]) > 1 and len(there[name]) == 1]
    only_there = [name for name in shared if len(there[name]) > 1 and len(here[name]) == 1]
    return only_there[0] if only_here and only_there else None


def _values(runs: list[RunRecord]) -> dict[str, set[str]]:
    values = defaultdict(set)
    for run in runs:
        settings = {"backend": run.backend, **run.params}
        settings.pop("seed", None)
        if run.data_fingerprint is not None and run.parent_id is None:
            settings["data"] = run.data_fingerprint
        for name, value in settings.items():
            values[name].add(canonical(value))
    return values
