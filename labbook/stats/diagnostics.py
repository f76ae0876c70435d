"""What a reader should know before believing a test: confounding, pairing and shared parents."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import scipy

from labbook.formats import join_words, number
from labbook.grouping import grouped
from labbook.query.columns import Row, absent, split, varies
from labbook.stats.findings import TestResult
from labbook.stats.notes import Kind, Note
from labbook.stats.pairing import is_within_units, pairs
from labbook.stats.samples import Sample, Stratum, rows_of
from labbook.stats.tests import Layout
from labbook.stats.units import is_seed, unit_of

CONFOUNDED_SHARE = 0.1
"""Cramér's V squared, less what chance would give, from which two settings count as confounded."""
RANK_SHARE = 0.4
"""Likewise for the share of rank variance that one number explains of another."""


def why_untestable(result: TestResult) -> list[Note]:
    """A note if the values are constant, or too few for any p below 0.05."""
    if not result.untestable:
        return []
    paired = result.test.layout == Layout.PAIRS
    if not result.outcome.constant:
        sizes = result.sizes
        if paired and any(a == b for a, b in zip(*result.values, strict=True)):
            sizes += ", less the equal pairs,"
        text = f"n = {sizes} is too small for any p below 0.05, which takes {result.test.enough}."
    elif paired and len({value for values in result.values for value in values}) > 1:
        text = f"{result.metric} is constant within every pair."
    elif len(set(result.values[-1])) > 1:
        text = f"{result.by} is constant at {number(result.values[0][0])}."
    else:
        text = f"{result.metric} is constant at {number(result.values[-1][0])}."
    return [Note(text, Kind.UNTESTABLE)]


def confounding(stratum: Stratum, samples: Sequence[Sample]) -> list[Note]:
    """A note if other settings change together with the factor."""
    factor, population, unit = stratum.design.factors[0], stratum.population, stratum.depth
    rows = rows_of(samples)

    def goes_with(depth: int, value: Callable[[Row], Any]) -> bool:
        """Each run at `depth` counts once at each level, however many rows it has."""
        once = {(unit_of(row, depth), factor.value(row)): row for row in rows}
        return associated([level for _, level in once], [value(row) for row in once.values()])

    names = [
        column.label
        for column in population.varying(rows, population.depths)
        if column != factor and goes_with(max(column.depth, unit), column.value)
    ]
    if unit > 0 and goes_with(unit, lambda row: unit_of(row, unit - 1)):
        names.append(f"the parent {population.backend(unit - 1)}")
    if not names:
        return []
    text = f"{factor.label} is confounded with {join_words(names, 6)}: the effect may be theirs."
    if population.lineage.depth == 0 and population.lineage.nodes[0].run.imported:
        text += " If several rows share a trained model, import them with --unit."
    return [Note(text, Kind.CONFOUNDED)]


def associated(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two settings go together clearly more than a random design would have them."""
    n, rows, columns = len(first), Counter(first), Counter(second)
    if min(len(rows), len(columns)) == 1:
        return False
    cells = Counter(zip(first, second, strict=True))
    if len(cells) == len(rows) == len(columns) == 2:
        return True
    phi = sum(count**2 / (rows[a] * columns[b]) for (a, b), count in cells.items()) - 1
    chance = (len(rows) - 1) * (len(columns) - 1) / (n - 1)
    repeats = max(len(rows), len(columns)) <= n / 2
    if repeats and phi - chance >= CONFOUNDED_SHARE * (min(len(rows), len(columns)) - 1):
        return True
    if not all(isinstance(value, int | float) and not absent(value) for value in [*rows, *columns]):
        return False
    return statistics.correlation(_ranks(first), _ranks(second)) ** 2 - 1 / (n - 1) >= RANK_SHARE


def _ranks(values: Sequence[float]) -> list[float]:
    """By way of positions, since a parameter can be an integer that numpy can't hold."""
    position = {value: index for index, value in enumerate(sorted(set(values)))}
    return list(scipy.stats.rankdata([position[value] for value in values]))


def pairing(stratum: Stratum, first: Sequence[Sample], second: Sequence[Sample]) -> list[Note]:
    """A note if the design is paired, which a test of independent samples ignores."""
    matched = sum(len(a) == len(b) == 1 for a, b in pairs(stratum, first, second))
    if matched < 2:
        return []
    if is_within_units(stratum):
        text = (
            f"Each {stratum.unit_name} is in several levels, so the samples are matched pairs, "
            "not independent. Use `stats wilcoxon`."
        )
        return [Note(text)]
    return [Note(f"{matched} matched pairs exist, which `stats wilcoxon` would use.")]


def shared_parents(stratum: Stratum, levels: Sequence[Sequence[Sample]]) -> list[Note]:
    """A note if units at one level are siblings, whose results go together."""
    if stratum.depth == 0:
        return []
    unit, name = stratum.unit_name, stratum.population.backend(stratum.depth - 1)
    if len({sample.parent for samples in levels for sample in samples}) == 1:
        return [Note(f"All {unit} runs are on one {name}, so this says nothing of others.")]
    for samples in levels:
        if len({each.parent for each in samples}) < len({each.unit for each in samples}):
            text = (
                f"Several {unit} runs share each {name}, so p holds for these {name} "
                f"runs only. --unit {name} counts each {name} once."
            )
            return [Note(text)]
    return []


def averaging(stratum: Stratum, levels: Sequence[Sequence[Sample]]) -> list[Note]:
    """A note if a unit's value is a mean over anything but seeds, and one if the means are over
    different things, as when a run at one layer failed."""
    population = stratum.population
    rows = [row for samples in levels for row in rows_of(samples)]
    below = population.varying(rows, population.depths[stratum.depth + 1 :])
    mixed = dict.fromkeys([*below, *(c for c in population.over if varies(c, rows))])
    names = [c.label for c in mixed if c not in stratum.design.factors and not is_seed(c.name)]
    if not names:
        return []
    notes = [Note(f"Not split by {join_words(names)}.")]
    inside = [
        column
        for column in population.over
        if column.label in names and (column.kind == "coordinate" or column.depth > stratum.depth)
    ]
    averaged = {frozenset(split(each.rows, inside)) for samples in levels for each in samples}
    if len(averaged) > 1:
        text = (
            f"The {stratum.unit_name} runs are averaged over different values of "
            f"{join_words([c.label for c in inside])}, which can pass for an effect. "
            "Keep the values that all have with --where."
        )
        notes.append(Note(text))
    return notes


def clusters(
    stratum: Stratum, samples: Sequence[Sample], x: Sequence[float], y: Sequence[float]
) -> list[Note]:
    """A note if one setting shifts both x and y."""
    names = []
    for index, column in enumerate(stratum.others):
        levels = [sample.settings[index] for sample in samples]
        if column.depth > stratum.depth or not 1 < len(set(levels)) <= len(samples) / 3:
            continue
        if min(_explained(levels, x), _explained(levels, y)) >= RANK_SHARE:
            names.append(column.label)
    if not names:
        return []
    both = f"Both differ by {join_words(names)}"
    return [Note(f"{both}, so tau may reflect clusters. Try --within {names[0]}.")]


def _explained(levels: Sequence[Any], values: Sequence[float]) -> float:
    """The share of rank variance between levels, less what chance would give."""
    ranks = scipy.stats.rankdata(values)
    groups = grouped(range(len(levels)), levels.__getitem__).values()
    between = sum(len(each) * (ranks[each].mean() - ranks.mean()) ** 2 for each in groups)
    total = ranks.var() * len(ranks)
    return float(between / total - (len(groups) - 1) / (len(ranks) - 1)) if total else 0.0
