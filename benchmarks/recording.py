"""What tracking costs: the time of an empty sweep cell, and curve points a second.

Each side is timed after its imports and its first run, until its rows are on disk. The slower
trackers get fewer runs and points, and each function returns the seconds for one point.
"""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.timing import Row, in_turn, labbook, ours, theirs, timed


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


def trackio_runs(count, points):
    def runs(count, points):
        for seed in range(count):
            config = {"seed": seed, "points": points}
            trackio.init("bench", config=config, auto_log_cpu=False, auto_log_gpu=False)
            for step in range(points):
                trackio.log({"loss": 1 / (1 + step)}, step)
            trackio.log({"answer": 1})
            trackio.finish()

    with tempfile.TemporaryDirectory(dir=".") as folder:
        os.environ["TRACKIO_DIR"] = str(Path(folder).resolve())
        import trackio

        runs(1, 0)
        return timed(runs, count, points) / (count * points)


def bare_commit(count=100):
    """The disk's share of a cell: one durable SQLite transaction."""
    with closing(sqlite3.connect("commits.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE IF NOT EXISTS t (x)")
        return timed(lambda: [db.execute("INSERT INTO t VALUES (1)") for _ in range(count)]) / count


def rows():
    cells = {
        "labbook": ours(labbook_runs, 300, 1),
        "MLflow": theirs(mlflow_runs, 30, 1),
        "Trackio": theirs(trackio_runs, 30, 1),
    }
    yield Row.of("an empty sweep cell", in_turn(cells))
    yield Row("one bare SQLite commit on this disk", bare_commit())
    points = {
        "labbook": ours(labbook_runs, 1, 1_000_000),
        "MLflow, batched": theirs(mlflow_runs, 1, 20_000),
        "Trackio": theirs(trackio_runs, 1, 100_000),
    }
    yield Row.of("logging a curve", in_turn(points), (1, "points"))
