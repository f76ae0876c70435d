"""The live view of training, on stderr: bars in a terminal, occasional lines in a log."""

from __future__ import annotations

import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import typer

from labbook.cli.output import say
from labbook.execution.progress import ProgressListener
from labbook.execution.signals import Stopped, stop
from labbook.formats import duration
from labbook.registry.records import RunRecord, Status
from labbook.registry.stages import TRAIN

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

LOG_SECONDS = 30.0
MAX_BARS = 12


@contextmanager
def live_view() -> Iterator[LogView]:
    """A view for as long as runs train. On a signal: save, say how to go on, and exit."""
    view = BarView() if sys.stderr.isatty() else LogView()
    try:
        with stop.listening():
            try:
                yield view
            finally:
                view.close()
    except Stopped as stopped:
        say(f"Stopped. To resume, run the same command: {shlex.join(['labbook', *sys.argv[1:]])}")
        raise typer.Exit(128 + stopped.number) from None


class _StageStart(NamedTuple):
    """When, and at which step, we first saw a run in its stage. -1 is before any loop."""

    stage: str
    time: float
    step: int


class LogView(ProgressListener):
    """Counts, estimates the time left, and writes lines."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self.begin([], 0)

    def begin(self, runs: list[RunRecord], finished: int) -> None:
        self._shares = {run.id: run.progress % 1 for run in runs}
        self._share = self._share_at_start = sum(self._shares.values())
        self._counts = Counter({Status.DONE.value: finished})
        self._total = len(runs) + finished
        self._running: dict[str, _StageStart] = {}
        self._seconds_left: dict[str, float] = {}
        self._began = self._logged = time.monotonic()

    def progress(self, run_id: str, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        start = self._running.get(run_id)
        if start is None or start.stage != stage or start.step < 0:
            start = self._running[run_id] = _StageStart(stage, now, done if total else -1)
        if stage == TRAIN and total and run_id in self._shares:
            self._advance(run_id, 0.9 * done / total)  # the measures are still to come
        left = None
        if total and done > start.step:
            left = (now - start.time) * (total - done) / (done - start.step)
        self._seconds_left[run_id] = left or 0.0
        self._draw(run_id, stage, done, total, left)

    def say(self, run_id: str, message: str) -> None:
        if message not in self._said:  # every run of a sweep may have the same thing to say
            self._said.add(message)
            say(f"{run_id}: {message}" if run_id and self._total > 1 else message)

    def printed(self, text: str) -> None:
        print(text, end="", file=sys.stderr)

    def ended(self, run_id: str, status: str) -> None:
        self._running.pop(run_id, None)
        self._seconds_left.pop(run_id, None)
        if run_id in self._shares:
            self._advance(run_id, 1.0)
            self._counts[status] += 1
        self._erase(run_id)

    def close(self) -> None:
        """Nothing to clear in a log."""

    def tally(self) -> str:
        done = self._counts[Status.DONE]
        words = f"{done} of {self._total} done, {len(self._running)} running"
        stopped = self._counts[Status.INTERRUPTED]
        words += f", {self._counts.total() - done - stopped} failed"
        if stopped:
            words += f", {stopped} stopped"
        unfinished = self._total - self._counts.total()
        if unfinished and self._share > self._share_at_start:
            pace = (time.monotonic() - self._began) / (self._share - self._share_at_start)
            # Runs differ in length, so the pace so far is no guide to those that tell their own.
            waiting = max(unfinished - len(self._running), 0)
            by_runs = max(self._seconds_left.values(), default=0) + pace * waiting
            by_pace = pace * (len(self._shares) - self._share)
            words += f"; about {duration(max(by_runs, by_pace))} left"
        return words

    def _advance(self, run_id: str, share: float) -> None:
        self._share += share - self._shares[run_id]
        self._shares[run_id] = share

    def _draw(self, run_id: str, stage: str, done: int, total: int, left: float | None) -> None:
        if left is not None and self._is_time_to_log():
            line = f"{run_id}: {stage} {done / total:.0%}, {duration(left)} left"
            say(f"{line}. {self.tally()}." if self._total > 1 else line)

    def _erase(self, run_id: str) -> None:
        if self._total > 1 and self._is_time_to_log():
            say(self.tally() + ".")

    def _is_time_to_log(self) -> bool:
        due = time.monotonic() - self._logged >= LOG_SECONDS
        if due:
            self._logged = time.monotonic()
        return due


class BarView(LogView):
    """A bar for the sweep, and one for each run in progress."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self._bars: Progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=16),
            TextColumn("{task.fields[detail]}", markup=False),
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._whole = self._bars.add_task("sweep", visible=False, detail="")
        self._tasks: dict[str, TaskID] = {}
        super().__init__()
        self._bars.start()

    def close(self) -> None:
        self._bars.stop()

    def _draw(self, run_id: str, stage: str, done: int, total: int, left: float | None) -> None:
        if run_id not in self._tasks and len(self._tasks) < MAX_BARS:
            self._tasks[run_id] = self._bars.add_task(run_id, detail="")
        if run_id in self._tasks:
            detail = "" if left is None else f"{done}/{total}, {duration(left)} left"
            self._bars.update(
                self._tasks[run_id],
                description=f"{run_id} {stage}",
                completed=done,
                total=total or 1,
                detail=detail,
            )
        self._draw_whole()

    def _erase(self, run_id: str) -> None:
        if run_id in self._tasks:
            self._bars.remove_task(self._tasks.pop(run_id))
        self._draw_whole()

    def _draw_whole(self) -> None:
        if self._total > 1:
            completed = self._total - len(self._shares) + self._share
            self._bars.update(
                self._whole,
                visible=True,
                total=self._total,
                completed=completed,
                detail=self.tally(),
            )
