"""Does a factor shift a result? Tests that compare a factor's levels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from labbook.errors import UsageError
from labbook.grouping import grouped
from labbook.query import metric_lookup
from labbook.query.columns import Column, Names, listed
from labbook.query.snapshot import Snapshot
from labbook.stats import advice, diagnostics, inference, pairing
from labbook.stats.families import Families, NoTest
from labbook.stats.findings import Findings, TestResult
from labbook.stats.population import Options, Population, populations
from labbook.stats.samples import Design, Key, Sample, Stratum, Sweeps, Unit, control_first
from labbook.stats.tests import Layout, Test

MAX_LEVELS = 100


def compare(
    snapshot: Snapshot,
    test: Test,
    metric: str,
    by: Names,
    options: Options | None = None,
    pool: bool = False,
) -> Findings:
    """Run a test on a result, for each of the factors `by`.

    `pool` makes one table of all runs, where the default is one for each sweep.
    """
    names, options = listed(by), options or Options()
    if not names:
        raise UsageError("--by names no column. Give a setting, such as --by wd.")
    try:
        metrics = metric_lookup.owners(snapshot, metric)
    except metric_lookup.Unrecorded as error:
        return advice.unrecorded(snapshot, error, metric, names[0], test)
    families = Families()
    for population in populations(snapshot, metrics, options, names):
        factors = factors_of(population, names, metric)
        add_comparison(families, population, test, metrics[population.lineage], factors, pool)
    return advice.completed(families.findings(), snapshot, list(metrics), names[0], test)


def factors_of(population: Population, names: Names, metric: str) -> list[Column]:
    factors = population.columns(names, "--by")
    for factor in factors:
        if factor.measured:
            raise UsageError(
                f'"{factor.label}" is a result, which has no levels to compare. Use '
                f"`labbook stats kendall --x {factor.label} --y {metric}`."
            )
    return factors


def design_for(test: Test, metric: Column, factors: Sequence[Column], pool: bool) -> Design:
    unit = Unit.PARENT if test.layout in (Layout.PAIRS, Layout.MODEL) else Unit.OWNER
    sweeps = Sweeps.POOLED if pool else Sweeps.APART
    return Design([metric], factors, unit, sweeps, required=factors)


def add_comparison(
    families: Families,
    population: Population,
    test: Test,
    metric: Column,
    factors: Sequence[Column],
    pool: bool,
) -> None:
    """As `compare`, for columns that are resolved already."""
    if test.layout != Layout.MODEL:
        for factor in factors:
            design = design_for(test, metric, [factor], pool)
            families.add(population, design, partial(_test_stratum, test))
    elif factors:
        from labbook.stats.effects import fit_stratum  # statsmodels is slow to import

        families.add(population, design_for(test, metric, factors, pool), fit_stratum)


def samples_by_level(stratum: Stratum) -> dict[Key, list[Sample]]:
    """The samples at each level, lowest first."""
    factor = stratum.design.factors[0]
    undefined = [sample for sample in stratum.samples if math.isnan(sample.value)]
    stratum.exclude(undefined, "averages inf with -inf")
    defined = [sample for sample in stratum.samples if not math.isnan(sample.value)]
    found = grouped(defined, lambda sample: sample.levels)
    if len(found) < 2:
        raise NoTest(f"they have results for just one level of {factor.label}")
    if len(found) > MAX_LEVELS:
        raise NoTest(f"{factor.label} has over {MAX_LEVELS} levels, so use `stats kendall`")
    return {key: found[key] for key in sorted(found, key=lambda key: control_first(key[0]))}


def _test_stratum(test: Test, stratum: Stratum) -> list[TestResult]:
    by_level = samples_by_level(stratum)
    lowest, *others = by_level
    if test.layout == Layout.PAIRS:
        matched = [b for b in others if pairing.pairs(stratum, by_level[lowest], by_level[b])]
        if not matched:
            raise NoTest(pairing.why_none(stratum))
        for other in others:
            if other not in matched:
                stratum.exclude(by_level[other], "no partner")
        others = matched
    compared = [[lowest, other] for other in others]
    if test.layout == Layout.ALL_LEVELS:
        compared = [list(by_level)]
    results = []
    for levels in compared:
        samples = [sample for level in levels for sample in by_level[level]]
        result = inference.run(test, stratum, levels, samples)
        result.notes += diagnostics.shared_parents(stratum, result.samples)
        result.notes += diagnostics.averaging(stratum, result.samples)
        if test.layout != Layout.PAIRS:
            result.notes += diagnostics.pairing(stratum, *(by_level[each] for each in levels[:2]))
        results.append(result)
    return results
