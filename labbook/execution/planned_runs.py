"""Turns a sweep's request into planned runs: each a checked config, its data and its parent."""

from __future__ import annotations

import shlex
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from labbook import plugins
from labbook.backend import Backend, Data
from labbook.errors import DataNotFound, NeedsDownload, UsageError, unknown
from labbook.execution import base_run, settings
from labbook.execution.code import code_of
from labbook.execution.progress import ProgressListener
from labbook.execution.spec import Spec, expand
from labbook.execution.stored import BookRun, all_runs
from labbook.formats import counted
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.identity import identity
from labbook.registry.records import SETTLED, RunRecord, Status


@dataclass
class PlanningCache:
    """A file's sweeps are planned twice, first to check them all. This saves doing it all again."""

    prepared: dict[Hashable, tuple[dict[str, Any], Data | None]] = field(default_factory=dict)
    """What `Backend.prepare` has returned, by what it was given."""
    records: dict[Hashable, list[RunRecord]] = field(default_factory=dict)
    """By the request, and the runs that it builds on."""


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
    cache: PlanningCache | None = None,
) -> list[PlannedRun]:
    """Every run of the sweep, validated, each identity once. Nothing is written.

    `upcoming` stands in for sweeps that this one builds on and that have yet to be trained.
    """
    backend, upcoming = plugins.backend(spec.backend), upcoming or {}
    cache = cache or PlanningCache()
    for name in [*spec.measures, *spec.skip]:
        if name not in backend.measures():
            raise unknown(f"{spec.backend} measure", name, backend.measures())
    base = _base_run(book, spec, upcoming)
    chosen = spec.parent or (base.parent_id if base else None)
    if backend.parent_backend is None and chosen:
        raise UsageError(f"A {spec.backend} run has no parent. Leave out --parent.")
    parents = _named_parents(book, chosen, spec.backend, upcoming, listener) if chosen else None
    if backend.parent_backend is not None and parents is None:
        return _on_newest_parent(book, spec.backend, _configs(spec, base, 1), cache, listener)
    key = repr(spec), base and base.id, tuple(parent.id for parent in parents or ())
    try:
        if key not in cache.records:
            configs = _configs(spec, base, len(parents) if parents else 1)
            cache.records[key] = _records(spec.backend, configs, parents, cache)
        records = cache.records[key]
    except DataNotFound as error:
        if base is None or error.name != base.data_name:
            raise
        hint = f"If you have the data of run {base.id} under another name, give that as --data."
        raise DataNotFound(f"{error} {hint}", error.name) from None
    if base is not None:
        _check_data_of_base(spec, base, records, parents[0] if parents else None, listener)
    # Named by its id or its own name, and not by its sweep.
    if parents and (parents[0].id.startswith(chosen or "") or _is_named(parents[0].record, chosen)):
        return _pinned(records, parents[0])
    return [PlannedRun(record) for record in records]


def _is_named(run: RunRecord, name: str | None) -> bool:
    return run.name == name and name not in run.sweeps


def _configs(spec: Spec, base: RunRecord | None, parents: int) -> list[Backend]:
    backend = plugins.backend(spec.backend)
    values = base_run.starting_values(backend, base) if base else {}
    return [
        settings.configure(backend, given, spec.preset, values)
        for given in expand(spec, backend, parents)
    ]


def _pinned(records: list[RunRecord], parent: BookRun) -> list[PlannedRun]:
    """Tie runs to their one parent, unless its files are absent and a repeat must stand in."""
    pinned = parent.book.exists() and parent.has_its_files()
    return [PlannedRun(record, pinned) for record in records]


def _records(
    name: str, configs: list[Backend], parents: list[BookRun] | None, cache: PlanningCache
) -> list[RunRecord]:
    """Each config on each parent, each identity once."""
    bases: Sequence[BookRun | None] = parents or [None]
    by_identity, missing = {}, []
    for parent in bases:
        for config in configs:
            try:
                record = _record(name, config, parent, cache)
            except NeedsDownload as error:  # go on, so that a dry run names all that it lacks
                missing += error.missing
                continue
            by_identity[record.identity] = record
    if missing:
        raise NeedsDownload(missing)
    return list(by_identity.values())


def _prepare(
    config: Backend, parent: BookRun | None, cache: PlanningCache
) -> tuple[dict[str, Any], Data | None]:
    """The resolved settings and the data. `prepare` may read files, so no call is made twice."""
    ignored = _ignored_by_prepare(type(config))
    key = (
        type(config),
        repr(config.model_dump(mode="json", exclude=ignored)),
        frozenset(config.model_fields_set - ignored),
        parent and parent.record.identity,
    )
    if key not in cache.prepared:
        resolved, data = config.prepare(parent)
        # model_copy skips validation, which is what gives values the types that get hashed.
        checked = settings.validate(type(config), resolved.model_dump())
        cache.prepared[key] = checked.model_dump(mode="json"), data
    params, data = cache.prepared[key]
    return params | config.model_dump(mode="json", include=ignored), data


def _ignored_by_prepare(backend: type[Backend]) -> set[str]:
    """A subclass with a `prepare` of its own does not inherit its base's word for it."""
    owner = next(
        each for each in backend.__mro__ if {"prepare", "prepare_ignores"} & vars(each).keys()
    )
    return set(vars(owner).get("prepare_ignores", ()))


def _record(name: str, config: Backend, parent: BookRun | None, cache: PlanningCache) -> RunRecord:
    params, data = _prepare(config, parent, cache)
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
        code=code_of(name, type(config)),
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
        listener.say("", f"Leaving out {counted(len(waiting), 'parent')}, not done: {listed}.")
    return [BookRun(book, run) for run in newest.values()]


def _on_newest_parent(
    book: Database,
    name: str,
    configs: list[Backend],
    cache: PlanningCache,
    listener: ProgressListener,
) -> list[PlannedRun]:
    """The runs on the newest parent that suits them all; one with its weights comes first."""
    wanted = configs[0].parent_backends()
    runs = all_runs(book)
    done = [run for run in runs.values() if run.backend in wanted and run.status == Status.DONE]
    candidates = [BookRun(book, run) for run in reversed(done) if not run.imported]
    now = time.time()
    candidates.sort(key=lambda each: each.record.created > now)  # from a clock that is ahead
    refusals = []
    for need_files in (True, False):
        for parent in (each for each in candidates if each.has_its_files() == need_files):
            try:
                records = _records(name, configs, [parent], cache)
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
    runs = _named_runs(book, spec.base, [spec.backend], upcoming)
    return base_run.choose(book, spec, runs, spec.base in upcoming)


def _check_data_of_base(
    spec: Spec,
    base: RunRecord,
    records: list[RunRecord],
    parent: BookRun | None,
    listener: ProgressListener,
) -> None:
    """`--from` promises the run's data, and here the name may stand for other data."""
    typed = "data" in spec.given
    suspects = [run for run in records if not typed or run.data_name == base.data_name]
    if all(run.data_fingerprint == base.data_fingerprint for run in suspects):
        return
    if base.data_fingerprint is None or (parent is not None and parent.id != base.parent_id):
        return  # it had none, or the user chose another parent, and the data with it
    backend = plugins.backend(spec.backend)
    values = settings.for_today(backend, base) if typed else base_run.starting_values(backend, base)
    try:
        data = settings.validate(backend, values).prepare(parent)[1]
    except DataNotFound:
        return  # so the data that was found has another name
    if data is None or data.fingerprint == base.data_fingerprint:
        return  # it is a setting given now that makes the data differ
    message = f'"{base.data_name}" here is not the data that run {base.id} had under that name.'
    if "data" in backend.model_fields and not typed:
        raise UsageError(
            f"{message} Give that run's data as --data PATH, or to train on yours, add "
            f"--data {shlex.quote(base.data_name or '')}."
        )
    listener.say("", message)
