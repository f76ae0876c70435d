"""A run's lifetime: claim it, mark it running, record, and write down how it ended.

Nothing here knows what does the training, so it serves a backend and a script alike.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from labbook.errors import (
    BookError,
    BookLocked,
    Diverged,
    LabbookError,
    RunBusy,
    RunRemoved,
    RunStopped,
)
from labbook.execution.provenance import provenance, short_traceback, without_paths
from labbook.execution.recorder import OVERWRITTEN, Recorder
from labbook.execution.signals import Stopped, stop
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.records import SETTLED, RunRecord, Status

INTERRUPTIONS = (Stopped, KeyboardInterrupt, BookError)
"""No fault of the run's, and they end a whole sweep."""
RETRY_SECONDS = 0.5

log = logging.getLogger("labbook")


@contextmanager
def hold(book: Database, run_id: str, wait: bool = False) -> Iterator[None]:
    """Hold a run's lock, or raise `RunBusy`."""
    with book.files.hold(run_id, wait) as ours:
        if not ours:
            raise RunBusy(f"Another process is working on run {run_id}. Wait for it, or stop it.")
        yield


@contextmanager
def claim(book: Database, run_id: str, wait: bool = False) -> Iterator[RunRecord]:
    """Hold a run's lock, and yield the run as it then stands. Raises `RunBusy` or `RunRemoved`."""
    with hold(book, run_id, wait):
        with book.read() as db:
            found = queries.runs(db, book.files, [run_id])
        if not found:
            raise RunRemoved(run_id)
        yield found[run_id]


class RunLifetime:
    """One process's work on a run that is in the lab book.

        with RunLifetime(book, record) as recorder:
            recorder.add_point("loss", 0, 2.3)

    An exception decides the run's status, and is raised on. `start` and `finish` do the same
    without `with`. A run that is already done or diverged keeps its status and provenance, and
    only gains rows and cost. Give `claimed` if `record` comes from a `claim` that is still held.
    """

    recorder: Recorder

    def __init__(self, book: Database, record: RunRecord, claimed: bool = False) -> None:
        self.book = book
        self.record = record
        self.status = Status.DONE
        """How this work ends, unless something goes wrong from now on."""
        self.error: str | None = None
        self._claimed = claimed
        self._beating = ExitStack()
        self._held: ExitStack | None = None

    def __enter__(self) -> Recorder:
        return self.start()

    def __exit__(self, kind: object, fault: BaseException | None, traceback: object) -> None:
        self.finish(fault)

    def start(self) -> Recorder:
        """Claim the run and begin to record. It shows as running from the first heartbeat."""
        with ExitStack() as held:
            self.recorder = self._open(held)
            self._held = held.pop_all()
        try:
            self._beating.enter_context(self.recorder.heartbeat())
        except BaseException as fault:
            self.finish(fault)
            raise
        return self.recorder

    def _open(self, held: ExitStack) -> Recorder:
        """Take the run's lock into `held`, and make its recorder."""
        if not self._claimed:
            self.record = held.enter_context(claim(self.book, self.record.id))
        return Recorder(self.book, self.record, self._opening_columns())

    def fail(self, fault: BaseException) -> None:
        """Have the run end as `fault` implies: interrupted, diverged or failed."""
        if isinstance(fault, (*INTERRUPTIONS, RunStopped)):
            self.status, self.error = Status.INTERRUPTED, None
            return
        self.status = Status.DIVERGED if isinstance(fault, Diverged) else Status.FAILED
        if isinstance(fault, LabbookError):
            self.error = without_paths(str(fault))
        else:
            self.error = short_traceback(fault)

    def finish(self, fault: BaseException | None = None, wait: bool = True) -> None:
        """Write what is left and how the run ended, and let go of it. Only the first call acts.

        Without `wait`, a locked lab book is left to a thread, for which the process's exit waits.
        """
        if self._held is None:
            return
        held, self._held = self._held, None
        with stop.postponed(), held:
            if fault is not None:
                self.fail(fault)
            try:
                self._beating.close()
            finally:
                try:
                    self._write_ending(wait)
                except BookLocked:
                    threading.Thread(target=self._end_later, args=[held.pop_all()]).start()

    def _end_later(self, held: ExitStack) -> None:
        log.warning("The lab book is locked. Run %s is written once it is free.", self.record.id)
        with held:
            while True:
                time.sleep(RETRY_SECONDS)  # not one long wait, which would hold up any fork
                with suppress(BookLocked):
                    return self.recorder.finish(wait=False)

    def _opening_columns(self, script: Path | None = None) -> dict[str, Any]:
        record = self.record
        columns: dict[str, Any] = {"notes": {}}
        if record.heartbeat is not None:
            with self.book.read() as db:
                columns["notes"] = queries.remarks(db, [record.id])[record.id]["notes"]
        if record.status not in SETTLED:
            columns["provenance"] = provenance(record.backend, self.book.path, script)
            columns["status"] = Status.RUNNING
            columns["error"] = None
        return columns

    def _write_ending(self, wait: bool) -> None:
        columns: dict[str, Any] = {}
        if self.record.status not in SETTLED:
            if self.status == Status.DONE and (divergence := self.recorder.divergence()):
                self.fail(Diverged(divergence))
            columns = {"status": self.status, "error": self.error}
            if self.status in SETTLED:
                columns["finished"] = time.time()
            if self.status == Status.DONE:
                columns["progress"] = 1.0
        self.recorder.finish(wait, **columns)
        if self.recorder.lost_rows and self.status in SETTLED:
            self.status, self.error = Status.FAILED, OVERWRITTEN
