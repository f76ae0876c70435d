"""Time queries on 10,000 runs and a million curve points, beside MLflow on SQLite.

    python benchmarks/queries.py [--runs 10000] [--repeats 3]

$LABBOOK_PEER_PYTHON names the interpreter of a venv with mlflow, and optionally optuna and
trackio; without it only labbook is timed. Everything runs again at a tenth of the size.
Commands are timed as whole processes, start-up included; DataFrames after the imports.
"""

import argparse
import itertools
import json
import os
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from labbook.registry import recording, tables
from labbook.registry.book import Book
from labbook.registry.records import ResultRecord, RunRecord, identity, new_id

PEER = os.environ.get("LABBOOK_PEER_PYTHON")
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
LAYERS = (3, 5, 7, 8, 9, 10, 11)
PARAMS, RESULTS, POINTS = 20, 12, 100
STATS = ["stats", "mannwhitney", "--metric", "dead", "--by", "wd"]
COMMANDS = {
    "ls": ["ls"],
    "ls --json": ["ls", "--json"],
    "ls --where --sort": ["ls", "--where", "wd > 0 and dead < 0.5", "--sort", "-dead"],
    "stats mannwhitney": STATS,
    "stats kendall": ["stats", "kendall", "--x", "accuracy", "--y", "dead"],
    "table": ["table", "--metric", "dead", "--rows", "layer", "--columns", "wd"],
}
TIMED_CALL = """
import json, time
{setup}
wall, cpu = time.perf_counter(), time.process_time()
frame = {call}
print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, len(frame)]))
"""
MLFLOW = "import mlflow, pandas; mlflow.set_tracking_uri({uri!r}); mlflow.search_experiments()"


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
    with Book(path).write() as session:
        recording.add_runs(session, runs)
        recording.add_results(session, results)
        recording.put(session, tables.Point, points(runs))
        for backend in ("vit", "sae"):
            recording.add_to_sweep(session, backend, [r.id for r in runs if r.backend == backend])


def fill_mlflow(path, runs, results):
    """MLflow creates its own tables. The rows go in by SQL, since its client takes minutes."""
    call([PEER, "-c", MLFLOW.format(uri=f"sqlite:///{path}")], path.parent)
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


def call(command, folder, **variables):
    environment = os.environ | QUIET | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_process(command, folder, **variables):
    """Wall and CPU seconds."""
    wall, cpu = time.perf_counter(), children_cpu()
    call(command, folder, **variables)
    return time.perf_counter() - wall, children_cpu() - cpu


def time_call(python, setup, expression, folder, rows):
    wall, cpu, found = json.loads(
        call([python, "-c", TIMED_CALL.format(setup=setup, call=expression)], folder)
    )
    if found != rows:
        sys.exit(f"{expression} gave {found} rows in place of {rows}.")
    return wall, cpu


def show(label, repeats, timing, *arguments, **variables):
    walls, cpus = zip(*(timing(*arguments, **variables) for _ in range(repeats)), strict=True)
    print(f"{label:<40}{median(walls):8.3f} s wall {median(cpus):8.3f} s CPU", flush=True)


def program(python, name):
    return Path(python).with_name(name)


def bench_help(folder, repeats):
    programs = [program(sys.executable, "labbook")]
    programs += [program(PEER, name) for name in ("optuna", "trackio", "mlflow") if PEER]
    for each in filter(Path.exists, programs):
        call([each, "--help"], folder)  # compiles its modules
        show(f"{each.name} --help", repeats, time_process, [each, "--help"], folder)


def bench_queries(folder, count, repeats):
    runs, results = make_runs(count)
    print(f"\n{len(runs):,} runs, {len(runs) * POINTS:,} points")
    path = folder / f"labbook-{count}.db"
    fill_labbook(path, runs, results)
    for label, words in COMMANDS.items():
        command = [program(sys.executable, "labbook"), *words, "--db", path]
        show(f"labbook {label}", repeats, time_process, command, folder)
    setup = f"import labbook; book = labbook.open({str(path)!r})"
    show(
        "labbook .frame()",
        repeats,
        time_call,
        sys.executable,
        setup,
        "book.frame()",
        folder,
        len(runs),
    )
    if PEER:
        path = folder / f"mlflow-{count}.db"
        fill_mlflow(path, runs, results)
        uri = f"sqlite:///{path}"
        search = "mlflow.search_runs(['0'])"
        show(
            "mlflow.search_runs",
            repeats,
            time_call,
            PEER,
            MLFLOW.format(uri=uri),
            search,
            folder,
            len(runs),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        bench_help(Path(name), arguments.repeats)
        for count in (arguments.runs // 10, arguments.runs):
            bench_queries(Path(name), count, arguments.repeats)


if __name__ == "__main__":
    main()
