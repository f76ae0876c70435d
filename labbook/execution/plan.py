"""Matches whole sweeps with the lab book, and queues what is missing."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from labbook.errors import NeedsDownload
from labbook.execution.implied_parents import ImpliedSpec
from labbook.execution.known_runs import KnownRuns
from labbook.execution.matching import Match, all_new, match
from labbook.execution.planned_runs import PlannedRun, plan_runs
from labbook.execution.progress import ProgressListener
from labbook.execution.shards import Shard, take_shard
from labbook.execution.spec import Spec
from labbook.execution.stored import runs_of_sweep
from labbook.registry import membership, queries, recording
from labbook.registry.database import Database, Transaction
from labbook.registry.records import RunRecord, Status


def match_sweeps(
    book: Database, specs: list[Spec], shard: Shard | None, known: KnownRuns | None = None
) -> list[Match]:
    """Validate sweeps that may build on each other, and match their runs. Nothing is written."""
    known, silent = known or KnownRuns(book), ProgressListener()
    built_on = {name for spec in specs for name in (spec.parent, spec.base)}
    upcoming: dict[str, list[RunRecord]] = {}
    downloads: dict[str | None, list[str]] = {}
    matches = []
    for spec in specs:
        empty = {name for name, members in upcoming.items() if not members}
        missing = downloads.get(spec.parent) or downloads.get(spec.base) or []
        planned = []  # stays so if this shard has none of what the sweep builds on
        if not (missing or spec.parent in empty or spec.base in empty):
            try:
                planned = plan_runs(book, spec, silent, upcoming, known.cache)
            except NeedsDownload as error:
                missing = error.missing
        if missing:
            downloads[spec.name or ""] = missing
            matches.append(Match(downloads=missing))
            continue
        planned, _ = take_shard(book, planned, spec, specs, shard, silent)
        if book.exists():
            with book.read() as db:
                found = match(db, known, planned, spec.name)
                found.notices += known.of(db, spec.backend).assumptions()
        else:
            found = all_new(planned)
        matches.append(found)
        name, earlier = spec.name or "", []
        if name in built_on and not isinstance(spec, ImpliedSpec):
            earlier = upcoming.get(name) or runs_of_sweep(book, name)
        upcoming[name] = list({run.identity: run for run in [*earlier, *found.runs]}.values())
    return matches


def enqueue(
    known: KnownRuns,
    planned: list[PlannedRun],
    sweep: str | None,
    again: bool = False,
    shard_of: str | None = None,
) -> Match:
    """Queue the runs that the lab book lacks. If it lacks nothing, its bytes stay as they are."""
    book = known.book
    if book.exists():
        with book.read() as db:
            found = match(db, known, planned, sweep, again)
            if not _needs_writing(db, known, found, sweep):
                return found
    # Matched again within the write, so that two copies of a sweep agree on the runs.
    with book.write() as db:
        found = match(db, known, planned, sweep, again)
        joining = {run.id for run in found.runs if sweep not in run.sweeps}
        alone = membership.standalone(db, joining)
        recording.add_runs(db, found.new)
        if sweep is not None:
            membership.mark_standalone(db, joining, alone)
            recording.add_to_sweep(db, sweep, joining)
            if shard_of is not None:
                membership.mark_shard(db, sweep, shard_of)
        if planned:
            found.notices += known.amend(db, planned[0].record.backend)
        written = queries.runs(db, book.files, [run.id for run in found.runs])
        found.runs = [written[run.id] for run in found.runs]
    return found


def _needs_writing(db: Transaction, known: KnownRuns, found: Match, sweep: str | None) -> bool:
    if not found.runs:
        return False
    if found.new or (sweep is not None and any(sweep not in run.sweeps for run in found.runs)):
        return True
    # What a backend declares can wait, since it will still hold. A default may not.
    runs = known.of(db, found.runs[0].backend)
    return runs.misleads_queries or bool(runs.assumptions())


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
