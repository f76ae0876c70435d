"""Matches cells with the runs that the lab book has, and queues the rest."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from labbook import plugins
from labbook.execution import settings
from labbook.execution.planned_runs import Cell, make_cells
from labbook.execution.progress import Watcher
from labbook.execution.spec import Spec
from labbook.execution.stored import all_runs
from labbook.registry import queries, recording
from labbook.registry.database import Database, driver
from labbook.registry.records import SETTLED, RunRecord, Status, identity, new_id

Shard = tuple[int, int]
"""Which share, counted from 1, and of how many."""


def match(runs: Mapping[str, RunRecord], cells: list[Cell], again: bool = False) -> list[RunRecord]:
    """For each cell its run: a finished one, else one to resume, else a new record.

    With `again`, a finished run is repeated instead.
    """
    if not cells:
        return []
    defaults = settings.defaults(plugins.backend(cells[0].backend))
    by_identity = defaultdict(list)
    for run in runs.values():
        if (run.backend, run.version) == (cells[0].backend, cells[0].version):
            # With today's defaults filled in, a field added since doesn't orphan the run.
            params = defaults | run.params
            parent = runs[run.parent_id].identity if run.parent_id else None
            key = identity(run.backend, run.version, params, run.data_fingerprint, parent)
            by_identity[key].append(run)
    now = time.time()
    matched = []
    for cell in cells:
        repeats = by_identity[cell.identity]
        twins = [run for run in repeats if cell.accepts(run)]
        settled = [run for run in twins if run.status in SETTLED]
        if settled and not again:
            matched.append(settled[-1])
        elif twins and twins[-1].status not in SETTLED:
            matched.append(twins[-1])
        else:
            matched.append(_new_run(cell, repeats[-1].identity if repeats else cell.identity, now))
    return matched


def rehearse(book: Database, specs: list[Spec], shard: Shard | None) -> list[list[RunRecord]]:
    """Validate sweeps that may build on each other, and match their cells. Nothing is written."""
    runs, planned = all_runs(book), dict[str, list[RunRecord]]()
    matched = []
    for spec in specs:
        if {spec.parent, spec.base} & {name for name in planned if not planned[name]}:
            cells = []  # this shard has none of what it builds on
        else:
            cells = make_cells(book, spec, Watcher(), planned)
        matched.append(match(runs, share(cells, spec, specs, shard, Watcher())))
        name = spec.name or ""
        earlier = planned.get(name, [run for run in runs.values() if name in run.sweeps])
        planned[name] = list({run.identity: run for run in [*earlier, *matched[-1]]}.values())
    return matched


def share(
    cells: list[Cell], spec: Spec, specs: list[Spec], shard: Shard | None, watcher: Watcher
) -> list[Cell]:
    """One machine's cells. Sorting by identity gives every machine the same division."""
    if shard is None or spec.parent in {each.name for each in specs if each.name}:
        return cells  # children stay with the parents that this machine has trained
    index, count = shard
    mine = set(sorted(cell.identity for cell in cells)[index - 1 :: count])
    message = f"Shard {index}/{count} of {spec.name} is {len(mine)} of {len(cells)} cells."
    if spec.parent:
        message += " If this lab book has only its own share of the parents, leave out --shard."
    watcher.say("", message)
    return [cell for cell in cells if cell.identity in mine]


def enqueue(book: Database, cells: list[Cell], sweep: str | None, again: bool) -> list[RunRecord]:
    """Match and queue in one transaction, so that two copies of a sweep agree on the runs."""
    with book.write() as session:
        runs = queries.runs(driver(session), book.files)
        matched = match(runs, cells, again)
        recording.add_runs(session, [run for run in matched if run.id not in runs])
        if sweep is not None:
            recording.add_to_sweep(session, sweep, [run.id for run in matched])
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


def _new_run(cell: Cell, key: str, now: float) -> RunRecord:
    return RunRecord(
        id=new_id(),
        backend=cell.backend,
        version=cell.version,
        identity=key,
        parent_id=cell.parent.id if cell.parent else None,
        status=Status.QUEUED.value,
        data_name=cell.data.name if cell.data else None,
        data_fingerprint=cell.data.fingerprint if cell.data else None,
        synthetic=cell.data.synthetic if cell.data else False,
        created=now,
        params=cell.params,
    )
