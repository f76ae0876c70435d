"""Queries on 10,000 runs and a million curve points, and on a tenth, beside MLflow on SQLite.

Commands are timed as whole processes, start-up included; DataFrames after the imports.
"""

import itertools
import random
import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import labbook
from benchmarks.timing import (
    LABBOOK,
    Measurement,
    in_turn,
    ours,
    peer_python,
    process,
    theirs,
    timed,
)
from labbook.execution.spec import Spec, read_specs
from labbook.execution.sweep import dry_run
from labbook.registry import recording, tables
from labbook.registry.database import Database
from labbook.registry.identity import identity
from labbook.registry.records import ResultRecord, RunRecord, new_id

LAYERS = (3, 5, 7, 8, 9, 10, 11)
PARAMS, RESULTS, POINTS = 20, 12, 100
COMMANDS = {
    "ls": ["ls"],
    "stats mannwhitney": ["stats", "mannwhitney", "--metric", "dead", "--by", "wd"],
    "stats kendall": ["stats", "kendall", "--x", "accuracy", "--y", "dead"],
}


def make_run(backend, index, params, parent=None):
    """A run with its settings filled up to PARAMS by constants of several types."""
    constants = itertools.cycle([256, 0.001, "cosine", True])
    params |= {f"{backend}_option_{i}": next(constants) for i in range(PARAMS - len(params))}
    key = identity(backend, 1, params, "data", parent and parent.identity)
    return RunRecord(
        *(new_id(key), backend, 1, key, parent and parent.id, "done", "mnist", "data", False),
        created=1.7e9 + index,
        params=params,
    )


def make_runs(count):
    """ViTs at two weight decays, each with an SAE on seven layers; and their results by id."""
    runs, results, rng = [], {}, random.Random(0)
    for index in range(count // (1 + len(LAYERS))):
        vit = make_run("vit", len(runs), {"wd": 0.1 * (index % 2), "seed": index // 2})
        runs.append(vit)
        runs += [make_run("sae", len(runs), {"layer": n, "seed": 0}, vit) for n in LAYERS]
    for run in runs:
        names = ["accuracy" if run.backend == "vit" else "dead"]
        names += [f"{run.backend}_result_{i}" for i in range(RESULTS - 1)]
        results[run.id] = [ResultRecord(name, {}, rng.random()) for name in names]
    return runs, results


def points(runs):
    return ((run.id, "loss", step, 1 / (1 + step)) for run in runs for step in range(POINTS))


def fill_labbook(path, runs, results):
    with Database(path).write() as db:
        recording.add_runs(db, runs)
        recording.add_results(db, results)
        recording.put(db, tables.Point, points(runs))
        for backend in ("vit", "sae"):
            recording.add_to_sweep(db, backend, [r.id for r in runs if r.backend == backend])


def fill_mlflow(path, runs, results):
    """MLflow creates its own tables. The rows go in by SQL, since its client takes minutes."""
    theirs(mlflow_frame, str(path), 0)()
    finals = [(run_id, r.name, 0, r.value) for run_id, each in results.items() for r in each]
    latest = finals + [point for point in points(runs) if point[2] == POINTS - 1]
    with closing(sqlite3.connect(path)) as db, db:
        db.executemany(
            "INSERT INTO runs (run_uuid, name, source_type, user_id, status, start_time, "
            "lifecycle_stage, artifact_uri, experiment_id) "
            "VALUES (?, ?, 'LOCAL', '', 'FINISHED', ?, 'active', '', 0)",
            [(run.id, run.id, int(run.created * 1000)) for run in runs],
        )
        db.executemany(
            "INSERT INTO params (run_uuid, key, value) VALUES (?, ?, ?)",
            [(run.id, name, str(value)) for run in runs for name, value in run.params.items()],
        )
        for table, rows in (("metrics", [*finals, *points(runs)]), ("latest_metrics", latest)):
            db.executemany(
                f"INSERT INTO {table} (run_uuid, key, step, value, timestamp, is_nan) "
                "VALUES (?, ?, ?, ?, 0, 0)",
                rows,
            )


def frame_seconds(read, count):
    found = []
    seconds = timed(lambda: found.append(len(read())))
    assert found == [count], f"{found} rows in place of {count}"
    return seconds


def labbook_frame(path, count):
    return frame_seconds(labbook.open(path).frame, count)


def mlflow_frame(path, count):
    import mlflow
    import pandas  # noqa: F401 - so that search_runs is not timed importing it

    mlflow.set_tracking_uri(f"sqlite:///{path}")
    mlflow.search_experiments()
    return frame_seconds(lambda: mlflow.search_runs(["0"]), count)


def finished_sweeps(size, total=20_000, count=30):
    """A file of ViT sweeps with `size` runs each, done in a lab book of `total` runs."""
    file, book = Path(f"sweeps-{size}.toml"), Database(Path(f"sweeps-{size}.db"))
    table = '[[sweep]]\nname = "wd-{0}"\nbackend = "vit"\nseeds = {1}\ngrid = {{ wd = {0} }}\n'
    file.write_text("".join(table.format(index, size) for index in range(count)))
    others = Spec(backend="vit", name="others", seeds=total - count * size, grid={"wd": 0.5})
    plans = dry_run(book, [*read_specs(file), others])
    with book.write() as db:
        for plan in plans:
            recording.add_runs(db, [replace(run, status="done") for run in plan.records])
            recording.add_to_sweep(db, plan.spec.name, [run.id for run in plan.records])
    return partial(timed, process, LABBOOK, "sweep", file, "--db", book.path)


def rows():
    programs = {"labbook": LABBOOK}
    programs |= {n: peer_python().with_name(n.lower()) for n in ("Optuna", "Trackio", "MLflow")}
    helps = {name: partial(timed, process, each, "--help") for name, each in programs.items()}
    yield Measurement.of("`--help`", in_turn(helps, warm_up=1))
    for size in (20, 666):
        work = f"30 finished sweeps of {size} ViTs, in a lab book of 20,000 runs"
        yield Measurement.of(work, in_turn({"labbook": finished_sweeps(size)}))
    for count in (1_000, 10_000):
        book, store = Path(f"labbook-{count}.db"), Path(f"mlflow-{count}.db")
        runs, results = make_runs(count)
        fill_labbook(book, runs, results)
        fill_mlflow(store, runs, results)
        for label, words in COMMANDS.items():
            command = partial(timed, process, LABBOOK, *words, "--db", book)
            yield Measurement.of(f"`{label}`, {count:,} runs", in_turn({"labbook": command}))
        search = theirs(mlflow_frame, str(store), count)
        frames = {"labbook": ours(labbook_frame, str(book), count), "MLflow": search}
        yield Measurement.of(f"`.frame()`, {count:,} runs", in_turn(frames))
