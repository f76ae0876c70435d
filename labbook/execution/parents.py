"""Retrains parents whose checkpoint files are absent, as in a fresh clone."""

from __future__ import annotations

from labbook import plugins
from labbook.errors import LabbookError
from labbook.execution.progress import Watcher
from labbook.execution.stored import BookRun, open_run
from labbook.registry import queries, recording, removal, stages
from labbook.registry.database import Database, driver
from labbook.registry.records import SETTLED, RunRecord, Status


def without_files(book: Database, children: list[RunRecord]) -> list[BookRun]:
    ids = dict.fromkeys(run.parent_id for run in children if run.parent_id is not None)
    return [run for run_id in ids if not (run := open_run(book, run_id)).has_its_files()]


def stand_in(book: Database, parent: RunRecord) -> RunRecord:
    """A repeat of the parent that has its files or can still get them; queued if there is none."""
    if plugins.backend(parent.backend).version != parent.version:
        raise LabbookError(
            f"The checkpoint of run {parent.id} is absent, and the installed {parent.backend} "
            f"backend would train it differently. Copy {book.files.folder.name} here, or use a "
            "new parent."
        )
    with book.write() as session:
        db = driver(session)
        ids = [i for (i,) in db.execute("SELECT id FROM run WHERE identity = ?", [parent.identity])]
        saved = stages.checkpoints(db, ids)
        for twin in reversed(queries.runs(db, book.files, ids).values()):
            present = all(book.files.checkpoint(each).exists() for each in saved[twin.id].values())
            if twin.status not in SETTLED or (twin.status == Status.DONE and present):
                return twin
        twin = parent.repeat()
        recording.add_runs(session, [twin])
    return twin


def settle(book: Database, parent: BookRun, twin_id: str, watcher: Watcher) -> bool:
    """Give the parent's unfinished children weights to build on. False if there are none yet.

    Identical weights have put the parent's own files back, so the repeat is dropped.
    """
    restored = parent.has_its_files()
    with book.write() as session:
        runs = queries.runs(driver(session), book.files)
        finished = twin_id in runs and runs[twin_id].status == Status.DONE
        if restored:
            spare = finished and twin_id != parent.id and not runs[twin_id].sweeps
            if spare and not (removal.descendants(runs, [twin_id]) or book.files.is_held(twin_id)):
                removal.remove(book, session, [twin_id])
            watcher.say("", f"Run {parent.id} has its checkpoint back: the weights are identical.")
            return True
        if not finished:
            return False
        for sweep in parent.record.sweeps:
            recording.add_to_sweep(session, sweep, [twin_id])
        for child in runs.values():
            if child.parent_id == parent.id and child.status not in SETTLED:
                recording.clear(session, child.id)
                recording.update_run(session, child.id, parent_id=twin_id, progress=0.0)
    watcher.say("", f"Run {parent.id} came out differently, so new children build on {twin_id}.")
    return True
