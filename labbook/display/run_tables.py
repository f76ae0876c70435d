"""The tables of `labbook ls`: one for each lineage, with only what tells its runs apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from labbook.display import listing
from labbook.formats import (
    GAP,
    Table,
    counted,
    display_width,
    join_words,
    padded_columns,
    unrounded,
)
from labbook.plugins import by_importance
from labbook.query import frame
from labbook.query.columns import MAIN_FACTS, Names, listed
from labbook.query.selection import values_of
from labbook.query.snapshot import Node
from labbook.registry.records import Status
from labbook.stats.units import is_seed

MANY_QUEUED = 10
LONG_LABEL = 40


def tables(
    nodes: Sequence[Node], sort: Names = None, width: int | None = None, limit: int | None = None
) -> list[Table]:
    """With a `width`, the columns that don't fit are named in a note, and a long queue is counted
    there. Titles and the choice of columns are of all the runs, whichever rows are shown."""
    names = [name.removeprefix("-") for name in listed(sort)]
    sorted_by = {
        name: dict(zip(nodes, values_of(nodes, name, "--sort"), strict=True)) for name in names
    }
    queued = {node for node in nodes if node.run.status == Status.QUEUED}
    folded = queued if width and not limit and MANY_QUEUED < len(queued) < len(nodes) else set()
    shown = set(nodes[:limit]) - folded
    found = []
    for members in frame.by_lineage(nodes).values():
        table = _table(members, {n: [v[m] for m in members] for n, v in sorted_by.items()}, width)
        table.rows = [row for row, node in zip(table.rows, members, strict=True) if node in shown]
        if not table.rows:
            table = Table([], [], table.title)
        if count := len(folded.intersection(members)):
            note = f"Not shown: {counted(count, 'queued run')}. Add --where 'status = queued'."
            table.notes = [note, *table.notes]
        found.append(table)
    return found


def _table(nodes: Sequence[Node], sorted_by: frame.Grid, width: int | None) -> Table:
    facts: frame.Grid = {
        "id": [node.run.id for node in nodes],
        "status": [node.run.status for node in nodes],
        "data": [node.data_label or None for node in nodes],
        **{name: list(map(MAIN_FACTS[name], nodes)) for name in ("sweep", "parent")},
    }
    common = {
        name: facts.pop(name)[0]
        for name in ("data", "sweep", "parent")
        if len(set(facts[name])) == 1
    }
    params = {n: list(map(unrounded, v)) for n, v in listing.varying_params(nodes).items()}
    results = frame.own_results(nodes, placed_results=False)
    results = {n: results[n] for n in by_importance(nodes[0].run.backend, results)}
    sorted_by = {n: v for n, v in sorted_by.items() if any(each is not None for each in v)}
    labels = listing.label_columns(nodes)
    names = {name: values for name, values in labels.items() if name.endswith("name")}
    if width is not None:
        labels = {name: list(map(_shortened, values)) for name, values in labels.items()}
    grid = {"id": facts["id"]} | names | facts | params | results | labels
    grid |= {name: values for name, values in sorted_by.items() if name not in grid}
    lineage = nodes[0].lineage
    notes = []
    if width is not None:
        settings = sorted(params, key=is_seed)
        first: list[str] = [name for name in ("id", "status", "data") if name in facts]
        first += [*sorted_by, *list(results)[:1]]
        shown = _fitting(grid, [*first, *names, *settings, *labels, *results, *facts], width)
        if hidden := [name for name in grid if name not in shown]:
            notes.append(f"No room for {join_words(hidden, 8)}. Choose with --columns a,b.")
        grid = {name: values for name, values in grid.items() if name in shown}
    placed = {record.name for node in nodes for record in node.results if record.at}
    if placed:
        notes.append(f"With coordinates, in `labbook show RUN`: {join_words(sorted(placed), 8)}.")
    title = counted(len(nodes), f"{lineage.backend} run")
    if len(statuses := Counter(node.run.status for node in nodes)) > 1:
        title += f" ({', '.join(f'{count} {status}' for status, count in statuses.items())})"
    title += "".join(f", {name} = {value}" for name, value in common.items() if value is not None)
    return Table(list(grid), list(zip(*grid.values(), strict=True)), title, notes)


def _shortened(text: str | None) -> str | None:
    """`show` has the whole of a long note."""
    return text if text is None or len(text) <= LONG_LABEL else f"{text[: LONG_LABEL - 1]}…"


def _fitting(grid: frame.Grid, wanted: Sequence[str], width: int) -> set[str]:
    """The columns that fit, taken in the order wanted."""
    padded = padded_columns(frame.as_table(grid))
    widths = {name: display_width(lines[0]) for name, lines in zip(grid, padded, strict=True)}
    shown, room = set(), width + len(GAP)
    for name in dict.fromkeys(wanted):
        if name == "id" or widths[name] + len(GAP) <= room:
            shown.add(name)
            room -= widths[name] + len(GAP)
    return shown
