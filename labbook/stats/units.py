"""From runs to samples: which rows count, what tells samples apart, and what is one unit."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from labbook.errors import UsageError, unknown
from labbook.grouping import grouped
from labbook.query import metric_lookup
from labbook.query.columns import LAYER, Catalog, Column, Names, Row, listed
from labbook.query.selection import Filter, Scope
from labbook.query.snapshot import Lineage, Node, Snapshot
from labbook.registry.records import Status

SEED = re.compile(r"(.*[\W_])?seed|random_state", re.IGNORECASE)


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


class Exclusion(NamedTuple):
    row: Row
    reason: str


@dataclass
class Rows:
    """The rows that count, and those that would but for some reason."""

    kept: list[Row] = field(default_factory=list)
    left_out: list[Exclusion] = field(default_factory=list)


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

    def columns(self, names: Names, option: str) -> list[Column]:
        """Those of the named columns that this lineage has."""
        return [
            c for name in listed(names) if (c := metric_lookup.find(self.catalog, name, option))
        ]

    def backend(self, depth: int) -> str:
        return self.lineage.chain[depth].backend

    def rows(self, needed: Sequence[Column]) -> Rows:
        """One row for each run and coordinates of the results among `needed`."""
        found = Rows()
        newest: dict[str, Node] = {}
        for node in reversed(self._nodes()):
            rows = [Row(node)]
            for column in needed:
                rows = [each for row in rows for each in column.spread(row)]
            for row in reversed(rows):
                if (verdict := self.condition.verdict(row)) is False:
                    continue
                reason = _flaw(row, needed)
                if reason is None and verdict is None:
                    reason = "--where needs a value that is missing or NaN"
                if node.run.identity in newest and newest[node.run.identity] is not node:
                    reason = reason or "repeated by a newer run"
                if reason:
                    found.left_out.append(Exclusion(row, reason))
                else:
                    found.kept.append(row)
                    newest[node.run.identity] = node
        return Rows(found.kept[::-1], found.left_out[::-1])

    def childless(self, rows: Sequence[Row], unit: int, sweeps: Names = None) -> list[Exclusion]:
        """The parents without a run of this lineage, in these sweeps or in one that has all the
        rows' parents. If more diverged at one level, the rest are no fair sample."""
        if self.lineage.depth == 0:
            return []
        sweeps = listed(sweeps)
        if rows and unit < self.lineage.depth:
            homes = self.snapshot.sweeps_by_identity
            sweeps += set.intersection(*(homes[unit_of(row, -2)] for row in rows))
        fertile = {node.chain[-2].run.identity for node in self.lineage.nodes}
        found = []
        for parent in self.lineage.chain[-2].nodes:
            run = parent.run
            if run.identity not in fertile and any(name in sweeps for name in run.sweeps):
                blank = replace(run, backend=self.lineage.backend, params={}, parent_id=run.id)
                if self.condition.verdict(Row(Node(blank, (), self.lineage, parent))) is not False:
                    why = f"has no {blank.backend}" if run.status == Status.DONE else run.status
                    found.append(Exclusion(Row(parent), f"{run.backend} {why}"))
        return found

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

    def unit(self, rows: Sequence[Row], owner: int, climb: bool) -> int:
        """The depth of the unit: `owner`, or if `climb`, its first ancestor of which there are
        several. Children of one parent are independent only if it is the only parent."""
        backends = [level.backend for level in self.lineage.chain]
        if (wanted := self.options.unit) is not None:
            if wanted not in backends:
                raise unknown(f"backend in the lineage of {backends[-1]} called", wanted, backends)
            if backends.index(wanted) > owner:
                raise UsageError(
                    f"The {wanted} runs on one {backends[owner]} share its columns, so they are "
                    f"one sample of them. Use --unit {backends[owner]}, or leave --unit out."
                )
            return backends.index(wanted)
        several = (d for d in range(owner) if len({unit_of(row, d) for row in rows}) > 1)
        return next(several, owner) if climb else owner

    def settings(self, depths: Iterable[int]) -> list[Column]:
        """The parameters that could tell rows apart, and the layer."""
        return [
            self.catalog.labelled(Column("param", name, depth))
            for depth in depths
            for name in self.lineage.chain[depth].params
            if name == LAYER or name in self.lineage.chain[depth].varying
        ]

    def strata(self, rows: Sequence[Row], unit: int, given: Collection[Column]) -> list[Column]:
        """The columns, other than those `given`, whose values must not be mixed in one sample:
        data, layer and coordinates, and where they vary, versions and settings below the unit."""
        depths = range(self.lineage.depth + 1)
        layers = [column for column in self.settings(depths) if column.name == LAYER]
        coordinates = [
            self.catalog.labelled(Column("coordinate", name, self.lineage.depth))
            for name in sorted({name for row in rows for name in row.at})
            if not (name == LAYER and any(_same(column, rows) for column in layers))
        ]
        versions = [self.catalog.labelled(Column("fact", "version", depth)) for depth in depths]
        below = [c for c in self.varying(rows, depths[unit + 1 :]) if not _private(c, rows, unit)]
        default = [metric_lookup.data_set(self.lineage), *layers, *coordinates]
        default += [c for c in versions if varies(c, rows)] + below
        wanted = [column for column in default if column not in self.over] + self.per
        return [column for column in dict.fromkeys(wanted) if column not in given]

    def incidental(self, strata: Iterable[Column]) -> list[str]:
        """The labels of the strata that are settings, and that nobody asked for."""
        return [
            c.label for c in strata if c.kind == "param" and c.name != LAYER and c not in self.per
        ]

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
    condition = Filter(options.where, Scope(lineages, "--where"))
    return [Population(snapshot, lineage, options, condition) for lineage in lineages]


def _flaw(row: Row, needed: Sequence[Column]) -> str | None:
    if row.node.run.status != Status.DONE:
        return row.node.run.status
    for column in needed:
        value = column.value(row)
        if value != value:
            record = column.record(row) if column.kind == "result" else None
            why = f" ({record.reason})" if record and record.reason else ""
            return f"{column.label} is NaN{why}"
        if value is None and not _set_to_none(column, row):
            return f"no {column.label}"
    return None


def _set_to_none(column: Column, row: Row) -> bool:
    """`pretrained = None` is a level like any other; a parameter that a run lacks is not."""
    return column.kind == "param" and column.name in row.node.chain[column.depth].run.params


def _same(layer: Column, rows: Sequence[Row]) -> bool:
    return all(layer.value(row) == row.at.get(LAYER) for row in rows)


def _private(column: Column, rows: Sequence[Row], unit: int) -> bool:
    """Whether no two of several units share a value, as with random draws: splitting by such a
    setting would leave nothing to compare."""
    pairs = {(column.value(row), unit_of(row, unit)) for row in rows}
    return len({owner for _, owner in pairs}) > 1 and len(pairs) == len({v for v, _ in pairs})


def unit_of(row: Row, depth: int) -> str:
    """Repeats of a parent are one unit, whichever of them a child was trained on."""
    return row.node.chain[depth].run.identity


def varies(column: Column, rows: Sequence[Row]) -> bool:
    first = column.value(rows[0]) if rows else None
    return any((value := column.value(row)) is not first and value != first for row in rows)


def is_seed(name: str) -> bool:
    return SEED.fullmatch(name) is not None


def is_label(column: Column, rows: Sequence[Row]) -> bool:
    """Whether a parameter only names runs: a seed or a text, different on each of four or more."""
    if column.name == rows[0].node.chain[column.depth].run.backend:  # an imported unit's name
        return True
    if not (is_seed(column.name) or isinstance(column.value(rows[0]), str)):
        return False
    values = {unit_of(row, column.depth): column.value(row) for row in rows}
    return len(set(values.values())) == len(values) >= 4


def split(rows: Iterable[Row], columns: Sequence[Column]) -> dict[tuple[Any, ...], list[Row]]:
    return grouped(rows, lambda row: tuple([column.value(row) for column in columns]))


def unit_means(rows: Iterable[Row], unit: int, value: Callable[[Row], float]) -> dict[str, float]:
    """One number for each unit: the mean over its rows."""
    members = grouped(rows, lambda row: unit_of(row, unit))
    return {key: mean([value(row) for row in each]) for key, each in members.items()}


def mean(values: Sequence[float]) -> float:
    """Rounded to 15 digits, so that arithmetic noise can't break a tie."""
    if min(values) == max(values):
        return values[0]
    if not all(map(math.isfinite, values)):
        return sum(values)
    return float(f"{math.fsum(value / len(values) for value in values):.15g}")


def run_ids(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(row.node.run.id for row in rows))


def by_reason(left_out: Iterable[Exclusion]) -> dict[str, list[str]]:
    """Run ids under each reason."""
    reasons = grouped(left_out, lambda each: each.reason)
    return {reason: run_ids(each.row for each in rows) for reason, rows in reasons.items()}
