"""Clusters unlike the one that test_slurm.py starts, played by stand-ins for Slurm's commands."""

import os
import re
import sqlite3
import subprocess

import pytest
from submitit.helpers import DelayedSubmission

from labbook import plugins
from labbook.errors import LabbookError, Unavailable
from labbook.execution import slurm_commands
from labbook.execution.execute import Task
from labbook.execution.slurm_job import Job

SUBMIT = ("sweep", "walk", "--executor", "slurm", "--no-wait")
COMMANDS = {
    "srun": 'shift 4; exec "$@"',  # --unbuffered --output PATH --cpus-per-task=N
    "scontrol": """
        echo "ClusterName             = ${SITE_NAME:-home}"
        echo "MaxArraySize            = ${SITE_ARRAY:-1001}"
        echo "SchedulerParameters     = ${SITE_SCHEDULER:-(null)}"
    """,
    "sbatch": """
        last=$(sed -n 's/^#SBATCH --array=0-\\([0-9]*\\).*/\\1/p' "$1")
        cluster=$(sed -n 's/^#SBATCH --clusters=//p' "$1")
        cluster=${SBATCH_CLUSTERS:-${cluster:-${SLURM_CLUSTERS:-${SITE_NAME:-home}}}}
        if [ -n "$last" ] && [ "$last" -ge "${SITE_ARRAY:-1001}" ]; then
            echo "sbatch: error: Invalid job array specification" >&2; exit 1
        fi
        touch queue.$cluster
        if [ $(($(wc -l < queue.$cluster) + ${last:-0})) -ge "${SITE_QUEUE:-9999}" ]; then
            echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1
        fi
        id=$((100 + $(ls | grep -c '^script')))
        cp "$1" script.$id; env > environment.$id
        if [ -n "$last" ]; then seq -f "${id}_%g RUNNING" 0 $last; else echo "$id RUNNING"; fi \\
            >> queue.$cluster
        echo "Submitted batch job $id"
    """,
    "squeue": """
        case $1 in
            --clusters=*) cluster=${1#*=}; printf '\\nCLUSTER: %s\\n' $cluster;;
            *) cluster=${SLURM_CLUSTERS:-${SITE_NAME:-home}};;
        esac
        touch queue.$cluster; cat queue.$cluster
    """,
}


@pytest.fixture(autouse=True)
def site(folder, monkeypatch):
    """The folder in which the stand-ins keep their queues, and each script that they accept."""
    site = folder / "site"
    (site / "bin").mkdir(parents=True)
    for name, text in COMMANDS.items():
        (site / "bin" / name).write_text(f"#!/bin/sh\ncd '{site}'\n{text}\n")
        (site / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}")
    slurm_commands.site.cache_clear()
    yield site
    slurm_commands.site.cache_clear()


def accepted(site):
    """The options of each script that sbatch took, in order."""
    scripts = [path.read_text() for path in sorted(site.glob("script.*"))]
    return [dict(re.findall(r"#SBATCH --([\w-]+)=?(.*)", script)) for script in scripts]


def test_the_submitted_script_trains_the_run(cli, site, runs):
    cli(*SUBMIT)
    node = os.environ | {"SLURM_JOB_ID": "100"}
    subprocess.run(["bash", site / "script.100"], env=node, check=True)
    (site / "queue.home").write_text("")
    cli(*SUBMIT)
    assert len(runs("done")) == 1


def test_progress_comes_without_opening_a_live_jobs_book(cli, book, runs, site, monkeypatch):
    cli(*SUBMIT)
    (run,) = runs()
    monkeypatch.setattr("labbook.execution.slurm_job.PROGRESS_PAUSE", 0)
    Job(book.files.job(run.id), run.id, Task(skipped=frozenset({"spread"})))()
    opened, shown, connect = [], [], sqlite3.connect

    def watched(path, **options):
        opened.append(path)
        return connect(path, **options)

    monkeypatch.setattr(sqlite3, "connect", watched)
    with monkeypatch.context() as patch:
        patch.setattr("labbook.cli.live.LogView.progress", lambda _, *news: shown.append(news))
        for command in (SUBMIT, ["sweep", "walk"], ["gc"], ["ls"], ["show", run.id]):
            cli(*command)
    assert opened and not [path for path in opened if "/jobs/" in path]
    assert shown[0][:2] == (run.id, "train") and shown[0][2] >= 4 and shown[0][3] == 5
    (site / "queue.home").write_text("")
    cli(*SUBMIT)
    assert len(runs("done")) == 1


def test_a_job_inherits_the_site_but_not_the_job_that_submits_it(cli, site, monkeypatch):
    kept = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SBATCH_ACCOUNT", "LABBOOK_OTHER"]
    of_a_job = "SLURM_MEM_PER_NODE SLURM_CPU_BIND SLURM_NTASKS SRUN_CPUS_PER_TASK SLURMD_NODENAME"
    overriding = "SBATCH_PARTITION SBATCH_TIMELIMIT SBATCH_MEM_PER_NODE SBATCH_ARRAY_INX"
    names = [*kept, *of_a_job.split(), *overriding.split()]
    for name in names:
        monkeypatch.setenv(name, "7")
    cli(*SUBMIT, "--partition", "gpu", "--sbatch", "mem=1G")
    inherited = re.findall(r"^(\w+)=7$", (site / "environment.100").read_text(), re.MULTILINE)
    assert set(inherited) & set(names) == set(kept)
    assert all(os.environ[name] == "7" for name in names)


def test_a_wckey_is_sent_only_if_given(cli, site):
    cli(*SUBMIT)
    cli(*SUBMIT, "--drift", "1", "--sbatch", "wckey=lab")
    assert [options.get("wckey") for options in accepted(site)] == [None, "lab"]


@pytest.mark.parametrize("way", ["clusters", "cluster", "SBATCH_CLUSTERS", "SLURM_CLUSTERS"])
def test_jobs_on_another_cluster_are_not_taken_for_dead(cli, site, runs, monkeypatch, way):
    with monkeypatch.context() as patch:
        if way.isupper():
            patch.setenv(way, "far")
        said = cli(*SUBMIT, *([] if way.isupper() else ["--sbatch", f"{way}=far"])).stderr
    assert "Submitted" not in cli(*SUBMIT).stderr
    assert "scancel --clusters=far 100" in said
    assert (site / "queue.far").read_text() == "100 RUNNING\n"
    (site / "queue.far").write_text("")
    assert "ended before the run did" in cli(*SUBMIT).stderr


@pytest.mark.parametrize("variable", ["SITE_NAME", "LOGNAME"])
def test_jobs_outlive_a_gc_on_another_cluster_or_by_a_colleague(
    cli, site, book, runs, monkeypatch, variable
):
    cli(*SUBMIT)
    monkeypatch.setenv(variable, "other")
    slurm_commands.site.cache_clear()
    if variable == "LOGNAME":
        (site / "queue.home").write_text("")  # as a colleague sees it
    cli("gc")
    assert (book.files.job(runs()[0].id) / "labbook.db").exists()


def test_a_job_that_the_first_release_submitted_is_still_followed(cli, book, runs):
    cli(*SUBMIT)
    (book.files.job(runs()[0].id) / "slurm-job").write_text("100")
    assert "Submitted" not in cli(*SUBMIT).stderr


@pytest.mark.parametrize(
    ("variable", "value", "arrays", "after"),
    [
        ("SITE_ARRAY", "3", ["0-2%2", "0-1%2"], [None, 100]),
        ("SITE_SCHEDULER", "bf_continue,max_array_tasks=3", ["0-2%2", "0-1%2"], [None, 100]),
        ("SITE_ARRAY", "0", [None] * 5, [None, None, 100, 101, 102]),
    ],
)
def test_arrays_fit_the_site_and_share_the_concurrency(
    cli, site, monkeypatch, variable, value, arrays, after
):
    monkeypatch.setenv(variable, value)
    cli(*SUBMIT, "--seeds", "5", "--concurrency", "2")
    assert [options.get("array") for options in accepted(site)] == arrays
    waits = [options.get("dependency") for options in accepted(site)]
    assert waits == [each and f"afterany:{each}" for each in after]


def test_a_limit_on_queued_jobs_is_filled_and_the_rest_goes_later(cli, site, book, monkeypatch):
    monkeypatch.setenv("SITE_QUEUE", "3")
    said = cli(*SUBMIT, "--seeds", "5", code=1).stderr
    assert "took 3 jobs, and refused the other 2" in said
    assert said.count("QOSMaxSubmitJobPerUserLimit") == 1
    assert len(list(book.files.folder.glob("jobs/*"))) == 3
    monkeypatch.setenv("SITE_QUEUE", "5")
    assert "Submitted 2 jobs" in cli(*SUBMIT, "--seeds", "5").stderr


def test_downloads_happen_before_submitting(cli, site, monkeypatch):
    calls = []

    def fetch(self, run, asked):
        calls.append((self.seed, sorted(asked), len(accepted(site))))

    monkeypatch.setattr(plugins.backend("walk"), "fetch", fetch)
    cli(*SUBMIT, "--seeds", "2", "--measures", "oddities")
    assert sorted(calls) == [(seed, ["oddities", "spread"], 0) for seed in (0, 1)]


def test_only_a_download_that_training_needs_stops_a_submission(cli, site, monkeypatch):
    attempts = []

    def no_weights(self, run, asked):
        raise LabbookError("No weights.")

    def no_ruler(self, run, asked):
        if "spread" in asked:
            attempts.append(run.id)
            raise Unavailable("No ruler.")

    monkeypatch.setattr(plugins.backend("walk"), "fetch", no_weights)
    assert "No weights." in cli(*SUBMIT, "--seeds", "3", code=1).stderr
    assert not accepted(site)
    monkeypatch.setattr(plugins.backend("walk"), "fetch", no_ruler)
    assert "No ruler." in cli(*SUBMIT, "--seeds", "3").stderr
    assert len(accepted(site)) == len(attempts) == 1


def test_scratch_files_are_cleaned_up_by_who_knows_the_other_jobs(cli, book, site, monkeypatch):
    others_left = []

    def clean_up(self, run):
        others_left.append(len(run.siblings(unfinished=True)))

    cli("run", "walk")
    monkeypatch.setattr(plugins.backend("leaf"), "clean_up", clean_up)
    leaves = ("sweep", "leaf", "--scale", "1,2", *SUBMIT[2:])
    cli(*leaves)
    for path in book.files.folder.glob("slurm/*_submitted.pkl"):
        DelayedSubmission.load(path).result()
    assert others_left == []
    (site / "queue.home").write_text("")
    cli(*leaves)
    assert others_left == [1, 0]
