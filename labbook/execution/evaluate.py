"""`eval` as a function: computes the measures that finished runs lack."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum

from labbook.errors import UsageError, unknown
from labbook.execution.execute import Task, missing_measures
from labbook.execution.local import Local
from labbook.execution.peers import Peers
from labbook.execution.progress import ProgressListener
from labbook.execution.stored import BookRun
from labbook.formats import counted
from labbook.registry import queries, stages
from labbook.registry.database import Database
from labbook.registry.records import RunRecord, Status


class MeasureStatus(StrEnum):
    ADDED = "added"
    NOT_APPLICABLE = "not applicable"
    MISSING = "missing"
    """It failed or was unavailable, and will be tried again."""


@dataclass(frozen=True)
class MeasureOutcome:
    """How one measure of one run went."""

    id: str
    measure: str
    outcome: MeasureStatus
    reason: str | None


def evaluate(
    book: Database,
    targets: Iterable[str],
    *,
    measures: Collection[str] = (),
    skip: Collection[str] = (),
    jobs: int = 1,
    device: str = "auto",
    listener: ProgressListener | None = None,
) -> list[MeasureOutcome]:
    """Compute `measures`, or else all, for the runs and sweeps in `targets` that lack them."""
    listener = listener or ProgressListener()
    runs = [BookRun(book, record) for record in _finished(book, targets, listener)]
    known = frozenset(name for run in runs for name in run.config.measures())
    for name in [*measures, *skip]:
        if name not in known:
            raise unknown("measure", name, known)
    asked = frozenset(measures or known).difference(skip)
    task = Task(device, asked, known - asked, Peers())
    wanted = {run.id: missing_measures(run, task) for run in runs}
    left = [run.record for run in runs if wanted[run.id]]
    if left:
        with book.write():  # a lab book that can't take results is refused before the work
            pass
    listener.begin(left, finished=len(runs) - len(left))
    Local(jobs)(book, left, task, listener)
    return _outcomes(book, {run.id: list(wanted[run.id]) for run in left})


def _finished(
    book: Database, targets: Iterable[str], listener: ProgressListener
) -> list[RunRecord]:
    with book.read() as db:
        ids = [run_id for target in targets for run_id in queries.find_runs(db, target)]
        runs = list(queries.runs(db, book.files, ids).values())
    done = [run for run in runs if run.status == Status.DONE and not run.imported]
    if not done:
        raise UsageError("There is nothing to measure: no backend has finished any of these runs.")
    if others := len(runs) - len(done):
        listener.say("", f"Leaving out {counted(others, 'run')} that no backend has finished.")
    return done


def _outcomes(book: Database, tried: dict[str, list[str]]) -> list[MeasureOutcome]:
    with book.read() as db:
        remarks = queries.remarks(db, tried)
        completed = {run_id: stages.completed(db, run_id) for run_id in tried}
    outcomes = []
    for run_id, names in tried.items():
        for name in names:
            reason = remarks[run_id]["missing"].get(name)
            if name not in completed[run_id]:
                status = MeasureStatus.MISSING
            elif reason:
                status = MeasureStatus.NOT_APPLICABLE
            else:
                status = MeasureStatus.ADDED
            outcomes.append(MeasureOutcome(run_id, name, status, reason))
    return outcomes
