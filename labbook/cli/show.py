"""`labbook show`, and the summary that `labbook run` ends with."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from labbook.cli import completion, options
from labbook.cli.output import print_json, print_table
from labbook.display.watching import spark
from labbook.formats import Table, counted, duration, escape_terminal, exact, number, text
from labbook.plotting import origin
from labbook.plugins import by_importance, declared
from labbook.registry import labels, queries, stages
from labbook.registry.database import Database
from labbook.registry.records import ResultRecord, RunRecord, UserNote, as_object

COST = ("wall_seconds", "cpu_seconds", "peak_memory", "energy_kwh", "co2e_kg", "energy_kind")
MAX_SPELT_OUT = 4
SPARK_LENGTH = 24


def show(
    run: Annotated[str, typer.Argument(metavar="RUN|FIGURE", autocompletion=completion.runs)],
    everything: Annotated[
        bool, typer.Option("--all", help="List a result at every one of its coordinates.")
    ] = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Show one run: lineage, settings, results, curves, cost, and what went wrong. Or, given a
    figure's file, the command and the runs that made it."""
    if origin.is_figure(run):
        _print_origin(origin.read(Path(run)), as_json)
        return
    book = Database.find(db)
    with book.read() as connection:
        run_id = queries.find_run(connection, run)
    print_run(book, run_id, as_json, everything=everything)


def _print_origin(made: origin.Origin, as_json: bool) -> None:
    if as_json:
        print_json(made._asdict())
        return
    _say(made.command)
    _say(f"From {counted(len(made.runs), 'run')}: {' '.join(made.runs)}")


def print_run(
    book: Database, run_id: str, as_json: bool, brief: bool = False, everything: bool = False
) -> None:
    with book.read() as db:
        chain = [queries.runs(db, book.files, [run_id])[run_id]]
        while parent := chain[-1].parent_id:
            chain.append(queries.runs(db, book.files, [parent])[parent])
        results = queries.results(db, [run_id])[run_id]
        curves = queries.curves(db, [run_id])[run_id]
        saved = stages.checkpoints(db, [run_id])[run_id]
        facts = queries.remarks(db, [run_id])[run_id] | {"children": stages.child_ids(db, run_id)}
        facts["user_notes"] = _notes(labels.run_notes(db, [run_id])[run_id])
        of_sweeps = labels.sweep_notes(db, chain[0].sweeps)
        facts["sweep_notes"] = {name: _notes(notes) for name, notes in of_sweeps.items()}
    run = chain[0]
    facts["checkpoints"] = [
        {"name": name, "sha256": sha256, "present": book.files.checkpoint(sha256).exists()}
        for name, sha256 in saved.items()
    ]
    if as_json:
        print_json(_json(chain, results, curves, facts))
        return
    _say(_headline(run))
    if not brief:
        _print_context(chain, facts)
        _print_notes(facts)
    if brief and (chosen := declared(run.backend).headline):
        _print_with_controls(run.id, chosen, results)
    else:
        _print_results(run.backend, results, everything)
    if not brief:
        _print_curves(curves)
        _print_troubles(results, facts)


def _notes(notes: list[UserNote]) -> list[dict[str, Any]]:
    return [each._asdict() for each in notes]


def _json(
    chain: list[RunRecord],
    results: list[ResultRecord],
    curves: queries.Curves,
    facts: dict[str, Any],
) -> dict[str, Any]:
    run = chain[0]
    return {
        **as_object(run, results),
        **facts,
        "name": run.name,
        "tags": run.tags,
        "code": run.code,
        "lineage": [each.id for each in chain[1:]],
        "progress": run.progress,
        "cost": {name: getattr(run, name) for name in COST},
        "curves": curves,
    }


def _say(line: str) -> None:
    print(escape_terminal(line))


def _headline(run: RunRecord) -> str:
    line = f"Run {run.id} ({run.name})" if run.name else f"Run {run.id}"
    line += f": {run.backend}"
    if run.data_name:
        line += f" on {run.data_name}"
        if run.synthetic:
            line += " (synthetic)"
    line += f", {run.status}"
    if 0 < run.progress < 1:
        line += f" at {run.progress:.0%}"
    return line + (f" after {duration(run.wall_seconds)}" if run.wall_seconds else "")


def _print_context(chain: list[RunRecord], facts: dict[str, Any]) -> None:
    run, source = chain[0], facts["provenance"]
    git, hardware = source.get("git"), source.get("hardware")
    lines = {"Created": local_time(run.created)}
    if run.heartbeat and not run.finished:
        lines["Last heard"] = local_time(run.heartbeat)
    lines["Sweeps"] = ", ".join(run.sweeps)
    lines["Tags"] = ", ".join(run.tags)
    lines["Settings"] = _pairs(run.params)
    relation = "parent"
    for ancestor in chain[1:]:
        lines[relation.capitalize()] = _ancestor(ancestor)
        relation = "grand" + relation
    lines["Children"] = ", ".join(facts["children"])
    lines["Facts"] = " ".join(f"{name}={text(value)}" for name, value in facts["notes"].items())
    lines["Checkpoints"] = ", ".join(
        each["name"] if each["present"] else f"{each['name']} (file absent)"
        for each in facts["checkpoints"]
    )
    lines["Cost"] = _cost(run)
    if hardware:
        cpu = f"{hardware['cores']} cores of {hardware['cpu']}"
        lines["Hardware"] = ", ".join([cpu, *hardware["gpus"]])
    if git:
        lines["Git"] = git["commit"][:12]
        if git.get("dirty"):  # an imported run has only its commit
            lines["Git"] += " with uncommitted changes"
    lines["Code"] = run.code or ""
    lines["Packages"] = _pairs(source.get("packages", {}))
    print()
    print_table(Table([], [], notes=[f"{name}: {line}" for name, line in lines.items() if line]))


def _print_notes(facts: dict[str, Any]) -> None:
    notes = {"Note": facts["user_notes"]}
    for sweep, own in facts["sweep_notes"].items():
        notes[f"Note on sweep {sweep}"] = own
    for heading, own in notes.items():
        for note in own:
            print()
            _say(f"{heading}, {local_time(note['written'])}:")
            for line in note["text"].splitlines():
                _say(f"  {line}")


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def _ancestor(run: RunRecord) -> str:
    return f"{run.id} ({run.backend}) {_pairs(run.params)}"


def _pairs(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={exact(value)}" for name, value in values.items() if value is not None)


def _cost(run: RunRecord) -> str:
    if run.wall_seconds is None:
        return ""
    line = f"{duration(run.wall_seconds)} wall, {duration(run.cpu_seconds or 0)} CPU"
    line += f", {decimal(run.peak_memory or 0)} peak memory"
    if run.energy_kwh is not None:
        line += f", {number(run.energy_kwh, 2)} kWh and {number(run.co2e_kg or 0, 2)} kg CO2e"
        line += f" ({run.energy_kind})"
    return line


def _print_with_controls(
    run_id: str, chosen: Mapping[str, tuple[str, ...]], results: list[ResultRecord]
) -> None:
    """A line for each chosen result, at the first of its coordinates, with its controls there."""
    ordered = sorted(results, key=_order)
    rows = []
    for name, controls in chosen.items():
        first = next((each for each in ordered if each.name == name), None)
        if first is None:
            continue
        there = {each.name: each.value for each in ordered if each.at == first.at}
        beside = [f"{each} {number(there[each])}" for each in controls if each in there]
        rows.append([f"{name} {_pairs(first.at)}".strip(), number(first.value), ", ".join(beside)])
    if rows:
        print()
        notes = [f"All results: labbook show {run_id}"]
        print_table(Table(["result", "value", "beside it"], rows, notes=notes))


def _print_results(backend: str, results: list[ResultRecord], everything: bool) -> None:
    """A result with many coordinates takes one line, with its range."""
    by_name = defaultdict(list)
    for each in sorted(results, key=_order):
        by_name[each.name].append(each)
    rows = []
    for name in by_importance(backend, by_name):
        found = by_name[name]
        if everything or len(found) <= MAX_SPELT_OUT:
            rows += [[name, number(each.value), _pairs(each.at)] for each in found]
            continue
        values = [each.value for each in found if not math.isnan(each.value)] or [math.nan]
        axes = ", ".join(dict.fromkeys(axis for each in found for axis in each.at))
        span = f"{number(min(values))} to {number(max(values))}"
        rows.append([name, span, f"{len(found)} values by {axes}"])
    if rows:
        print()
        print_table(Table(["result", "value", "at"], rows))


def _order(result: ResultRecord) -> tuple[Any, ...]:
    at = [(axis, isinstance(value, str), value) for axis, value in result.at.items()]
    return result.name, at


def _print_curves(curves: queries.Curves) -> None:
    rows = []
    for name, points in curves.items():
        values = [value for _, value in points]
        rows.append([name, len(values), values[0], values[-1], spark(values, SPARK_LENGTH)])
    if rows:
        print()
        print_table(Table(["curve", "points", "first", "last", "shape"], rows))


def _print_troubles(results: list[ResultRecord], facts: dict[str, Any]) -> None:
    lines = [f"{each.name} is NaN: {each.reason}" for each in results if each.reason]
    lines += [f"No {name}: {reason}" for name, reason in facts["missing"].items()]
    if facts["error"]:
        lines.append(f"Error:\n{facts['error']}")
    for block in dict.fromkeys(lines):
        print()
        for line in block.splitlines():
            _say(line)
