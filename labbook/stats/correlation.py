"""Do two columns rise together? Kendall's tau over runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from labbook.grouping import grouped
from labbook.query import metric_lookup
from labbook.query.columns import Column, Names, listed, run_ids
from labbook.query.snapshot import Snapshot
from labbook.stats import advice, diagnostics, pairing, ranktests
from labbook.stats.exclusions import Exclusion, by_reason
from labbook.stats.families import Families, NoTest
from labbook.stats.findings import Findings, TestResult
from labbook.stats.notes import Kind, Note
from labbook.stats.population import Options, Population, populations
from labbook.stats.samples import Design, Sample, Stratum, Sweeps, Unit, rows_of
from labbook.stats.tests import Test

Point = tuple[float, float]


def correlate(
    snapshot: Snapshot,
    test: Test,
    x: str,
    y: str,
    within: Names = None,
    options: Options | None = None,
    pool: bool = False,
) -> Findings:
    """Correlate two results, or a result and a setting; `within` gives one test for each level
    of a factor."""
    try:
        axes = metric_lookup.axes_of(snapshot, x, y)
    except metric_lookup.Unrecorded as error:
        return advice.unrecorded(snapshot, error, error.name, x if error.name == y else y, test)
    families = Families()
    for population in populations(snapshot, axes, options or Options(), listed(within)):
        levels = population.columns(within, "--within")
        add_correlation(families, population, test, *axes[population.lineage], pool, levels)
    setting = y if all(first.measured for first, _ in axes.values()) else x
    return advice.completed(families.findings(), snapshot, list(axes), setting, test)


def add_correlation(
    families: Families,
    population: Population,
    test: Test,
    x: Column,
    y: Column,
    pool: bool,
    within: Sequence[Column] = (),
) -> None:
    """As `correlate`, for columns that are resolved already."""
    results = [column for column in (x, y) if column.measured]
    settings = [column for column in (x, y) if not column.measured]
    unit = Unit.OWNER if settings else Unit.PARENT
    sweeps = Sweeps.POOLED if pool else Sweeps.APART
    design = Design(results, settings, unit, sweeps, within, required=settings)
    families.add(population, design, partial(_test_stratum, test, x, y))


def _test_stratum(test: Test, x: Column, y: Column, stratum: Stratum) -> list[TestResult]:
    samples, points = _points(stratum, x)
    xs, ys = map(list, zip(*points, strict=True))
    units = grouped(range(len(samples)), lambda index: samples[index].unit)
    if 1 < len(units) < len(samples):
        taus = []
        for own in units.values():
            tau = ranktests.plain_tau([xs[i] for i in own], [ys[i] for i in own])
            if not math.isnan(tau):
                taus.append(tau)
        if not taus:
            raise NoTest(f"no {stratum.unit_name} varies in both {x.label} and {y.label}")
        n, outcome = len(taus), ranktests.trend(taus)
        notes = _trend_notes(stratum, flat=len(units) - len(taus))
    else:
        n, outcome = len(samples), test.compute([xs, ys])
        notes = _point_notes(stratum, samples, xs, ys)
    if stratum.design.factors:
        notes += diagnostics.confounding(stratum, samples)
    result = TestResult(
        test=test,
        metric=y.label,
        by=x.label,
        levels=[],
        n=n,
        values=[xs, ys],
        outcome=outcome,
        runs=run_ids(rows_of(samples)),
        left_out=by_reason(stratum.exclusions),
        unit=stratum.unit_name,
    )
    averaging = diagnostics.averaging(stratum, [samples])
    result.notes = [*diagnostics.why_untestable(result), *notes, *averaging]
    return [result]


def _points(stratum: Stratum, x: Column) -> tuple[list[Sample], list[Point]]:
    """The samples that are two numbers, and those numbers. The others join the exclusions."""
    setting = [*stratum.design.factors, x][0].label
    samples, points = [], []
    for sample in stratum.samples:
        if not all(isinstance(level, int | float) for level in sample.levels):
            reason = f"{setting} is not a number"
        elif any(map(math.isnan, point := _point(sample, x))):
            reason = "averages inf with -inf"
        else:
            samples.append(sample)
            points.append(point)
            continue
        stratum.exclusions += [Exclusion(row, reason, sample.levels) for row in sample.rows]
    if not samples:
        raise NoTest(f"{setting} is not a number there, so use `stats kruskal`")
    return samples, points


def _point(sample: Sample, x: Column) -> Point:
    first, second = sample.values + sample.levels if x.measured else sample.levels + sample.values
    try:
        return float(first), float(second)
    except OverflowError:
        return math.nan, math.nan


def _trend_notes(stratum: Stratum, flat: int) -> list[Note]:
    unit, factor = stratum.unit_name, stratum.design.factors[0]
    notes = [
        Note(
            f"{factor.label} varies within each {unit}, so each has its own tau. "
            "Their mean is shown, and p is from their signed-rank test."
        )
    ]
    if flat:
        notes.append(Note(f"Of the {unit} runs, {flat} are constant and have no tau."))
    return notes


def _point_notes(
    stratum: Stratum, samples: list[Sample], xs: list[float], ys: list[float]
) -> list[Note]:
    population, design = stratum.population, stratum.design
    if pairing.is_within_units(stratum) and len({sample.unit for sample in samples}) == 1:
        return [Note(f"All points are from one {stratum.unit_name}; p treats them as independent.")]
    notes = diagnostics.shared_parents(stratum, [samples])
    if not design.factors:
        notes += diagnostics.clusters(stratum, samples, xs, ys)
    depth = design.owner or 0
    if depth > stratum.depth and population.options.unit is None and len(samples) < 5:
        owner = population.backend(depth)
        hint = f"--unit {owner} would count each {owner} run, to test these parents only."
        notes.append(Note(hint, Kind.OTHER_UNIT))
    return notes
