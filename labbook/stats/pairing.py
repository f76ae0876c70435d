"""Matches the samples of two levels into pairs that differ in nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from labbook.grouping import grouped
from labbook.query.columns import Column, varies
from labbook.stats.samples import Sample, Stratum, rows_of
from labbook.stats.units import is_label

Pair = tuple[list[Sample], list[Sample]]
"""The samples that match, at the first level and at the second."""


def is_within_units(stratum: Stratum) -> bool:
    """Whether one unit can hold several levels of the factor."""
    factors = stratum.design.factors
    return any(each.kind == "coordinate" or each.depth > stratum.depth for each in factors)


def matching_columns(stratum: Stratum, samples: Sequence[Sample]) -> list[Column]:
    """The settings in which partners must agree: all but the factor, what it determines, labels,
    and those averaged over. Partners share a parent too."""
    population = stratum.population
    levels = [rows_of(each) for each in grouped(samples, lambda sample: sample.levels).values()]
    return [
        column
        for column in population.settings([stratum.depth])
        if column not in population.over
        and any(varies(column, rows) for rows in levels)
        and not is_label(column, rows_of(samples))
    ]


def pairs(stratum: Stratum, first: Sequence[Sample], second: Sequence[Sample]) -> list[Pair]:
    within_units = is_within_units(stratum)
    columns = [] if within_units else matching_columns(stratum, [*first, *second])

    def key(sample: Sample) -> Any:
        if within_units:
            return sample.unit
        return (sample.parent, *[column.value(sample.rows[0]) for column in columns])

    left, right = grouped(first, key), grouped(second, key)
    if len(left) == len(right) == 1 and len(first) + len(second) > 2:
        return []  # all match all, as imported rows without seeds do
    return [(samples, right[each]) for each, samples in left.items() if each in right]
