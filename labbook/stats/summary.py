"""A result's mean or median, with a 95% interval, for each group of runs."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook.query import metric_lookup
from labbook.query.columns import Column, Names, Row, listed, order_all
from labbook.query.snapshot import Snapshot
from labbook.stats import intervals, wording
from labbook.stats.redundant_columns import Following, following
from labbook.stats.units import (
    Exclusion,
    Options,
    Population,
    by_reason,
    mean,
    populations,
    run_ids,
    split,
    unit_means,
    unit_of,
    varies,
)

Centre = Literal["mean", "median"]


@dataclass
class Group:
    metric: str
    at: dict[str, Any]
    """The value of each `by` column and of each split."""
    values: list[float]
    """One for each unit."""
    centre: float
    low: float
    high: float
    """The bounds are NaN with too few units: a mean needs two, and a median six."""
    unit: str
    runs: list[str]
    synthetic: bool
    implied: dict[str, Any] = field(default_factory=dict)
    """The values of the summary's followers."""

    @property
    def n(self) -> int:
        return len(self.values)


@dataclass
class Summary:
    by: list[str]
    centre: Centre
    groups: list[Group] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    """Columns that were not asked for, but vary and must not be mixed, such as data or layer."""
    common: dict[str, Any] = field(default_factory=dict)
    """The data, layer and coordinates that all groups share."""
    pooled: list[str] = field(default_factory=list)
    """Settings that vary within a group."""
    left_out: dict[str, list[str]] = field(default_factory=dict)
    incidental: list[str] = field(default_factory=list)
    """The splits that are settings."""
    following: Following = field(default_factory=Following)
    """Settings that would be splits, had they anything to add. Only the records show them."""

    @property
    def synthetic(self) -> bool:
        return any(group.synthetic for group in self.groups)

    @property
    def notes(self) -> list[str]:
        pooled = [f"Groups mix runs that differ in {join_words(self.pooled, 8)}."] * bool(
            self.pooled
        )
        return pooled + self.following.notes + wording.left_out(self.left_out)

    def records(self) -> list[dict[str, Any]]:
        names = [*self.splits, *self.by, *self.following.followers, *self.common]
        records = []
        for group in self.groups:
            figures = {"metric": group.metric, "n": group.n, self.centre: group.centre}
            figures |= {"low": _bound(group.low), "high": _bound(group.high), "unit": group.unit}
            figures |= {"synthetic": group.synthetic, "runs": group.runs}
            values = group.at | group.implied
            at = {f"at.{name}" if name in figures else name: values.get(name) for name in names}
            records.append(at | figures)
        return records


def _bound(value: float) -> float | None:
    return None if math.isnan(value) else value


def estimate(values: Sequence[float], centre: Centre = "mean") -> tuple[float, float, float]:
    """The centre of independent values, and the bounds of its 95% interval."""
    if centre == "median":
        return statistics.median(values), *intervals.median_interval(values)
    return mean(values), *intervals.mean_interval(values)


def summarize(
    snapshot: Snapshot,
    metric: Names,
    by: Names = None,
    options: Options | None = None,
    centre: Centre = "mean",
) -> Summary:
    """Groups in order of their splits, then of `by`. Children of several parents are averaged
    within each parent first, so that n counts independent runs."""
    summary, options = Summary(listed(by), centre), options or Options()
    if not listed(metric):
        raise UsageError("--metric names no result. Give one, such as --metric accuracy.")
    left_out: list[Exclusion] = []
    for name in listed(metric):
        measures = metric_lookup.subjects(snapshot, name)
        reached = False
        for population in populations(snapshot, measures, options, summary.by):
            found = [metric_lookup.find(population.catalog, each, "--by") for each in summary.by]
            if len(columns := [column for column in found if column]) == len(found):
                left_out += _add(summary, population, measures[population.lineage], columns)
                reached = True
        if not reached:
            raise UsageError(f"No run with {name} has all of {join_words(summary.by)}. Name fewer.")
    summary.left_out = by_reason(left_out)
    _separate_splits(summary)
    return summary


def _add(
    summary: Summary, population: Population, measure: Column, by: list[Column]
) -> list[Exclusion]:
    rows = population.rows([measure, *(column for column in by if column.kind != "fact")])
    if not rows.kept:
        return rows.left_out
    owner = min(column.depth for column in [measure, *by] if column.name != "sweep")
    unit = population.unit(rows.kept, owner, climb=True)
    strata = population.strata(rows.kept, unit, by)
    summary.incidental += population.incidental(strata)
    columns, labels = [*strata, *by], [*(column.label for column in strata), *summary.by]
    others = population.varying(rows.kept, range(population.lineage.depth + 1)) + population.over
    for source, part in by_source(population, rows.kept, unit, columns):
        for key, members in split(part, columns).items():
            values = list(unit_means(members, unit, measure.value).values())
            at = {
                n: v for n, v in zip(labels, key, strict=True) if v is not None or n in summary.by
            }
            summary.groups.append(
                Group(
                    measure.label,
                    {"backend": population.lineage.backend} | source | at,
                    values,
                    *estimate(values, summary.centre),
                    population.backend(unit),
                    run_ids(members),
                    any(row.node.run.synthetic for row in members),
                )
            )
            summary.pooled += {
                c.label: None
                for c in others
                if c.label not in summary.pooled and varies(c, members)
            }
    return rows.left_out + population.childless(rows.kept, unit)


def by_source(
    population: Population, rows: list[Row], unit: int, columns: Sequence[Column]
) -> list[tuple[dict[str, Any], list[Row]]]:
    """The rows of each sweep and the loose ones, if pooling them would put unlike runs in one
    group, such as a short trial among a sweep's seeds. Otherwise all the rows as one."""
    if population.options.sweep or any(c.name == "sweep" for c in [*columns, *population.over]):
        return [({}, rows)]
    homes = population.snapshot.sweeps_by_identity
    members = defaultdict(set)
    for index, row in enumerate(rows):
        for name in homes[unit_of(row, unit)] or [""]:
            members[name].add(index)
    parts: dict[str, list[Row]] = {}
    for name in sorted(members, key=lambda name: (-len(members[name]), name)):
        if not any(members[name] <= members[larger] for larger in parts):
            parts[name] = [rows[index] for index in sorted(members[name])]
    if len(parts) == 1:
        return [({}, rows)]
    cells = split(rows, columns).values()
    mixed = [
        column
        for column in population.varying(rows, range(unit + 1))
        if column not in population.over and any(varies(column, cell) for cell in cells)
    ]
    if len({frozenset(split(part, mixed)) for part in parts.values()}) == 1:
        return [({}, rows)]
    return [({"sweep": name or None}, part) for name, part in parts.items()]


def _separate_splits(summary: Summary) -> None:
    """Sort the extra columns into those that tell groups apart and those that all share."""
    groups = summary.groups
    summary.following = following([group.at for group in groups], summary.incidental)
    for group in groups:
        group.implied = {name: group.at.pop(name, None) for name in summary.following.followers}
    for name in dict.fromkeys(name for group in groups for name in group.at):
        values = {group.at.get(name) for group in groups}
        if name in summary.by:
            continue
        if len(values) > 1:
            summary.splits.append(name)
        elif name != "backend":
            summary.common[name] = values.pop()
    groups.sort(key=lambda group: order_all(map(group.at.get, [*summary.splits, *summary.by])))
