"""Real processes and real signals: nothing is lost, and nothing is trained twice."""

import os
import random
import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from labbook.registry import database as book_module
from labbook.registry import queries, stages
from labbook.registry.database import Database

LONG_RUN = ("run", "walk", "--length", "400")


def points(book):
    with book.read() as db:
        return db.execute("SELECT count(*) FROM point").fetchone()[0]


def is_whole(book):
    with closing(sqlite3.connect(book.path)) as db:
        checks = db.execute("PRAGMA integrity_check").fetchall()
        return checks == [("ok",)] and not db.execute("PRAGMA foreign_key_check").fetchall()


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)]
)
def test_a_stopped_run_saves_and_resumes_bit_for_bit(
    cli, start, until, runs, book, folder, contents, number, code
):
    process = start(*LONG_RUN, TOY_PAUSE=0.05)
    until(lambda: runs("running") and points(book))
    process.send_signal(number)
    _, stderr = process.communicate()
    assert process.returncode == code
    assert "same command" in stderr
    assert "Traceback" not in stderr
    assert len(runs("interrupted")) == 1
    assert f"Resuming at step {points(book)}." in cli(*LONG_RUN).stderr
    cli(*LONG_RUN, "--db", "calm.db")
    assert contents(book) == contents(Database(folder / "calm.db"))
    assert len(list(book.files.folder.glob("checkpoints/*"))) == 1


def test_a_killed_run_is_lost_and_can_be_resumed_or_removed(cli, start, until, runs, book):
    for seed in (0, 1):
        process = start(*LONG_RUN, "--seed", seed, TOY_PAUSE=0.05)
        until(lambda: runs("running"))
        assert "is running" in cli("rm", runs("running")[0].id, "--yes", code=1).stderr
        process.kill()
        process.wait()
    assert [run["status"] for run in cli("ls", "--json").json] == ["lost", "lost"]
    first, second = runs()
    assert cli(*LONG_RUN, "--json").json["id"] == first.id
    cli("rm", second.id, "--yes")
    assert [run.status for run in runs()] == ["done"]


def test_a_kill_loses_seconds_of_points_and_no_result(start, until, runs, book, traced):
    process = start("run", "walk", "--length", "100000", TOY_PAUSE=0.01)
    until(lambda: runs("running"))
    heartbeat = runs()[0].heartbeat
    until(lambda: runs()[0].heartbeat > heartbeat)
    process.kill()
    process.wait()
    with book.read() as db:
        assert [each.name for each in queries.results(db)[runs()[0].id]] == ["early"]
    assert points(book) >= runs()[0].progress * 100000 - 20 > 0


def test_points_after_the_snapshot_are_dropped(cli, start, until, runs, book):
    process = start(*LONG_RUN, TOY_PAUSE=0.05)
    until(lambda: runs("running"))
    process.terminate()
    process.wait()
    with book.write() as db:
        rows = [
            (runs_id, name, 9999, 1.0)
            for runs_id in queries.runs(db, book.files)
            for name in ("loss", "late")
        ]
        db.executemany("INSERT INTO point VALUES (?, ?, ?, ?)", rows)
    curves = cli(*LONG_RUN, "--json").json["curves"]
    assert {name: [step for step, _ in found] for name, found in curves.items()} == {
        "loss": list(range(400))
    }


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_a_sweep_killed_at_random_ends_as_an_undisturbed_one(
    cli, start, until, traced, book, folder, contents, kills
):
    sweep = ("sweep", "walk", "--drift", "0,1", "--seeds", 4 * kills, "--length", "60")
    moments = random.Random(0)
    for index in range(kills):
        started = len(traced())
        jobs = 1 + index % 2
        process = start(*sweep, "--jobs", jobs, TOY_PAUSE=0.002, LABBOOK_SNAPSHOT_SECONDS=0)
        if index:  # the first kill comes early, around the creation of the file
            until(lambda started=started: len(traced()) > started)
        else:
            until(book.path.exists)
        time.sleep(moments.uniform(0, 0.4 if index else 0.1))
        assert process.poll() is None
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    cli(*sweep)
    cli(*sweep, "--db", "calm.db")
    assert contents(book) == contents(Database(folder / "calm.db"))
    assert is_whole(book)


@pytest.mark.parametrize("how", ["ctrl-c", "terminate", "kill"])
def test_no_worker_outlives_its_sweep(start, until, runs, book, how):
    process = start(
        "sweep", "walk", "--length", "4000", "--seeds", "4", "--jobs", "2", TOY_PAUSE=0.05
    )
    until(lambda: len(runs("running")) == 2)
    children = psutil.Process(process.pid).children(recursive=True)
    if how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        getattr(process, how)()
    _, stderr = process.communicate()
    assert process.returncode == {"ctrl-c": 130, "terminate": 143, "kill": -9}[how]
    assert "Traceback" not in stderr
    assert ("same command: labbook sweep walk --length 4000" in stderr) == (how != "kill")
    until(lambda: not any(is_alive(child) for child in children))
    assert len(runs("interrupted")) == len(runs("queued")) == 2
    with book.read() as db:
        assert [list(named) for named in stages.checkpoints(db).values()] == [
            [stages.RESUME_STATE]
        ] * 2


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_two_copies_of_a_sweep_train_each_cell_once(start, runs, traced):
    copies = [
        start("sweep", "walk", "--seeds", "6", "--fault", "none,exit", TOY_PAUSE=0.05)
        for _ in range(2)
    ]
    assert ["6 runs done, 6 failed" in each.communicate()[0] for each in copies] == [True, True]
    assert len(traced()) == len(runs()) == 12


@pytest.mark.parametrize("count", [4, pytest.param(32, marks=pytest.mark.slow)])
def test_many_first_runs_in_an_empty_folder_lose_no_row(start, runs, book, count):
    run = ("run", "walk", "--length", "1000")
    processes = [start(*run, "--seed", seed, TOY_PAUSE=0.002) for seed in range(count)]
    assert [each.communicate()[1] for each in processes if each.wait() != 0] == []
    assert len(runs("done")) == count
    assert points(book) == 1000 * count
    assert is_whole(book)


def test_a_reader_that_holds_its_lock_cannot_end_a_run(start, until, runs, book):
    process = start("run", "walk", "--length", "100", TOY_PAUSE=0.01)
    until(lambda: runs("running"))
    with closing(sqlite3.connect(book.path, timeout=60)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM run").fetchall()
        time.sleep(4 * book_module.ATTEMPT)
    assert process.wait() == 0
    assert (len(runs("done")), points(book)) == (1, 100)


def test_gc_during_a_sweep_loses_nothing(cli, start, until, runs, book):
    process = start("sweep", "walk", "--seeds", "20", TOY_PAUSE=0.01, LABBOOK_SNAPSHOT_SECONDS=0)
    until(runs)
    while process.poll() is None:
        cli("gc")
    assert process.returncode == 0, process.communicate()
    assert all(cli("show", run.id, "--json").json["checkpoints"][0]["present"] for run in runs())


def test_a_cell_that_takes_the_process_down_does_not_block_the_rest(start, runs):
    for _ in range(2):
        assert start("sweep", "walk", "--fault", "crash,none").wait() == -signal.SIGKILL
    assert [run.params["fault"] for run in runs("done")] == ["none"]


def test_removing_a_queued_run_does_not_stop_its_sweep(cli, start, until, runs):
    process = start("sweep", "walk", "--seeds", "3", TOY_PAUSE=0.2)
    cli("rm", until(runs)[-1].id, "--yes")
    assert process.wait() == 0
    assert len(runs("done")) == 2
