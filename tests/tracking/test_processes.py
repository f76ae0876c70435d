"""Scripts as real processes: how they end, and who else is running."""

import os
import signal
import time

import pytest

from labbook.registry import script_books

BEGIN = """
import os, sys, time
import labbook as wandb
wandb.init(project="p", config={"lr": 1})
for step in range(5):
    wandb.log({"loss": 1 / (1 + step)})
"""
ENDLESS = BEGIN + "while True:\n    wandb.log({'loss': 0.1})\n    time.sleep(0.01)\n"


@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [
        ("", 0, "done"),
        ("sys.exit(0)", 0, "done"),
        ("1 / 0", 1, "failed"),
        ("sys.exit(3)", 3, "failed"),
        ("exit(4)", 4, "failed"),
        ("wandb.finish(exit_code=1)", 0, "failed"),
        ("try: 1 / 0\nfinally: wandb.finish()", 1, "failed"),
        ("try: 1 / 0\nexcept Exception: sys.exit(1)", 1, "failed"),
        ("try: 1 / 0\nexcept Exception: pass", 0, "done"),
        ("wandb.finish(); 1 / 0", 1, "done"),
        ("raise KeyboardInterrupt", -signal.SIGINT, "interrupted"),
        ("wandb.log({'val/loss': float('nan')}); 1 / 0", 1, "diverged"),
    ],
)
def test_how_a_script_ends_is_its_status(script, shown, folder, ending, code, status):
    script(BEGIN + ending, code=code)
    (run,) = shown()
    assert (run["status"], len(run["curves"]["loss"]), run["results"]["loss"]) == (status, 5, 0.2)
    assert len(run["code"]) == 12
    if code == 1 and status != "done":
        assert "train.py:" in run["error"] and "ZeroDivisionError" in run["error"]
        assert str(folder) not in run["error"]


def test_a_killed_script_is_lost_with_its_points(write, launch, until, runs, shown):
    process = launch(write(ENDLESS))
    until(lambda: runs("running") and shown()[0]["curves"])
    process.terminate()
    process.wait()
    (run,) = shown()
    assert run["status"] == "lost" and run["curves"]["loss"][1] == [1, 0.5]


@pytest.mark.parametrize(
    "rest", [ENDLESS, BEGIN + "while True: time.sleep(0.01)"], ids=["logs", "silent"]
)
def test_stop_ends_a_script(cli, write, launch, until, runs, rest):
    process = launch(write(rest))
    (run,) = until(lambda: runs("running"))
    assert cli("stop", run.id, "--json").json == {"id": run.id, "stopped": True}
    assert process.wait() == -signal.SIGINT and runs()[0].status == "interrupted"
    assert "not running" in cli("stop", run.id, code=1).stderr


def test_a_forked_child_neither_ends_nor_frees_the_run(script, shown):
    rest = """
with wandb.run as run:
    if os.fork() == 0:
        assert wandb.config.lr == 1
        wandb.log({"from_child": 1})
        sys.exit(0)
    assert os.wait()[1] == 0
    assert list(wandb.open().frame().status) == ["running"]
    run.log({"loss": 0.0})
"""
    assert "child process" in script(BEGIN + rest)
    (run,) = shown()
    assert (run["status"], run["results"]) == ("done", {"loss": 0})


def test_a_pool_of_processes_records_a_run_in_each(script, shown):
    rest = """
import multiprocessing
def train(seed):
    wandb.init(project="child", config={"seed": seed})
    wandb.log({"score": seed})
    if seed:
        wandb.finish()
for seed in range(2):
    child = multiprocessing.get_context("fork").Process(target=train, args=[seed])
    child.start()
    child.join()
wandb.log({"loss": 0.0})
"""
    assert "finish()" in script(BEGIN + rest)
    assert [(run["status"], run["results"]) for run in shown()] == [
        ("done", {"loss": 0}),
        ("interrupted", {"score": 0}),
        ("done", {"score": 1}),
    ]


def test_a_fork_waits_for_a_write_to_end(script, shown):
    rest = """
import threading
writing = threading.Event()
wandb.run._recorder.add_edit(lambda db: (writing.set(), time.sleep(0.5)))
writing.wait()
if os.fork() == 0:
    wandb.init(project="child").finish()
    os._exit(0)
os.wait()
"""
    script(BEGIN + rest)
    assert [run["status"] for run in shown()] == ["done", "done"]


@pytest.mark.parametrize("count", [4, pytest.param(32, marks=pytest.mark.slow)])
def test_many_scripts_start_in_an_empty_folder_at_once(write, launch, shown, count):
    name = write(BEGIN + "for _ in range(995):\n    wandb.log({'loss': 0.1}); time.sleep(0.002)")
    processes = [launch(name) for _ in range(count)]
    assert [each.communicate()[1] for each in processes if each.wait()] == []
    assert [(run["status"], len(run["curves"]["loss"])) for run in shown()] == [
        ("done", 1000)
    ] * count


def test_a_script_imports_no_heavy_library(script):
    heavy = {"sqlalchemy", "sqlmodel", "alembic", "numpy", "pydantic", "pandas", "typer", "rich"}
    script(
        BEGIN + f"wandb.finish()\nassert not {heavy} & set(sys.modules), {heavy} & set(sys.modules)"
    )


def test_a_slurm_job_leaves_its_run_for_the_next_command(script, book, shown, cli):
    script(BEGIN)
    before = book.path.read_bytes()
    source = """
        import sys, numpy, labbook
        with labbook.init(project="net", id="job", resume="allow", tags=["hpc"]) as net:
            net.log({"loss": float(sys.argv[1])})
            net.save({"w": numpy.full(2, float(sys.argv[1]))})
        with labbook.init(project="probe", parent="job") as probe:
            probe.log({"score": 1})
    """
    for loss in (3, 2):
        script(source, loss, SLURM_JOB_ID=7)
    assert book.path.read_bytes() == before
    assert len(shown()) == 4
    before = book.path.read_bytes()
    script(source, 1, SLURM_JOB_ID=8)
    assert book.path.read_bytes() == before
    _, net, *probes = shown()
    assert (net["curves"], net["results"]) == ({"loss": [[0, 3], [1, 2], [2, 1]]}, {"loss": 1})
    assert (net["status"], net["tags"], net["checkpoints"][0]["present"]) == ("done", ["hpc"], True)
    assert [(run["parent"], run["status"]) for run in probes] == [(net["id"], "done")] * 3
    assert not script_books.waiting(book)


@pytest.mark.parametrize("machine", ["this", "another"])
def test_a_job_is_collected_only_once_it_is_dead(
    cli, write, launch, until, book, shown, monkeypatch, machine
):
    if machine == "another":
        monkeypatch.setattr(script_books, "_machine", lambda: "login node")
    process = launch(write(ENDLESS), SLURM_JOB_ID=7)
    (own,) = until(lambda: script_books.waiting(book)).values()
    until(lambda: own.exists() and own.path.stat().st_size)
    written = own.path.stat().st_mtime
    until(lambda: own.path.stat().st_mtime > written + 1)
    assert "1 with Slurm" in cli("watch").stdout and not book.exists()
    process.kill()
    process.wait()
    if machine == "another":
        cli("watch")
        assert not book.exists()
        os.utime(own.path, (time.time() - 600,) * 2)
    (run,) = shown()
    assert run["status"] == "lost" and len(run["curves"]["loss"]) > 5
    cli("rm", run["id"], "--yes")
    assert shown() == []


def test_a_command_within_a_job_collects_nothing(script, cli, book, monkeypatch, caplog):
    script(BEGIN, SLURM_JOB_ID=7)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    cli("ls", code=1)
    assert "outside a job" in caplog.text and not book.exists()
