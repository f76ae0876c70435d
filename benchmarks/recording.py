"""What tracking costs: an empty sweep cell, curve points a second, and a whole short script.

Each side is timed until its rows are on disk: the script from before its import, the rest after
their imports and a first run. The slower trackers get fewer runs and points, and each function
returns the seconds for one point. Neither side meters energy or the hardware.
"""

import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path

from benchmarks.timing import (
    Measurement,
    in_turn,
    labbook,
    ours,
    peer_python,
    process,
    theirs,
    timed,
)

INIT = {"labbook": {}, "trackio": {"auto_log_cpu": False, "auto_log_gpu": False}}


def labbook_runs(count, points):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        db = Path(folder, "labbook.db")
        labbook("run", "idle", "--points", 0, "--db", db)
        sweep = ("sweep", "idle", "--seeds", count, "--points", points, "--db", db)
        return timed(labbook, *sweep) / (count * points)


def mlflow_runs(count, points):
    import mlflow
    from mlflow.entities import Metric

    def runs(count, points):
        for seed in range(count):
            with mlflow.start_run() as run:
                mlflow.log_params({"seed": seed, "points": points})
                # In one batch, which is far faster than a log_metric call for each step.
                curve = [Metric("loss", 1 / (1 + step), 0, step) for step in range(points)]
                client.log_batch(run.info.run_id, [*curve, Metric("answer", 1, 0, 0)])

    with tempfile.TemporaryDirectory(dir=".") as folder:
        mlflow.set_tracking_uri(f"sqlite:///{Path(folder, 'mlflow.db').resolve()}")
        client = mlflow.MlflowClient()
        runs(1, 0)
        return timed(runs, count, points) / (count * points)


def script_runs(tracker, count, points):
    """The same calls to either tracker, since both follow wandb's."""

    def runs(count, points):
        for seed in range(count):
            module.init("bench", config={"seed": seed, "points": points}, **INIT[tracker])
            for step in range(points):
                module.log({"loss": 1 / (1 + step)}, step)
            module.log({"answer": 1})
            module.finish()

    with tempfile.TemporaryDirectory(dir=".") as folder:
        os.environ.update(stored_in(folder))
        module = import_module(tracker)
        runs(1, 0)
        return timed(runs, count, points) / (count * points)


def short_script(python, tracker, warm):
    """`import`, `init` and `finish` in a bare interpreter; with `warm`, on an existing database."""
    code = (
        f"import time; start = time.perf_counter(); import {tracker} as tracker; "
        f"tracker.init('bench', config={{'lr': 0.1}}, **{INIT[tracker]}); "
        "tracker.log({'loss': 1.0}); tracker.finish(); print('', time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory(dir=".") as folder:
        if warm:
            process(python, "-c", code, **stored_in(folder))
        return float(process(python, "-c", code, **stored_in(folder)).split()[-1])


def stored_in(folder):
    folder = Path(folder).resolve()
    database = str(folder / "labbook.db")
    return {"TRACKIO_DIR": str(folder), "LABBOOK_DB": database, "LABBOOK_ENERGY": "off"}


def bare_commit(count=100):
    """The disk's share of a cell: one durable SQLite transaction."""
    with closing(sqlite3.connect("commits.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE IF NOT EXISTS t (x)")
        return timed(lambda: [db.execute("INSERT INTO t VALUES (1)") for _ in range(count)]) / count


def rows():
    cells = {
        "labbook": ours(labbook_runs, 300, 1),
        "MLflow": theirs(mlflow_runs, 30, 1),
        "Trackio": theirs(script_runs, "trackio", 30, 1),
    }
    yield Measurement.of("an empty sweep cell", in_turn(cells))
    yield Measurement("one bare SQLite commit on this disk", bare_commit())
    points = {
        "labbook": ours(labbook_runs, 1, 1_000_000),
        "MLflow, batched": theirs(mlflow_runs, 1, 20_000),
        "Trackio": theirs(script_runs, "trackio", 1, 100_000),
    }
    yield Measurement.of("logging a curve", in_turn(points), (1, "points"))
    points = {
        "labbook": ours(script_runs, "labbook", 1, 100_000),
        "Trackio": theirs(script_runs, "trackio", 1, 100_000),
    }
    yield Measurement.of("`log` from a script", in_turn(points), (1, "points"))
    for warm, where in ((True, "an existing"), (False, "a new")):
        scripts = {
            "labbook": partial(short_script, sys.executable, "labbook", warm),
            "Trackio": partial(short_script, peer_python(), "trackio", warm),
        }
        yield Measurement.of(
            f"`import`, `init` and `finish`, in {where} database", in_turn(scripts)
        )
