"""The local executor: runs in this process, or in workers that each serve many runs."""

from __future__ import annotations

import io
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from labbook.errors import LabbookError, explain
from labbook.execution import provenance
from labbook.execution.execute import Task, execute_run
from labbook.execution.progress import ProgressListener
from labbook.execution.signals import Stopped, stop
from labbook.execution.stored import BookRun, read_run
from labbook.registry import recording
from labbook.registry.database import Database
from labbook.registry.records import SETTLED, RunRecord, Status

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Local:
    jobs: int = 1

    def __call__(
        self, book: Database, runs: list[RunRecord], task: Task, listener: ProgressListener
    ) -> None:
        # A run that took its process down goes last, so that it can't block the rest again.
        runs = sorted(runs, key=lambda run: _was_cut_off(book, run))
        if self.jobs > 1 and len(runs) > 1:
            runs = _in_workers(book, runs, task, listener, min(self.jobs, len(runs)))
        task = replace(task, device=task.device.split(",")[0])
        elsewhere = []
        for run in runs:
            if (status := execute_run(book, run.id, task, listener)) == Status.RUNNING:
                elsewhere.append(run)
            else:
                listener.ended(run.id, status)
        for run in elsewhere:
            listener.say(run.id, "Another process is working on this run. Waiting for it.")
            listener.ended(run.id, execute_run(book, run.id, task, listener, wait=True))


def _was_cut_off(book: Database, run: RunRecord) -> bool:
    """Lost, or claimed and gone again before its first heartbeat."""
    return run.status in (Status.LOST, Status.QUEUED) and book.files.lock(run.id).exists()


def _worker_devices(
    book: Database, run: RunRecord, asked: str, listener: ProgressListener
) -> list[str]:
    """The devices for workers to take turns on: those listed, or each GPU that really works."""
    # Only the backend knows whether its library can use a GPU that the machine has.
    if asked in ("auto", "cuda") and (gpus := BookRun(book, run).config.gpus()):
        listener.say("", f"The workers share every GPU that works here: {', '.join(gpus)}.")
        return gpus
    return asked.split(",")


class _Worker:
    """A process, and the run that it was last given."""

    def __init__(self, book: Database, task: Task, threads: int) -> None:
        self.arguments = (book, task, threads)
        self.run: RunRecord | None = None
        context = multiprocessing.get_context("spawn")  # CUDA and OpenMP don't survive a fork
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, book.path, task, threads))
        self.process.start()
        theirs.close()

    def take(self, pending: list[RunRecord], others: list[_Worker]) -> None:
        """Stay on one parent, whose activations are in memory, or else start on a free one."""
        own = self.run.parent_id if self.run else None
        taken = {other.run.parent_id for other in others if other.run}
        same = (run for run in pending if run.parent_id == own)
        free = (run for run in pending if run.parent_id not in taken)
        self.run = next(same, None) or next(free, pending[0])
        pending.remove(self.run)
        with suppress(ConnectionError):  # a dead worker is noticed when its pipe is read
            self.pipe.send(self.run.id)


def _in_workers(
    book: Database, runs: list[RunRecord], task: Task, listener: ProgressListener, jobs: int
) -> list[RunRecord]:
    """Returns the runs that some other process had claimed."""
    pending, elsewhere = list(runs), []
    places = _worker_devices(book, runs[0], task.device, listener)
    threads = max(1, provenance.cores() // jobs)
    started: list[_Worker] = []
    try:
        for index in range(jobs):
            started.append(
                _Worker(book, replace(task, device=places[index % len(places)]), threads)
            )
            started[-1].take(pending, started)
        busy = list(started)
        while busy:
            ready = wait([worker.pipe for worker in busy])
            worker = next(worker for worker in busy if worker.pipe in ready)
            busy.remove(worker)
            assert worker.run is not None
            status = _relay_message(book, worker, worker.run, listener)
            if status == Status.RUNNING:
                elsewhere.append(worker.run)
            elif status is not None:
                listener.ended(worker.run.id, status)
            if status is not None and not pending:
                worker.pipe.close()
                continue
            if status is not None:
                if not worker.process.is_alive():
                    worker = _Worker(*worker.arguments)
                    started.append(worker)
                worker.take(pending, busy)
            busy.append(worker)
    finally:
        _end(started)
    return elsewhere


def _relay_message(
    book: Database, worker: _Worker, run: RunRecord, listener: ProgressListener
) -> str | None:
    """Pass on one message from the worker. Returns the run's status once it is over."""
    try:
        kind, *arguments = worker.pipe.recv()
    except (EOFError, ConnectionError):
        worker.process.join()
        return _record_death(book, run, worker.process.exitcode or 0, listener)
    if kind == "error":
        raise LabbookError(arguments[0])
    if kind == "ended":
        return str(arguments[1])
    getattr(listener, kind)(*arguments)
    return None


def _record_death(book: Database, run: RunRecord, code: int, listener: ProgressListener) -> str:
    how = f"was killed by signal {-code}" if code < 0 else f"ended with code {code}"
    error = f"Its process {how}. If memory ran out, use fewer --jobs."
    with book.files.hold(run.id) as ours:
        status = read_run(book, run.id).status
        if (
            not ours
            or status == Status.INTERRUPTED
            or (status in SETTLED and run.status not in SETTLED)
        ):
            return status
        if status not in SETTLED:
            with book.write() as db:
                recording.update_run(db, run.id, status=Status.FAILED, error=error)
    listener.say(run.id, error)
    return Status.FAILED


def _end(workers: list[_Worker]) -> None:
    """Have each worker save and stop; a second Ctrl-C kills them."""
    try:
        for worker in workers:
            worker.process.terminate()
            worker.pipe.close()
        for worker in workers:
            worker.process.join()
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()


class _PipeListener(ProgressListener):
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._sending = threading.RLock()

    def send(self, *message: Any) -> None:
        # If the pipe is closed, the sweep is stopping, and our signal is on its way.
        with suppress(ConnectionError), self._sending:
            self._pipe.send(message)

    def progress(self, run_id: str, stage: str, done: int, total: int) -> None:
        self.send("progress", run_id, stage, done, total)

    def say(self, run_id: str, message: str) -> None:
        self.send("say", run_id, message)


class _PipeText(io.TextIOBase):
    """Stands in for a terminal, where only the sweep can write without tearing its bars."""

    def __init__(self, listener: _PipeListener) -> None:
        self._listener = listener

    def write(self, text: str) -> int:
        self._listener.send("printed", text)
        return len(text)


def _serve(pipe: Connection, path: Path, task: Task, threads: int) -> None:
    """A worker's whole life."""
    for name in THREAD_VARIABLES:  # read when the backend first imports torch or numpy
        os.environ[name] = str(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the sweep passes Ctrl-C on, as SIGTERM
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    book, listener = Database(path), _PipeListener(pipe)
    text: Any = _PipeText(listener) if sys.stderr.isatty() else sys.stderr
    with suppress(Stopped, EOFError, ConnectionError), stop.listening(), redirect_stderr(text):
        try:
            while run_id := pipe.recv():
                listener.send("ended", run_id, execute_run(book, run_id, task, listener))
        except (LabbookError, OSError) as error:
            listener.send("error", explain(error) if isinstance(error, OSError) else str(error))


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
