"""What a reader should know before believing a test, and no test can mend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import scipy

from labbook.formats import join_words, number
from labbook.grouping import grouped
from labbook.query.columns import split, varies
from labbook.stats.findings import TestResult
from labbook.stats.notes import Kind, Note
from labbook.stats.pairing import Pair, is_within_units, pairs
from labbook.stats.samples import Sample, Stratum, rows_of
from labbook.stats.tests import WILCOXON, Layout
from labbook.stats.units import is_seed

RANK_SHARE = 0.4
"""The share of rank variance, beyond chance, from which a setting counts as making clusters."""


def why_untestable(result: TestResult) -> list[Note]:
    """A note if the values are constant, or too few for any p below 0.05."""
    if not result.untestable:
        return []
    paired = result.test.layout == Layout.PAIRS
    if not result.outcome.constant:
        sizes = result.sizes
        if paired and any(a == b for a, b in zip(*result.values, strict=True)):
            sizes += ", and equal pairs don't count"
        text = f"Too few runs (n = {sizes}). A p below 0.05 takes at least {result.test.enough}."
    elif paired and len({value for values in result.values for value in values}) > 1:
        text = f"{result.metric} is the same on both sides of every pair."
    elif result.at_bound:
        value = result.values[-1][0] if result.values else result.samples[0].value
        text = f"{result.metric} is {number(value)} in every run."
    elif len(set(result.values[0])) == 1 and result.test.layout == Layout.POINTS:
        text = f"{result.by} is {number(result.values[0][0])} in every run."
    else:
        text = f"{result.metric} never differs between runs whose other settings are equal."
    return [Note(text, Kind.UNTESTABLE)]


def pairing(stratum: Stratum, first: Sequence[Sample], second: Sequence[Sample]) -> list[Note]:
    """A note if the design is paired, which a test of independent samples ignores."""
    matched = sum(len(a) == len(b) == 1 for a, b in pairs(stratum, first, second))
    if matched < 2:
        return []
    if is_within_units(stratum):
        text = (
            f"The same {stratum.unit_name} runs are on both sides, and this test takes the sides "
            "to be independent. Use `stats wilcoxon`, which compares each run with itself."
        )
        return [Note(text)]
    if matched < WILCOXON.fewest:
        return []
    factor = stratum.design.factors[0].label
    text = f"{matched} pairs of runs differ only in {factor}. `stats wilcoxon` tests pair by pair."
    return [Note(text, Kind.PAIRS_EXIST)]


def about_pairs(
    stratum: Stratum, matched: Sequence[Pair], values: Sequence[Sequence[float]]
) -> list[Note]:
    notes, n = [], len(values[0])
    if equal := sum(a == b for a, b in zip(*values, strict=True)):
        notes.append(Note(f"The test ignores {equal} of the {n} pairs, whose sides are equal."))
    if any(len(side) > 1 for pair in matched for side in pair):
        unit = stratum.unit_name
        notes.append(Note(f"Where one side of a pair has several {unit} runs, they are averaged."))
    return notes + other_unit(stratum, n, WILCOXON.fewest)


def other_unit(stratum: Stratum, n: int, fewest: int) -> list[Note]:
    """A hint if there are too few parents for a test, though there may be enough children."""
    depth, population = stratum.design.owner or 0, stratum.population
    if depth <= stratum.depth or population.options.unit is not None or n >= fewest:
        return []
    owner = population.backend(depth)
    hint = (
        f"--unit {owner} counts each {owner} run as a sample. The answer then holds only for "
        f"these {stratum.unit_name} runs."
    )
    return [Note(hint, Kind.OTHER_UNIT)]


def shared_parents(stratum: Stratum, samples: Sequence[Sample]) -> list[Note]:
    """A note if the units are siblings because there is one parent, or because --unit says so."""
    parents = {sample.parent for sample in samples}
    if stratum.depth == 0 or len(parents) == len({sample.unit for sample in samples}):
        return []
    unit, name = stratum.unit_name, stratum.population.backend(stratum.depth - 1)
    if len(parents) == 1:
        text = (
            f"All {unit} runs were trained on one {name} run, so another may give another answer."
        )
    elif stratum.population.options.unit is not None:
        text = f"Several {unit} runs share each {name} run, so the answer holds only for those."
    else:
        return []
    return [Note(text, Kind.SCOPE)]


def averaging(stratum: Stratum, samples: Sequence[Sample]) -> list[Note]:
    """A note if a unit's value is a mean over anything but seeds, and one if the means are over
    different things, as when a run at one layer failed."""
    population = stratum.population
    rows = rows_of(samples)
    below = population.varying(rows, population.depths[stratum.depth + 1 :])
    mixed = dict.fromkeys([*below, *(c for c in population.over if varies(c, rows))])
    names = [c.label for c in mixed if c not in stratum.design.factors and not is_seed(c.name)]
    if not names:
        return []
    notes = [Note(f"Runs that differ in {join_words(names)} are counted together.")]
    inside = [
        column
        for column in population.over
        if column.label in names and (column.kind == "coordinate" or column.depth > stratum.depth)
    ]
    averaged = {frozenset(split(each.rows, inside)) for each in samples}
    if len(averaged) > 1:
        text = (
            f"The {stratum.unit_name} runs are averaged over different values of "
            f"{join_words([c.label for c in inside])}, and that alone can look like an effect. "
            "Use --where to keep only the values that all of them have."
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
    text = (
        f"Both results change with {join_words(names)}, which may be all that links them. "
        f"To check, add --within {names[0]}."
    )
    return [Note(text)]


def _explained(levels: Sequence[Any], values: Sequence[float]) -> float:
    """The share of rank variance between levels, less what chance would give."""
    ranks = scipy.stats.rankdata(values)
    groups = grouped(range(len(levels)), levels.__getitem__).values()
    between = sum(len(each) * (ranks[each].mean() - ranks.mean()) ** 2 for each in groups)
    total = ranks.var() * len(ranks)
    return float(between / total - (len(groups) - 1) / (len(ranks) - 1)) if total else 0.0
