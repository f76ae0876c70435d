"""Turns a sweep's request into checked cells: each a config, its data and its parent."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from labbook import plugins
from labbook.backend import Backend, Data
from labbook.errors import UsageError, unknown
from labbook.execution import settings
from labbook.execution.progress import Watcher
from labbook.execution.spec import Spec, expand
from labbook.execution.stored import BookRun, all_runs
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.records import SETTLED, RunRecord, Status, identity


@dataclass(frozen=True)
class Cell:
    backend: str
    version: int
    params: dict[str, Any]
    data: Data | None
    parent: BookRun | None
    identity: str
    pinned: bool = False
    """Whether the parent is this very run, rather than any repeat of it."""

    def accepts(self, run: RunRecord) -> bool:
        return not (self.pinned and self.parent and run.parent_id != self.parent.id)


def make_cells(
    book: Database,
    spec: Spec,
    watcher: Watcher,
    planned: Mapping[str, list[RunRecord]] | None = None,
) -> list[Cell]:
    """Every cell of the sweep, validated, each identity once. Nothing is written.

    `planned` stands in for sweeps that this one builds on and that have yet to be trained.
    """
    backend, planned = plugins.backend(spec.backend), planned or {}
    for name in [*spec.measures, *spec.skip]:
        if name not in backend.measures():
            raise unknown(f"{spec.backend} measure", name, backend.measures())
    base = _base_run(book, spec, planned)
    chosen = spec.parent or (base.parent_id if base else None)
    if backend.parent_backend is None and chosen:
        raise UsageError(f"A {spec.backend} run has no parent. Leave out --parent.")
    parents = _named_parents(book, chosen, spec.backend, planned, watcher) if chosen else None
    values = base.params if base else {}
    configs = [
        settings.configure(backend, given, spec.preset, values)
        for given in expand(spec, backend, len(parents) if parents else 1)
    ]
    if backend.parent_backend is not None and parents is None:
        return _pinned(_on_newest_parent(book, spec.backend, configs, watcher))
    try:
        cells = _cells(spec.backend, configs, parents)
    except UsageError as error:
        if not (base and f'"{base.data_name}"' in str(error)):
            raise
        hint = f"If you have the data of run {base.id} under another name, give that as --data."
        raise UsageError(f"{error} {hint}") from None
    return _pinned(cells) if parents and parents[0].id.startswith(chosen or "") else cells


def _pinned(cells: list[Cell]) -> list[Cell]:
    """Tie cells to their one parent, unless its files are absent and a repeat must stand in."""
    parent = cells[0].parent
    pinned = parent is not None and parent.book.exists() and parent.has_its_files()
    return [replace(cell, pinned=pinned) for cell in cells]


def _cells(name: str, configs: list[Backend], parents: list[BookRun] | None) -> list[Cell]:
    bases: Sequence[BookRun | None] = parents or [None]
    cells = (_cell(name, config, parent) for parent in bases for config in configs)
    return list({cell.identity: cell for cell in cells}.values())


def _cell(name: str, config: Backend, parent: BookRun | None) -> Cell:
    resolved, data = config.prepare(parent)
    # model_copy skips validation, which is what gives values the types that get hashed.
    params = settings.validate(type(config), resolved.model_dump()).model_dump(mode="json")
    data = data or (parent.data if parent else None)
    key = identity(
        name,
        config.version,
        params,
        data.fingerprint if data else None,
        parent.record.identity if parent else None,
    )
    return Cell(name, config.version, params, data, parent, key)


def _named_runs(
    book: Database, name: str, backend: str, planned: Mapping[str, list[RunRecord]]
) -> list[RunRecord]:
    """The backend's runs under a sweep's name or an id; planned ones are taken to succeed."""
    promised = {**{run.id: [run] for runs in planned.values() for run in runs}, **planned}
    if name in promised:
        runs = [
            r if r.status in SETTLED else replace(r, status=Status.DONE) for r in promised[name]
        ]
    else:
        with book.read() as db:
            runs = list(queries.runs(db, book.files, queries.find_runs(db, name)).values())
    if fitting := [run for run in runs if run.backend == backend and not run.imported]:
        return fitting
    raise UsageError(f'This needs a {backend} run that labbook trained, and "{name}" has none.')


def _named_parents(
    book: Database, name: str, child: str, planned: Mapping[str, list[RunRecord]], watcher: Watcher
) -> list[BookRun]:
    wanted = plugins.backend(child).parent_backend
    assert wanted is not None
    fitting = _named_runs(book, name, wanted, planned)
    newest = {run.identity: run for run in fitting if run.status == Status.DONE}
    waiting = [run for run in fitting if run.identity not in newest]
    listed = ", ".join(f"{run.id} ({run.status})" for run in waiting[:5])
    if not newest:
        raise UsageError(f"A parent must be done: {listed}. Run its command again to finish it.")
    if waiting:
        watcher.say("", f"Leaving out {len(waiting)} parents that are not done: {listed}.")
    return [BookRun(book, run) for run in newest.values()]


def _on_newest_parent(
    book: Database, name: str, configs: list[Backend], watcher: Watcher
) -> list[Cell]:
    """The cells on the newest parent that suits them all; one with its weights comes first."""
    wanted = configs[0].parent_backend
    runs = all_runs(book)
    done = [run for run in runs.values() if run.backend == wanted and run.status == Status.DONE]
    candidates = [BookRun(book, run) for run in reversed(done) if not run.imported]
    refusals = []
    for need_files in (True, False):
        for parent in (each for each in candidates if each.has_its_files() == need_files):
            try:
                cells = _cells(name, configs, [parent])
            except UsageError as refusal:
                refusals.append(refusal)
                continue
            watcher.say("", f"Using the newest usable {wanted} run as the parent: {parent.id}.")
            return cells
    if refusals:
        raise refusals[0]
    raise UsageError(
        f"{name} needs a finished {wanted} run as its parent, and the lab book has none. "
        f"Train one first: labbook run {wanted}"
    )


def _base_run(
    book: Database, spec: Spec, planned: Mapping[str, list[RunRecord]]
) -> RunRecord | None:
    """The run whose settings `--from` starts with."""
    if spec.base is None:
        if spec.best:
            raise UsageError("--best picks a run of the sweep named in --from. Add --from SWEEP.")
        return None
    fitting = {run.id: run for run in _named_runs(book, spec.base, spec.backend, planned)}
    if spec.best and spec.base in planned and any(run.finished is None for run in fitting.values()):
        reports = plugins.backend(spec.backend).reports  # all that can be checked before training
        if reports and (name := spec.best.rpartition(":")[2]) not in reports:
            raise unknown("result", name, reports)
        return next(iter(fitting.values()))
    if spec.best:
        return _best(book, fitting, spec.best)
    if len(fitting) > 1:
        raise UsageError(
            f'"{spec.base}" has {len(fitting)} runs. Say which is the best with --best RESULT, '
            "such as --best val_accuracy, or --best min:RESULT for the lowest."
        )
    return next(iter(fitting.values()))


def _best(book: Database, runs: dict[str, RunRecord], criterion: str) -> RunRecord:
    name = criterion.removeprefix("min:").removeprefix("max:")
    sign = -1 if criterion.startswith("min:") else 1
    with book.read() as db:
        results = queries.results(
            db, [run.id for run in runs.values() if run.status == Status.DONE]
        )
    plain = [(run_id, each) for run_id, found in results.items() for each in found if not each.at]
    scores = {
        run_id: sign * each.value
        for run_id, each in plain
        if each.name == name and not math.isnan(each.value)
    }
    if not scores:
        raise unknown("finished run with the result", name, {each.name for _, each in plain})
    # Ties go by identity, so that every machine picks the same run.
    return runs[max(scores, key=lambda run_id: (scores[run_id], runs[run_id].identity))]
