"""Buffers what a run records, and writes it on a heartbeat, so training never waits to log."""

from __future__ import annotations

import hashlib
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlmodel import Session, SQLModel, col, delete

from labbook.errors import LabbookError
from labbook.execution.cost import Meter
from labbook.registry import recording, stages, tables
from labbook.registry.database import Database, driver
from labbook.registry.files import write_durably
from labbook.registry.records import RunRecord

FIRST_BEAT = 0.3
"""Seconds. A shorter run never shows as running, and so costs one transaction, not two."""
BEAT = 2.0


class Recorder:
    """All writes for one run. Rows reach the database in the order in which they were added."""

    def __init__(self, book: Database, record: RunRecord) -> None:
        self.book = book
        self.run_id = record.id
        self.columns: dict[str, Any] = {}
        """Written to the run's row with every flush."""
        self.rows: deque[tuple[type[SQLModel], tuple[Any, ...]]] = deque()
        self._staged: dict[str, Path] = {}
        self._meter = Meter(record)
        self._flushing = threading.Lock()

    def add(self, table: type[SQLModel], *values: Any) -> None:
        self.rows.append((table, (self.run_id, *values)))

    def add_checkpoint(self, name: str, content: bytes) -> None:
        sha256 = hashlib.sha256(content).hexdigest()
        staged = self.book.files.staging(self.run_id) / sha256
        with self._flushing:
            write_durably(staged, content)
            self._staged[sha256] = staged
            self.add(tables.Checkpoint, name, sha256, len(content))

    @contextmanager
    def beating(self) -> Iterator[None]:
        ended = threading.Event()

        def beat() -> None:
            pause = FIRST_BEAT
            while not ended.wait(pause):
                pause = BEAT
                # Locked or full for now: the rows stay buffered, and the last flush will tell.
                with suppress(LabbookError, OSError):
                    self.flush(wait=False)

        thread = threading.Thread(target=beat, name="heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def finish(self, **columns: Any) -> None:
        """Write the rest, and the run's last state, in one transaction."""
        self.columns |= columns
        self.flush(cost=self._meter.stop())

    def flush(self, wait: bool = True, cost: dict[str, Any] | None = None) -> None:
        with self._flushing:
            with self.book.write(wait) as session:
                # Rows leave the buffer only once committed; a repeated write changes nothing.
                rows = self.rows.copy()
                obsolete = self._write(session, rows)
                columns = self.columns | (cost or self._meter.read())
                recording.update_run(session, self.run_id, heartbeat=time.time(), **columns)
            for _ in rows:
                self.rows.popleft()
            if obsolete:
                self.book.files.checkpoint(obsolete).unlink(missing_ok=True)

    def _write(self, session: Session, rows: deque[Any]) -> str | None:
        """Write rows and move their files into place. Returns a snapshot that they replace."""
        by_table = defaultdict(list)
        for table, row in rows:
            by_table[table].append(row)
        before = self._snapshot(session)
        for table, group in by_table.items():
            recording.put(session, table, group)
        if any(row[1] == stages.TRAIN for row in by_table[tables.Stage]):
            own = col(tables.Checkpoint.run_id) == self.run_id
            named = col(tables.Checkpoint.name) == stages.SNAPSHOT
            session.exec(delete(tables.Checkpoint).where(own, named))
        for sha256 in list(self._staged):
            self.book.files.keep(self._staged[sha256], sha256)
            del self._staged[sha256]
        return before if before != self._snapshot(session) else None

    def _snapshot(self, session: Session) -> str | None:
        return stages.checkpoints(driver(session), [self.run_id])[self.run_id].get(stages.SNAPSHOT)
