"""One run's job: what runs on the node, and the plain files that the submitter reads meanwhile.

On many network file systems a lock holds only on the node that took it. So until the job has left
the queue, nobody else may open its lab book: even a reader would roll back a write in progress.
"""

from __future__ import annotations

import json
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labbook.execution.execute import Task, execute_run
from labbook.execution.progress import ProgressListener
from labbook.execution.signals import Stopped, stop
from labbook.registry.database import FILE_NAME, Database
from labbook.registry.files import write_durably

JOB_ID = "slurm-job"
PROGRESS = "progress"
PROGRESS_PAUSE = 2.0
"""Seconds between writes of the progress file."""


@dataclass(frozen=True)
class Ticket:
    """What it takes to find a job in the queue again."""

    job_id: str
    clusters: str | None = None
    user: str | None = None

    def write(self, folder: Path) -> None:
        line = f"{self.job_id} {self.clusters} {self.user}"
        write_durably(folder / JOB_ID, line.encode())

    @classmethod
    def read(cls, folder: Path) -> Ticket | None:
        path = folder / JOB_ID
        words = path.read_text().split(maxsplit=2) if path.exists() else []
        return cls(*words) if words else None


def read_progress(folder: Path) -> tuple[str, int, int] | None:
    """The job's stage, and how many of how many steps are done, if it has said so yet."""
    try:
        stage, done, total = json.loads((folder / PROGRESS).read_bytes())
    except (OSError, ValueError):  # also when the job is just writing it
        return None
    return stage, done, total


class _JobListener(ProgressListener):
    def __init__(self, folder: Path) -> None:
        self._path = folder / PROGRESS
        self._stage: str | None = None
        self._due = 0.0

    def progress(self, run_id: str, stage: str, done: int, total: int) -> None:
        if stage == self._stage and time.monotonic() < self._due:
            return
        self._stage, self._due = stage, time.monotonic() + PROGRESS_PAUSE
        with suppress(OSError):  # a progress bar is not worth a run
            self._path.write_text(json.dumps([stage, done, total]))

    def say(self, run_id: str, message: str) -> None:
        print(message, flush=True)


@dataclass(frozen=True)
class Job:
    """What runs on the node. It knows only its own folder."""

    folder: Path
    run_id: str
    task: Task

    def __call__(self) -> None:
        # Slurm warns of the time limit or pre-emption with USR2. submitit's handler requeues the
        # job and exits, so it gets the signal only after the run has saved its state.
        requeue = signal.getsignal(signal.SIGUSR2)
        book = Database(self.folder / FILE_NAME)
        try:
            with stop.listening(signal.SIGUSR2):
                execute_run(book, self.run_id, self.task, _JobListener(self.folder))
        except Stopped:
            # Pre-emption may send SIGTERM first. `scancel` sends no USR2.
            if signal.SIGUSR2 in stop.heard and callable(requeue):
                requeue(signal.SIGUSR2, None)

    def checkpoint(self) -> Any:
        """submitit requeues a job that has timed out only if it has this method."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)
