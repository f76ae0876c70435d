"""Runs as one wide table, with the columns that they inherit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from labbook.formats import Table
from labbook.grouping import grouped
from labbook.query.columns import FACTS, MAIN_FACTS, Names, Row, listed, order_all, placed
from labbook.query.metric_lookup import owners
from labbook.query.selection import Filter, Scope, lineages_of, select
from labbook.query.snapshot import Lineage, Node, Snapshot, collector_paused

Grid = dict[str, list[Any]]
"""Columns by name. None is a missing value, which NaN is not."""


def frame(
    snapshot: Snapshot, metric: Names = None, where: str | None = None, sweep: Names = None
) -> Grid:
    """One row for each run, or with `metric`, for each run and coordinates of those results."""
    with collector_paused():
        if names := listed(metric):
            return _long(snapshot, names, where, sweep)
        return wide(select(snapshot, where, sweep))


def as_table(grid: Grid) -> Table:
    return Table(list(grid), list(zip(*grid.values(), strict=True)))


def wide(nodes: Sequence[Node], placed_results: bool = True) -> Grid:
    """Facts, own columns under their bare names, and ancestors' columns as `vit.wd`.

    A column that exists is filled for every run for which its name resolves.
    """
    everyone = list(dict.fromkeys(each for node in nodes for each in node.chain))
    own: dict[Lineage, Grid] = {}
    place: dict[Node, int] = {}
    for lineage, members in by_lineage(everyone).items():
        own[lineage] = own_columns(members, placed_results)
        place |= {node: index for index, node in enumerate(members)}
    lineages = lineages_of(nodes)
    ancestors = list(dict.fromkeys(level for each in lineages for level in each.chain[:-1]))
    bare = dict.fromkeys(name for lineage in lineages for name in own[lineage])
    names = [_free(name) for name in bare]
    names += [f"{a.backend}.{name}" for a in ancestors for name in own[a]]
    grid: Grid = {name: list(map(fact, nodes)) for name, fact in MAIN_FACTS.items()}
    grid |= {name: [None] * len(nodes) for name in names}
    for lineage in lineages:
        targets = [i for i, node in enumerate(nodes) if node.lineage is lineage]
        for level in lineage.chain:
            sources = [place[nodes[i].chain[level.depth]] for i in targets]
            for name, values in own[level].items():
                holders = [each for each in lineage.chain if name in own[each]]
                labels = [f"{level.backend}.{name}"]
                if level is lineage or holders == [level]:
                    labels.append(_free(name))
                for cells in (grid[label] for label in labels if label in grid):
                    for target, source in zip(targets, sources, strict=True):
                        cells[target] = values[source]
    for name, fact in FACTS.items():
        if name not in MAIN_FACTS:
            grid[f"run.{name}" if name in grid else name] = list(map(fact, nodes))
    return grid


def _free(name: str) -> str:
    """An imported parameter may be called `status`, which every run has already."""
    return f"param.{name}" if name in MAIN_FACTS else name


def by_lineage(nodes: Sequence[Node]) -> dict[Lineage, list[Node]]:
    return grouped(nodes, lambda node: node.lineage)


def own_columns(nodes: Sequence[Node], placed_results: bool = True) -> Grid:
    """The parameters and results of runs of one lineage, without those of their ancestors."""
    return own_params(nodes) | own_results(nodes, placed_results)


def own_params(nodes: Sequence[Node]) -> Grid:
    configs = [node.run.params for node in nodes]
    names = sorted(set[str]().union(*configs) - {"data"})
    return {name: [config.get(name) for config in configs] for name in names}


def own_results(nodes: Sequence[Node], placed_results: bool = True) -> Grid:
    """A result with coordinates takes one column for each, such as `residual_norm[layer=3]`."""
    found: dict[tuple[str, int], list[Any]] = {}
    places = {}
    for index, node in enumerate(nodes):
        for name, at, value, _ in node.results:
            if placed_results or not at:
                if (key := (name, id(at))) not in found:
                    found[key], places[key] = [None] * len(nodes), at
                found[key][index] = value
    taken = {*nodes[0].lineage.params, *MAIN_FACTS}
    return {
        placed(f"result.{key[0]}" if key[0] in taken else key[0], places[key]): found[key]
        for key in sorted(found, key=lambda key: (key[0], order_all(places[key].values())))
    }


def _long(snapshot: Snapshot, names: list[str], where: str | None, sweep: Names) -> Grid:
    found = {name: owners(snapshot, name) for name in names}
    lineages = {lineage for each in found.values() for lineage in each}
    scope = Scope(lineages, "--metric")
    condition = Filter(where, Scope(lineages, "--where"))
    rows: list[Row] = []
    for node in select(snapshot, sweep=sweep):
        own = [each[node.lineage] for each in found.values() if node.lineage in each]
        places = {tuple(r.at.items()): r for column in own for r in column.spread(Row(node))}
        if len(places) > 1:
            places.pop((), None)  # results without coordinates are repeated on every row
        ordered = sorted(places.values(), key=lambda row: order_all(row.at.values()))
        rows += filter(condition.verdict, ordered)
    nodes = list(dict.fromkeys(row.node for row in rows))
    position = {node: index for index, node in enumerate(nodes)}
    grid = {
        name: [values[position[row.node]] for row in rows]
        for name, values in wide(nodes, placed_results=False).items()
    }
    for key in sorted({key for row in rows for key in row.at}):
        grid[f"at.{key}" if key in grid else key] = [row.at.get(key) for row in rows]
    for name in names:
        read = {each: scope.catalogs[each].find(name, "--metric", "result") for each in lineages}
        grid[name] = [c.value(row) if (c := read[row.node.lineage]) else None for row in rows]
    return grid
