"""Which runs count in a question, which are repeats, and which settings vary among them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from labbook import plugins
from labbook.query import metric_lookup
from labbook.query.columns import LAYER, Catalog, Column, Names, Row, listed, varies
from labbook.query.selection import Filter, Scope
from labbook.query.snapshot import Lineage, Node, Snapshot
from labbook.registry.records import Status
from labbook.stats.exclusions import Exclusion
from labbook.stats.units import is_label, is_seed

DROPPED_OUT = (Status.DIVERGED, Status.FAILED, Status.INTERRUPTED, Status.LOST)
"""People stop the runs that look bad, so those are no more a chance few than the others."""


@dataclass(frozen=True)
class Options:
    """Which runs enter an analysis, and how they are grouped."""

    where: str | None = None
    sweep: Names = None
    """Keeps these sweeps' runs, with their ancestors and descendants."""
    per: Names = None
    """Columns to split by, beyond the default ones."""
    over: Names = None
    """Columns to average over, in place of splitting by them."""
    unit: str | None = None
    """The backend whose runs count as independent."""


class Population:
    """The runs of one lineage under some options."""

    def __init__(
        self, snapshot: Snapshot, lineage: Lineage, options: Options, condition: Filter
    ) -> None:
        self.snapshot = snapshot
        self.lineage = lineage
        self.options = options
        self.condition = condition
        self.catalog = condition.scope.catalogs[lineage]
        self.per = self.columns(options.per, "--per")
        self.over = self.columns(options.over, "--over")
        self.depths = range(lineage.depth + 1)
        self._seeds: dict[int, list[Column]] = {}
        self._follows: dict[int, Mapping[str, str]] = {}

    def columns(self, names: Names, option: str) -> list[Column]:
        """Those of the named columns that this lineage has."""
        found = (metric_lookup.find(self.catalog, name, option) for name in listed(names))
        return [column for column in found if column]

    def backend(self, depth: int) -> str:
        return self.lineage.chain[depth].backend

    def rows(self, needed: Sequence[Column] = ()) -> tuple[list[Row], list[Exclusion]]:
        """A row for each run and coordinates of the results among `needed`: those that count,
        and the others. Of runs with one identity, only the newest that is whole counts."""
        kept, excluded = [], []
        newest: dict[str, Node] = {}
        for node in reversed(self._nodes()):
            rows = [Row(node)]
            for column in needed:
                rows = [each for row in rows for each in column.spread(row)]
            for row in reversed(rows):
                verdict = self.condition.verdict(row)
                if verdict is False:
                    continue
                if flaw := _flaw(row, needed):
                    excluded.append(flaw)
                elif verdict is None:
                    excluded.append(Exclusion(row, "--where needs a value that is missing or NaN"))
                elif newest.setdefault(node.run.identity, node) is not node:
                    excluded.append(Exclusion(row, "repeated by a newer run"))
                else:
                    kept.append(row)
        survivors_only = self.condition.asks_for("status", Status.DONE)
        for index, each in enumerate(excluded):
            if each.dropout and (survivors_only or each.row.node.run.identity in newest):
                excluded[index] = each._replace(dropout=False)
        return kept[::-1], excluded[::-1]

    def childless(self, rows: Sequence[Row], unit: int, sweeps: Names = None) -> list[Exclusion]:
        """The parents without a run of this lineage, in these sweeps or in one that has all the
        rows' parents. If more diverged at one level, the rest are no fair sample."""
        if self.lineage.depth == 0:
            return []
        sweeps = listed(sweeps)
        if rows and unit < self.lineage.depth:
            parents = {row.node.chain[-2] for row in rows}
            sweeps += set.intersection(*(self.snapshot.sweeps_of(each.run) for each in parents))
        found = []
        for parent in self._without_children:
            run = parent.run
            if not any(name in sweeps for name in run.sweeps):
                continue
            child = replace(run, backend=self.lineage.backend, params={}, parent_id=run.id)
            if self.condition.verdict(Row(Node(child, (), self.lineage, parent))) is not False:
                why = f"has no {child.backend}" if run.status == Status.DONE else run.status
                found.append(
                    Exclusion(Row(parent), f"{run.backend} {why}", run.status in DROPPED_OUT)
                )
        return found

    @cached_property
    def _without_children(self) -> list[Node]:
        parents = {node.chain[-2].run.identity for node in self.lineage.nodes}
        return [node for node in self.lineage.chain[-2].nodes if node.run.identity not in parents]

    def _nodes(self) -> list[Node]:
        nodes = sorted(self.lineage.nodes, key=lambda node: node.run.created)
        if not (sweeps := listed(self.options.sweep)):
            return nodes
        members = [self.snapshot.nodes[run_id] for run_id in self.snapshot.members(sweeps)]
        named = {node.run.identity for node in members}
        above = {each.run.identity for node in members for each in node.chain}
        return [
            node
            for node in nodes
            if node.run.identity in above or any(n.run.identity in named for n in node.chain)
        ]

    def settings(self, depths: Iterable[int]) -> list[Column]:
        """The parameters that could tell rows apart, the layer, and the code if it has changed."""
        return [column for depth in depths for column in self._settings[depth]]

    @cached_property
    def _settings(self) -> list[list[Column]]:
        found = []
        for level in self.lineage.chain:
            names = [name for name in level.params if name == LAYER or name in level.varying]
            columns = [Column("param", name, level.depth) for name in names]
            if level.code_varies:
                columns.append(Column("fact", "code", level.depth))
            found.append([self.catalog.labelled(column) for column in columns])
        return found

    def seeds(self, depth: int) -> list[Column]:
        if depth not in self._seeds:
            names = filter(is_seed, self.lineage.chain[depth].params)
            self._seeds[depth] = [self.catalog.labelled(Column("param", n, depth)) for n in names]
        return self._seeds[depth]

    def follows(self, column: Column) -> str | None:
        """The setting from which the backend fills this one in, if it does."""
        if column.depth not in self._follows:
            self._follows[column.depth] = plugins.declared(self.backend(column.depth)).follows
        return self._follows[column.depth].get(column.name)

    def varying(self, rows: Sequence[Row], depths: Iterable[int]) -> list[Column]:
        """The settings that differ among the rows, without seeds and labels."""
        return [
            column
            for column in self.settings(depths)
            if varies(column, rows) and not is_seed(column.name) and not is_label(column, rows)
        ]


def populations(
    snapshot: Snapshot, lineages: Collection[Lineage], options: Options, names: Names = None
) -> list[Population]:
    """One for each lineage, once every name is known to mean something in one of them."""
    catalogs = [Catalog(lineage) for lineage in lineages]
    snapshot.members(listed(options.sweep))
    for option, given in (("--by", names), ("--per", options.per), ("--over", options.over)):
        for name in listed(given):
            if not any(metric_lookup.find(catalog, name, option) for catalog in catalogs):
                raise metric_lookup.out_of_reach(snapshot, name, list(lineages))
    condition = Filter(options.where, Scope(lineages, "--where"), snapshot.sweeps_of)
    return [Population(snapshot, lineage, options, condition) for lineage in lineages]


def _flaw(row: Row, needed: Sequence[Column]) -> Exclusion | None:
    if row.node.run.status != Status.DONE:
        return Exclusion(row, row.node.run.status, row.node.run.status in DROPPED_OUT)
    for column in needed:
        value = column.value(row)
        if value != value:
            record = column.record(row) if column.kind == "result" else None
            why = f" ({record.reason})" if record and record.reason else ""
            return Exclusion(row, f"{column.label} is NaN{why}", column.measured)
        if value is None and not _set_to_none(column, row):
            # Most programs write NaN into a table as an empty cell.
            blank = column.kind == "result" and row.node.run.imported
            return Exclusion(row, f"no {column.label}", blank)
    return None


def _set_to_none(column: Column, row: Row) -> bool:
    """`pretrained = None` is a level like any other; a parameter that a run lacks is not."""
    return column.kind == "param" and column.name in row.node.chain[column.depth].run.params
