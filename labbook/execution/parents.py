"""Retrains parents whose checkpoint files are absent, as in a fresh clone."""

from __future__ import annotations

from labbook import plugins
from labbook.errors import LabbookError
from labbook.execution.progress import ProgressListener
from labbook.execution.stored import BookRun, open_run
from labbook.registry import queries, recording, removal, stages
from labbook.registry.database import Database
from labbook.registry.records import SETTLED, RunRecord, Status, time_after


def without_files(book: Database, children: list[RunRecord]) -> list[BookRun]:
    ids = dict.fromkeys(run.parent_id for run in children if run.parent_id is not None)
    return [run for run_id in ids if not (run := open_run(book, run_id)).has_its_files()]


def replacement_for(book: Database, parent: RunRecord) -> RunRecord:
    """A repeat of the parent that has its files or can still get them; queued if there is none."""
    if plugins.backend(parent.backend).version != parent.version:
        raise LabbookError(
            f"The checkpoint of run {parent.id} is absent, and the installed {parent.backend} "
            f"backend would train it differently. Copy {book.files.folder.name} here, or use a "
            "new parent."
        )
    with book.write() as db:
        ids = queries.run_ids(db, parent.identity)
        saved = stages.checkpoints(db, ids)
        repeats = list(queries.runs(db, book.files, ids).values())
        for repeat in reversed(repeats):
            present = all(
                book.files.checkpoint(each).exists() for each in saved[repeat.id].values()
            )
            if repeat.status not in SETTLED or (repeat.status == Status.DONE and present):
                return repeat
        repeat = parent.repeat()
        repeat.created = time_after([parent, *repeats])
        recording.add_runs(db, [repeat])
    return repeat


def adopt_replacement(
    book: Database, parent: BookRun, repeat_id: str, listener: ProgressListener
) -> bool:
    """Give the parent's unfinished children weights to build on. False if there are none yet.

    Identical weights have put the parent's own files back, so the repeat is dropped.
    """
    restored = parent.has_its_files()
    with book.write() as db:
        runs = queries.runs(db, book.files)
        finished = repeat_id in runs and runs[repeat_id].status == Status.DONE
        if restored:
            spare = finished and repeat_id != parent.id and not runs[repeat_id].sweeps
            if spare and not (
                removal.descendants(runs, [repeat_id]) or book.files.is_held(repeat_id)
            ):
                removal.remove(book, db, [repeat_id])
            listener.say("", f"Run {parent.id} has its checkpoint back: the weights are identical.")
            return True
        if not finished:
            return False
        for sweep in parent.record.sweeps:
            recording.add_to_sweep(db, sweep, [repeat_id])
        for child in runs.values():
            if child.parent_id == parent.id and child.status not in SETTLED:
                removal.start_over(book, db, child.id)
                recording.update_run(db, child.id, parent_id=repeat_id, progress=0.0)
    listener.say("", f"Run {parent.id} came out differently, so new children build on {repeat_id}.")
    return True
