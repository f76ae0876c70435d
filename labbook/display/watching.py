"""What `labbook watch` shows. Each update reads only the live runs, and only their new points."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from labbook import logged
from labbook.formats import counted, duration, escape_terminal, exact, number
from labbook.registry import live, queries, script_books
from labbook.registry.database import Database
from labbook.registry.records import RunRecord

SPARKS = "▁▂▃▄▅▆▇█"
MAX_CURVES = 6
MAX_BUCKETS = 512
MAX_ENDED = 5
BAR = 10


def spark(values: Sequence[float], length: int) -> str:
    """A curve's shape in at most so many characters, with ! where it is not finite."""
    length = min(length, len(values))
    means = []
    for index in range(length):
        chunk = values[index * len(values) // length : (index + 1) * len(values) // length]
        mean = sum(value / len(chunk) for value in chunk)
        means.append(float(f"{mean:.10g}"))  # or rounding errors would give a constant a shape
    finite = [each for each in means if math.isfinite(each)] or [0.0]
    low, span = min(finite) / 2, max(finite) / 2 - min(finite) / 2 or 1.0  # halves can't overflow
    top = len(SPARKS) - 1
    return "".join(
        SPARKS[round((each / 2 - low) / span * top)] if each in finite else "!" for each in means
    )


class Trace:
    """A curve as the means of ever longer stretches, so that it takes bounded memory."""

    def __init__(self) -> None:
        self.step = live.BEFORE_ALL_STEPS
        self.value = math.nan
        self.means: list[float] = []
        self._stretch = 1
        self._in_last = 1

    def extend(self, points: list[tuple[int, float]]) -> None:
        for _, value in points:
            if self._in_last < self._stretch:
                self._in_last += 1
                self.means[-1] += (value - self.means[-1]) / self._in_last
                continue
            if len(self.means) == MAX_BUCKETS:
                pairs = zip(self.means[::2], self.means[1::2], strict=True)
                self.means = [first / 2 + second / 2 for first, second in pairs]
                self._stretch *= 2
            self.means.append(value)
            self._in_last = 1
        if points:
            self.step, self.value = points[-1]


class LiveRun:
    def __init__(self, record: RunRecord) -> None:
        self.record = record
        self.traces: dict[str, Trace] = {}
        self._first = record

    @property
    def seconds_left(self) -> float | None:
        """By the pace since we began to watch, or until there is one, since the run began."""
        now, first = self.record, self._first
        share, seconds = now.progress, now.wall_seconds or 0
        if now.progress > first.progress:
            share, seconds = share - first.progress, seconds - (first.wall_seconds or 0)
        return seconds * (1 - now.progress) / share if 0 < now.progress < 1 else None

    def as_object(self) -> dict[str, Any]:
        run = self.record
        last = {name: [trace.step, trace.value] for name, trace in self.traces.items()}
        return {
            "id": run.id,
            "name": run.name,
            "backend": run.backend,
            "sweeps": run.sweeps,
            "params": run.params,
            "progress": run.progress,
            "seconds_left": self.seconds_left,
            "last": last,
        }


class Watcher:
    def __init__(self, book: Database, sweeps: list[str], patterns: list[str]) -> None:
        self.book = book
        self.running: dict[str, LiveRun] = {}
        self.ended: deque[RunRecord] = deque(maxlen=MAX_ENDED)
        self.with_slurm = 0
        self._sweeps = set(sweeps)
        self._patterns = patterns

    def update(self) -> None:
        files = self.book.files
        self.with_slurm = len([*files.folder.glob("jobs/*"), *script_books.waiting(self.book)])
        held = set(live.held_ids(files))
        if not (held or self.running) or not self.book.exists():
            return
        before, self.running = self.running, {}
        with self.book.read() as db:
            records = queries.runs(db, files, held | before.keys())
        for run in records.values():
            if self._sweeps and self._sweeps.isdisjoint(run.sweeps):
                continue
            if run.id not in held:
                self.ended.append(run)
                continue
            self.running[run.id] = watched = before.get(run.id) or LiveRun(run)
            if run.id not in before or run.heartbeat != watched.record.heartbeat:
                watched.record = run
                self._read_points(watched)

    def _read_points(self, run: LiveRun) -> None:
        """In a transaction for each run, since writers wait while one lasts."""
        with self.book.read() as db:
            names = self._choose(live.curve_names(db, run.record.id))
            run.traces = {name: run.traces.get(name) or Trace() for name in names}
            steps = {name: trace.step for name, trace in run.traces.items()}
            new = live.points_after(db, run.record.id, steps)
        for name, points in new.items():
            run.traces[name].extend(points)

    def _choose(self, names: list[str]) -> list[str]:
        if not self._patterns:
            return sorted(names, key=lambda name: not logged.is_loss(name))[:MAX_CURVES]
        chosen = []
        for pattern in self._patterns:
            chosen += [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        return chosen


def screen(watcher: Watcher, width: int, height: int) -> list[str]:
    """The lines to show. As runs grow in number, each gets fewer curves, and then one line."""
    runs = list(watcher.running.values())
    head = f"{counted(len(runs), 'run')} running" if runs else "No run is running here"
    if watcher.with_slurm:
        head += f", and {watcher.with_slurm} with Slurm"
    lines = [f"{head}, at {time.strftime('%H:%M:%S')}."]
    ended = [f"{_title(run)}: {run.status}" for run in watcher.ended]
    room = max(height - 2 - len(ended), 2)
    curves = room // max(len(runs), 1) - 2
    shown = runs if len(runs) <= room else runs[: room - 1]
    varying = _varying([run.record for run in runs])
    for run in shown:
        if curves > 0:
            lines += ["", _headline(run, varying), *_curves(run, curves, width)]
        else:
            first = [f"{name} {number(trace.value)}" for name, trace in run.traces.items()][:1]
            lines.append(_headline(run, varying, *first))
    if len(shown) < len(runs):
        lines.append(f"And {len(runs) - len(shown)} more. Choose some with --sweep.")
    if ended:
        lines += ["", *ended]
    return [escape_terminal(line) for line in lines]


def _title(run: RunRecord) -> str:
    return f"{run.id} {run.name or run.backend}"


def _varying(runs: list[RunRecord]) -> set[str]:
    values: dict[str, set[str]] = {}
    for run in runs:
        for name, value in run.params.items():
            values.setdefault(name, set()).add(exact(value))
    return {name for name, found in values.items() if len(found) > 1}


def _headline(run: LiveRun, varying: set[str], *more: str) -> str:
    record = run.record
    words = [_title(record)]
    if record.progress:
        full = round(record.progress * BAR)
        words.append(f"{'█' * full}{'░' * (BAR - full)} {record.progress:.0%}")
    if run.traces:
        words.append(f"step {max(trace.step for trace in run.traces.values()):,}")
    spent = duration(record.wall_seconds or 0)
    left = run.seconds_left
    words += [spent if left is None else f"{spent}, {duration(left)} left", *more]
    settings = [f"{name}={exact(each)}" for name, each in record.params.items() if name in varying]
    return "  ".join([*words, " ".join(settings)]).rstrip()


def _curves(run: LiveRun, most: int, width: int) -> list[str]:
    traces = list(run.traces.items())[:most]
    pad = min(max((len(name) for name, _ in traces), default=0), 30)
    length = max(8, min(60, width - pad - 16))
    return [
        f"  {name[:pad]:<{pad}}  {number(trace.value):>10}  {spark(trace.means, length)}"
        for name, trace in traces
    ]
