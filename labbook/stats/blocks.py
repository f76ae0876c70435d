"""Compares like with like: finds the other settings that a comparison has to hold equal.

Samples that agree in those settings are a block. Levels with the same mix of settings need none.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.query.columns import Column, absent, order_all
from labbook.stats.clusters import parents_differ
from labbook.stats.samples import Key, Sample, Stratum

Settings = Mapping[str, Sequence[Any]]
"""For each setting, its value in each sample."""

NOTHING_ALIKE = "no run with the same other settings to compare with"
"""Why a sample that is alone in its block is left out."""
MANY_BLOCKS = 5
MANY_REPLICATED_BLOCKS = 8
"""With fewer different settings than these, a design is no random search."""
GRID_SHARE = 0.8
REPLICATED_GRID_SHARE = 0.5
"""In a grid, at least this share of a level's samples have a like one at another level."""


@dataclass
class Blocks:
    keys: list[Hashable] | None = None
    """Each sample's block, or None for a plain test."""
    names: list[str] = field(default_factory=list)
    """The settings whose mix differs between the levels."""
    confounded: bool = False
    """Whether the factor can't be told from those settings."""
    random_search: bool = False
    """Whether the settings were drawn at random, so that few samples have a like one."""
    draws: list[Hashable] | None = None
    """Each sample's draw, if a random search repeats them: a draw's seeds are one sample."""


def other_settings(stratum: Stratum, samples: Sequence[Sample]) -> dict[str, list[Any]]:
    """What else differs among the samples and might move the metric. --over leaves one out."""
    found = {}
    for index, column in enumerate(stratum.others):
        values = [sample.settings[index] for sample in samples]
        if len(set(values)) > 1 and _may_matter(stratum, column, samples, values):
            found[column.label] = values
    return found


def settings_to_hold(stratum: Stratum, samples: Sequence[Sample]) -> dict[str, list[Any]]:
    """The other settings, and the parent if one parent has children at several levels."""
    settings = other_settings(stratum, samples)
    if parents_differ(stratum, samples):
        parents = [sample.parent for sample in samples]
        if any(has_like([sample.levels for sample in samples], parents)):
            settings["parent"] = parents
    return settings


def _may_matter(
    stratum: Stratum, column: Column, samples: Sequence[Sample], values: Sequence[Any]
) -> bool:
    if column in stratum.population.over:
        return False
    # What a backend fills in from the factor is part of the factor.
    leader = stratum.population.follows(column)
    if any((each.name, each.depth) == (leader, column.depth) for each in stratum.design.factors):
        return False
    # One trained model under several values, with one result: the setting changes nothing.
    several = [s for s, value in zip(samples, values, strict=True) if isinstance(value, frozenset)]
    if several and column.depth <= stratum.depth and stratum.design.values:
        metric = stratum.design.values[0]
        return any(len({metric.value(row) for row in each.rows}) > 1 for each in several)
    return True


def find(levels: Sequence[Key], settings: Settings) -> Blocks:
    """How to compare samples that have these levels and other settings."""
    if not settings or len(set(levels)) < 2:
        return Blocks()
    keys: list[Hashable] = list(zip(*settings.values(), strict=True))
    if _same_mix(levels, keys):
        return Blocks()
    uneven = [name for name, values in settings.items() if not _same_mix(levels, values)]
    matched = has_like(levels, keys)
    if not uneven and not any(matched):  # a fractional factorial
        return Blocks()
    if _is_random_search(levels, keys, matched):
        tied = [name for name in uneven if _gives_level_away(levels, settings[name], keys)]
        draws = keys if is_replicated(levels, keys) else None
        return Blocks(None, tied or uneven, bool(tied), not tied, draws)
    if any(matched):
        return Blocks(keys, uneven or list(settings))
    alone = [name for name in uneven if not any(has_like(levels, settings[name]))]
    return Blocks(names=alone or uneven, confounded=True)


def how_to_ignore(names: Sequence[str]) -> str:
    """A few words for a note, if there are few enough settings for a user to vouch for."""
    if len(names) > 3:
        return ""
    return f" To ignore {join_words(names)}, add --over {','.join(names)}."


def has_like(levels: Sequence[Key], keys: Sequence[Hashable]) -> list[bool]:
    """For each sample, whether its block holds another level too."""
    seen = defaultdict(set)
    for level, key in zip(levels, keys, strict=True):
        seen[key].add(level)
    return [len(seen[key]) > 1 for key in keys]


def is_replicated(levels: Sequence[Key], keys: Sequence[Hashable]) -> bool:
    """Whether most combinations of level and settings were run more than once."""
    return median(Counter(zip(levels, keys, strict=True)).values()) >= 2


def _same_mix(levels: Sequence[Key], values: Sequence[Hashable]) -> bool:
    """Whether each value has the same share of every level."""
    at_level, with_value = Counter(levels), Counter(values)
    both = Counter(zip(levels, values, strict=True))
    return all(
        count * len(levels) == at_level[level] * with_value[value]
        for (level, value), count in both.items()
    )


def _is_random_search(
    levels: Sequence[Key], keys: Sequence[Hashable], matched: Sequence[bool]
) -> bool:
    blocks_at = Counter(level for level, _ in set(zip(levels, keys, strict=True)))
    if len(blocks_at) >= MANY_REPLICATED_BLOCKS and max(blocks_at.values()) == 1:
        return True  # the factor itself was drawn
    by_level = grouped(range(len(levels)), levels.__getitem__).values()
    best = max(sum(matched[i] for i in own) / len(own) for own in by_level)
    if is_replicated(levels, keys):
        return len(set(keys)) >= MANY_REPLICATED_BLOCKS and best < REPLICATED_GRID_SHARE
    return len(set(keys)) >= MANY_BLOCKS and best < GRID_SHARE


def _gives_level_away(
    levels: Sequence[Key], values: Sequence[Any], keys: Sequence[Hashable]
) -> bool:
    """Whether a setting tells the level, as no chance draw would: it has few values, each at one
    level, or it rises or falls with the level throughout."""
    if any(has_like(levels, values)):
        return False
    if len(set(values)) <= len(set(keys)) / 2:
        return True
    if not all(isinstance(value, int | float) and not absent(value) for value in values):
        return False
    ordered = [levels[i] for i in sorted(range(len(values)), key=values.__getitem__)]
    return sorted(ordered, key=order_all) in (ordered, ordered[::-1])
