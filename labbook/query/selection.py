"""Choosing runs by --where and --sweep, and putting them in order. None of this needs pandas."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any

from labbook.errors import UsageError, unknown
from labbook.query import columns
from labbook.query.columns import Ambiguous, Catalog, Column, Names, Row, absent, listed, order
from labbook.query.snapshot import Lineage, Node, Snapshot
from labbook.query.where import Comparison, Verdict, parse
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.registry.records import RunRecord, Status


class Scope:
    """Names as they apply to runs of several lineages: each lineage reads a name for itself."""

    def __init__(self, lineages: Iterable[Lineage], option: str) -> None:
        self.catalogs = {lineage: Catalog(lineage) for lineage in lineages}
        self.option = option
        self.column = cache(self._column)

    def require(self, name: str) -> None:
        """Raise if no lineage has the name. One that is ambiguous is refused only when read."""
        if not any(catalog.has(name) for catalog in self.catalogs.values()):
            raise columns.no_such_column(name, self.catalogs.values())

    def _column(self, lineage: Lineage, name: str) -> Column | None:
        return self.catalogs[lineage].find(name, self.option)


class RunScope(Scope):
    """For choosing whole runs: `layer = 10` picks SAEs, not each ViT with a result there."""

    def _column(self, lineage: Lineage, name: str) -> Column | None:
        column = super()._column(lineage, name)
        if column and column.kind == "coordinate" and column.label == column.name:
            return None if any(column.name in other.params for other in self.catalogs) else column
        return column


class Filter:
    """A --where condition, checked against the runs that it will judge."""

    def __init__(
        self,
        where: str | None,
        scope: Scope,
        sweeps_of: Callable[[RunRecord], Iterable[str]] = attrgetter("sweeps"),
    ) -> None:
        self.scope = scope
        self.sweeps_of = sweeps_of
        self.condition = parse(where) if where is not None else None
        self.comparisons = list(self.condition.comparisons()) if self.condition else []
        self.names = list(dict.fromkeys(each.name for each in self.comparisons))
        if scope.catalogs:
            for name in self.names:
                scope.require(name)
        for comparison in self.comparisons:
            self._check_types(comparison)
            self._check_status(comparison)
        self._columns = cache(self._unambiguous)

    def verdict(self, row: Row) -> Verdict:
        """Where the condition names coordinates that the row leaves open, any of them will do."""
        if self.condition is None:
            return True
        verdicts = {self.condition.holds(partial(self._value, each)) for each in self._spread(row)}
        if True in verdicts:
            return True
        return None if None in verdicts else False

    def asks_for(self, name: str, text: str) -> bool:
        """Whether it has a comparison such as `status = done`."""
        return any(each.name == name and each.texts == {text} for each in self.comparisons)

    def _value(self, row: Row, name: str) -> Any:
        column = self.scope.column(row.node.lineage, name)
        if column and (column.kind, column.name) == ("fact", "sweep"):
            return tuple(self.sweeps_of(row.node.chain[column.depth].run)) or None
        if column and (column.kind, column.name) == ("fact", "tags"):
            return tuple(row.node.chain[column.depth].run.tags)
        if column and (column.kind, column.name) == ("fact", "note"):
            return tuple(note.text for note in row.node.chain[column.depth].notes)
        if column and (column.kind, column.name) == ("fact", "data"):
            return row.node.chain[column.depth].data_names or column.value(row)
        return column.value(row) if column else None

    def _spread(self, row: Row) -> list[Row]:
        named = self._columns(row.node.lineage)
        wanted = {column.name for column in named if column.kind == "coordinate"} - row.at.keys()
        rows = [row]
        for column in named:
            if column.kind == "result" and (wanted or column.record(row) is None):
                rows = [each for before in rows for each in column.spread(before)]
        if wanted and rows == [row] and not row.at:
            rows = [Row(row.node, r.at) for r in row.node.results if wanted & r.at.keys()] or rows
        return rows

    def _unambiguous(self, lineage: Lineage) -> list[Column]:
        return [column for name in self.names if (column := self._lenient(lineage, name))]

    def _lenient(self, lineage: Lineage, name: str) -> Column | None:
        try:
            return self.scope.column(lineage, name)
        except Ambiguous:
            return None

    def _check_types(self, comparison: Comparison) -> None:
        """`wd > lr` and `wd = O.1` would match nothing, in silence."""
        words = [token.text for token in comparison.operands if token.number is None]
        if not words:
            return
        kinds: set[type] = set()
        for lineage in self.scope.catalogs:
            if column := self._lenient(lineage, comparison.name):
                rows = (Row(node) for node in lineage.nodes)
                kinds |= {float} if column.measured else {type(column.value(r)) for r in rows}
        if kinds & {int, float, bool} and str not in kinds:
            raise UsageError(
                f'"{comparison.name}" holds {"true or false" if bool in kinds else "numbers"}, '
                f'so --where can\'t compare it with "{words[0]}". '
                f'Give such a value, or write "{comparison.name} is missing".'
            )

    def _check_status(self, comparison: Comparison) -> None:
        """Any other text may be one that a later run will have."""
        named = (self._lenient(lineage, comparison.name) for lineage in self.scope.catalogs)
        is_status = any(c and (c.kind, c.name) == ("fact", "status") for c in named)
        if is_status and (wrong := comparison.texts.difference(Status)):
            raise unknown("status", min(wrong), Status)

    def doubts(self) -> list[str]:
        """A hint for each text that the condition looks for and no run has."""
        found = []
        for comparison in (each for each in self.comparisons if each.symbol == "in"):
            texts: set[str] = set()
            for lineage in self.scope.catalogs:
                if self._lenient(lineage, comparison.name):
                    for value in (self._value(Row(n), comparison.name) for n in lineage.nodes):
                        values = value if isinstance(value, tuple) else [value]
                        texts.update(each for each in values if isinstance(each, str))
            if texts and texts.isdisjoint(comparison.texts):
                what = f"run with {comparison.name} ="
                found.append(str(unknown(what, comparison.operands[0].text, texts)))
        return found


def select(snapshot: Snapshot, where: str | None = None, sweep: Names = None) -> list[Node]:
    """The runs, of any status, that are in one of the sweeps and meet the condition."""
    nodes = list(snapshot.nodes.values())
    if sweeps := listed(sweep):
        members = snapshot.members(sweeps)
        nodes = [node for node in nodes if node.run.id in members]
    if where is None:
        return nodes
    condition = Filter(where, RunScope(lineages_of(nodes), "--where"))
    return [node for node in nodes if condition.verdict(Row(node))]


def why_none(snapshot: Snapshot, where: str | None) -> str:
    """What to say when `select` gave nothing."""
    if not snapshot.nodes:
        return "The lab book has no runs yet."
    doubts = Filter(where, RunScope(snapshot.lineages, "--where")).doubts()
    return " ".join(["No run matches.", *doubts[:3]])


def find_target(book: Database, target: str | None, sweep: Names) -> tuple[str | None, list[str]]:
    """The run that `target` names, or else the sweeps with the one that it names."""
    if target is None:
        return None, listed(sweep)
    with book.read() as db:
        if target in queries.sweeps(db):
            return None, [target, *listed(sweep)]
        return queries.find_runs(db, target)[0], listed(sweep)


def lineages_of(nodes: Iterable[Node]) -> list[Lineage]:
    return list(dict.fromkeys(node.lineage for node in nodes))


def values_of(nodes: Sequence[Node], name: str, option: str) -> list[Any]:
    """One value for each run."""
    scope = RunScope(lineages_of(nodes), option)
    if nodes:
        scope.require(name)
    values = []
    for node in nodes:
        column, row = scope.column(node.lineage, name), Row(node)
        values.append(column.value(row) if column else None)
        if column and values[-1] is None and (at := column.spread(row)[0].at):
            example = columns.placed(name, at)
            raise UsageError(f"{name} has several values in a run. Pick one: {option} '{example}'.")
        if column and column.kind == "coordinate":
            raise UsageError(f"{name} is a coordinate of results, so {option} can't use it.")
    return values


def sort(nodes: Sequence[Node], by: Names) -> list[Node]:
    """Order by columns; "-name" descends. NaN and missing values come last either way."""
    nodes = list(nodes)
    for name in reversed(listed(by)):
        pairs = list(zip(values_of(nodes, name.removeprefix("-"), "--sort"), nodes, strict=True))
        pairs.sort(key=lambda pair: order(pair[0]), reverse=name.startswith("-"))
        pairs.sort(key=lambda pair: order(pair[0])[0] if absent(pair[0]) else 0)
        nodes = [node for _, node in pairs]
    return nodes
