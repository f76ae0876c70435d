"""A result's mean or median, with a 95% interval, for each group of runs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook.query import metric_lookup
from labbook.query.columns import Column, Names, listed, order_all, run_ids, varies
from labbook.query.snapshot import Snapshot
from labbook.stats import dropouts, estimates, exclusions, redundant_columns
from labbook.stats.estimates import Centre
from labbook.stats.population import Options, Population, populations
from labbook.stats.redundant_columns import Redundant
from labbook.stats.samples import Design, Stratum, Sweeps, Unit, collect, rows_of
from labbook.stats.strata import unasked_settings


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
    adjusted: bool
    """Whether the values were adjusted to the mix of other settings that all levels share."""
    dropouts: int
    implied: dict[str, Any] = field(default_factory=dict)
    """The values of the summary's redundant columns."""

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
    cautions: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    unasked: list[str] = field(default_factory=list)
    """The splits that are settings."""
    redundant: Redundant = field(default_factory=Redundant)
    """Settings that would be splits, had they anything to add. Only the records show them."""

    @property
    def synthetic(self) -> bool:
        return any(group.synthetic for group in self.groups)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.pooled:
            notes.append(f"Runs that differ in {join_words(self.pooled, 8)} are counted together.")
        notes += [*dict.fromkeys(self.cautions), *self.redundant.notes]
        return notes + exclusions.describe(self.left_out)

    def records(self) -> list[dict[str, Any]]:
        names = [*self.splits, *self.by, *self.redundant.names, *self.common]
        records = []
        for group in self.groups:
            figures = {"metric": group.metric, "n": group.n, self.centre: group.centre}
            figures |= {"low": _bound(group.low), "high": _bound(group.high), "unit": group.unit}
            figures |= {"adjusted": group.adjusted, "dropouts": group.dropouts}
            figures |= {"synthetic": group.synthetic, "runs": group.runs}
            values = group.at | group.implied
            at = {f"at.{name}" if name in figures else name: values.get(name) for name in names}
            records.append(at | figures)
        return records


def _bound(value: float) -> float | None:
    return None if math.isnan(value) else value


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
    left_out: list[exclusions.Exclusion] = []
    for name in listed(metric):
        metrics = metric_lookup.owners(snapshot, name)
        reached = False
        for population in populations(snapshot, metrics, options, summary.by):
            found = [metric_lookup.find(population.catalog, each, "--by") for each in summary.by]
            if len(columns := [column for column in found if column]) == len(found):
                left_out += _add(summary, population, metrics[population.lineage], columns)
                reached = True
        if not reached:
            raise UsageError(f"No run with {name} has all of {join_words(summary.by)}. Name fewer.")
    summary.left_out = exclusions.by_reason(left_out)
    _separate_splits(summary)
    return summary


def _add(
    summary: Summary, population: Population, metric: Column, by: list[Column]
) -> list[exclusions.Exclusion]:
    samples = collect(population, Design([metric], by, Unit.PARENT, Sweeps.POOLED_IF_ALIKE))
    for found in samples.groups:
        summary.unasked += unasked_settings(population, found.columns)
        shared: dict[str, Any] = {"backend": population.lineage.backend}
        if not found.group.pooled:
            shared["sweep"] = found.group.name
        for stratum in found.strata:
            _add_stratum(summary, stratum, shared | stratum.at)
    return samples.all_exclusions()


def _add_stratum(summary: Summary, stratum: Stratum, at: dict[str, Any]) -> None:
    y = np.array([[sample.value] for sample in stratum.samples], dtype=float)
    lost = dropouts.tally(stratum.samples, stratum.dropouts)
    summary.cautions += estimates.notes_on(stratum)
    for level in estimates.by_level(stratum, stratum.samples, y, summary.cautions):
        rows = rows_of(level.samples)
        summary.groups.append(
            Group(
                stratum.design.values[0].label,
                at | dict(zip(summary.by, level.levels, strict=True)),
                level.values[:, 0].tolist(),
                *level.estimate(summary.centre),
                level.unit,
                run_ids(rows),
                any(row.node.run.synthetic for row in rows),
                level.adjusted,
                lost[level.levels][0],
            )
        )
        for column in [*stratum.others, *stratum.population.over]:
            if column.label not in summary.pooled and varies(column, rows):
                summary.pooled.append(column.label)


def _separate_splits(summary: Summary) -> None:
    """Sort the extra columns into those that tell groups apart and those that all share."""
    groups = summary.groups
    summary.redundant = redundant_columns.find([group.at for group in groups], summary.unasked)
    for group in groups:
        group.implied = {name: group.at.pop(name, None) for name in summary.redundant.names}
    for name in dict.fromkeys(name for group in groups for name in group.at):
        values = {group.at.get(name) for group in groups}
        if name in summary.by:
            continue
        if len(values) > 1:
            summary.splits.append(name)
        elif name != "backend":
            summary.common[name] = values.pop()
    groups.sort(key=lambda group: order_all(map(group.at.get, [*summary.splits, *summary.by])))
