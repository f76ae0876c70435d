"""`run`, `sweep` and `sweep --dry-run` as functions, which print nothing and return outcomes.

To have a signal save the runs' states before it stops them, call within `stop.listening()`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from labbook import downloads
from labbook.errors import IsASweep
from labbook.execution import plan, shards
from labbook.execution.dispatch import Executor, is_over, run_sweep, runs_with_jobs
from labbook.execution.execute import Task, check_device
from labbook.execution.implied_parents import ImpliedSpec, with_implied_parents
from labbook.execution.known_runs import KnownRuns
from labbook.execution.local import Local
from labbook.execution.matching import Match
from labbook.execution.planned_runs import PlanningCache, plan_runs
from labbook.execution.progress import ProgressListener, StatusKeeper
from labbook.execution.settings import flag
from labbook.execution.spec import Spec
from labbook.execution.stored import BookRun, all_runs, runs_of_sweep
from labbook.formats import format_param, join_words
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.records import SETTLED, RunRecord, Status


@dataclass(frozen=True)
class RunOutcome:
    """How a run stands after a call that asked for it."""

    record: RunRecord
    ended_as: str | None
    """How this call's work on it ended, or None if there was none. A run that is done stays so in
    the lab book if an added measure fails, but has ended as "failed"."""
    with_slurm: bool
    """Whether a job has it, for a later call to collect."""
    error: str | None
    missing: Mapping[str, str]
    """Why a measure gave no results, by its name."""
    only_measured: bool = False
    """Whether it was finished before, and this call has worked on its measures."""

    @property
    def failed(self) -> bool:
        """Whether it is neither whole nor left to Slurm."""
        return not self.with_slurm and (self.ended_as or self.record.status) != Status.DONE


@dataclass(frozen=True)
class SweepOutcome:
    spec: Spec
    runs: list[RunOutcome]

    @property
    def records(self) -> list[RunRecord]:
        return [run.record for run in self.runs]


@dataclass(frozen=True)
class SweepPlan:
    """What a sweep would do."""

    spec: Spec
    records: list[RunRecord]
    stored_ids: frozenset[str]
    """Those of the runs and their parents that the lab book has. Other ids mean nothing yet."""
    parents_to_retrain: int
    seconds_left: float | None
    """None if no earlier run gives an estimate."""
    warnings: list[str]
    downloads: list[str]
    """What it would fetch first. Until then its runs are not known, and `records` is empty."""


def run_one(
    book: Database,
    spec: Spec,
    *,
    device: str = "auto",
    again: bool = False,
    listener: ProgressListener | None = None,
) -> RunOutcome:
    """Train or resume one run, outside any sweep. `spec` has one value for each setting."""
    keeper, known = StatusKeeper(listener), KnownRuns(book)
    *implied, spec = specs = with_implied_parents([spec])
    if implied:
        plan.match_sweeps(book, specs, None, known)  # the child's mistakes show before any work
        queued = plan.enqueue(known, plan_runs(book, implied[0], keeper), None)
        (parent,) = run_sweep(book, queued, None, Task.of(implied[0], device), Local(), keeper)
        spec = spec.model_copy(update={"parent": parent.id})
    planned = plan_runs(book, spec, keeper)
    if len(planned) > 1:
        raise IsASweep(str(spec.parent), "Use `labbook sweep`, or name one of its runs.")
    task = Task.of(spec, device)
    records = run_sweep(
        book, plan.enqueue(known, planned, None, again), None, task, Local(), keeper
    )
    (outcome,) = _outcomes(book, records, keeper.statuses)
    return outcome


def run_sweeps(
    book: Database,
    specs: list[Spec],
    *,
    executor: Executor | None = None,
    device: str = "auto",
    shard: shards.Shard | None = None,
    listener: ProgressListener | None = None,
) -> list[SweepOutcome]:
    """Do what is missing of these sweeps, in order. A wrong request raises `UsageError` before
    anything trains; a run's failure raises nothing. A sweep that must wait has no outcome."""
    keeper, known = StatusKeeper(listener), KnownRuns(book)
    specs = with_implied_parents(specs)
    tasks = [Task.of(spec, device) for spec in specs]
    if len(specs) > 1:
        plan.match_sweeps(book, specs, shard, known)
    started: list[tuple[Spec, list[RunRecord]]] = []
    finished_before: set[str] = set()
    unready: set[str] = set()
    implied: dict[str, list[RunRecord]] = {}
    for spec, task in zip(specs, tasks, strict=True):
        records = []
        if needed := unready & {spec.parent, spec.base}:
            keeper.say("", f"Sweep {spec.name} must wait for finished runs of {needed.pop()}.")
        elif shards.can_start(book, spec, specs, keeper):
            if keeper.statuses:  # training takes time, in which the data may have changed
                known.cache = PlanningCache()
            planned = plan_runs(book, spec, keeper, implied, known.cache)
            planned, shard_of = shards.take_shard(book, planned, spec, specs, shard, keeper)
            queued = plan.enqueue(known, planned, spec.name, shard_of=shard_of)
            queued.notices += _why_it_starts_over(book, spec, queued)
            settled = {run.id for run in queued.runs if run.status in SETTLED}
            finished_before |= settled - keeper.statuses.keys()
            records = run_sweep(book, queued, spec.name, task, executor or Local(), keeper)
            started.append((spec, records))
            if isinstance(spec, ImpliedSpec):
                implied[spec.name or ""] = [run for run in records if run.status == Status.DONE]
        # What builds on a sweep needs all that is to come of it: its best run may change.
        if not (is_over(records) and any(run.status == Status.DONE for run in records)):
            unready.add(spec.name or "")
    return [
        SweepOutcome(spec, _outcomes(book, runs, keeper.statuses, finished_before))
        for spec, runs in started
    ]


def dry_run(
    book: Database,
    specs: list[Spec],
    *,
    jobs: int = 1,
    device: str = "auto",
    shard: shards.Shard | None = None,
) -> list[SweepPlan]:
    """What `run_sweeps` would do. Nothing is written or downloaded."""
    check_device(device)
    specs = with_implied_parents(specs)
    known = all_runs(book)
    stored_ids = frozenset(known)
    with downloads.refused():
        matches = plan.match_sweeps(book, specs, shard)
    plans = []
    for spec, found in zip(specs, matches, strict=True):
        records = found.runs
        left = [run for run in records if run.status not in SETTLED]
        parent_ids = {run.parent_id for run in left}
        parents = [known[run_id] for run_id in parent_ids if run_id in known]
        retrained = [run.repeat() for run in parents if not BookRun(book, run).has_its_files()]
        seconds = plan.estimate(known.values(), [*left, *retrained]) if left else 0.0
        if seconds:
            seconds /= min(jobs, len(left))
        warnings = [*_why_it_starts_over(book, spec, found), *found.notices]
        plans.append(
            SweepPlan(spec, records, stored_ids, len(retrained), seconds, warnings, found.downloads)
        )
    return plans


def _outcomes(
    book: Database,
    records: list[RunRecord],
    statuses: Mapping[str, str],
    finished_before: Collection[str] = (),
) -> list[RunOutcome]:
    with book.read() as db:
        remarks = queries.remarks(db, [run.id for run in records])
    outcomes, jobs = [], runs_with_jobs(book)
    for run in records:
        own = remarks.get(run.id, {})  # it may have been removed just now
        with_slurm = run.id in jobs
        ended_as = statuses.get(run.id)
        measured = ended_as is not None and run.id in finished_before
        error, missing = own.get("error"), own.get("missing", {})
        outcomes.append(RunOutcome(run, ended_as, with_slurm, error, missing, measured))
    return outcomes


def _why_it_starts_over(book: Database, spec: Spec, found: Match) -> list[str]:
    """What has changed, unasked, since the sweep's earlier runs: its data, or a default."""
    if not found.new:
        return []
    wanted, new = found.runs, {run.id for run in found.new}
    members = [run for run in runs_of_sweep(book, spec.name) if run.id not in new]
    used = {(run.data_name, run.data_fingerprint) for run in wanted}
    had = {(run.data_name, run.data_fingerprint) for run in members}
    new_names = {name for name, _ in used - had if name}
    old_names = {name for name, _ in had - used if name}
    warnings = [
        f"Sweep {spec.name} has runs on other data called {name}. They don't count as done."
        for name in sorted(new_names & old_names)
    ]
    if differences := _untyped_differences(spec, members, wanted):
        warnings.append(
            f"Sweep {spec.name} has runs with other settings than this command implies: "
            f"{join_words(differences)}. To go on with those, give their values."
        )
    return warnings


def _untyped_differences(
    spec: Spec, members: list[RunRecord], wanted: list[RunRecord]
) -> list[str]:
    """The settings that the request leaves out, and that have one value before and another now."""
    members = [run for run in members if run.backend == spec.backend]
    if not (members and wanted):
        return []
    differences = []
    for name, now in wanted[0].params.items():
        before = members[0].params.get(name, now)
        if before == now or name in (*spec.given, "seed", "data"):
            continue
        if all(run.params.get(name) == before for run in members):
            differences.append(f"{flag(name)} {format_param(before)} (now {format_param(now)})")
    return differences
