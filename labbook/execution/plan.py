"""Matches planned runs with those that the lab book has, and queues the rest."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from labbook import plugins
from labbook.execution import settings
from labbook.execution.implied_parents import ImpliedSpec
from labbook.execution.planned_runs import PlannedRun, plan_runs
from labbook.execution.progress import ProgressListener
from labbook.execution.spec import Spec
from labbook.execution.stored import all_runs
from labbook.registry import queries, recording
from labbook.registry.database import Database
from labbook.registry.records import SETTLED, RunRecord, Status, identity, new_id

Shard = tuple[int, int]
"""Which share, counted from 1, and of how many."""


def match(
    runs: Mapping[str, RunRecord], planned: list[PlannedRun], again: bool = False
) -> list[RunRecord]:
    """For each planned run, a finished one, else one to resume, else a new record.

    With `again`, a finished run is repeated instead.
    """
    if not planned:
        return []
    by_identity = _by_identity(runs, planned[0].record.backend, planned[0].record.version)
    now = time.time()
    matched = []
    for wanted in planned:
        repeats = by_identity[wanted.record.identity]
        fitting = [run for run in repeats if wanted.accepts(run)]
        settled = [run for run in fitting if run.status in SETTLED]
        if settled and not again:
            matched.append(settled[-1])
        elif fitting and fitting[-1].status not in SETTLED:
            matched.append(fitting[-1])
        else:
            key = repeats[-1].identity if repeats else wanted.record.identity
            matched.append(replace(wanted.record, id=new_id(), identity=key, created=now))
    return matched


def _by_identity(
    runs: Mapping[str, RunRecord], backend: str, version: int
) -> dict[str, list[RunRecord]]:
    """A backend's runs, by the identity that each would get if it were planned today."""
    defaults = settings.defaults(plugins.backend(backend)) | dict(plugins.backend(backend).added)
    found = defaultdict(list)
    for run in runs.values():
        if (run.backend, run.version) == (backend, version):
            # With today's defaults filled in, a field added since doesn't orphan the run.
            params = defaults | run.params
            parent = runs[run.parent_id].identity if run.parent_id else None
            found[identity(backend, version, params, run.data_fingerprint, parent)].append(run)
    return found


def match_sweeps(book: Database, specs: list[Spec], shard: Shard | None) -> list[list[RunRecord]]:
    """Validate sweeps that may build on each other, and match their runs. Nothing is written."""
    runs, silent = all_runs(book), ProgressListener()
    upcoming: dict[str, list[RunRecord]] = {}
    matched = []
    for spec in specs:
        empty = {name for name, members in upcoming.items() if not members}
        if spec.parent in empty or spec.base in empty:
            planned = []  # this shard has none of what it builds on
        else:
            planned = plan_runs(book, spec, silent, upcoming)
        own = match(runs, take_shard(planned, spec, specs, shard, silent))
        matched.append(own)
        name = spec.name or ""
        earlier = upcoming.get(name, [run for run in runs.values() if name in run.sweeps])
        if isinstance(spec, ImpliedSpec):
            earlier = []
        upcoming[name] = list({run.identity: run for run in [*earlier, *own]}.values())
    return matched


def take_shard(
    planned: list[PlannedRun],
    spec: Spec,
    specs: list[Spec],
    shard: Shard | None,
    listener: ProgressListener,
) -> list[PlannedRun]:
    """One machine's runs. Sorting by identity gives every machine the same division."""
    if shard is None or spec.parent in {each.name for each in specs if each.name}:
        return planned  # children stay with the parents that this machine has trained
    index, count = shard
    mine = set(sorted(each.record.identity for each in planned)[index - 1 :: count])
    message = f"Shard {index}/{count} of {spec.name} is {len(mine)} of {len(planned)} cells."
    if spec.parent:
        message += " If this lab book has only its own share of the parents, leave out --shard."
    listener.say("", message)
    return [each for each in planned if each.record.identity in mine]


def enqueue(
    book: Database, planned: list[PlannedRun], sweep: str | None, again: bool
) -> list[RunRecord]:
    """Match and queue in one transaction, so that two copies of a sweep agree on the runs."""
    with book.write() as db:
        runs = queries.runs(db, book.files)
        matched = match(runs, planned, again)
        recording.add_runs(db, [run for run in matched if run.id not in runs])
        if sweep is not None:
            recording.add_to_sweep(db, sweep, [run.id for run in matched])
    return matched


def estimate(runs: Iterable[RunRecord], left: Iterable[RunRecord]) -> float | None:
    """Seconds to train what is left, going by the finished runs whose settings are nearest."""
    timed: dict[Any, dict[frozenset[Any], list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if run.status == Status.DONE and run.wall_seconds is not None:
            timed[run.backend, run.data_fingerprint][_settings(run)].append(run.wall_seconds)

    @cache
    def seconds(kind: Any, own: frozenset[Any]) -> float:
        known = list(timed[kind])[-200:]  # enough to find a near one, and bounds the search
        return statistics.median(timed[kind][max(known, key=lambda other: len(own & other))])

    total = 0.0
    for run in left:
        if (kind := (run.backend, run.data_fingerprint)) not in timed:
            return None
        total += seconds(kind, _settings(run)) * (1 - run.progress)
    return total


def _settings(run: RunRecord) -> frozenset[Any]:
    return frozenset((name, str(value)) for name, value in run.params.items() if name != "seed")
