"""Buffers what a run records, and writes it on a heartbeat, so training never waits to log."""

from __future__ import annotations

import hashlib
import math
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from labbook.errors import LabbookError
from labbook.execution.cost import Meter
from labbook.execution.provenance import without_paths
from labbook.registry import recording
from labbook.registry.database import Database
from labbook.registry.files import write_durably
from labbook.registry.records import Product, RunRecord, canonical

FIRST_BEAT = 0.3
"""Seconds. A shorter run never shows as running, and so costs one transaction, not two."""
BEAT = 2.0


class Recorder:
    """All writes for one run. Rows reach the database in the order in which they were added."""

    def __init__(self, book: Database, record: RunRecord, columns: dict[str, Any]) -> None:
        self.book = book
        self.run_id = record.id
        self._columns = columns
        """Written to the run's row with every flush."""
        self._rows: deque[tuple[Product, tuple[Any, ...]]] = deque()
        self._staged: dict[str, Path] = {}
        self._meter = Meter(record)
        self._flushing = threading.Lock()

    @property
    def buffered(self) -> int:
        """How many rows have yet to be written."""
        return len(self._rows)

    def add_point(self, name: str, step: int, value: float) -> None:
        self._rows.append((Product.POINT, (name, step, value)))

    def add_result(
        self,
        name: str,
        value: float,
        at: Mapping[str, Any] | None = None,
        reason: str | None = None,
    ) -> None:
        """`reason` is kept only for a NaN, which it explains."""
        why = without_paths(reason) if reason and math.isnan(value) else None
        self._rows.append((Product.RESULT, (name, canonical(at or {}), value, why)))

    def add_array(self, name: str, content: bytes) -> None:
        self._rows.append((Product.ARRAY, (name, content)))

    def add_stage(
        self, name: str, missing: str | None = None, final: bool = True, key: str = ""
    ) -> None:
        """Record that training is over, or that a measure was tried."""
        self._rows.append((Product.STAGE, (name, missing, final, key)))

    def add_checkpoint(self, name: str, content: bytes) -> None:
        sha256 = hashlib.sha256(content).hexdigest()
        staged = self.book.files.staging(self.run_id) / sha256
        with self._flushing:
            write_durably(staged, content)
            self._staged[sha256] = staged
            self._rows.append((Product.CHECKPOINT, (name, sha256, len(content))))

    def add_facts(self, facts: Mapping[str, Any]) -> None:
        """Add to the run's `notes` column, which holds what is neither setting nor result."""
        self._columns["notes"] = {**self._columns["notes"], **facts}

    def set_progress(self, share: float) -> None:
        self._columns["progress"] = share

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Within this, a thread flushes every few seconds."""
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
        self._columns |= columns
        self.flush(cost=self._meter.stop())

    def flush(self, wait: bool = True, cost: dict[str, Any] | None = None) -> None:
        with self._flushing:
            with self.book.write(wait) as db:
                # Rows leave the buffer only once committed; a repeated write changes nothing.
                rows = self._rows.copy()
                outdated = recording.add_products(db, self.run_id, rows)
                for sha256 in list(self._staged):
                    self.book.files.keep(self._staged[sha256], sha256)
                    del self._staged[sha256]
                columns = self._columns | (cost or self._meter.read())
                recording.update_run(db, self.run_id, heartbeat=time.time(), **columns)
            for _ in rows:
                self._rows.popleft()
            if outdated:
                self.book.files.checkpoint(outdated).unlink(missing_ok=True)
