"""Samples that share a seed or a parent are not independent. This finds what is."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from labbook import plugins
from labbook.formats import format_param, join_words
from labbook.grouping import grouped
from labbook.query.columns import Column, order
from labbook.stats.notes import Kind, Note
from labbook.stats.samples import Key, Sample, Stratum
from labbook.stats.units import mean


@dataclass
class Clusters:
    unit: str
    """What counts as independent: a backend's name, or "seed"."""
    keys: list[Hashable] | None = None
    """Each sample's cluster, or None if the samples themselves are the units."""
    notes: list[Note] = field(default_factory=list)


@dataclass
class _Shared:
    """Something that several samples may have in common."""

    name: str
    keys: list[Hashable]
    is_parent: bool = False
    always: bool = False
    """Whether it is the unit however few there are."""


def find(
    stratum: Stratum, samples: Sequence[Sample], levels: Sequence[Key], fewest: int
) -> Clusters:
    """The widest thing that samples of one level share, if a level has at least `fewest` of it."""
    notes: list[Note] = []
    for shared in _candidates(stratum, samples, levels):
        at_level = grouped(range(len(levels)), levels.__getitem__).values()
        sizes = [(len({shared.keys[i] for i in own}), len(own)) for own in at_level]
        recurring = [distinct for distinct, count in sizes if distinct < count]
        if not recurring:
            continue
        if shared.always and shared.is_parent:
            return Clusters(shared.name, shared.keys, _nesting_notes(stratum, shared, levels))
        chosen = stratum.population.options.unit is not None
        if not chosen and (shared.always or min(recurring) >= fewest):
            return Clusters(shared.name, shared.keys, notes)
        notes.append(_scope_note(stratum, shared))
    return Clusters(stratum.unit_name, None, notes[-1:])


def averaged(
    levels: Sequence[Key], values: Sequence[float], keys: Sequence[Hashable] | None
) -> tuple[list[Key], list[float]]:
    """One level and one mean for each cluster at each level."""
    if keys is None:
        return list(levels), list(values)
    found = grouped(range(len(levels)), lambda index: (levels[index], keys[index]))
    means = [mean([values[index] for index in own]) for own in found.values()]
    return [level for level, _ in found], means


def parents_differ(stratum: Stratum, samples: Sequence[Sample]) -> bool:
    """Whether there are several parents, and --over has not said that they don't matter."""
    parent = Column("fact", "id", stratum.depth - 1)
    return len({each.parent for each in samples}) > 1 and parent not in stratum.population.over


def _candidates(
    stratum: Stratum, samples: Sequence[Sample], levels: Sequence[Key]
) -> list[_Shared]:
    """From the widest to the narrowest."""
    population = stratum.population
    if parents_differ(stratum, samples) and population.options.unit is None:
        parents: list[Hashable] = [sample.parent for sample in samples]
        # If no parent has two levels, the factor is as much the parent's as the child's.
        nested = len(set(zip(parents, levels, strict=True))) == len(set(parents))
        name, owner = population.backend(stratum.depth - 1), stratum.design.owner
        if owner == stratum.depth - 1 and plugins.declared(name).deterministic:
            nested = False  # the frozen models are themselves what is compared
        parent = _Shared(name, parents, True, nested)
        seeds = _seeds(stratum, samples, levels, stratum.depth - 1)
        count = len(set(zip(parents, levels, strict=True)))
        return [*(s for s in seeds if len(set(zip(s.keys, levels, strict=True))) < count), parent]
    return _seeds(stratum, samples, levels, stratum.depth)


def _seeds(
    stratum: Stratum, samples: Sequence[Sample], levels: Sequence[Key], depth: int
) -> list[_Shared]:
    found = []
    for column in stratum.population.seeds(depth):
        if column in (*stratum.population.over, *stratum.design.factors):
            continue
        keys: list[Hashable] = []
        for sample in samples:
            seed = column.value(sample.rows[0])
            keys.append(sample.unit if seed is None else seed)
        found.append(_Shared(column.name, keys))
    varying = [each for each in found if len(set(each.keys)) > 1]
    for each in varying:  # if no seed has two levels, the factor is as much the seed's
        nested = len(set(zip(each.keys, levels, strict=True))) == len(set(each.keys))
        each.always = nested and len(set(levels)) > 1
    if len(varying) < 2:
        return varying or found[:1]
    # As with `vit_seed` and `sae_seed`: the outer one is that whose samples are most alike.
    outer = max(varying, key=lambda each: _likeness(samples, levels, each.keys))
    outer.always = True
    return [outer]


def _likeness(samples: Sequence[Sample], levels: Sequence[Key], keys: Sequence[Hashable]) -> float:
    """The mean square between clusters within levels, which is large if clusters differ."""
    if not all(sample.values and abs(sample.value) < 1e150 for sample in samples):
        return -len(set(keys))
    squares, freedom = 0.0, 0
    for own in grouped(range(len(samples)), levels.__getitem__).values():
        centre = fmean(samples[i].value for i in own)
        members = grouped(own, keys.__getitem__).values()
        for each in members:
            distance = fmean(samples[i].value for i in each) - centre
            squares += len(each) * distance * distance
        freedom += len(members) - 1
    return squares / max(freedom, 1)


def _nesting_notes(stratum: Stratum, parent: _Shared, levels: Sequence[Key]) -> list[Note]:
    if len(set(levels)) < 2:
        return []
    factor = join_words([each.label for each in stratum.design.factors])
    text = (
        f"Each {parent.name} run was tried with only one value of {factor}, so the "
        f"{parent.name} runs are the samples."
    )
    return [Note(text, Kind.CONFOUNDED)]


def _scope_note(stratum: Stratum, shared: _Shared) -> Note:
    distinct = sorted(set(shared.keys), key=order)
    if shared.is_parent:
        text = (
            f"The {stratum.unit_name} runs were trained on only {len(distinct)} {shared.name} "
            "runs, so others may give another answer."
        )
    elif len(distinct) == 1:
        seed = format_param(distinct[0])
        text = f"All runs have {shared.name} {seed}, so another seed may give another answer."
    else:
        seeds = join_words([format_param(each) for each in distinct], 6)
        text = f"The runs use only the seeds {seeds}, so other seeds may give another answer."
    return Note(text, Kind.SCOPE)
