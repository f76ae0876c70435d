"""One run's life: claim it, do what is missing of training and measures, record how it ended."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

from labbook.backend import Backend, Measure
from labbook.errors import (
    BookError,
    Diverged,
    LabbookError,
    NotApplicable,
    Unavailable,
    UsageError,
    is_out_of_memory,
)
from labbook.execution.active import ActiveRun
from labbook.execution.peers import Peers
from labbook.execution.progress import Watcher
from labbook.execution.provenance import provenance, short_traceback, without_paths
from labbook.execution.recorder import Recorder
from labbook.execution.signals import Stopped, stop
from labbook.execution.spec import Spec
from labbook.execution.stored import BookRun
from labbook.registry import queries, recording, stages, tables
from labbook.registry.database import Database
from labbook.registry.files import sha256_of
from labbook.registry.records import SETTLED, Status

_DEVICE = re.compile(r"auto|cpu|mps|cuda(:\d+)?")


def check_device(device: str) -> None:
    if not all(_DEVICE.fullmatch(each) for each in device.split(",")):
        raise UsageError(f"--device can't be {device}. Use auto, cpu, mps, cuda or cuda:N.")


@dataclass(frozen=True)
class Task:
    """What to do with each run. None of it is part of a run's identity."""

    device: str = "auto"
    asked: frozenset[str] = frozenset()
    """Measures that the user named: computed even if they are off by default."""
    skipped: frozenset[str] = frozenset()
    peers: Peers | None = None
    """Given once the peers are complete, so that measures that compare runs can be computed."""
    began: float = field(default_factory=time.time)

    def __post_init__(self) -> None:
        check_device(self.device)

    @classmethod
    def of(cls, spec: Spec, device: str) -> Task:
        return cls(device, frozenset(spec.measures), frozenset(spec.skip))

    def wants(self, name: str, measure: Measure, finished: bool) -> bool:
        if name in self.skipped or (measure.peers and not self.peers):
            return False
        # What a finished run left out stays out until it is asked for.
        return name in self.asked or (measure.default and (measure.peers or not finished))


def missing_measures(run: BookRun, task: Task) -> dict[str, str]:
    """The measures to compute, each with the key that it will be recorded under."""
    finished = run.record.status == Status.DONE
    wanted = {n: m for n, m in run.config.measures().items() if task.wants(n, m, finished)}
    if not wanted:
        return {}
    with run.book.read() as db:
        done = stages.completed(db, run.id)
    keys = {
        name: task.peers.of(run.book, run.record).key if each.peers and task.peers else ""
        for name, each in wanted.items()
    }
    return {name: key for name, key in keys.items() if done.get(name) != key}


def has_work(run: BookRun, task: Task) -> bool:
    record = run.record
    if record.status == Status.DONE:
        return bool(missing_measures(run, task))
    if record.status == Status.FAILED:  # unless another copy of this sweep has just tried it
        return (record.heartbeat or 0) < task.began
    return record.status not in SETTLED


def advance(book: Database, run_id: str, task: Task, watcher: Watcher, wait: bool = False) -> str:
    """Do what is missing of a run. Returns its status: "running" if another process has it.

    A finished run whose added measure fails stays `done` in the lab book, but returns "failed".
    """
    with book.files.hold(run_id, wait) as ours:
        if not ours:
            return Status.RUNNING
        with book.read() as db:
            record = queries.runs(db, book.files, [run_id]).get(run_id)
        if record is None:
            watcher.say(run_id, "This run has been removed, so it is left out.")
            return Status.DONE
        stored = BookRun(book, record)
        if not has_work(stored, task):
            return record.status
        with redirect_stdout(sys.stderr):  # a backend's prints must not spoil --json
            return _attempt(stored, task, watcher)


def _attempt(stored: BookRun, task: Task, watcher: Watcher) -> str:
    record, config = stored.record, stored.config
    unfinished = record.status not in SETTLED
    trained = not unfinished or _keep_what_is_whole(stored)
    recorder = Recorder(stored.book, record)
    recorder.columns = _opening_columns(stored, unfinished)
    run = ActiveRun(record, recorder, watcher, task.device, task.peers)
    status, error = Status.DONE, None
    try:
        with recorder.beating():
            if not trained:
                _train(run, config, watcher)
            for name, key in missing_measures(stored, task).items():
                _measure(run, config, name, key, name in task.asked, watcher)
    except (Stopped, KeyboardInterrupt, BookError):  # no fault of this run's, and it ends them all
        status = Status.INTERRUPTED
        raise
    except (Exception, SystemExit) as fault:
        status = Status.DIVERGED if isinstance(fault, Diverged) else Status.FAILED
        expected = isinstance(fault, LabbookError)
        error = without_paths(str(fault)) if expected else short_traceback(fault)
        run.say(f"{status.capitalize()} in {run.stage}: {_cause(fault)}")
        if not unfinished:
            recorder.add(tables.Stage, run.stage, error, False, "")
    finally:
        with stop.postponed():
            recorder.finish(**(_closing_columns(status, error) if unfinished else {}))
    stop.check()
    return status


def _cause(fault: BaseException) -> str:
    if is_out_of_memory(fault):
        return "Memory ran out. Free some, or lower --jobs, the batch size or the model's size."
    if isinstance(fault, LabbookError):
        return str(fault)
    return f"{type(fault).__name__}: {fault} (`labbook show RUN` has the traceback)"


def _train(run: ActiveRun, config: Backend, watcher: Watcher) -> None:
    with _stage(run, stages.TRAIN, watcher):
        config.train(run)
    run.recorder.add(tables.Stage, stages.TRAIN, None, True, "")


def _measure(
    run: ActiveRun, config: Backend, name: str, key: str, requested: bool, watcher: Watcher
) -> None:
    run.requested = requested
    missing, final = None, True
    try:
        with _stage(run, name, watcher):
            getattr(config, name)(run)
    except Unavailable as why:
        missing, final = without_paths(str(why)), isinstance(why, NotApplicable)
        if requested or not config.measures()[name].peers:
            run.say(f"No {name}: {why}")
    run.recorder.add(tables.Stage, name, missing, final, key)


@contextmanager
def _stage(run: ActiveRun, name: str, watcher: Watcher) -> Iterator[None]:
    run.stage = name
    watcher.progress(run.id, name, 0, 0)
    with run.loops:
        yield
    stop.check()


def _keep_what_is_whole(run: BookRun) -> bool:
    """Clear an earlier attempt unless it can be built on. Returns whether it ended training."""
    book = run.book
    if run.record.heartbeat is None:
        return False
    with book.read() as db:
        trained = stages.TRAIN in stages.completed(db, run.id)
        saved = stages.checkpoints(db, [run.id])[run.id]
    paths = [book.files.checkpoint(sha256) for sha256 in saved.values()]
    whole = all(path.exists() and sha256_of(path) == path.stem for path in paths)
    if whole and (trained or stages.SNAPSHOT in saved):
        return trained
    with book.write() as session:
        recording.clear(session, run.id)
    return False


def _opening_columns(run: BookRun, unfinished: bool) -> dict[str, Any]:
    notes = {}
    if run.record.heartbeat is not None:
        with run.book.read() as db:
            notes = queries.remarks(db, [run.id])[run.id]["notes"]
    if not unfinished:
        return {"notes": notes}
    source = provenance(run.record.backend, run.book.path)
    return {"notes": notes, "provenance": source, "status": Status.RUNNING, "error": None}


def _closing_columns(status: Status, error: str | None) -> dict[str, Any]:
    columns: dict[str, Any] = {"status": status, "error": error}
    if status in SETTLED:
        columns["finished"] = time.time()
    if status == Status.DONE:
        columns["progress"] = 1.0
    return columns
