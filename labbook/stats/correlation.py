"""Do two columns rise together? Kendall's tau over runs."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from labbook.grouping import grouped
from labbook.query import metric_lookup
from labbook.query.columns import Column, Names, listed
from labbook.query.snapshot import Snapshot
from labbook.stats import (
    advice,
    clusters,
    diagnostics,
    dropouts,
    inference,
    pairing,
    ranktests,
    shifts,
)
from labbook.stats.exclusions import by_reason
from labbook.stats.families import Families, NoTest
from labbook.stats.findings import ALPHA, Findings, TestResult
from labbook.stats.notes import Kind, Note
from labbook.stats.population import Options, Population, populations
from labbook.stats.ranktests import Outcome
from labbook.stats.samples import Design, Key, Sample, Stratum, Sweeps, Unit
from labbook.stats.stratified import numbered
from labbook.stats.tests import WILCOXON, Test

MAX_FOLDS = 30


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
    samples = _numeric_samples(stratum)
    units = len({sample.unit for sample in samples})
    if not stratum.design.factors:
        result = _of_two_results(test, stratum, samples)
    elif units > 1 and pairing.is_within_units(stratum) and units < len(samples):
        result = _within_units(test, stratum, samples)
        result.at_extremes = lambda: [
            _within_units(test, stratum, placed)
            for placed in dropouts.at_extremes(samples, stratum.dropouts)
        ]
        inference.finish(result, stratum, samples, stratum.dropouts)
    else:
        result = inference.run(test, stratum, list({each.levels for each in samples}), samples)
        if units == 1 and pairing.is_within_units(stratum):
            text = f"All points are from one {stratum.unit_name} run, so p says nothing of others."
            result.notes.append(Note(text, Kind.SCOPE))
    if stratum.design.factors and x.measured:
        result.values.reverse()
    result.by, result.metric = x.label, y.label
    result.notes += diagnostics.shared_parents(stratum, samples)
    result.notes += diagnostics.other_unit(stratum, len(samples), fewest=5)
    result.notes += diagnostics.averaging(stratum, samples)
    return [result]


def _numeric_samples(stratum: Stratum) -> list[Sample]:
    """The samples that are two numbers. The others join the exclusions."""
    label = [*stratum.design.factors, *stratum.design.values][0].label
    stratum.dropouts = [each for each in stratum.dropouts if all(map(_is_number, each.levels))]
    samples = []
    for sample in stratum.samples:
        if not all(map(_is_number, sample.levels)):
            stratum.exclude([sample], f"{label} is not a number")
        elif any(map(math.isnan, sample.values)):
            stratum.exclude([sample], "averages inf with -inf")
        else:
            samples.append(sample)
    if not samples:
        raise NoTest(f"{label} is not a number there, so use `stats kruskal`")
    return samples


def _is_number(level: object) -> bool:
    return isinstance(level, float) or (isinstance(level, int) and abs(level) < 2**1000)


def _of_two_results(test: Test, stratum: Stratum, samples: list[Sample]) -> TestResult:
    """A run that lacks either result has no place to be put, so drop-outs are only counted."""
    assert test.compute is not None
    x, y = (column.label for column in stratum.design.values)
    one_level: list[Key] = [()] * len(samples)
    shared = clusters.find(stratum, samples, one_level, WILCOXON.fewest)
    values = [[sample.values[side] for sample in samples] for side in (0, 1)]
    tested = values
    if not stratum.others:  # a seed's runs differ only by chance, as do the SAEs on one ViT
        tested = [clusters.averaged(one_level, side, shared.keys)[1] for side in values]
    outcome, n = test.compute(tested), len(tested[0])
    result = TestResult(test, y, x, [], samples, tested, n, shared.unit, outcome, outcome.p)
    if stratum.others and shared.keys is not None and not outcome.constant:
        result.outcome = _leaving_out_clusters(outcome, values, shared.keys)
        result.n = len(set(shared.keys))
    result.notes = diagnostics.why_untestable(result)
    result.notes += diagnostics.clusters(stratum, samples, *values) + shared.notes
    result.left_out, result.dropouts = by_reason(stratum.exclusions), [len(stratum.dropouts)]
    return result


def _leaving_out_clusters(
    outcome: Outcome, values: list[list[float]], keys: Sequence[Hashable]
) -> Outcome:
    """The same tau, with a p and an interval that hold if only the seeds are independent."""
    x, y = np.array(values)
    fold = numbered(keys) % MAX_FOLDS
    count = int(fold.max()) + 1
    taus = [ranktests.plain_tau(x[fold != each], y[fold != each]) for each in range(count)]
    error = math.sqrt((count - 1) * float(np.var(np.nan_to_num(taus))))
    if not error:
        return outcome
    p = 2 * float(scipy.special.stdtr(count - 1, -abs(outcome.effect) / error))
    _, low, high = shifts.from_t(outcome.effect, error, count - 1, 1 - ALPHA)
    interval = (max(low, -1.0), min(high, 1.0))
    return replace(outcome, p=max(p, outcome.smallest_p), interval=interval, method="jackknife")


def _within_units(test: Test, stratum: Stratum, samples: list[Sample]) -> TestResult:
    """Each unit has a tau of its own, and the test is of those."""
    metric, factor = stratum.design.values[0].label, stratum.design.factors[0].label
    unit, units = stratum.unit_name, grouped(samples, lambda sample: sample.unit)
    firsts, taus = [], []
    for own in units.values():
        tau = ranktests.plain_tau([float(s.levels[0]) for s in own], [s.value for s in own])
        if not math.isnan(tau):
            firsts.append(own[0])
            taus.append(tau)
    if not taus:
        raise NoTest(f"no {unit} varies in both {factor} and {metric}")
    one_level: list[Key] = [()] * len(taus)
    shared = clusters.find(stratum, firsts, one_level, WILCOXON.fewest)
    means = clusters.averaged(one_level, taus, shared.keys)[1]
    outcome = ranktests.trend(means)
    text = (
        f"{factor} varies within each {unit} run, so each gets its own tau. The table has their "
        "mean, and p tests whether they lean one way (Wilcoxon's signed-rank test)."
    )
    notes = [Note(text), *shared.notes]
    if flat := len(units) - len(taus):
        notes.append(Note(f"Of the {unit} runs, {flat} show no variation and have no tau."))
    values = [[float(each.levels[0]) for each in samples], [each.value for each in samples]]
    return TestResult(
        test,
        metric,
        factor,
        [],
        samples,
        values,
        len(means),
        shared.unit,
        outcome,
        outcome.p,
        notes,
    )
