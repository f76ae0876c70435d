"""Turns a sweep's request into planned runs: each a checked config, its data and its parent."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from labbook import plugins
from labbook.backend import Backend
from labbook.errors import DataNotFound, UsageError, unknown
from labbook.execution import settings
from labbook.execution.progress import ProgressListener
from labbook.execution.spec import Spec, expand
from labbook.execution.stored import BookRun, all_runs
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.records import SETTLED, RunRecord, Status, identity


@dataclass(frozen=True)
class PlannedRun:
    """A run that a sweep asks for. The lab book may have it already."""

    record: RunRecord
    """As it would be queued, but with no id or time yet."""
    pinned: bool = False
    """Whether the parent is this very run, rather than any repeat of it."""

    def accepts(self, run: RunRecord) -> bool:
        """Whether a run of the same identity will do."""
        return not self.pinned or run.parent_id == self.record.parent_id


def plan_runs(
    book: Database,
    spec: Spec,
    listener: ProgressListener,
    upcoming: Mapping[str, list[RunRecord]] | None = None,
) -> list[PlannedRun]:
    """Every run of the sweep, validated, each identity once. Nothing is written.

    `upcoming` stands in for sweeps that this one builds on and that have yet to be trained.
    """
    backend, upcoming = plugins.backend(spec.backend), upcoming or {}
    for name in [*spec.measures, *spec.skip]:
        if name not in backend.measures():
            raise unknown(f"{spec.backend} measure", name, backend.measures())
    base = _base_run(book, spec, upcoming)
    chosen = spec.parent or (base.parent_id if base else None)
    if backend.parent_backend is None and chosen:
        raise UsageError(f"A {spec.backend} run has no parent. Leave out --parent.")
    parents = _named_parents(book, chosen, spec.backend, upcoming, listener) if chosen else None
    values = base.params if base else {}
    configs = [
        settings.configure(backend, given, spec.preset, values)
        for given in expand(spec, backend, len(parents) if parents else 1)
    ]
    if backend.parent_backend is not None and parents is None:
        return _on_newest_parent(book, spec.backend, configs, listener)
    try:
        records = _records(spec.backend, configs, parents)
    except DataNotFound as error:
        if base is None or error.name != base.data_name:
            raise
        hint = f"If you have the data of run {base.id} under another name, give that as --data."
        raise DataNotFound(f"{error} {hint}", error.name) from None
    if parents and parents[0].id.startswith(chosen or ""):  # named by its id, not by its sweep
        return _pinned(records, parents[0])
    return [PlannedRun(record) for record in records]


def _pinned(records: list[RunRecord], parent: BookRun) -> list[PlannedRun]:
    """Tie runs to their one parent, unless its files are absent and a repeat must stand in."""
    pinned = parent.book.exists() and parent.has_its_files()
    return [PlannedRun(record, pinned) for record in records]


def _records(name: str, configs: list[Backend], parents: list[BookRun] | None) -> list[RunRecord]:
    """Each config on each parent, each identity once."""
    bases: Sequence[BookRun | None] = parents or [None]
    by_identity = {}
    for parent in bases:
        for config in configs:
            record = _record(name, config, parent)
            by_identity[record.identity] = record
    return list(by_identity.values())


def _record(name: str, config: Backend, parent: BookRun | None) -> RunRecord:
    resolved, data = config.prepare(parent)
    # model_copy skips validation, which is what gives values the types that get hashed.
    params = settings.validate(type(config), resolved.model_dump()).model_dump(mode="json")
    data = data or (parent.data if parent else None)
    fingerprint = data.fingerprint if data else None
    parent_identity = parent.record.identity if parent else None
    return RunRecord(
        id="",
        backend=name,
        version=config.version,
        identity=identity(name, config.version, params, fingerprint, parent_identity),
        parent_id=parent.id if parent else None,
        status=Status.QUEUED.value,
        data_name=data.name if data else None,
        data_fingerprint=fingerprint,
        synthetic=data.synthetic if data else False,
        created=0.0,
        params=params,
    )


def _named_runs(
    book: Database, name: str, backends: Sequence[str], upcoming: Mapping[str, list[RunRecord]]
) -> list[RunRecord]:
    """The backend's runs under a sweep's name or an id; upcoming ones are taken to succeed."""
    promised = dict(upcoming)
    for sweep in upcoming.values():
        promised |= {run.id: [run] for run in sweep if run.id not in upcoming}
    if name in promised:
        runs = [
            run if run.status in SETTLED else replace(run, status=Status.DONE)
            for run in promised[name]
        ]
    else:
        with book.read() as db:
            runs = list(queries.runs(db, book.files, queries.find_runs(db, name)).values())
    if fitting := [run for run in runs if run.backend in backends and not run.imported]:
        return fitting
    kind = " or ".join(backends)
    raise UsageError(f'This needs a {kind} run that labbook trained, and "{name}" has none.')


def _named_parents(
    book: Database,
    name: str,
    child: str,
    upcoming: Mapping[str, list[RunRecord]],
    listener: ProgressListener,
) -> list[BookRun]:
    wanted = plugins.backend(child).parent_backends()
    fitting = _named_runs(book, name, wanted, upcoming)
    newest = {run.identity: run for run in fitting if run.status == Status.DONE}
    waiting = [run for run in fitting if run.identity not in newest]
    listed = ", ".join(f"{run.id} ({run.status})" for run in waiting[:5])
    if not newest:
        raise UsageError(f"A parent must be done: {listed}. Run its command again to finish it.")
    if waiting:
        listener.say("", f"Leaving out {len(waiting)} parents that are not done: {listed}.")
    return [BookRun(book, run) for run in newest.values()]


def _on_newest_parent(
    book: Database, name: str, configs: list[Backend], listener: ProgressListener
) -> list[PlannedRun]:
    """The runs on the newest parent that suits them all; one with its weights comes first."""
    wanted = configs[0].parent_backends()
    runs = all_runs(book)
    done = [run for run in runs.values() if run.backend in wanted and run.status == Status.DONE]
    candidates = [BookRun(book, run) for run in reversed(done) if not run.imported]
    refusals = []
    for need_files in (True, False):
        for parent in (each for each in candidates if each.has_its_files() == need_files):
            try:
                records = _records(name, configs, [parent])
            except UsageError as refusal:
                refusals.append(refusal)
                continue
            kind = parent.record.backend
            listener.say("", f"Using the newest usable {kind} run as the parent: {parent.id}.")
            return _pinned(records, parent)
    if refusals:
        raise refusals[0]
    raise UsageError(
        f"{name} needs a finished {' or '.join(wanted)} run as its parent, and the lab book has "
        f"none. Train one first: labbook run {wanted[0]}"
    )


def _base_run(
    book: Database, spec: Spec, upcoming: Mapping[str, list[RunRecord]]
) -> RunRecord | None:
    """The run whose settings `--from` starts with."""
    if spec.base is None:
        if spec.best:
            raise UsageError("--best picks a run of the sweep named in --from. Add --from SWEEP.")
        return None
    fitting = {run.id: run for run in _named_runs(book, spec.base, [spec.backend], upcoming)}
    if (
        spec.best
        and spec.base in upcoming
        and any(run.finished is None for run in fitting.values())
    ):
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
    scores, known = {}, set()
    for run_id, found in results.items():
        for result in found:
            if result.at:
                continue
            known.add(result.name)
            if result.name == name and not math.isnan(result.value):
                scores[run_id] = sign * result.value
    if not scores:
        raise unknown("finished run with the result", name, known)
    # Ties go by identity, so that every machine picks the same run.
    return runs[max(scores, key=lambda run_id: (scores[run_id], runs[run_id].identity))]
