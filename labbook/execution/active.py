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
from labbook.errors import Diverged, LabbookError, RunStopped
from labbook.execution.peers import Peers
from labbook.execution.progress import ProgressListener
from labbook.execution.provenance import without_paths
from labbook.execution.recorder import Recorder
from labbook.execution.signals import stop
from labbook.execution.stored import BookRun
from labbook.registry import live, recording, stages, tensors
from labbook.registry.records import Product, RunRecord, canonical

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

SAVE_SECONDS = 20.0
"""Between saves of the resume state."""
MAX_BUFFERED = 500_000
REPORT_SECONDS = 0.1
STOPPED = "`labbook stop` stopped it. The same command resumes it."


class ActiveRun(BookRun, Run):
    def __init__(
        self,
        record: RunRecord,
        recorder: Recorder,
        listener: ProgressListener,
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
        self._listener = listener
        self._saves_state = False
        """Whether a loop will stop the run at a better moment than this."""

    def steps(self, total: int, state: State | None = None) -> Iterator[int]:
        loop = self._count(total, state if self.stage == stages.TRAIN else None)
        self.loops.callback(loop.close)
        return loop

    def _count(self, total: int, state: State | None) -> Generator[int]:
        self._saves_state = self._saves_state or state is not None
        first = self._restore(state) if state is not None else 0
        interval = float(os.environ.get("LABBOOK_SNAPSHOT_SECONDS", SAVE_SECONDS))
        save_at, report_at = time.monotonic() + interval, 0.0
        with stop.postponed() if state is not None else nullcontext():
            for step in range(first, total):
                if (now := time.monotonic()) >= report_at:
                    self._report_progress(step, total)
                    report_at = now + REPORT_SECONDS
                yield step
                if state is not None and step == first:  # not only at the first save
                    tensors.check(state.state_dict())
                asked = self.recorder.stop_asked
                if state is not None and (stop.number or asked or time.monotonic() >= save_at):
                    began = time.monotonic()
                    self._save_state(step + 1, state)
                    stop.check()
                    # A large model on a slow disk still spends most of its time training.
                    save_at = time.monotonic() + interval + 20 * (time.monotonic() - began)
                if asked:
                    raise RunStopped(STOPPED)
        stop.check()
        self._report_progress(total, total)

    def _report_progress(self, done: int, total: int) -> None:
        if self.stage == stages.TRAIN:
            self.recorder.set_progress(done / max(total, 1))
        self._listener.progress(self.id, self.stage, done, total)

    def _save_state(self, step: int, state: State) -> None:
        # With the id in it, no two runs share the file, so it can be deleted when replaced.
        last_steps = {name: last[0] for name, last in self.recorder.last_points.items()}
        place = {"run": self.id, "step": step, "last_steps": last_steps}
        saved = state.state_dict()
        metadata = {"place": json.dumps(place), "framework": tensors.framework_of(saved)}
        content = tensors.dump_tensors(saved, metadata)
        self.recorder.add_checkpoint(stages.RESUME_STATE, content)
        self.recorder.flush()

    def _restore(self, state: State) -> int:
        """Load the resume state, drop the curve points logged after it, and return its step."""
        with self.book.read() as db:
            sha256 = stages.resume_state(db, self.id)
        if sha256 is None:
            return 0
        path = self.book.files.checkpoint(sha256)
        metadata = tensors.load_metadata(path)
        state.load_state_dict(tensors.load_tensors(path, metadata.get("framework", "pt")))
        place = json.loads(metadata["place"])
        with self.book.write() as db:
            recording.drop_points_after(db, self.id, place["last_steps"])
            self.recorder.last_points = live.last_points(db, self.id)
        self.say(f"Resuming at step {place['step']}.")
        return int(place["step"])

    def log(self, step: int, **values: float) -> None:
        step = int(step)
        for name, value in values.items():
            self.recorder.add_point(name, step, float(value))
        if "loss" in values and not math.isfinite(loss := float(values["loss"])):
            raise Diverged(f"The loss was {loss} at step {step}. Try a lower learning rate.")
        if self.recorder.buffered > MAX_BUFFERED:
            self.recorder.flush()
        if self.recorder.stop_asked and not self._saves_state:
            raise RunStopped(STOPPED)

    def check_losses(self) -> None:
        """Raise `Diverged` if any loss curve, whatever it is called, ends non-finite."""
        if divergence := self.recorder.divergence():
            raise Diverged(divergence)

    def result(
        self, *, at: Mapping[str, Scalar] | None = None, reason: str | None = None, **values: float
    ) -> None:
        coordinates = {name: _plain(value) for name, value in (at or {}).items()}
        for name, value in values.items():
            self.recorder.add_result(name, float(value), coordinates, reason)

    def array(self, name: str, values: ArrayLike) -> None:
        self.recorder.add_array(name, tensors.dump_array(name, values))

    def save(self, tensors_: Tensors, /, name: str = "final") -> None:
        if name == stages.RESUME_STATE:
            raise LabbookError(f'The checkpoint name "{name}" is labbook\'s own.')
        self.recorder.add_checkpoint(name, tensors.dump_tensors(tensors_))

    def note(self, **facts: Scalar) -> None:
        self.recorder.add_facts({name: _plain(value) for name, value in facts.items()})

    def noted(self, name: str) -> Scalar | None:
        return self.recorder.facts.get(name)

    def say(self, message: str) -> None:
        self._listener.say(self.id, message)

    # A run reads back what it has just recorded, so these write the buffer first.

    def checkpoints(self) -> dict[str, str]:
        self._write_buffer()
        return super().checkpoints()

    def results(self, name: str) -> list[tuple[dict[str, Scalar], float]]:
        self._write_buffer()
        found = {canonical(at): value for at, value in super().results(name)}
        for held, at, value, _ in self.recorder.held(Product.RESULT):
            if held == name:
                found[at] = value
        return [(json.loads(at), value) for at, value in sorted(found.items())]

    def arrays(self, prefix: str = "") -> dict[str, NDArray[Any]]:
        self._write_buffer()
        found = super().arrays(prefix)
        for name, content in self.recorder.held(Product.ARRAY):
            if name.startswith(prefix):
                found[name] = tensors.load_array(content)
        return found

    @property
    def parent(self) -> BookRun:
        self.recorder.follow_book()
        return super().parent

    def _write_buffer(self) -> None:
        self.recorder.follow_book()
        if self.recorder.buffered:
            self.recorder.flush()


def _plain(value: Any) -> Scalar:
    """A Python scalar from a numpy or torch one, with no path in it."""
    plain: Scalar = value.item() if hasattr(value, "item") else value
    if not isinstance(plain, bool | int | float | str):
        raise TypeError(f"Expected a number, a boolean or text, not {type(value).__name__}.")
    return without_paths(plain) if isinstance(plain, str) else plain
