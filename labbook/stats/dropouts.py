"""Runs that diverged, failed, were stopped or gave NaN. The others may be no fair sample."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from labbook.formats import describe_at, join_words, p_value
from labbook.grouping import grouped
from labbook.query.columns import order_all
from labbook.registry.records import SETTLED
from labbook.stats import ranktests
from labbook.stats.samples import Key, Sample, Stratum
from labbook.stats.units import mean


def at_extremes(samples: Sequence[Sample], dropouts: Sequence[Sample]) -> list[list[Sample]]:
    """All the samples with the drop-outs below every value, and with them above. Those that gave
    no number and those that were cut short may also lie at opposite ends."""
    if not dropouts:
        return []
    finite = [sample.value for sample in samples if math.isfinite(sample.value)] or [0.0]
    reach = max(finite) - min(finite) or abs(finite[0]) or 1.0
    ends = (min(finite) - reach, max(finite) + reach)
    kinds = grouped(dropouts, lambda each: each.rows[0].node.run.status in SETTLED).values()
    placings = [list(samples)]
    for alike in kinds:
        placings = [_placed(before, alike, end) for before in placings for end in ends]
    return placings


def _placed(samples: Sequence[Sample], dropouts: Sequence[Sample], value: float) -> list[Sample]:
    found = {(sample.unit, sample.levels): sample for sample in samples}
    for dropout in dropouts:
        key = (dropout.unit, dropout.levels)
        if key in found:  # the unit's other runs finished
            rest = found[key]
            values = [rest.value] * len(rest.rows) + [value] * len(dropout.rows)
            found[key] = replace(rest, values=(mean(values),))
        else:
            found[key] = replace(dropout, values=(value,))
    return list(found.values())


def tally(samples: Sequence[Sample], dropouts: Sequence[Sample]) -> dict[Key, tuple[int, int]]:
    """For each level: how many units lost a run, and how many there were."""
    lost = Counter(sample.levels for sample in dropouts)
    units = Counter(levels for levels, _ in {(s.levels, s.unit) for s in [*samples, *dropouts]})
    return {levels: (lost[levels], units[levels]) for levels in sorted(units, key=order_all)}


def p_of_difference(counts: dict[Key, tuple[int, int]], trend: bool) -> float:
    """Whether the levels differ in their share of drop-outs: Fisher's exact test for two levels,
    and for more a rank test of the zeros and ones."""
    if len(counts) == 2:
        table = np.array([[lost, n - lost] for lost, n in counts.values()])
        return float(scipy.stats.fisher_exact(table).pvalue)
    groups = [[1.0] * lost + [0.0] * (n - lost) for lost, n in counts.values()]
    if trend:
        places = [float(place) for place, group in enumerate(groups) for _ in group]
        return ranktests.kendall(places, [value for group in groups for value in group]).p
    return ranktests.kruskal(groups).p if len(groups) > 1 else 1.0


def describe(stratum: Stratum, counts: dict[Key, tuple[int, int]], p: float | None = None) -> str:
    """Such as "Dropped out (...): 0 of 16 at wd = 0 and 8 of 16 at wd = 1"."""
    names = [factor.label for factor in stratum.design.factors]
    parts = []
    for levels, (lost, n) in counts.items():
        if lost or len(counts) == 2:
            place = describe_at(dict(zip(names, levels, strict=True)))
            parts.append(f"{lost} of {n} at {place}" if place else f"{lost} of {n}")
    words = f"Dropped out (diverged, failed, stopped or NaN): {join_words(parts, 6)}"
    return f"{words}." if p is None else f"{words} (p = {p_value(p)} for these shares)."
