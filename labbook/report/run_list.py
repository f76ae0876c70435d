"""All runs: as tables, and as the records from which the page lists, filters and opens them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from labbook.formats import Table, counted, format_param, unrounded
from labbook.plugins import by_importance
from labbook.query import frame
from labbook.query.columns import FACTS, LABELS, Ambiguous, Column, Row, hashable, placed
from labbook.query.selection import RunScope
from labbook.query.snapshot import Lineage, Node, differing
from labbook.registry.records import Status
from labbook.report import terms
from labbook.report.context import ReportContext
from labbook.report.document import RunList, Section

MAIN_RESULTS = 3
"""These come before the settings, which can be a screenful."""
CURVE_POINTS = 400_000
"""For all runs' curves together, unless that leaves a curve under `FEWEST_POINTS`."""
FEWEST_POINTS, MOST_POINTS = 12, 300


def run_list(context: ReportContext) -> list[Section]:
    block = RunList(partial(_tables, context), partial(_records, context))
    return [Section("runs", "All runs", [block])] if context.nodes else []


def _columns(nodes: Sequence[Node]) -> list[Column]:
    """What a list of runs of one lineage shows, after the id."""
    lineage = nodes[0].lineage
    last = lineage.depth
    columns = [Column("fact", name, last, label=name) for name in ("status", *LABELS)]
    settings, results = [], []
    for level in lineage.chain:
        for name in differing([node.chain[level.depth] for node in nodes]):
            bare = level is lineage and name not in FACTS
            label = name if bare else f"{level.backend}.{name}"
            settings.append(Column("param", name, level.depth, label=label))
    plain = {result.name for node in nodes for result in node.results if not result.at}
    for name in by_importance(lineage.backend, plain):
        label = f"result.{name}" if name in lineage.params or name in FACTS else name
        results.append(Column("result", name, last, label=label))
    columns += [*results[:MAIN_RESULTS], *settings, *results[MAIN_RESULTS:]]
    for name in ("data", "sweep", "parent", "wall_seconds", "created"):
        columns.append(Column("fact", name, last, label=name))
    return [each for each in columns if any(each.value(Row(n)) is not None for n in nodes)]


def _shared(nodes: Sequence[Node]) -> str:
    shared = [
        f"{name}={format_param(values[0])}"
        for name, values in frame.own_params(nodes).items()
        if len(set(map(hashable, values))) == 1
    ]
    return f"In all of them: {', '.join(shared)}." if shared else ""


def _tables(context: ReportContext) -> list[Table]:
    tables = []
    for lineage, nodes in frame.by_lineage(context.nodes).items():
        columns, rows = _columns(nodes), []
        for node in nodes:
            rows.append([node.run.id, *(_cell(column, node) for column in columns)])
        title, notes = counted(len(nodes), f"{lineage.backend} run"), [_shared(nodes)]
        names = ["run", *(column.label for column in columns)]
        tables.append(Table(names, rows, title, list(filter(None, notes))))
    return tables


def _cell(column: Column, node: Node) -> Any:
    if (column.kind, column.name) == ("fact", "data"):
        return node.data_label
    value = column.value(Row(node))
    return unrounded(value) if column.kind == "param" else value


def _records(context: ReportContext) -> Iterator[Mapping[str, Any]]:
    """One for the lab book, one for each lineage, and one for each run, newest first."""
    kinds = frame.by_lineage(context.nodes)
    numbers = {lineage: number for number, lineage in enumerate(kinds)}
    scope = RunScope(context.snapshot.lineages, "--where")
    commands = {name: context.command(name, "{}") for name in ("show", "diff")}
    commands["ls"] = context.command("ls", "--where", "{}")
    yield {"book": {"statuses": list(Status), "commands": commands}}
    for nodes in kinds.values():
        yield {"lineage": _lineage(context, scope, nodes)}
    count = sum(map(len, context.curves.owners.values()))
    points = min(max(CURVE_POINTS // max(count, 1), FEWEST_POINTS), MOST_POINTS)
    for node in context.nodes:
        curves = [
            [name, curve.steps.astype(int).tolist(), _texts(curve.values), curve.thinned]
            for name, curve in context.curves.sketches(node, points).items()
        ]
        yield {"run": _run(node, numbers[node.lineage]) | {"curves": curves}}


def _texts(values: Any) -> str:
    return " ".join(f"{value:.4g}" for value in values.tolist())


def _lineage(context: ReportContext, scope: RunScope, nodes: Sequence[Node]) -> dict[str, Any]:
    lineage = nodes[0].lineage
    trained = not all(node.run.imported for node in nodes)
    return {
        "backends": [level.backend for level in lineage.chain],
        "names": _names(scope, lineage, nodes),
        "columns": [[column.label, _column(column)] for column in _columns(nodes)],
        "shared": _shared(nodes),
        "results": by_importance(lineage.backend, {r.name for n in nodes for r in n.results}),
        "terms": terms.of_backend(lineage.backend) if trained else {},
        "offers": context.offers(lineage.backend, "RUN_ID"),
    }


def _names(scope: RunScope, lineage: Lineage, nodes: Sequence[Node]) -> list[list[Any]]:
    """What each name means to `--where`, and where a result is meant. The page's filter only looks
    names up here, so it can't read one differently. Those of runs outside the report stay out."""
    catalog, held = scope.catalogs[lineage], set(FACTS)
    for member in {each for node in nodes for each in node.chain}:
        held.update(member.run.params)
        for result in member.results:
            held.add(result.name)
            held.update(result.at)
    names = []
    for name in dict.fromkeys(["tag", "notes", *catalog.names()]):
        known = catalog.bare[name][0] if name in catalog.bare else catalog.qualified.get(name)
        if known is None or known.name in held:
            as_result = partial(catalog.find, name, "--where", "result")
            names.append(
                [name, _meaning(partial(scope.column, lineage, name)), _meaning(as_result)]
            )
    return names


def _meaning(find: partial[Column | None]) -> Any:
    """A column, None for a name that picks no run, or the words that refuse it."""
    try:
        column = find()
    except Ambiguous as error:
        return str(error).replace("--where ", "")
    return column and _column(column)


def _column(column: Column) -> dict[str, Any]:
    return {"kind": column.kind, "name": column.name, "depth": column.depth}


def _run(node: Node, lineage: int) -> dict[str, Any]:
    run = node.run
    facts = {name: fact(node) for name, fact in FACTS.items()}
    # As `--where` has them: a run matches by any one of its sweeps, tags, notes or data's names.
    several = {"sweep": run.sweeps, "tags": run.tags, "note": [note.text for note in node.notes]}
    several["data"] = list(node.data_names)
    for name, values in several.items():
        if values or name in ("tags", "note"):
            facts[name] = tuple(values)
    return {
        "lineage": lineage,
        "facts": spelt(facts),
        "params": spelt(run.params),
        "results": [[r.name, placed("", r.at), spelt(r.at), repr(r.value)] for r in node.results],
        "data": node.data_label,
        "trained": not run.imported,
    }


def spelt(values: Mapping[str, Any]) -> dict[str, Any]:
    """A number goes as Python spells it, in {"n": ...}: JavaScript's JSON would round a 20-digit
    seed, and has no NaN. Missing values are left out."""
    found: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, bool | int | float):
            found[name] = {"n": str(value)}
        elif value is not None:
            found[name] = hashable(value)
    return found
