"""Prints how sweeps stand after `labbook sweep`, or what a dry run has found."""

from __future__ import annotations

from collections import Counter
from typing import Any

from labbook.cli.output import print_json, print_table, say
from labbook.execution.spec import Spec
from labbook.execution.sweep import RunOutcome, SweepOutcome, SweepPlan
from labbook.formats import Table, counted, duration, escape_terminal, exact, join_words
from labbook.registry.records import SETTLED, RunRecord, Status, as_object

MAX_LISTED = 40
RUN_KEYS = ("id", "status", "parent", "params")
_TROUBLES: dict[str, str] = {
    Status.DONE: "has a measure that failed",
    Status.QUEUED: "still waits for its parent",
}


def print_outcomes(outcomes: list[SweepOutcome], several: bool, as_json: bool) -> None:
    """`several` is whether more than one sweep was asked for, which makes the JSON a list."""
    if as_json:
        summaries = [_summary(each.spec, each.records) for each in outcomes]
        print_json(summaries if several else summaries[0])
    else:
        for outcome in outcomes:
            print(escape_terminal(_headline(outcome)))
    for outcome in outcomes:
        _tell_troubles(outcome)


def print_plans(plans: list[SweepPlan], as_json: bool) -> None:
    summaries = [_plan_summary(plan) for plan in plans]
    for plan, summary in zip(plans, summaries, strict=True):
        for warning in plan.warnings:
            say(warning)
        if plan.parents_to_retrain:
            parents = counted(plan.parents_to_retrain, "parent")
            say(f"{parents} without checkpoints would be retrained first.")
        if as_json:
            continue
        if plan.downloads:
            needs = join_words(plan.downloads, 8)
            print(escape_terminal(f"Sweep {plan.spec.name}: would first download {needs}."))
        else:
            print_table(_plan_table(plan, summary))
    if as_json:
        print_json(summaries[0] if len(plans) == 1 else summaries)
    if any(plan.downloads for plan in plans):
        say("A dry run downloads nothing, so it can't check or count the runs that need that.")


def _plan_summary(plan: SweepPlan) -> dict[str, Any]:
    summary = _summary(plan.spec, plan.records)
    summary |= {"seconds_left": plan.seconds_left, "downloads": plan.downloads}
    if plan.downloads:
        summary |= dict.fromkeys(["cells", "done", "left", "seconds_left"])
    for run in summary["runs"]:
        if run["id"] not in plan.stored_ids:
            run |= {"id": None, "status": "new"}
        if run["parent"] not in plan.stored_ids:
            run["parent"] = None
    return summary


def _summary(spec: Spec, runs: list[RunRecord]) -> dict[str, Any]:
    return {
        "name": spec.name,
        "backend": spec.backend,
        "cells": len(runs),
        "done": sum(run.status == Status.DONE for run in runs),
        "left": sum(run.status not in SETTLED for run in runs),
        "runs": [_brief_object(run) for run in runs],
    }


def _brief_object(run: RunRecord) -> dict[str, Any]:
    whole = as_object(run, [])
    return {key: whole[key] for key in RUN_KEYS}


def _headline(outcome: SweepOutcome) -> str:
    """Such as: Sweep wd: 15 runs done, 1 failed (2 trained now)."""
    counts = Counter(run.status for run in outcome.records)
    parts = [f"{counted(counts[Status.DONE], 'run')} done"]
    parts += [f"{counts[each]} {each}" for each in Status if counts[each] and each != Status.DONE]
    trained = sum(run.ended_as is not None and not run.only_measured for run in outcome.runs)
    now = f"{trained or 'none'} trained now"
    if measured := sum(run.only_measured for run in outcome.runs):
        now += f", {measured} measured"
    return f"Sweep {outcome.spec.name}: {', '.join(parts)} ({now})."


def _varying(runs: list[RunRecord]) -> list[str]:
    """The parameters that differ between these runs."""
    varying = []
    for name in dict.fromkeys(name for run in runs for name in run.params):
        if len({exact(run.params.get(name)) for run in runs}) > 1:
            varying.append(name)
    return varying


def _plan_table(plan: SweepPlan, summary: dict[str, Any]) -> Table:
    keys, names = ["id", "status"], _varying(plan.records)
    if any(run.parent_id for run in plan.records):
        keys.append("parent")
    rows = []
    for run in sorted(summary["runs"], key=lambda run: run["status"] == Status.DONE):
        rows.append([run[key] for key in keys] + [exact(run["params"].get(name)) for name in names])
    notes = []
    if len(rows) > MAX_LISTED:
        notes.append(f"And {len(rows) - MAX_LISTED} more; --json lists all.")
    if plan.seconds_left is None:
        notes.append("No earlier run of this backend on this data gives a time estimate.")
    elif summary["left"]:
        notes.append(f"About {duration(plan.seconds_left)}, going by the most similar runs.")
    size = counted(len(rows), "run")
    title = f"Sweep {plan.spec.name}: {size}, {summary['done']} done, {summary['left']} left"
    return Table([*keys, *names], rows[:MAX_LISTED], title, notes)


def _tell_troubles(outcome: SweepOutcome) -> None:
    """Name the runs that are not whole."""
    here = [run for run in outcome.runs if not run.with_slurm]
    lacking = Counter(name for run in here for name in run.missing)
    for name, count in lacking.items():
        say(f"Runs without {name}: {count} of {len(outcome.runs)}. `labbook show RUN` says why.")
    failed, names = [run for run in here if run.failed], _varying(outcome.records)
    for run in failed:
        say(_trouble(run, names))
    if any(run.record.status not in SETTLED for run in failed):
        say("`labbook show RUN` has the details. The same command tries these again.")
    if len(here) < len(outcome.runs):
        say("Slurm has the rest. Run the same command later to collect them.")


def _trouble(outcome: RunOutcome, names: list[str]) -> str:
    run = outcome.record
    line = f"{run.id} {_TROUBLES.get(run.status, run.status)}"
    if settings := [f"{name}={exact(run.params[name])}" for name in names if name in run.params]:
        line += f" ({' '.join(settings)})"
    if last_line := (outcome.error or "").rpartition("\n")[2]:
        line += f": {last_line}"
    return line
