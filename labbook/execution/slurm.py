"""The Slurm executor. Each job trains in a lab book of its own, which is merged in later.

All that the submitter knows lies in the jobs' folders, so it can log out at any time.
"""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from labbook.errors import LabbookError
from labbook.execution.execute import Task, execute_run, has_work
from labbook.execution.progress import ProgressListener
from labbook.execution.signals import Stopped, stop
from labbook.execution.stored import BookRun, all_runs, open_run, read_run
from labbook.registry import queries, recording
from labbook.registry.database import FILE_NAME, Database
from labbook.registry.merge import merge
from labbook.registry.records import SETTLED, RunRecord, Status

MAX_ARRAY = 1000
"""Slurm's default MaxArraySize."""
MAX_REQUEUES = 20
JOB_ID = "slurm-job"


@dataclass(frozen=True)
class Slurm:
    partition: str | None = None
    minutes: int = 240
    gpus: int = 0
    cpus: int = 4
    concurrency: int = 64
    sbatch: dict[str, str] = field(default_factory=dict)
    wait: bool = True

    def __post_init__(self) -> None:
        # submitit's AutoExecutor would train on the login node instead, so we don't use it.
        if find_spec("submitit") is None:
            raise LabbookError("Slurm needs labbook's slurm extra: pip install submitit")
        if missing := [each for each in ("sbatch", "srun", "squeue") if not shutil.which(each)]:
            raise LabbookError(
                f"There is no {missing[0]} here. Submit from a cluster's login node."
            )

    def __call__(
        self, book: Database, runs: list[RunRecord], task: Task, listener: ProgressListener
    ) -> None:
        # One submitter at a time, or two copies of a sweep would each send every run.
        with book.files.hold("slurm", wait=True):
            fresh = [read_run(book, run.id) for run in runs if not _job_id(book, run.id)]
            new = [run for run in fresh if has_work(BookRun(book, run), task)]
            new = [run for run in new if not book.files.is_held(run.id)]
            for start in range(0, len(new), MAX_ARRAY):
                self._submit(book, new[start : start + MAX_ARRAY], task, listener)
        waiting, pause = {run.id for run in runs}, 1.0
        while self.wait and waiting:
            time.sleep(pause)
            pause = min(pause * 1.1, 30)  # a scheduler is shared, and squeue is work for it
            left = collect(book, waiting, listener)
            for run_id in waiting - left:
                run = open_run(book, run_id)
                cut_short = run.record.status == Status.DONE and has_work(run, task)
                listener.ended(run_id, Status.FAILED if cut_short else run.record.status)
            waiting = left

    def _submit(
        self, book: Database, runs: list[RunRecord], task: Task, listener: ProgressListener
    ) -> None:
        import submitit
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        if "%" in str(book.path):  # sbatch and submitit would both put job ids in its place
            raise LabbookError(f"Slurm can't write under {book.path}. Move it to a path with no %.")
        everything = all_runs(book)
        for run in runs:
            shutil.rmtree(book.files.job(run.id), ignore_errors=True)
            lineage = [each.id for each in queries.lineage(everything, run.id)]
            # A tag that the user removes meanwhile must not come back with the job.
            merge(_job_book(book, run.id), book, lineage, with_labels=False)
        executor = submitit.SlurmExecutor(book.files.make("slurm"), max_num_timeout=MAX_REQUEUES)
        executor.update_parameters(
            job_name="labbook",
            partition=self.partition,
            time=self.minutes,
            cpus_per_task=self.cpus,
            gpus_per_node=self.gpus or None,
            array_parallelism=self.concurrency,
            signal_delay_s=min(90, self.minutes * 15),
            stderr_to_stdout=True,
            # Since Slurm 22.05, srun no longer inherits this from sbatch.
            srun_args=[f"--cpus-per-task={self.cpus}"],
            additional_parameters={"requeue": True, **self.sbatch},
        )
        work = [_Job(_job_book(book, run.id).path, run.id, task) for run in runs]
        with stop.postponed():  # a job whose id we did not write down would be sent twice
            try:
                jobs = executor.submit_array(work)
            except (FailedJobError, FailedSubmissionError) as error:
                for run in runs:
                    shutil.rmtree(book.files.job(run.id))
                raise LabbookError(f"Slurm refused the jobs: {str(error).strip()}") from None
            for run, job in zip(runs, jobs, strict=True):
                (book.files.job(run.id) / JOB_ID).write_text(job.job_id)
        stop.check()
        listener.say("", f"Submitted {len(jobs)} as Slurm job {jobs[0].job_id.partition('_')[0]}.")


def collect(book: Database, ids: Iterable[str], listener: ProgressListener) -> set[str]:
    """Merge in the runs whose jobs have left the queue. Returns those that are still in it."""
    ids = [run_id for run_id in ids if book.files.job(run_id).exists()]
    if not ids:
        return set()
    with book.files.hold("slurm", wait=True):
        jobs = {run_id: _job_id(book, run_id) for run_id in ids if book.files.job(run_id).exists()}
        queue = _queue() if any(jobs.values()) else {}
        for run_id, job_id in jobs.items():
            if job_id is None:  # the submitter died before Slurm had it
                shutil.rmtree(book.files.job(run_id))
            elif job_id not in queue:
                _collect_job(book, run_id, job_id, listener)
            elif queue[job_id] == "RUNNING":
                done = read_run(_job_book(book, run_id), run_id).progress
                listener.progress(run_id, f"job {job_id}", round(done * 1000), 1000)
    return {run_id for run_id, job_id in jobs.items() if job_id in queue}


def _collect_job(book: Database, run_id: str, job_id: str, listener: ProgressListener) -> None:
    before = read_run(book, run_id)
    merge(book, _job_book(book, run_id))
    run = read_run(book, run_id)
    silent = run.status not in SETTLED and run.heartbeat == before.heartbeat
    if run.status not in (*SETTLED, Status.FAILED) or silent:
        log = f"{book.files.folder.name}/slurm/{job_id}_0_log.out"
        error = f"Slurm job {job_id} ended before the run did. Its log is {log}"
        listener.say(run_id, error)
        if silent:  # it never got as far as to say so itself
            with book.write() as db:
                recording.update_run(db, run_id, status=Status.INTERRUPTED, error=error)
    shutil.rmtree(book.files.job(run_id))


def _queue() -> dict[str, str]:
    """The state of each of our jobs that is not over. Many clusters have no `sacct` to ask."""
    if not shutil.which("squeue"):
        raise LabbookError("Some of these runs are with Slurm. Collect them on the login node.")
    command = ["squeue", "--noheader", "--array", "--all", "--me", "--format=%i %T"]
    # SQUEUE_PARTITION and its like would hide live jobs, and we would take those for dead.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        raise LabbookError(f"squeue failed: {done.stderr.strip()}. The jobs go on; try again.")
    return dict(line.split() for line in done.stdout.splitlines())


def _job_book(book: Database, run_id: str) -> Database:
    return Database(book.files.job(run_id) / FILE_NAME)


def _job_id(book: Database, run_id: str) -> str | None:
    path = book.files.job(run_id) / JOB_ID
    return path.read_text() if path.exists() else None


class _LogListener(ProgressListener):
    def say(self, run_id: str, message: str) -> None:
        print(message, flush=True)


@dataclass(frozen=True)
class _Job:
    """What runs on the node. It knows only its own lab book."""

    path: Path
    run_id: str
    task: Task

    def __call__(self) -> None:
        # Slurm warns of the time limit or pre-emption with USR2. submitit's handler requeues the
        # job and exits, so it gets the signal only after the run has saved its state.
        requeue = signal.getsignal(signal.SIGUSR2)
        try:
            with stop.listening(signal.SIGUSR2):
                execute_run(Database(self.path), self.run_id, self.task, _LogListener())
        except Stopped:
            # Pre-emption may send SIGTERM first. `scancel` sends no USR2.
            if signal.SIGUSR2 in stop.heard and callable(requeue):
                requeue(signal.SIGUSR2, None)

    def checkpoint(self) -> Any:
        """submitit requeues a job that has timed out only if it has this method."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)
