"""Carries out checked cells: queue them, make sure of their parents, hand them to an executor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from labbook import plugins
from labbook.execution import parents, plan, slurm
from labbook.execution.lifecycle import Task, has_work
from labbook.execution.local import Local
from labbook.execution.peers import Peers
from labbook.execution.planned_runs import Cell
from labbook.execution.progress import Watcher
from labbook.execution.stored import BookRun
from labbook.formats import counted
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.records import SETTLED, RunRecord, Status

Executor = Callable[[Database, list[RunRecord], Task, Watcher], None]


def carry_out(
    book: Database,
    cells: list[Cell],
    sweep: str | None,
    task: Task,
    executor: Executor,
    watcher: Watcher,
    again: bool = False,
) -> list[RunRecord]:
    """Do what is missing, and return each cell's run as it then stands."""
    ids = [run.id for run in plan.enqueue(book, cells, sweep, again)]
    submitted = {run_id for run_id in ids if book.files.job(run_id).exists()}
    with_slurm = slurm.collect(book, ids, watcher)
    runs = _read(book, ids)
    # A failure that has only just come home is shown first, and tried again the next time.
    just_failed = {run.id for run in runs if run.status == Status.FAILED} & (submitted - with_slurm)
    left = [run for run in runs if run.id not in just_failed and has_work(BookRun(book, run), task)]
    if with_slurm and isinstance(executor, Local):
        watcher.say("", f"Leaving {len(with_slurm)} runs to the Slurm jobs that have them.")
        left = [run for run in left if run.id not in with_slurm]
    watcher.begin(left, finished=len(runs) - len(left))
    _execute(book, left, task, executor, watcher)
    runs = _read(book, ids)
    if sweep is not None and is_over(runs):
        _compare_peers(book, runs, task, watcher)
        runs = _read(book, ids)
    return runs


def is_over(runs: list[RunRecord]) -> bool:
    return all(run.status in (*SETTLED, Status.FAILED) for run in runs)


def _compare_peers(book: Database, runs: list[RunRecord], task: Task, watcher: Watcher) -> None:
    """Compute the measures that compare a run with its peers. They need all of them at hand."""
    measures = plugins.backend(runs[0].backend).measures() if runs else {}
    task = replace(
        task, peers=Peers(), skipped=task.skipped | {n for n, m in measures.items() if not m.peers}
    )
    done = [run for run in runs if run.status == Status.DONE]
    if left := [run for run in done if has_work(BookRun(book, run), task)]:
        watcher.begin(left, finished=0)
        Local()(book, left, task, watcher)


def _execute(
    book: Database, runs: list[RunRecord], task: Task, executor: Executor, watcher: Watcher
) -> None:
    absent = parents.without_files(book, [run for run in runs if run.status not in SETTLED])
    twins = {parent.id: parents.stand_in(book, parent.record) for parent in absent}
    if twins:
        watcher.say("", f"Retraining {counted(len(twins), 'parent')}, for lack of checkpoints.")
        slurm.collect(book, [twin.id for twin in twins.values()], watcher)
        untrained = _read(book, [twin.id for twin in twins.values()])
        untrained = [twin for twin in untrained if twin.status not in SETTLED]
        _execute(book, untrained, Task(task.device), executor, watcher)
        unready = [p.id for p in absent if not parents.settle(book, p, twins[p.id].id, watcher)]
        runs = _read(book, [run.id for run in runs if run.parent_id not in unready])
    if runs:
        executor(book, runs, task, watcher)


def _read(book: Database, ids: list[str]) -> list[RunRecord]:
    with book.read() as db:
        found = queries.runs(db, book.files, ids)
    return [found[run_id] for run_id in dict.fromkeys(ids) if run_id in found]
