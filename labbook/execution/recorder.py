"""Buffers what a run records, and writes it on a heartbeat, so training never waits to log."""

from __future__ import annotations

import hashlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from labbook import logged
from labbook.errors import BookError, BookLocked, LabbookError
from labbook.execution.cost import Meter
from labbook.execution.forks import fork_proof_lock
from labbook.execution.provenance import without_paths
from labbook.registry import garbage, live, recording, stages
from labbook.registry.database import Database
from labbook.registry.files import write_durably
from labbook.registry.records import SETTLED, Product, RunRecord, Status, canonical
from labbook.registry.restoring import BookLink

FIRST_BEAT = 0.3
"""Seconds. A shorter run never shows as running, and so costs one transaction, not two."""
BEAT = 2.0
OVERWRITTEN = (
    "The lab book was overwritten during this run, so what it had recorded until then is gone. "
    "Train it again."
)

log = logging.getLogger("labbook")


class Recorder:
    """All writes for one run. Rows reach the database in the order in which they were added.

    Those of `new_runs` that the lab book lacks are inserted with the first write.
    """

    def __init__(
        self,
        book: Database,
        record: RunRecord,
        columns: dict[str, Any],
        new_runs: Sequence[RunRecord] = (),
    ) -> None:
        self.book = book
        self.run_id = record.id
        self.last_points: dict[str, tuple[int, float]] = {}
        """Each curve's highest step, and its value there."""
        self.stop_asked = False
        """Whether `labbook stop` has named this run."""
        self.interrupt: Callable[[], None] | None = None
        """Called once, from the heartbeat, if the run goes on for a beat after that."""
        self.lost_rows = False
        """Whether the lab book was overwritten, and what had been written is gone."""
        self._record = record
        self._new_runs = new_runs
        self._columns = columns
        """Written to the run's row with every flush."""
        self._rows: deque[tuple[Product, tuple[Any, ...]]] = deque()
        self._held: list[tuple[Product, tuple[Any, ...]]] | None = None
        self._edits: deque[Callable[[Any], None]] = deque()
        self._staged: dict[str, Path] = {}
        self._meter = Meter(record)
        self._last_cost: dict[str, Any] | None = None
        self._heartbeat = record.heartbeat
        self._flushing = fork_proof_lock()
        self._link = BookLink(book, record.id)

    @property
    def buffered(self) -> int:
        """How many rows have yet to be written."""
        return len(self._rows)

    def add_point(self, name: str, step: int, value: float) -> None:
        self._rows.append((Product.POINT, (name, step, value)))
        last = self.last_points.get(name)
        if last is None or step >= last[0]:
            self.last_points[name] = (step, value)

    def divergence(self) -> str | None:
        """Which loss curve ends non-finite, in a sentence, if any does."""
        last = {name: value for name, (_, value) in self.last_points.copy().items()}
        if (name := logged.diverged(last)) is None:
            return None
        step, value = self.last_points[name]
        return f'The curve "{name}" ended at {value}, at step {step}. Try a lower learning rate.'

    def add_result(
        self,
        name: str,
        value: float,
        at: Mapping[str, Any] | None = None,
        reason: str | None = None,
    ) -> None:
        """`reason` is kept only for a NaN, which it explains."""
        why = without_paths(reason) if reason and math.isnan(value) else None
        self._add(Product.RESULT, name, canonical(at or {}), value, why)

    def add_array(self, name: str, content: bytes) -> None:
        self._add(Product.ARRAY, name, content)

    def add_stage(
        self, name: str, missing: str | None = None, final: bool = True, key: str = ""
    ) -> None:
        """Record that training is over, or that a measure was tried."""
        self._add(Product.STAGE, name, missing, final, key)

    def _add(self, kind: Product, *values: Any) -> None:
        rows = self._rows if self._held is None else self._held
        rows.append((kind, values))

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Results, arrays and stages added within are written together; if it raises, never."""
        self._held = []
        try:
            yield
            self._rows.extend(self._held)  # in one step, so that no heartbeat sees a part
        finally:
            self._held = None

    def held(self, kind: Product) -> list[tuple[Any, ...]]:
        return [values for each, values in self._held or () if each == kind]

    def add_checkpoint(self, name: str, content: bytes) -> None:
        sha256 = hashlib.sha256(content).hexdigest()
        staged = self.book.files.staging(self.run_id) / sha256
        with self._flushing:
            write_durably(staged, content)
            self._staged[sha256] = staged
            self._rows.append((Product.CHECKPOINT, (name, sha256, len(content))))

    @property
    def facts(self) -> dict[str, Any]:
        """What `add_facts` has been given, in this attempt and in earlier ones."""
        return dict(self._columns["notes"])

    def add_facts(self, facts: Mapping[str, Any]) -> None:
        """Add to the run's `notes` column, which holds what is neither setting nor result."""
        self._columns["notes"] = {**self._columns["notes"], **facts}

    def set_progress(self, share: float) -> None:
        self._columns["progress"] = share

    def set_columns(self, **columns: Any) -> None:
        self._columns.update(columns)

    def add_edit(self, edit: Callable[[Any], None]) -> None:
        """Have the next write call `edit` with its connection, before it adds the rows."""
        self._edits.append(edit)

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Within this, a thread flushes every few seconds."""
        ended = threading.Event()
        thread = threading.Thread(target=self._beat, args=[ended], name="heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _beat(self, ended: threading.Event) -> None:
        pause, warned = FIRST_BEAT, False
        while not ended.wait(pause):
            pause = BEAT
            if self.stop_asked and (interrupt := self.interrupt):
                self.interrupt = None
                interrupt()
            self.stop_asked = live.stop_file(self.book.files, self.run_id).exists()
            # The rows stay buffered for the next beat, and the last flush raises what persists.
            try:
                self.flush(wait=False)
            except BookLocked:
                continue
            except (LabbookError, OSError) as error:
                if not warned:
                    log.warning("Run %s goes on, but can't be saved now. %s", self.run_id, error)
                warned = True

    def finish(self, wait: bool = True, **columns: Any) -> None:
        """Write the rest, and the run's last state, in one transaction."""
        self._columns |= columns
        self._last_cost = self._last_cost or self._meter.stop()
        self.flush(wait)

    def follow_book(self) -> None:
        """Make sure that the lab book has this run, should git have put another file there."""
        with self._flushing:
            self._link.follow()

    def flush(self, wait: bool = True) -> None:
        with self._flushing:
            while True:
                self._link.follow()
                try:
                    if self._write(wait):
                        return
                except (BookError, OSError):
                    if not self._link.replaced():  # SQLite won't write to a file that is deleted
                        raise

    def _write(self, wait: bool) -> bool:
        """Returns False, with nothing written, if the file was replaced just now."""
        with self.book.write(wait) as db:
            if self._link.replaced():
                return False
            self._link.make()
            recording.add_absent_runs(db, self._new_runs)
            if not live.has_heartbeat(db, self.run_id, self._heartbeat):
                self.lost_rows = True
                orphan = replace(self._record, parent_id=None)
                recording.add_absent_runs(db, [orphan])
            # Rows leave the buffer only once committed; a repeated write changes nothing.
            edits, rows = self._edits.copy(), self._rows.copy()
            for edit in edits:
                edit(db)
            outdated = self._add_rows(db, rows)
            columns = self._columns | (self._last_cost or self._meter.read())
            if self.lost_rows:
                recording.drop_training_state(db, self.run_id)
                if columns.get("status") in SETTLED:
                    columns |= {"status": Status.FAILED, "error": OVERWRITTEN, "finished": None}
            now = time.time()
            recording.update_run(db, self.run_id, heartbeat=now, **columns)
        self._heartbeat, self._new_runs = now, ()
        for _ in edits:
            self._edits.popleft()
        for _ in rows:
            self._rows.popleft()
        if outdated:
            self.book.files.checkpoint(outdated).unlink(missing_ok=True)
        return True

    def _add_rows(self, db: Any, rows: Iterable[tuple[Product, tuple[Any, ...]]]) -> str | None:
        """With their checkpoints' files. Returns the hash of a resume state that this outdates."""
        if not self._staged:
            return recording.add_products(db, self.run_id, rows)
        hashes = {*self._staged, *stages.checkpoints(db, [self.run_id])[self.run_id].values()}
        outdated = recording.add_products(db, self.run_id, rows)
        for sha256 in list(self._staged):
            self.book.files.keep(self._staged[sha256], sha256)
            del self._staged[sha256]
        # A run that saves "best" every epoch leaves the earlier ones to `gc`.
        garbage.release(self.book.files, db, hashes - {outdated})
        return outdated
