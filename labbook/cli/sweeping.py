"""Trains or rehearses the sweeps that `labbook sweep` has parsed, and prints how they stand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from typing import Any

import typer

from labbook.cli.live import duration, watching
from labbook.cli.output import print_json, print_table, say
from labbook.execution import plan
from labbook.execution.lifecycle import Task, check_device
from labbook.execution.planned_runs import make_cells
from labbook.execution.spec import Spec
from labbook.execution.stored import BookRun, all_runs
from labbook.execution.sweep import Executor, carry_out, is_over
from labbook.formats import Table, counted, escape_terminal, exact
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.records import SETTLED, RunRecord, Status

MAX_LISTED = 40
_TROUBLES: dict[str, str] = {
    Status.DONE: "has a measure that failed",
    Status.QUEUED: "still waits for its parent",
}


def train(
    book: Database,
    specs: list[Spec],
    shard: plan.Shard | None,
    executor: Executor,
    device: str,
    as_json: bool,
) -> None:
    outcomes: list[tuple[Spec, list[RunRecord]]] = []
    tasks = [Task.of(spec, device) for spec in specs]
    with watching() as view:
        if len(specs) > 1:
            plan.rehearse(book, specs, shard)
        unready: set[str] = set()
        for spec, task in zip(specs, tasks, strict=True):
            runs = []
            if needed := unready & {spec.parent, spec.base}:
                say(f"Sweep {spec.name} must wait for finished runs of {needed.pop()}.")
            else:
                cells = plan.share(make_cells(book, spec, view), spec, specs, shard, view)
                used = {(cell.data.name, cell.data.fingerprint) for cell in cells if cell.data}
                _tell_of_changed_data(all_runs(book), spec, used)
                runs = carry_out(book, cells, spec.name, task, executor, view)
                outcomes.append((spec, runs))
            # What builds on a sweep needs all that is to come of it: its best run may change.
            if not (is_over(runs) and any(run.status == Status.DONE for run in runs)):
                unready.add(spec.name or "")
    if as_json:
        _print_summaries([_summary(spec, runs) for spec, runs in outcomes], specs)
    for spec, runs in [] if as_json else outcomes:
        worked = sum(run.id in view.statuses for run in runs)
        print(
            f"{_headline(spec, runs)}; {f'worked on {worked}' if worked else 'none trained now'}."
        )
    if sum(_tell_troubles(book, runs, view.statuses) for _, runs in outcomes):
        raise typer.Exit(1)


def rehearse(
    book: Database,
    specs: list[Spec],
    shard: plan.Shard | None,
    jobs: int,
    device: str,
    as_json: bool,
) -> None:
    check_device(device)
    known = all_runs(book)
    summaries = []
    for spec, runs in zip(specs, plan.rehearse(book, specs, shard), strict=True):
        _tell_of_changed_data(known, spec, {(run.data_name, run.data_fingerprint) for run in runs})
        left = [run for run in runs if run.status not in SETTLED]
        parents = [known[each] for each in {run.parent_id for run in left} if each in known]
        absent = [run for run in parents if not BookRun(book, run).has_its_files()]
        if absent:
            say(f"{counted(len(absent), 'parent')} without checkpoints would be retrained first.")
        seconds = plan.estimate(known.values(), [*left, *(run.repeat() for run in absent)])
        seconds = seconds and seconds / min(jobs, len(left))
        summary = _summary(spec, runs)
        summary["seconds_left"] = seconds
        for cell in summary["runs"]:
            if cell["id"] not in known:
                cell |= {"id": None, "status": "new"}
            cell["parent"] = cell["parent"] if cell["parent"] in known else None
        summaries.append(summary)
        if not as_json:
            _print_plan(spec, runs, summary)
    if as_json:
        _print_summaries(summaries, specs)


def _tell_of_changed_data(
    known: dict[str, RunRecord], spec: Spec, used: Set[tuple[str | None, str | None]]
) -> None:
    """Say why a sweep starts over when its data has kept its name but not its content."""
    had = {(r.data_name, r.data_fingerprint) for r in known.values() if spec.name in r.sweeps}
    for name in {name for name, _ in used - had if name} & {name for name, _ in had - used}:
        say(f"Sweep {spec.name} has runs on other data called {name}. They don't count as done.")


def _summary(spec: Spec, runs: list[RunRecord]) -> dict[str, Any]:
    return {
        "name": spec.name,
        "backend": spec.backend,
        "cells": len(runs),
        "done": sum(run.status == Status.DONE for run in runs),
        "left": sum(run.status not in SETTLED for run in runs),
        "runs": [
            {"id": run.id, "status": run.status, "parent": run.parent_id, "params": run.params}
            for run in runs
        ],
    }


def _print_summaries(summaries: list[dict[str, Any]], specs: list[Spec]) -> None:
    print_json(summaries[0] if len(specs) == 1 else summaries)


def _headline(spec: Spec, runs: list[RunRecord]) -> str:
    cells = counted(len(runs), "cell")
    counts = Counter({Status.DONE.value: 0}) + Counter(run.status for run in runs)
    words = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    return escape_terminal(f"Sweep {spec.name}: {cells}{': ' * bool(words)}{words}")


def _varying(runs: list[RunRecord]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.params)
    return [name for name in names if len({exact(run.params.get(name)) for run in runs}) > 1]


def _print_plan(spec: Spec, runs: list[RunRecord], summary: dict[str, Any]) -> None:
    names = _varying(runs)
    cells = counted(len(runs), "cell")
    has_parents = any(run.parent_id for run in runs)
    rows = [
        [cell["id"], cell["status"], *[cell["parent"]] * has_parents]
        + [exact(cell["params"].get(name)) for name in names]
        for cell in sorted(summary["runs"], key=lambda cell: cell["status"] == Status.DONE)
    ]
    title = f"Sweep {spec.name}: {cells}, {summary['done']} done, {summary['left']} left"
    notes = [f"And {len(rows) - MAX_LISTED} more; --json lists all."] * (len(rows) > MAX_LISTED)
    if summary["seconds_left"] is None:
        notes.append("No earlier run of this backend on this data gives a time estimate.")
    elif summary["left"]:
        notes.append(f"About {duration(summary['seconds_left'])}, going by the most similar runs.")
    columns = ["id", "status", *["parent"] * has_parents, *names]
    print_table(Table(columns, rows[:MAX_LISTED], title, notes))


def _tell_troubles(book: Database, runs: list[RunRecord], statuses: dict[str, str]) -> int:
    """Name the runs that are not whole. Returns how many of them count as failures."""
    here = [run for run in runs if not book.files.job(run.id).exists()]
    bad = [run for run in here if statuses.get(run.id, run.status) != Status.DONE]
    with book.read() as db:
        remarks = queries.remarks(db, [run.id for run in here])
    lacking = Counter(name for run in here for name in remarks[run.id]["missing"])
    for name, count in lacking.items():
        say(f"Runs without {name}: {count} of {len(runs)}. `labbook show RUN` says why.")
    names = _varying(runs)
    for run in bad:
        settings = " ".join(f"{n}={exact(run.params[n])}" for n in names if n in run.params)
        cause = (remarks[run.id]["error"] or "").rpartition("\n")[2]
        status = _TROUBLES.get(run.status, run.status)
        say(f"{run.id} {status}{f' ({settings})' * bool(settings)}{': ' * bool(cause)}{cause}")
    if any(run.status not in SETTLED for run in bad):
        say("`labbook show RUN` has the details. The same command tries these again.")
    if len(here) < len(runs):
        say("Slurm has the rest. Run the same command later to collect them.")
    return len(bad)
