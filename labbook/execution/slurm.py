"""The Slurm executor. Each job trains in a lab book of its own, which is merged in later.

All that the submitter knows lies in the jobs' folders, so it can log out at any time.
"""

from __future__ import annotations

import getpass
import io
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec

from labbook.errors import LabbookError, Unavailable
from labbook.execution import slurm_commands
from labbook.execution.execute import Task, has_work, missing_measures
from labbook.execution.progress import ProgressListener
from labbook.execution.signals import stop
from labbook.execution.slurm_job import Job, Ticket, read_progress
from labbook.execution.stored import BookRun, all_runs, open_run, read_run
from labbook.formats import counted
from labbook.registry import queries, recording
from labbook.registry.database import FILE_NAME, Database
from labbook.registry.merge import merge
from labbook.registry.records import SETTLED, RunRecord, Status

MAX_REQUEUES = 20
PROGRAMS = ("sbatch", "srun", "squeue", "scontrol")
FIXED_OPTIONS = ("array", "output", "error", "open-mode", "no-requeue", "wait", "job-name", "time")
"""Options of sbatch that submitit sets or relies on, so the environment must not."""


class _Refused(LabbookError):
    """sbatch did not take an array. The message is sbatch's."""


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
        if missing := [each for each in PROGRAMS if not shutil.which(each)]:
            raise LabbookError(
                f"There is no {missing[0]} here. Submit from a cluster's login node."
            )

    def __call__(
        self, book: Database, runs: list[RunRecord], task: Task, listener: ProgressListener
    ) -> None:
        # One submitter at a time, or two copies of a sweep would each send every run.
        with book.files.hold("slurm", wait=True):
            unsent = [run for run in runs if not Ticket.read(book.files.job(run.id))]
            fresh = [read_run(book, run.id) for run in unsent]
            new = [run for run in fresh if has_work(BookRun(book, run), task)]
            new = [run for run in new if not book.files.is_held(run.id)]
            if new:
                _fetch(book, new, task, listener)
                self._submit(book, new, task, listener)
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
        if "%" in str(book.path):  # sbatch and submitit would both put job ids in its place
            raise LabbookError(f"Slurm can't write under {book.path}. Move it to a path with no %.")
        options = self._options()
        size = slurm_commands.array_size(_clusters(options))
        # So many arrays run side by side. Each later one waits for an earlier one to end.
        abreast = max(1, self.concurrency // size)
        arrays: list[str] = []
        left = list(runs)
        _make_job_books(book, runs)
        try:
            while left:
                batch = left[:size]
                after = arrays[-abreast] if len(arrays) >= abreast else None
                try:
                    arrays.append(self._send(book, batch, task, _waiting_for(after, options)))
                except _Refused as why:
                    if len(batch) == 1:
                        raise _refusal(why, len(runs) - len(left), len(left)) from None
                    size = len(batch) // 2  # sites also limit how many jobs a user may queue
                    continue
                del left[: len(batch)]
                stop.check()
        finally:
            for run in left:
                if not Ticket.read(book.files.job(run.id)):
                    shutil.rmtree(book.files.job(run.id))
            if arrays:
                listener.say("", _receipt(len(runs) - len(left), arrays, options))

    def _options(self) -> dict[str, str | bool]:
        """The options of sbatch that are not submitit's to set."""
        options: dict[str, str | bool] = {
            "requeue": True,
            "signal": f"USR2@{min(90, self.minutes * 15)}",
        }
        if clusters := os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS"):
            options["clusters"] = clusters
        for name, value in self.sbatch.items():
            name = name.replace("_", "-")
            options["clusters" if name == "cluster" else name] = value  # sbatch takes both
        if self.partition:
            options["partition"] = self.partition
        if self.gpus:
            options["gpus-per-node"] = str(self.gpus)
        return options

    def _send(
        self, book: Database, runs: list[RunRecord], task: Task, options: dict[str, str | bool]
    ) -> str:
        """Submit one array, and return its id."""
        import submitit
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        executor = submitit.SlurmExecutor(book.files.make("slurm"), max_num_timeout=MAX_REQUEUES)
        executor.update_parameters(
            job_name="labbook",
            time=self.minutes,
            cpus_per_task=self.cpus,
            array_parallelism=self.concurrency,
            stderr_to_stdout=True,
            wckey=None,  # its default is "submitit", which sites that check the key refuse
            # Since Slurm 22.05, srun no longer inherits this from sbatch.
            srun_args=[f"--cpus-per-task={self.cpus}"],
            additional_parameters=options,
        )
        task = replace(task, cleans_up=False)
        work = [Job(book.files.job(run.id), run.id, task) for run in runs]
        clusters, user = _clusters(options), getpass.getuser()
        with (
            stop.postponed(),  # a job whose id we did not write down would be sent twice
            slurm_commands.clean_environment([*FIXED_OPTIONS, *options]),
            redirect_stderr(io.StringIO()),  # submitit prints what it also raises
        ):
            try:
                jobs = executor.submit_array(work)
            except (FailedJobError, FailedSubmissionError) as error:
                raise _Refused(str(error).strip()) from None
            for run, job in zip(runs, jobs, strict=True):
                Ticket(job.job_id, clusters, user).write(book.files.job(run.id))
        return jobs[0].job_id.partition("_")[0]


def _fetch(book: Database, runs: list[RunRecord], task: Task, listener: ProgressListener) -> None:
    """Download here what the runs need, since many clusters' nodes have no network."""
    lacking: set[frozenset[str]] = set()
    for record in runs:
        run = BookRun(book, record)
        measures = frozenset(missing_measures(run, task))
        try:
            # A hub that is out of reach is asked once, not once for each run.
            run.config.fetch(run, () if measures in lacking else measures)
        except Unavailable as why:
            lacking.add(measures)
            listener.say("", f"The jobs may lack a measure, which `labbook eval` adds later. {why}")


def _make_job_books(book: Database, runs: list[RunRecord]) -> None:
    everything = all_runs(book)
    for run in runs:
        shutil.rmtree(book.files.job(run.id), ignore_errors=True)
        lineage = [each.id for each in queries.lineage(everything, run.id)]
        # A tag that the user removes meanwhile must not come back with the job.
        merge(_job_book(book, run.id), book, lineage, with_labels=False)


def _clusters(options: dict[str, str | bool]) -> str:
    return str(options.get("clusters") or slurm_commands.site().cluster)


def _waiting_for(array: str | None, options: dict[str, str | bool]) -> dict[str, str | bool]:
    if array is None:
        return options
    # The first arrays have waited for any dependency of the user's, so this one need not.
    return options | {"dependency": f"afterany:{array}"}


def _refusal(why: _Refused, sent: int, left: int) -> LabbookError:
    if not sent:
        return LabbookError(f"Slurm refused the jobs: {why}")
    return LabbookError(
        f"Slurm took {counted(sent, 'job')}, and refused the other {left}: {why}\n"
        "Run the same command again when some have ended."
    )


def _receipt(count: int, arrays: list[str], options: dict[str, str | bool]) -> str:
    scancel = f"scancel --clusters={options['clusters']}" if "clusters" in options else "scancel"
    return f"Submitted {counted(count, 'job')}. To cancel: {scancel} {' '.join(arrays)}"


def collect(book: Database, ids: Iterable[str], listener: ProgressListener) -> set[str]:
    """Merge in the runs whose jobs have left the queue. Returns those that are still in it."""
    ids = [run_id for run_id in ids if book.files.job(run_id).exists()]
    if not ids:
        return set()
    queues: dict[str | None, dict[str, str]] = {}
    left = set()
    with book.files.hold("slurm", wait=True):
        for run_id in ids:
            folder = book.files.job(run_id)
            if (ticket := Ticket.read(folder)) is None:
                # The submitter died before Slurm had it, or another process has collected it.
                shutil.rmtree(folder, ignore_errors=True)
                continue
            if ticket.user not in (None, getpass.getuser()):
                # Many sites hide other users' jobs, and we would take this one for dead.
                listener.say("", f"Some of these jobs are {ticket.user}'s, who must collect them.")
                left.add(run_id)
                continue
            if ticket.clusters not in queues:
                queues[ticket.clusters] = slurm_commands.queue(ticket.clusters)
            state = queues[ticket.clusters].get(ticket.job_id)
            if state is None:
                _collect_job(book, run_id, ticket.job_id, listener)
                continue
            left.add(run_id)
            if state == "RUNNING" and (progress := read_progress(folder)):
                listener.progress(run_id, *progress)
    return left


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
    # Only the main lab book knows whether other jobs still need the run's scratch files.
    with suppress(LabbookError):  # `gc` collects also where the backend is not installed
        stored = BookRun(book, run)
        stored.config.clean_up(stored)


def _job_book(book: Database, run_id: str) -> Database:
    return Database(book.files.job(run_id) / FILE_NAME)
