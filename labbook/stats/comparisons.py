"""Does a factor shift a result? Tests that compare a factor's levels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.query import metric_lookup
from labbook.query.columns import Column, Names, listed, order, run_ids
from labbook.query.snapshot import Snapshot
from labbook.stats import advice, diagnostics, pairing
from labbook.stats.exclusions import Exclusion, by_reason
from labbook.stats.families import Families, NoTest
from labbook.stats.findings import Findings, TestResult
from labbook.stats.notes import Kind, Note
from labbook.stats.population import Options, Population, populations
from labbook.stats.samples import Design, Sample, Stratum, Sweeps, Unit, rows_of
from labbook.stats.tests import Layout, Test
from labbook.stats.units import mean

MAX_LEVELS = 100
Levels = dict[Any, list[Sample]]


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
    factors, options = listed(by), options or Options()
    if not factors:
        raise UsageError("--by names no column. Give a parameter, such as --by wd.")
    try:
        metrics = metric_lookup.owners(snapshot, metric)
    except metric_lookup.Unrecorded as error:
        return advice.unrecorded(snapshot, error, metric, factors[0], test)
    families = Families()
    for population in populations(snapshot, metrics, options, factors):
        for factor in population.columns(factors, "--by"):
            if factor.measured:
                raise UsageError(
                    f'"{factor.label}" is a result, which has no levels to compare. Use '
                    f"`labbook stats kendall --x {factor.label} --y {metric}`."
                )
            add_comparison(families, population, test, metrics[population.lineage], factor, pool)
    return advice.completed(families.findings(), snapshot, list(metrics), factors[0], test)


def add_comparison(
    families: Families,
    population: Population,
    test: Test,
    metric: Column,
    factor: Column,
    pool: bool,
) -> None:
    """As `compare`, for columns that are resolved already."""
    unit = Unit.PARENT if test.layout == Layout.PAIRS else Unit.OWNER
    sweeps = Sweeps.POOLED if pool else Sweeps.APART
    design = Design([metric], [factor], unit, sweeps, required=[factor])
    families.add(population, design, partial(_test_stratum, test))


def _test_stratum(test: Test, stratum: Stratum) -> list[TestResult]:
    levels = _levels(stratum)
    if test.layout == Layout.ALL_LEVELS:
        return [_unpaired(test, stratum, levels)]
    lowest, *others = levels
    if test.layout == Layout.TWO_LEVELS:
        return [_unpaired(test, stratum, {lowest: levels[lowest], b: levels[b]}) for b in others]
    matched = {}
    for other in others:
        if pairs := pairing.pairs(stratum, levels[lowest], levels[other]):
            matched[other] = pairs
        else:
            stratum.exclusions += _excluded(levels[other], "no partner")
    if not matched:
        raise NoTest(_why_no_pairs(stratum))
    return [
        _paired(test, stratum, {lowest: levels[lowest], other: levels[other]}, pairs)
        for other, pairs in matched.items()
    ]


def _levels(stratum: Stratum) -> Levels:
    """The samples at each level, lowest first."""
    factor = stratum.design.factors[0]
    undefined = [sample for sample in stratum.samples if math.isnan(sample.value)]
    stratum.exclusions += _excluded(undefined, "averages inf with -inf")
    defined = [sample for sample in stratum.samples if not math.isnan(sample.value)]
    found = grouped(defined, lambda sample: sample.levels[0])
    if len(found) < 2:
        raise NoTest(f"they have results for just one level of {factor.label}")
    if len(found) > MAX_LEVELS:
        raise NoTest(f"{factor.label} has over {MAX_LEVELS} levels, so use `stats kendall`")
    return {level: found[level] for level in sorted(found, key=_control_first)}


def _control_first(level: Any) -> tuple[bool, tuple[int, Any]]:
    """Levels are compared with the lowest, and "none" is lower than any treatment."""
    return str(level).lower() != "none", order(level)


def _excluded(samples: Sequence[Sample], reason: str) -> list[Exclusion]:
    return [Exclusion(row, reason, sample.levels) for sample in samples for row in sample.rows]


def _unpaired(test: Test, stratum: Stratum, levels: Levels) -> TestResult:
    groups = list(levels.values())
    values = [[sample.value for sample in samples] for samples in groups]
    notes = diagnostics.pairing(stratum, groups[0], groups[1])
    return _result(test, stratum, levels, [len(each) for each in values], values, notes)


def _paired(test: Test, stratum: Stratum, levels: Levels, pairs: list[pairing.Pair]) -> TestResult:
    values, used, lonely = [], {}, []
    for side, (level, samples) in enumerate(levels.items()):
        values.append([mean([sample.value for sample in pair[side]]) for pair in pairs])
        used[level] = [sample for pair in pairs for sample in pair[side]]
        taken = set(map(id, used[level]))
        lonely += _excluded([each for each in samples if id(each) not in taken], "no partner")
    notes = []
    if equal := sum(a == b for a, b in zip(*values, strict=True)):
        notes.append(Note(f"{equal} of {len(pairs)} pairs are equal, and drop out of the ranking."))
    if any(len(side) > 1 for pair in pairs for side in pair):
        unit = stratum.unit_name
        notes.append(Note(f"Where several {unit} runs match, their mean stands in the pair."))
    factor, population = stratum.design.factors[0], stratum.population
    if factor.depth > stratum.depth and population.options.unit is None and len(pairs) < test.seeds:
        owner = population.backend(factor.depth)
        hint = f"--unit {owner} would pair {owner} runs, to test these parents only."
        notes.append(Note(hint, Kind.OTHER_UNIT))
    return _result(test, stratum, used, len(pairs), values, notes, lonely)


def _why_no_pairs(stratum: Stratum) -> str:
    factor = stratum.design.factors[0].label
    if pairing.is_within_units(stratum):
        return f"no {stratum.unit_name} has runs at the lowest {factor} and at another"
    names = [column.label for column in pairing.matching_columns(stratum, stratum.samples)]
    if len({sample.parent for sample in stratum.samples}) > 1:
        names.append("the parent")
    if not names:
        return "no seed or setting tells which runs are partners, so use `stats mannwhitney`"
    return (
        f"no two differ in {factor} alone, since they also vary in {join_words(names, 6)}. "
        "Use `stats mannwhitney`, or ignore a column with --over"
    )


def _result(
    test: Test,
    stratum: Stratum,
    levels: Levels,
    n: int | list[int],
    values: list[list[float]],
    notes: list[Note],
    lonely: Sequence[Exclusion] = (),
) -> TestResult:
    groups = list(levels.values())
    samples = [sample for group in groups for sample in group]
    result = TestResult(
        test=test,
        metric=stratum.design.values[0].label,
        by=stratum.design.factors[0].label,
        levels=list(levels),
        n=n,
        values=values,
        outcome=test.compute(values),
        runs=run_ids(rows_of(samples)),
        left_out=by_reason([*stratum.exclusions, *lonely]),
        unit=stratum.unit_name,
    )
    result.notes = [
        *diagnostics.why_untestable(result),
        *diagnostics.confounding(stratum, samples),
        *diagnostics.shared_parents(stratum, groups),
        *diagnostics.averaging(stratum, groups),
        *notes,
    ]
    return result
