"""The `Run` that a backend trains and measures through."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

from labbook.backend import Run, Scalar, State, Tensors
from labbook.errors import Diverged, LabbookError
from labbook.execution.peers import Peers
from labbook.execution.progress import Watcher
from labbook.execution.provenance import without_paths
from labbook.execution.recorder import Recorder
from labbook.execution.signals import stop
from labbook.execution.stored import BookRun
from labbook.registry import stages, tables, tensors
from labbook.registry.database import driver
from labbook.registry.records import RunRecord, canonical

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

SNAPSHOT_SECONDS = 20.0
MAX_BUFFERED = 500_000
TELL_SECONDS = 0.1


class ActiveRun(BookRun, Run):
    def __init__(
        self,
        record: RunRecord,
        recorder: Recorder,
        watcher: Watcher,
        device: str,
        peers: Peers | None,
    ) -> None:
        super().__init__(recorder.book, record, peers)
        self.device = device
        self.requested = False
        self.stage = stages.TRAIN
        self.recorder = recorder
        self.loops = ExitStack()
        """Closes loops that an exception left open, which would keep signals postponed."""
        self._watcher = watcher
        self._last_steps: dict[str, int] = {}

    def steps(self, total: int, state: State | None = None) -> Iterator[int]:
        loop = self._count(total, state if self.stage == stages.TRAIN else None)
        self.loops.callback(loop.close)
        return loop

    def _count(self, total: int, state: State | None) -> Generator[int]:
        first = self._restore(state) if state is not None else 0
        interval = float(os.environ.get("LABBOOK_SNAPSHOT_SECONDS", SNAPSHOT_SECONDS))
        save_at, tell_at = time.monotonic() + interval, 0.0
        with stop.postponed() if state is not None else nullcontext():
            for step in range(first, total):
                if (now := time.monotonic()) >= tell_at:
                    self._tell(step, total)
                    tell_at = now + TELL_SECONDS
                yield step
                if state is not None and step == first:  # not only at the first snapshot
                    tensors.check(state.state_dict())
                if state is not None and (stop.number or time.monotonic() >= save_at):
                    began = time.monotonic()
                    self._snapshot(step + 1, state)
                    stop.check()
                    # A large model on a slow disk still spends most of its time training.
                    save_at = time.monotonic() + interval + 20 * (time.monotonic() - began)
        stop.check()
        self._tell(total, total)

    def _tell(self, done: int, total: int) -> None:
        if self.stage == stages.TRAIN:
            self.recorder.columns["progress"] = done / max(total, 1)
        self._watcher.progress(self.id, self.stage, done, total)

    def _snapshot(self, step: int, state: State) -> None:
        # With the id in it, no two runs share the file, so it can be deleted when replaced.
        place = {"run": self.id, "step": step, "last_steps": self._last_steps}
        content = tensors.dump_tensors(
            saved := state.state_dict(),
            {"place": json.dumps(place), "framework": tensors.framework_of(saved)},
        )
        self.recorder.add_checkpoint(stages.SNAPSHOT, content)
        self.recorder.flush()

    def _restore(self, state: State) -> int:
        """Load the snapshot, drop the curve points logged after it, and return its step."""
        with self.book.read() as db:
            sha256 = stages.checkpoints(db, [self.id])[self.id].get(stages.SNAPSHOT)
        if sha256 is None:
            return 0
        path = self.book.files.checkpoint(sha256)
        metadata = tensors.load_metadata(path)
        state.load_state_dict(tensors.load_tensors(path, metadata.get("framework", "pt")))
        place = json.loads(metadata["place"])
        self._last_steps = place["last_steps"]
        with self.book.write() as session:
            driver(session).execute(
                "DELETE FROM point WHERE run_id = ? AND NOT EXISTS (SELECT 1 FROM json_each(?) "
                "AS last WHERE last.key = point.name AND last.value >= point.step)",
                [self.id, json.dumps(self._last_steps)],
            )
        self.say(f"Resuming at step {place['step']}.")
        return int(place["step"])

    def log(self, step: int, **values: float) -> None:
        step = int(step)
        for name, value in values.items():
            self.recorder.add(tables.Point, name, step, float(value))
            self._last_steps[name] = step
        if "loss" in values and not math.isfinite(loss := float(values["loss"])):
            raise Diverged(f"The loss was {loss} at step {step}. Try a lower learning rate.")
        if len(self.recorder.rows) > MAX_BUFFERED:
            self.recorder.flush()

    def result(
        self, *, at: Mapping[str, Scalar] | None = None, reason: str | None = None, **values: float
    ) -> None:
        coordinates = canonical({name: _plain(value) for name, value in (at or {}).items()})
        for name, value in values.items():
            why = without_paths(reason) if reason and math.isnan(value) else None
            self.recorder.add(tables.Result, name, coordinates, float(value), why)

    def array(self, name: str, values: ArrayLike) -> None:
        self.recorder.add(tables.Array, name, tensors.dump_array(name, values))

    def save(self, tensors_: Tensors, /, name: str = "final") -> None:
        if name == stages.SNAPSHOT:
            raise LabbookError(f'The checkpoint name "{name}" is labbook\'s own.')
        self.recorder.add_checkpoint(name, tensors.dump_tensors(tensors_))

    def note(self, **facts: Scalar) -> None:
        new = {name: _plain(value) for name, value in facts.items()}
        self.recorder.columns["notes"] = self.recorder.columns["notes"] | new

    def say(self, message: str) -> None:
        self._watcher.say(self.id, message)

    # A run reads back what it has just recorded, so these write the buffer first.

    def checkpoints(self) -> dict[str, str]:
        self._write_buffer()
        return super().checkpoints()

    def results(self, name: str) -> list[tuple[dict[str, Scalar], float]]:
        self._write_buffer()
        return super().results(name)

    def arrays(self, prefix: str = "") -> dict[str, NDArray[Any]]:
        self._write_buffer()
        return super().arrays(prefix)

    def _write_buffer(self) -> None:
        if self.recorder.rows:
            self.recorder.flush()


def _plain(value: Any) -> Scalar:
    """A Python scalar from a numpy or torch one, with no path in it."""
    plain: Scalar = value.item() if hasattr(value, "item") else value
    if not isinstance(plain, bool | int | float | str):
        raise TypeError(f"Expected a number, a boolean or text, not {type(value).__name__}.")
    return without_paths(plain) if isinstance(plain, str) else plain
