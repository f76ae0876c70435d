"""Makes sure of queued runs' parents, and hands them to an executor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from labbook import plugins
from labbook.errors import UsageError, unknown
from labbook.execution import parents, slurm
from labbook.execution.execute import Task, with_work
from labbook.execution.local import Local
from labbook.execution.matching import Match
from labbook.execution.peers import Peers
from labbook.execution.progress import ProgressListener
from labbook.formats import counted
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.records import SETTLED, RunRecord, Status

Executor = Callable[[Database, list[RunRecord], Task, ProgressListener], None]


def make_executor(name: str = "local", jobs: int = 1, **for_slurm: Any) -> Executor:
    """The executor that `--executor` names. `for_slurm` are fields of `slurm.Slurm`."""
    if name not in ("local", "slurm"):
        raise unknown("executor", name, ["local", "slurm"])
    if name == "local" and for_slurm:
        raise UsageError("Slurm's options need --executor slurm. Add it, or leave them out.")
    if name == "slurm" and jobs > 1:
        raise UsageError("--jobs is for this machine. With Slurm, use --concurrency.")
    return slurm.Slurm(**for_slurm) if name == "slurm" else Local(jobs)


def run_sweep(
    book: Database,
    queued: Match,
    sweep: str | None,
    task: Task,
    executor: Executor,
    listener: ProgressListener,
) -> list[RunRecord]:
    """Do what is missing, and return each run as it then stands."""
    for notice in queued.notices:
        listener.say("", notice)
    ids = [run.id for run in queued.runs]
    submitted = runs_with_jobs(book).intersection(ids)
    with_slurm = slurm.collect(book, submitted, listener)
    runs = _read(book, ids) if submitted else queued.runs
    # A failure that has only just been collected is shown first, and tried again the next time.
    just_failed = {run.id for run in runs if run.status == Status.FAILED} & (submitted - with_slurm)
    left = with_work(book, [run for run in runs if run.id not in just_failed], task)
    if with_slurm and isinstance(executor, Local):
        listener.say("", f"Leaving {counted(len(with_slurm), 'run')} to Slurm.")
        left = [run for run in left if run.id not in with_slurm]
    listener.begin(left, finished=len(runs) - len(left))
    if left:
        _execute(book, left, task, executor, listener)
        runs = _read(book, ids)
    if sweep is not None and is_over(runs) and _compare_peers(book, runs, task, listener):
        runs = _read(book, ids)
    return runs


def runs_with_jobs(book: Database) -> set[str]:
    """The runs that were sent to Slurm, and have yet to be collected."""
    return {path.name for path in book.files.folder.glob("jobs/*")}


def is_over(runs: list[RunRecord]) -> bool:
    return all(run.status in (*SETTLED, Status.FAILED) for run in runs)


def _compare_peers(
    book: Database, runs: list[RunRecord], task: Task, listener: ProgressListener
) -> bool:
    """Compute the measures that need all of a run's peers at hand. False if none was missing."""
    measures = plugins.backend(runs[0].backend).measures() if runs else {}
    others = {name for name, measure in measures.items() if not measure.peers}
    task = replace(task, peers=Peers(), skipped=task.skipped | others)
    done = [run for run in runs if run.status == Status.DONE]
    if left := with_work(book, done, task):
        listener.begin(left, finished=0)
        Local()(book, left, task, listener)
    return bool(left)


def _execute(
    book: Database,
    runs: list[RunRecord],
    task: Task,
    executor: Executor,
    listener: ProgressListener,
) -> None:
    absent = parents.without_files(book, [run for run in runs if run.status not in SETTLED])
    repeats = {parent.id: parents.replacement_for(book, parent.record) for parent in absent}
    if repeats:
        listener.say("", f"Retraining {counted(len(repeats), 'parent')}, for lack of checkpoints.")
        slurm.collect(book, [repeat.id for repeat in repeats.values()], listener)
        untrained = _read(book, [repeat.id for repeat in repeats.values()])
        untrained = [repeat for repeat in untrained if repeat.status not in SETTLED]
        _execute(book, untrained, Task(task.device), executor, listener)
        unready = set()
        for parent in absent:
            if not parents.adopt_replacement(book, parent, repeats[parent.id].id, listener):
                unready.add(parent.id)
        runs = _read(book, [run.id for run in runs if run.parent_id not in unready])
    if runs:
        executor(book, runs, task, listener)


def _read(book: Database, ids: list[str]) -> list[RunRecord]:
    with book.read() as db:
        found = queries.runs(db, book.files, ids)
    return [found[run_id] for run_id in dict.fromkeys(ids) if run_id in found]
