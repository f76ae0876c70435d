"""The terms of `stats effects`: a column for each level, slope, bend and interaction."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook.stats.families import NoTest
from labbook.stats.samples import Sample, Stratum, control_first

FEW_LEVELS, FEW_REPLICATED_LEVELS = 8, 16
"""A number with more levels than this gets a slope and a bend, in place of a term for each."""
MAX_TERMS = 400


@dataclass
class Term:
    factors: tuple[int, ...]
    levels: list[Any]
    """The two that it compares; for an interaction, the two of each factor."""
    column: Any
    """[samples]"""
    shape: Literal["step", "slope", "bend"] = "step"


def terms_of(stratum: Stratum, samples: Sequence[Sample]) -> tuple[list[Term], list[Term]]:
    mains = []
    for index, factor in enumerate(stratum.design.factors):
        values = [sample.levels[index] for sample in samples]
        levels = sorted(set(values), key=control_first)
        if is_slope(values):
            ends, slope = [levels[0], levels[-1]], _slope(values)
            bend = 4 * slope**2  # 1 at either end, and 0 in the middle
            mains += [Term((index,), ends, slope, "slope"), Term((index,), ends, bend, "bend")]
            continue
        if len(levels) > MAX_TERMS:
            raise NoTest(f"{factor.label} has over {MAX_TERMS} levels")
        for level in levels[1:]:
            column = np.array([value == level for value in values]) - 1 / len(levels)
            mains.append(Term((index,), [levels[0], level], column))
    if not mains:
        names = join_words([factor.label for factor in stratum.design.factors])
        raise NoTest(f"they have results for just one level of {names}")
    pairs = [(a, b) for a, b in itertools.combinations(mains, 2) if a.factors != b.factors]
    pairs = [(a, b) for a, b in pairs if "bend" not in (a.shape, b.shape)]
    if len(mains) + len(pairs) > MAX_TERMS:
        raise UsageError(f"That makes over {MAX_TERMS} terms. Name fewer settings in --by.")
    interactions = [
        Term(a.factors + b.factors, [a.levels, b.levels], a.column * b.column) for a, b in pairs
    ]
    return mains, interactions


def is_slope(values: Sequence[Any]) -> bool:
    levels = set(values)
    numbers = all(isinstance(level, int | float) and abs(level) < 1e100 for level in levels)
    replicated = len(values) >= 4 * len(levels)
    return numbers and len(levels) > (FEW_REPLICATED_LEVELS if replicated else FEW_LEVELS)


def _slope(values: Sequence[float]) -> Any:
    """From -1/2 at the lowest value to 1/2 at the highest; by the log, if they span decades."""
    x = np.array(values, dtype=float)
    if x.min() > 0 and np.median(x) < x.max() / 5:
        x = np.log(x)
    return (x - x.min()) / np.ptp(x) - 0.5
