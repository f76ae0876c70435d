"""Finds, for each planned run, the run in the lab book that stands for it."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, field, replace

from labbook.execution import settings
from labbook.execution.known_runs import BackendRuns, KnownRuns, Reading
from labbook.execution.planned_runs import PlannedRun
from labbook.formats import counted
from labbook.registry import queries
from labbook.registry.database import Transaction
from labbook.registry.records import SETTLED, RunRecord, canonical, new_id, time_after


@dataclass
class Match:
    runs: list[RunRecord] = field(default_factory=list)
    """One for each planned run."""
    new: list[RunRecord] = field(default_factory=list)
    """Those that the lab book lacks."""
    notices: list[str] = field(default_factory=list)
    downloads: list[str] = field(default_factory=list)
    """In a dry run, what has to be downloaded before the runs can be known."""


def all_new(planned: list[PlannedRun]) -> Match:
    now = time.time()
    runs = [replace(each.record, id=new_id(), created=now) for each in planned]
    return Match(runs, runs)


def match(
    db: Transaction,
    known: KnownRuns,
    planned: list[PlannedRun],
    sweep: str | None,
    again: bool = False,
) -> Match:
    """For each planned run, a finished one, else one to resume, else a new record.

    With `again`, a finished run is repeated instead.
    """
    if not planned:
        return Match()
    index = known.of(db, planned[0].record.backend)
    trusted = _agreeing_members(db, index, sweep)
    alike = [index.by_key.get(each.record.identity, []) for each in planned]
    ids = [each.run.id for some in alike for each in some]
    stored = queries.runs(db, known.book.files, ids, with_params=False)
    for run in stored.values():
        run.params = index.readings[run.id].run.params
    found, now = Match(), time.time()
    passed_over: list[Reading] = []
    for wanted, readings in zip(planned, alike, strict=True):
        usable = [each for each in readings if not each.gone] or [
            each for each in readings if not index.is_in_doubt(each) or each.run.id in trusted
        ]
        repeats = [stored[each.run.id] for each in usable]
        fitting = [run for run in repeats if wanted.accepts(run)]
        settled = [run for run in fitting if run.status in SETTLED]
        if settled and not again:
            run = settled[-1]
        elif fitting and fitting[-1].status not in SETTLED:
            run = fitting[-1]
        else:
            run = replace(wanted.record, id=new_id(), created=now)
            if repeats:
                run.identity, run.created = repeats[-1].identity, time_after(repeats)
            else:
                passed_over += readings
            found.new.append(run)
        found.runs.append(run)
    reused = [stored[run.id] for run in found.runs if run.id in stored]
    found.notices = [
        *_other_code(reused, planned[0].record),
        *_dropped_fields(index, [index.readings[run.id] for run in reused], passed_over),
    ]
    return found


def _agreeing_members(db: Transaction, index: BackendRuns, sweep: str | None) -> set[str]:
    """A sweep keeps its own runs if they agree in the dropped fields, whatever others had."""
    if sweep is None or not index.in_doubt:
        return set()
    readings = [index.readings.get(run_id) for run_id in queries.members(db, sweep)]
    members = [each for each in readings if each and each.gone]
    if len({canonical(each.gone) for each in members}) > 1:
        return set()
    return {each.run.id for each in members if each.lacking.keys().isdisjoint(each.assumed)}


def _other_code(reused: list[RunRecord], today: RunRecord) -> list[str]:
    settled = [run for run in reused if run.status in SETTLED]
    others = [run for run in settled if run.code not in (None, today.code)]
    if not others or today.code is None:
        return []
    return [
        f"Reusing {counted(len(others), 'run')} from other {today.backend} code than today's "
        f"({others[-1].code}, now {today.code}). If the edit changes results, raise the backend's "
        "`version` to train anew."
    ]


def _dropped_fields(
    index: BackendRuns, reused: list[Reading], passed_over: list[Reading]
) -> list[str]:
    notices = []
    counts = Counter((name, repr(value)) for each in reused for name, value in each.gone.items())
    for (name, value), count in counts.items():
        notices.append(
            f"Reusing {counted(count, 'run')} with {settings.flag(name)} {value}, which "
            f"{index.name} no longer has. If that changes results, raise the backend's `version`; "
            f'if not, declare it there: removed = {{"{name}": {value}}}'
        )
    for name in sorted(index.in_doubt):
        if count := sum(name in each.gone for each in passed_over):
            notices.append(
                f"Not reusing {counted(count, 'run')}: earlier runs differ in "
                f"{settings.flag(name)}, which {index.name} no longer has. To reuse some, give the "
                f'value that holds now in the backend: removed = {{"{name}": VALUE}}'
            )
    return notices
