"""The independent, comparable values at each level of a stratum, for tables and plots."""

from __future__ import annotations

import statistics
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.stats import adjustment, blocks, clusters, dropouts, intervals, random_search
from labbook.stats.notes import texts
from labbook.stats.samples import Key, Sample, Stratum
from labbook.stats.stratified import numbered
from labbook.stats.tests import MANN_WHITNEY
from labbook.stats.units import DRAW, mean

Centre = Literal["mean", "median"]


@dataclass
class Level:
    levels: Key
    samples: list[Sample]
    values: Any
    """[units, columns]"""
    unit: str
    widening: float
    """By how much adjusting the values has widened their interval."""
    adjusted: bool

    def estimate(self, centre: Centre, column: int = 0) -> tuple[float, float, float]:
        """The centre, and the bounds of its 95% interval."""
        values = self.values[:, column].tolist()
        if centre == "median":
            middle, (low, high) = statistics.median(values), intervals.median_interval(values)
        else:
            middle, (low, high) = mean(values), intervals.mean_interval(values)
        if self.adjusted:
            low, high = (middle + (bound - middle) * self.widening for bound in (low, high))
        return middle, low, high


def needs_adjusting(stratum: Stratum) -> bool:
    found = _blocks(stratum, stratum.samples)
    return found.keys is not None or _covariates(stratum, stratum.samples, found) is not None


def notes_on(stratum: Stratum) -> list[str]:
    """What keeps its levels from being compared, and no adjustment can mend."""
    notes, found = [], _blocks(stratum, stratum.samples)
    levels = [sample.levels for sample in stratum.samples]
    apart = found.confounded
    if found.keys is not None:
        has_like = blocks.has_like(levels, found.keys)
        apart = {level for level, has in zip(levels, has_like, strict=True) if has} != set(levels)
    if apart:
        factors = join_words([factor.label for factor in stratum.design.factors])
        others = join_words(found.names, 6)
        notes.append(f"The groups differ in {others} too, so {factors} may not be the cause.")
    if stratum.dropouts:
        notes.append(dropouts.describe(stratum, dropouts.tally(stratum.samples, stratum.dropouts)))
    return notes


def by_level(stratum: Stratum, samples: Sequence[Sample], y: Any, notes: list[str]) -> list[Level]:
    """`y` is [samples, columns], and is adjusted in place. If levels are adjusted, their samples
    that have no like one at another level are excluded."""
    levels, found = [sample.levels for sample in samples], _blocks(stratum, samples)
    widening = np.ones(len(samples))
    kept, adjusted = list(range(len(samples))), set()
    if (
        found.keys is not None
        and np.isfinite(y).all()
        and len(set(levels)) <= adjustment.MAX_LEVELS
    ):
        has_like = blocks.has_like(levels, found.keys)
        like = [index for index in kept if has_like[index]]
        adjusted = {levels[index] for index in like}
        unlike = [index for index in kept if not has_like[index] and levels[index] in adjusted]
        stratum.exclude([samples[index] for index in unlike], blocks.NOTHING_ALIKE)
        kept = sorted(set(kept) - set(unlike))
        keys = [found.keys[index] for index in like]
        y[like], widening[like] = adjustment.to_one_mix([levels[i] for i in like], keys, y[like])
        hint = blocks.how_to_ignore(found.names)
        others = join_words(found.names, 6)
        notes.append(f"Adjusted as if every group had the same values of {others}.{hint}")
    if np.isfinite(y).all() and (regression := _covariates(stratum, samples, found)):
        factor, covariates = regression
        fit = random_search.fit(factor, covariates.columns, y)
        y[:], widening[:], adjusted = fit.adjusted, fit.widening, set(levels)
        notes.append(f"Corrected by regression for {join_words(covariates.names, 6)}.")
    result = []
    for key, own in grouped(kept, levels.__getitem__).items():
        members = [samples[index] for index in own]
        shared = clusters.find(stratum, members, [key] * len(own), MANN_WHITNEY.fewest)
        if found.draws is not None and len(own) > 1:
            draws = [found.draws[index] for index in own]
            if len(set(draws)) > 1:  # the seeds of a single draw do tell that draw's mean
                shared = clusters.Clusters(DRAW, draws)
        notes += texts(shared.notes)
        values = _averaged(y if len(own) == len(y) else y[own], shared.keys)
        if key in adjusted:  # seeds with few runs would bring the uneven mix back
            values = values + (y[own].mean(0) - values.mean(0))
        result.append(Level(key, members, values, shared.unit, widening[own[0]], key in adjusted))
    return result


def _blocks(stratum: Stratum, samples: Sequence[Sample]) -> blocks.Blocks:
    levels = [sample.levels for sample in samples]
    return blocks.find(levels, blocks.settings_to_hold(stratum, samples))


def _covariates(
    stratum: Stratum, samples: Sequence[Sample], found: blocks.Blocks
) -> tuple[Any, random_search.Covariates] | None:
    """The levels as columns, with the drawn settings that go with them beyond chance, if any do."""
    level = numbered([sample.levels for sample in samples])
    if not found.random_search or level.max() >= random_search.FEW_VALUES:
        return None
    factor = np.eye(level.max() + 1)[level][:, 1:]
    draws = zip(level.tolist(), found.draws or range(len(samples)), strict=True)
    settings = blocks.settings_to_hold(stratum, samples)
    covariates = random_search.covariates(factor, settings, random_search.first_of_each([*draws]))
    return (factor, covariates) if covariates and covariates.beyond_chance else None


def _averaged(y: Any, keys: Sequence[Hashable] | None) -> Any:
    if keys is None:
        return y
    with np.errstate(invalid="ignore", over="ignore"):
        members = grouped(range(len(keys)), keys.__getitem__).values()
        return np.array([y[own].mean(0) for own in members])
