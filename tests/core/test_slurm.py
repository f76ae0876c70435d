"""Sweeps through a real one-machine Slurm, on loopback and without accounting."""

import getpass
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from labbook.execution import slurm_commands, slurm_job
from labbook.execution.execute import Task
from labbook.registry.database import Database

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
SLURM = ("--executor", "slurm", "--cpus", "1", "--time", "10")
CONFIG = """
ClusterName=local
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
MaxArraySize=2
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def call(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def queue(*options):
    return call("squeue", "--noheader", "--array", "--format=%i", *options).split()


def free_ports():
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return one.getsockname()[1], two.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "Slurm did not answer"
        time.sleep(0.2)


@pytest.fixture(scope="module")
def cluster():
    if not all(map(shutil.which, PROGRAMS)) or os.geteuid() != 0:
        pytest.skip("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    # A short path, since a socket's can't be long.
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        folder, host = Path(name), socket.gethostname().partition(".")[0]
        folder.chmod(0o755)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        (folder / "munge.key").chmod(0o400)
        config = CONFIG.format(host=host, ports=free_ports(), user=getpass.getuser(), folder=folder)
        (folder / "slurm.conf").write_text(config)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        daemons = []

        def launch(*command):
            daemons.append(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )

        try:
            launch("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
            wait_for((folder / "munge.socket").exists)
            launch("slurmctld", "-D")
            launch("slurmd", "-D")
            wait_for(lambda: call("sinfo", "--noheader", "--format=%T") == "idle")
            slurm_commands.site.cache_clear()
            yield
            call("scancel", "--me")
            wait_for(lambda: not queue())
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def job_progress(book, run):
    progress = slurm_job.read_progress(book.files.job(run.id))
    return progress and progress[1]


def job_id(book, run):
    return slurm_job.Ticket.read(book.files.job(run.id)).job_id


def test_without_slurm_nothing_trains_here_instead(cli, monkeypatch, book):
    monkeypatch.setenv("PATH", "")
    assert "no sbatch" in cli("sweep", "walk", *SLURM, code=1).stderr
    assert not book.path.exists()


@pytest.mark.parametrize(
    ("names", "requeued"), [("SIGUSR2", True), ("SIGTERM SIGUSR2", True), ("SIGTERM", False)]
)
def test_a_job_saves_and_is_requeued_only_if_slurm_warned_it(
    cli, book, runs, monkeypatch, names, requeued
):
    cli("run", "walk", "--fault", "exit", code=1)
    (run,), seen = runs(), []

    def send_signals(*_, **__):
        for name in names.split():
            signal.raise_signal(signal.Signals[name])

    monkeypatch.setattr("labbook.execution.active.ActiveRun.log", send_signals)
    before = signal.signal(signal.SIGUSR2, lambda *_: seen.append(runs()[0].status))  # submitit's
    try:
        slurm_job.Job(book.path.parent, run.id, Task())()
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert seen == ["interrupted"] * requeued
    assert cli("show", run.id, "--json").json["checkpoints"][0]["name"] == ".resume"


@pytest.mark.slow
def test_jobs_need_no_main_book_and_are_collected_later(cluster, cli, book, runs, until, traced):
    sweep = ("sweep", "walk", "--seeds", "3", *SLURM, "--sbatch", "begin=now+3600", "--no-wait")
    assert "Submitted 3" in cli(*sweep).stderr
    assert "Submitted" not in cli(*sweep).stderr
    assert "Leaving 3 runs" in cli("sweep", "walk", "--seeds", "3").stderr
    assert "Slurm" in cli("rm", "walk", "--yes", code=1).stderr
    assert len(queue()) == 3
    hidden = book.path.rename(book.path.with_name("hidden"))
    for job in queue():
        call("scontrol", "update", f"JobId={job}", "StartTime=now")
    until(lambda: not queue())
    assert not book.path.exists()
    hidden.rename(book.path)
    assert "Submitted" not in cli(*sweep).stderr
    assert len(runs("done")) == len(traced()) == 3


@pytest.mark.slow
def test_a_refused_submission_says_why_and_can_be_repeated(cluster, cli, runs):
    assert "partition" in cli("sweep", "walk", *SLURM, "--partition", "nowhere", code=1).stderr
    assert "no %" in cli("sweep", "walk", *SLURM, "--db", "100%j/labbook.db", code=1).stderr
    cli("sweep", "walk", *SLURM, "--partition", "main")
    assert len(runs("done")) == 1


@pytest.mark.slow
def test_a_sweep_from_within_a_job_runs_in_arrays_that_take_turns(cluster, cli, runs, monkeypatch):
    # What an interactive job on a larger node leaves in the shell.
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "64000")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "64000")
    monkeypatch.setenv("SLURM_NTASKS", "8")
    monkeypatch.setenv("SBATCH_PARTITION", "nowhere")
    monkeypatch.setenv("TOY_PAUSE", "0.2")
    cli("sweep", "walk", "--seeds", "3", *SLURM, "--partition", "main", "--concurrency", "1")
    assert len(runs("done")) == 3
    first, second, third = sorted(runs(), key=lambda run: run.finished)
    assert first.finished < second.finished - second.wall_seconds
    assert second.finished < third.finished - third.wall_seconds


FUNCTION = """
import labbook

def train(lr: float = 0.1):
    labbook.init().log({"loss": lr})
    return {"score": 2 * lr}
"""


@pytest.mark.slow
def test_a_function_in_a_file_is_swept_by_jobs(cluster, start, folder, cli, runs):
    (folder / "train.py").write_text(FUNCTION)
    process = start("sweep", "train.py:train", "--lr", "1,2", *SLURM)
    said = process.communicate()[1]
    assert process.returncode == 0, said
    assert len(runs("done")) == len(runs()) == 2
    rows = cli("sql", "SELECT value FROM result WHERE name = 'score' ORDER BY 1", "--json").json
    assert rows == [{"value": 2}, {"value": 4}]


@pytest.mark.slow
def test_a_preempted_job_is_requeued_and_resumes(
    cluster, cli, book, folder, runs, until, contents, monkeypatch, traced
):
    sweep = ("sweep", "walk", "--length", "300")
    monkeypatch.setenv("TOY_PAUSE", "0.03")
    cli(*sweep, *SLURM, "--no-wait")
    (run,) = runs()
    until(lambda: job_progress(book, run))
    job = job_id(book, run)
    call("scancel", "--signal=USR2", job)
    until(lambda: queue("--states=PENDING"))
    # Slurm pauses a requeued job for two minutes. Cut that short, but not to the second in which
    # it revoked the job's credential, or the new one counts as revoked too.
    time.sleep(3)
    call("scontrol", "update", f"JobId={job}", "StartTime=now")
    assert "Submitted" not in cli(*sweep, *SLURM).stderr
    assert "Resuming at step" in next(book.files.folder.glob(f"slurm/{job}_0_log.out")).read_text()
    monkeypatch.delenv("TOY_PAUSE")
    cli(*sweep, "--db", "local.db")
    assert contents(book) == contents(Database(folder / "local.db"))


@pytest.mark.slow
def test_vits_then_saes_with_a_cancelled_job_equal_the_local_executor(
    cluster, cli, start, book, folder, runs, until, contents, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    small = ("--depth", "2", "--width", "32", "--patch", "8", "--classes", "4", "--per-class", "64")
    # Long enough that a fast processor still reports progress in the middle of training.
    vits = ("sweep", "vit", "--name", "vits", "--wd", "0,1", "--epochs", "200", *small)
    saes = ("sweep", "sae", "--parent", "vits", "--steps", "50", "--skip", "monosemanticity")
    cli(*vits, *SLURM, "--no-wait")
    victim = runs()[0]
    until(lambda: job_progress(book, victim))
    call("scancel", job_id(book, victim))
    until(lambda: job_id(book, victim) not in queue())
    assert "ended before the run did" in cli(*vits, *SLURM).stderr
    cli(*saes, *SLURM)
    assert len(runs("done")) == 4
    for sweep in (vits, saes):
        assert start(*sweep, "--db", "local.db").wait() == 0
    assert repr(contents(book)) == repr(contents(Database(folder / "local.db")))
