"""What a name means for a lineage of runs, and its value in a row."""

from __future__ import annotations

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from labbook.errors import UnknownName, UsageError, unknown
from labbook.formats import exact, join_words
from labbook.grouping import grouped
from labbook.query.snapshot import At, Lineage, Node
from labbook.registry.records import ResultRecord, canonical

LAYER = "layer"
Names = str | Sequence[str] | None
"""Column or sweep names: a list, or one string with commas."""


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


MAIN_FACTS: dict[str, Callable[[Node], Any]] = {
    "id": attrgetter("run.id"),
    "backend": attrgetter("run.backend"),
    "status": attrgetter("run.status"),
    "parent": attrgetter("run.parent_id"),
    "sweep": lambda node: ",".join(sorted(node.run.sweeps)) or None,
    "data": attrgetter("data"),
    "synthetic": attrgetter("run.synthetic"),
}
"""Columns of every run. Their bare names always mean these."""
COSTS = ("wall_seconds", "cpu_seconds", "peak_memory", "energy_kwh", "co2e_kg")
LABELS: dict[str, Callable[[Node], Any]] = {
    "name": attrgetter("run.name"),
    "tags": lambda node: ",".join(sorted(node.run.tags)) or None,
    "note": lambda node: " / ".join(note.text for note in node.notes) or None,
}
"""What the user has put on a run. No test goes by these unless it is asked to."""
FACTS: dict[str, Callable[[Node], Any]] = {
    **MAIN_FACTS,
    **LABELS,
    "created": lambda node: _moment(node.run.created),
    "finished": lambda node: _moment(node.run.finished),
    **{name: attrgetter(f"run.{name}") for name in ("version", "progress", *COSTS, "energy_kind")},
    "code": attrgetter("run.code"),
}
"""Beyond the main ones, a fact gives its bare name up to a parameter or result."""


class Row(NamedTuple):
    """A run at some coordinates."""

    node: Node
    at: At = MappingProxyType({})


@dataclass(frozen=True)
class Column:
    kind: Literal["fact", "data_set", "param", "result", "coordinate"]
    name: str
    depth: int
    """Which run of a row's chain owns the column; 0 is the first ancestor."""
    pinned: tuple[tuple[str, Any], ...] | None = None
    """The coordinates in a name such as `residual_norm[layer=3]`."""
    label: str = field(default="", compare=False)

    @property
    def measured(self) -> bool:
        """Whether it is an outcome of training, as opposed to something that was set."""
        return self.kind == "result" or (self.kind == "fact" and self.name in COSTS)

    def value(self, row: Row) -> Any:
        """None where it is missing. Lists come as JSON text, so that any value can be a key."""
        match self.kind:
            case "param":
                return hashable(row.node.chain[self.depth].run.params.get(self.name))
            case "result":
                record = self.record(row)
                return None if record is None else record.value
            case "coordinate":
                return row.at.get(self.name)
            case "data_set":
                return hashable(row.node.data_set)
            case "fact":
                return FACTS[self.name](row.node.chain[self.depth])

    def record(self, row: Row) -> ResultRecord | None:
        at = self._place(row) if self.pinned is None else dict(self.pinned)
        return row.node.chain[self.depth].record(self.name, at)

    def spread(self, row: Row) -> list[Row]:
        """The row, once for each of this result's coordinates that agree with it."""
        if self.kind != "result" or self.pinned is not None:
            return [row]
        at = self._place(row)
        if at and (found := self.record(row)) and found.at:
            return [Row(row.node, {**row.at, **found.at})]
        return [
            Row(row.node, {**row.at, **record.at})
            for record in row.node.chain[self.depth].records(self.name)
            if all(at.get(key, value) == value for key, value in record.at.items())
        ] or [row]

    def _place(self, row: Row) -> At:
        """A child that works on one layer sees its ancestors' results at that layer."""
        for node in row.node.chain[self.depth + 1 :]:
            if node.run.params.get(LAYER) is not None:
                return {**row.at, LAYER: hashable(node.run.params[LAYER])}
        return row.at


class Ambiguous(UsageError):
    """A name has several meanings in one lineage."""


class Catalog:
    """The columns of one lineage, by every name that they answer to."""

    def __init__(self, lineage: Lineage) -> None:
        self.lineage = lineage
        self.bare: dict[str, list[Column]] = defaultdict(list)
        self.qualified: dict[str, Column] = {}
        for level in lineage.chain:
            self._add(level)
        last = lineage.depth
        self.qualified |= {f"param.{name}": Column("param", name, last) for name in lineage.params}
        self.qualified |= {f"result.{n}": Column("result", n, last) for n in lineage.results}
        for name in FACTS:
            self.qualified[f"run.{name}"] = fact = Column("fact", name, last)
            if name in MAIN_FACTS or name not in self.bare:
                self.bare[name] = [fact]
        for level in lineage.chain:
            for name in {key for places in level.results.values() for at in places for key in at}:
                self.qualified[f"at.{name}"] = coordinate = Column("coordinate", name, last)
                self.bare.setdefault(name, [coordinate])
        self._spellings = {"tag": "tags", "notes": "note"}
        self._spellings |= {loosely(name): name for name in self.names()}

    def _add(self, level: Lineage) -> None:
        prefix = level.backend
        for name in FACTS:
            self.qualified.setdefault(f"{prefix}.{name}", Column("fact", name, level.depth))
        for name in level.results:
            column = Column("result", name, level.depth)
            infix = "result." if name in level.params else ""
            self.qualified[f"{prefix}.{infix}{name}"] = column
            self.bare[name].append(column)
        for name in level.params:
            column = Column("param", name, level.depth)
            self.qualified[f"{prefix}.{name}"] = column
            self.bare[name].append(column)

    def names(self) -> list[str]:
        return [*self.qualified, *self.bare]

    def find(self, name: str, option: str, prefer: str | None = None) -> Column | None:
        """The column of that name, if this lineage has one. `prefer` is a kind that wins a tie."""
        spelt = name if name in self.bare or name in self.qualified else None
        spelt = spelt or self._spellings.get(loosely(name))
        if spelt is None:
            return self._find_pinned(name, option)
        found = [self.qualified[spelt]] if spelt in self.qualified else self.bare[spelt]
        if len({column.depth for column in found}) == 1:
            prefer = prefer or "param"  # over the same run's result, as over a coordinate
        found = [column for column in found if column.kind == prefer] or found
        if len(found) > 1:
            raise self._ambiguous(name, found, option)
        column = found[0]
        if column.kind == "param" and f"at.{spelt}" in self.qualified:
            unset = [column.value(Row(node)) is None for node in self.lineage.nodes]
            if all(unset):
                column = self.qualified[f"at.{spelt}"]
            elif any(unset):
                raise Ambiguous(
                    f'"{name}" is a parameter that not every run sets, and also a coordinate. '
                    f"Use {option} at.{spelt} or {option} {self.full_name(column)}."
                )
        return replace(column, label=spelt)

    def has(self, name: str) -> bool:
        """Whether the name means one column or more."""
        try:
            return self.find(name, "") is not None
        except Ambiguous:
            return True

    def labelled(self, column: Column) -> Column:
        """The column under its shortest name."""
        short = self.bare.get(column.name) == [column]
        return replace(column, label=column.name if short else self.full_name(column))

    def full_name(self, column: Column) -> str:
        names = (name for name, each in self.qualified.items() if each == column)
        return next(names, column.name)

    def _find_pinned(self, name: str, option: str) -> Column | None:
        start, bracket, inside = name.partition("[")
        column = self.find(start, option, "result") if bracket else None
        if column is None or column.kind != "result":
            return None
        wanted = {part.replace(" ", "") for part in inside.removesuffix("]").split(",")}
        places = self.lineage.chain[column.depth].results[column.name]
        for at in places:
            if wanted == {f"{key}={exact(value)}".replace(" ", "") for key, value in at.items()}:
                return replace(column, pinned=tuple(at.items()), label=placed(column.label, at))
        return None

    def _ambiguous(self, name: str, found: list[Column], option: str) -> Ambiguous:
        kinds = {"setting" if column.kind == "param" else column.kind for column in found}
        owners = list(dict.fromkeys(self.lineage.chain[c.depth].backend for c in found))
        whose = " and ".join(owners)
        if len(owners) == 2:
            whose = f"both {whose}"
        return Ambiguous(
            f'"{name}" is a {" and a ".join(sorted(kinds))} of {whose}. '
            f"Use {' or '.join(f'{option} {self.full_name(column)}' for column in found)}."
        )


def no_such_column(name: str, catalogs: Iterable[Catalog], kind: str = "column") -> UnknownName:
    """The error for a name that none of these lineages has."""
    start = name.partition("[")[0]
    names: set[str] = set()
    varying: set[str] = set()
    for catalog in catalogs:
        varying.update(name for level in catalog.lineage.chain for name in level.varying)
        columns = {short: found[0] for short, found in catalog.bare.items()}
        if "." in name:
            columns |= catalog.qualified
        names |= {short for short, column in columns.items() if kind != "result" or column.measured}
        if start != name:
            for level in catalog.lineage.chain:
                places = level.results.get(start.rpartition(".")[2], ())
                names |= {placed(start, at) for at in places}
    error = unknown(kind, name, names)
    if kind == "column" and varying and not error.suggestions:
        return UnknownName(
            f'There is no column "{name}". The parameters that vary: '
            f"{join_words(sorted(varying), 20)}. "
            "`labbook show RUN` lists a run's other settings, and its results."
        )
    return error


def loosely(name: str) -> str:
    """`bias-init` and `Bias init` are `bias_init`."""
    return re.sub(r"[\s_\-]+", "_", name.strip()).casefold()


def placed(name: str, at: At) -> str:
    """A result's name with its coordinates, such as `margin_drop[class=3,k=5]`."""
    return f"{name}[{','.join(f'{k}={exact(v)}' for k, v in at.items())}]" if at else name


def listed(names: Names) -> list[str]:
    """Split at commas, except inside brackets."""
    if isinstance(names, str):
        names = [name.strip() for name in re.findall(r"(?:\[[^][]*\]|[^,])+", names)]
    return list(dict.fromkeys(filter(None, names or ())))


def hashable(value: Any) -> Any:
    if isinstance(value, list | dict):
        return canonical(value)
    return math.nan if value != value else value  # one NaN object, since keys match by identity


def absent(value: Any) -> bool:
    """Missing or NaN."""
    return value is None or value != value


def order(value: Any) -> tuple[int, Any]:
    """A sort key for any column: numbers, then text, then NaN, then missing."""
    if absent(value):
        return (3 if value is None else 2, 0)
    return (1, value) if isinstance(value, str) else (0, value)


def order_all(values: Iterable[Any]) -> list[tuple[int, Any]]:
    return [order(value) for value in values]


def varies(column: Column, rows: Sequence[Row]) -> bool:
    first = column.value(rows[0]) if rows else None
    return any((value := column.value(row)) is not first and value != first for row in rows)


def split(rows: Iterable[Row], columns: Sequence[Column]) -> dict[tuple[Any, ...], list[Row]]:
    return grouped(rows, lambda row: tuple([column.value(row) for column in columns]))


def run_ids(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(row.node.run.id for row in rows))
