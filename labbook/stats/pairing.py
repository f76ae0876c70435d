"""Matches the samples of two levels into pairs that differ in nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.query.columns import Column
from labbook.stats import blocks
from labbook.stats.samples import Sample, Stratum, rows_of
from labbook.stats.units import is_label

Pair = tuple[list[Sample], list[Sample]]
"""The samples that match, at the first level and at the second."""


def is_within_units(stratum: Stratum) -> bool:
    """Whether one unit can hold several levels of the factor."""
    factors = stratum.design.factors
    return any(each.kind == "coordinate" or each.depth > stratum.depth for each in factors)


def pairs(stratum: Stratum, first: Sequence[Sample], second: Sequence[Sample]) -> list[Pair]:
    samples = [*first, *second]
    keys: list[Any] = [sample.unit for sample in samples]
    if not is_within_units(stratum):
        parents = [sample.parent for sample in samples]
        keys = list(zip(parents, *_to_match(stratum, samples).values(), strict=True))
    key_of = dict(zip(map(id, samples), keys, strict=True))
    left, right = (grouped(side, lambda each: key_of[id(each)]) for side in (first, second))
    if len(left) == len(right) == 1 and len(samples) > 2:
        return []  # all match all, as imported rows without seeds do
    return [(own, right[key]) for key, own in left.items() if key in right]


def fixed_by_level(stratum: Stratum, samples: Sequence[Sample]) -> list[str]:
    """The other settings that differ between the levels, but within none."""
    settings = blocks.other_settings(stratum, samples)
    return [name for name, values in settings.items() if not _varies_in_a_level(samples, values)]


def why_none(stratum: Stratum) -> str:
    factor = stratum.design.factors[0].label
    if is_within_units(stratum):
        return f"no {stratum.unit_name} has runs at the lowest {factor} and at another"
    names = sorted(_to_match(stratum, stratum.samples))
    if len({sample.parent for sample in stratum.samples}) > 1:
        names.append("the parent")
    if not names:
        return "no seed or setting tells which runs are partners, so use `stats mannwhitney`"
    return (
        f"no two differ in {factor} alone, since they also vary in {join_words(names, 6)}. "
        "Use `stats mannwhitney`, or ignore a column with --over"
    )


def _to_match(stratum: Stratum, samples: Sequence[Sample]) -> dict[str, list[Any]]:
    """The unit's own settings and seeds in which partners must agree. They share a parent too."""
    population = stratum.population
    own = {column.label for column in stratum.others if column.depth == stratum.depth}
    found = {n: v for n, v in blocks.other_settings(stratum, samples).items() if n in own}
    seeds: list[Column] = population.seeds(stratum.depth)
    for index, seed in enumerate(seeds):
        if seed not in population.over and not is_label(seed, rows_of(samples)):
            found[seed.label] = [sample.seed[index] for sample in samples]
    return {name: values for name, values in found.items() if _varies_in_a_level(samples, values)}


def _varies_in_a_level(samples: Sequence[Sample], values: Sequence[Any]) -> bool:
    levels = [sample.levels for sample in samples]
    return len(set(zip(levels, values, strict=True))) > len(set(levels))
