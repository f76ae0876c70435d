"""Has a backend do what is missing of one run: its training, then its measures."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cache

from labbook import plugins
from labbook.backend import Backend, Measure
from labbook.code_fingerprint import LENGTH
from labbook.errors import (
    LabbookError,
    NotApplicable,
    RunBusy,
    RunRemoved,
    Unavailable,
    UsageError,
    is_out_of_memory,
)
from labbook.execution.active import ActiveRun
from labbook.execution.code import code_of
from labbook.execution.lifetime import INTERRUPTIONS, RunLifetime, claim
from labbook.execution.peers import Peers
from labbook.execution.progress import ProgressListener
from labbook.execution.provenance import without_paths
from labbook.execution.signals import stop
from labbook.execution.spec import Spec
from labbook.execution.stored import BookRun
from labbook.registry import recording, removal, stages
from labbook.registry.database import Database
from labbook.registry.files import sha256_of
from labbook.registry.records import SETTLED, RunRecord, Status, digest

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
    cleans_up: bool = True
    """False in a cluster job, whose lab book can't tell which runs still need the same files."""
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
    return _missing_measures(run.book, [run.record], task)[run.id]


def _missing_measures(
    book: Database, runs: list[RunRecord], task: Task
) -> dict[str, dict[str, str]]:
    @cache
    def wanted(backend: str, finished: bool) -> dict[str, Measure]:
        measures = plugins.backend(backend).measures()
        return {name: each for name, each in measures.items() if task.wants(name, each, finished)}

    by_run = {run.id: wanted(run.backend, run.status == Status.DONE) for run in runs}
    missing: dict[str, dict[str, str]] = {run.id: {} for run in runs}
    if not any(by_run.values()):
        return missing
    with book.read() as db:
        done = stages.completed_by_run(db, by_run)
    for run in runs:
        for name, measure in by_run[run.id].items():
            key = task.peers.of(book, run).key if measure.peers and task.peers else ""
            if done[run.id].get(name) != key:
                missing[run.id][name] = key
    return missing


def with_work(book: Database, runs: list[RunRecord], task: Task) -> list[RunRecord]:
    """Those of the runs that still need training or a measure."""
    missing = _missing_measures(book, [run for run in runs if run.status == Status.DONE], task)
    return [run for run in runs if missing.get(run.id) or _needs_training(run, task)]


def has_work(run: BookRun, task: Task) -> bool:
    return bool(with_work(run.book, [run.record], task))


def _needs_training(run: RunRecord, task: Task) -> bool:
    if run.status == Status.FAILED:
        # Unless another copy of this sweep has just tried it. A later time is a wrong clock's.
        return not task.began <= (run.heartbeat or 0) <= time.time()
    return run.status not in SETTLED


def execute_run(
    book: Database, run_id: str, task: Task, listener: ProgressListener, wait: bool = False
) -> str:
    """Do what is missing of a run. Returns its status: "running" if another process has it.

    A finished run whose added measure fails stays `done` in the lab book, but returns "failed".
    """
    with ExitStack() as held:
        try:
            record = held.enter_context(claim(book, run_id, wait))
        except RunBusy:
            return Status.RUNNING
        except RunRemoved:
            listener.say(run_id, "This run has been removed, so it is left out.")
            return Status.DONE
        stored = BookRun(book, record)
        if not has_work(stored, task):
            return record.status
        with redirect_stdout(sys.stderr):  # a backend's prints must not spoil --json
            return _train_and_measure(stored, task, listener)


def _train_and_measure(stored: BookRun, task: Task, listener: ProgressListener) -> str:
    record, config = stored.record, stored.config
    finished = record.status in SETTLED
    trained = finished or _keep_what_is_whole(stored)
    if not trained:
        _record_code(stored, listener)
    lifetime = RunLifetime(stored.book, record, claimed=True)
    with lifetime as recorder:
        run = ActiveRun(record, recorder, listener, task.device, task.peers)
        try:
            if not trained:
                _train(run, config, listener)
            for name, key in missing_measures(stored, task).items():
                _measure(run, config, name, key, name in task.asked, listener)
        except INTERRUPTIONS:
            raise
        except (Exception, SystemExit) as fault:  # it ends this run, and the sweep goes on
            lifetime.fail(fault)
            run.say(f"{lifetime.status.capitalize()} in {run.stage}: {_cause(fault)}")
            if finished:
                recorder.add_stage(run.stage, lifetime.error, final=False)
    stop.check()
    if task.cleans_up:
        config.clean_up(stored)
    return lifetime.status


def _record_code(run: BookRun, listener: ProgressListener) -> None:
    """The code that is about to train the run may not be the code that queued or began it."""
    code = code_of(run.record.backend, type(run.config))
    if code == run.record.code:
        return
    with run.book.write() as db:
        resumes = run.record.code is not None and stages.resume_state(db, run.id) is not None
        if resumes:  # neither code alone made this run
            code = digest([run.record.code, code])[:LENGTH]
        recording.update_run(db, run.id, code=code)
    if resumes:
        listener.say(run.id, "Other code began this run. To start over, `labbook rm` it first.")


def _cause(fault: BaseException) -> str:
    if is_out_of_memory(fault):
        return "Memory ran out. Free some, or lower --jobs, the batch size or the model's size."
    if isinstance(fault, LabbookError):
        return str(fault)
    return f"{type(fault).__name__}: {fault} (`labbook show RUN` has the traceback)"


def _train(run: ActiveRun, config: Backend, listener: ProgressListener) -> None:
    with _stage(run, stages.TRAIN, listener):
        config.train(run)
    run.check_losses()
    run.recorder.add_stage(stages.TRAIN)


def _measure(
    run: ActiveRun,
    config: Backend,
    name: str,
    key: str,
    requested: bool,
    listener: ProgressListener,
) -> None:
    run.requested = requested
    try:
        with run.recorder.holding():  # statistics would take half a measure for all of it
            try:
                with _stage(run, name, listener):
                    getattr(config, name)(run)
            except NotApplicable as why:
                _record_missing(run, config, why, key)
            else:
                run.recorder.add_stage(name, key=key)
    except Unavailable as why:
        _record_missing(run, config, why, key)


def _record_missing(run: ActiveRun, config: Backend, why: Unavailable, key: str) -> None:
    final = isinstance(why, NotApplicable)
    run.recorder.add_stage(run.stage, without_paths(str(why)), final, key)
    if run.requested or not config.measures()[run.stage].peers:
        run.say(f"No {run.stage}: {why}")


@contextmanager
def _stage(run: ActiveRun, name: str, listener: ProgressListener) -> Iterator[None]:
    run.stage = name
    listener.progress(run.id, name, 0, 0)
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
    if whole and (trained or stages.RESUME_STATE in saved):
        return trained
    with book.write() as db:
        removal.start_over(book, db, run.id)
    return False
