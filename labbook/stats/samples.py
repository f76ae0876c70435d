"""The one step from runs to samples. Tests, tables, plots, the report and studies all read it.

rows that count -> sweep groups -> the unit -> strata -> one sample for each unit and level
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from labbook import plugins
from labbook.grouping import grouped
from labbook.query.columns import Column, Row, listed, order, split, varies
from labbook.stats import strata, units
from labbook.stats.exclusions import Exclusion
from labbook.stats.population import Population
from labbook.stats.sweep_groups import SweepGroup, by_sweep
from labbook.stats.units import unit_of

Key = tuple[Any, ...]


class Sweeps(Enum):
    """What becomes of the sweep groups."""

    APART = auto()
    """Each in which the factor varies is analysed alone, as for a test."""
    POOLED_IF_ALIKE = auto()
    """They are pooled unless that would mix unlike runs, as for a table."""
    POOLED = auto()


class Unit(Enum):
    """Whose runs count as independent, unless --unit says."""

    OWNER = auto()
    """Those that own the factor."""
    PARENT = auto()
    """Their parents, if there are several."""
    RUN = auto()
    """Those that own the result, whatever --unit says, as in a scatter plot."""


@dataclass(frozen=True)
class Design:
    """What a question needs of its samples."""

    values: Sequence[Column]
    """The results that are measured on each sample."""
    factors: Sequence[Column]
    unit: Unit
    sweeps: Sweeps
    within: Sequence[Column] = ()
    """Further columns that split the samples."""
    required: Sequence[Column] = ()
    """Further columns without which a run is left out. They split nothing."""
    check: Callable[[Row], str | None] | None = None
    """Gives a further reason to leave a row out."""

    @property
    def owner(self) -> int | None:
        """The depth of the first ancestor that owns one of the columns."""
        return min((column.depth for column in [*self.values, *self.factors]), default=None)


@dataclass(slots=True)
class Sample:
    """One unit at one level of each factor, in one stratum."""

    unit: str
    parent: str | None
    """The unit's parent."""
    seed: Key
    """The unit's seeds; empty if it has none."""
    levels: Key
    settings: Key
    """Its value of each of its stratum's `others`."""
    values: tuple[float, ...]
    """The mean over its rows of each of the design's values."""
    rows: list[Row]

    @property
    def value(self) -> float:
        return self.values[0]


@dataclass
class Stratum:
    """Samples that may be compared: they have the same data, layer and so on."""

    population: Population
    design: Design
    depth: int
    """Of the unit in the lineage."""
    at: dict[str, Any]
    """Its value of each splitting column that has one."""
    others: list[Column]
    """The other settings that vary within it."""
    samples: list[Sample]
    exclusions: list[Exclusion]
    dropouts: list[Sample]
    """The samples, without values, that the runs which diverged, failed or gave NaN would be."""

    @property
    def unit_name(self) -> str:
        return self.population.backend(self.depth)

    def exclude(self, samples: Sequence[Sample], reason: str) -> None:
        self.exclusions += excluded(samples, reason)


@dataclass
class GroupSamples:
    """The strata of one sweep group."""

    group: SweepGroup
    columns: list[Column]
    """Those that tell the strata apart."""
    strata: list[Stratum]
    exclusions: list[Exclusion]
    """All of the group's, also those that belong to no stratum."""


@dataclass
class Samples:
    groups: list[GroupSamples] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)
    """All of them, each once."""
    unused: list[Row] = field(default_factory=list)
    """With `Sweeps.APART`, the rows of the groups in which the factor doesn't vary."""

    def all_exclusions(self) -> list[Exclusion]:
        """With those that the strata's readers have added."""
        strata = [stratum for found in self.groups for stratum in found.strata]
        return [*self.exclusions, *(each for stratum in strata for each in stratum.exclusions)]


def collect(population: Population, design: Design) -> Samples:
    """The samples of a population, and the runs that give none."""
    whole = _rows(population, design)
    if design.sweeps == Sweeps.APART:
        groups, unused = _groups_that_vary(population, design, whole)
        found = [_sample(population, design, group, group.rows) for group in groups]
        return Samples(found, [each for group in found for each in group.exclusions], unused)
    whole.pooled = True
    if not whole.rows and not whole.exclusions:
        return Samples()
    pool = _sample(population, design, whole, whole.rows)
    if design.sweeps == Sweeps.POOLED_IF_ALIKE and (groups := _unlike_groups(pool)):
        found = [_sample(population, design, group, whole.rows) for group in groups]
        return Samples(found, pool.exclusions)
    return Samples([pool], pool.exclusions)


def rows_of(samples: Sequence[Sample]) -> list[Row]:
    return [row for sample in samples for row in sample.rows]


def control_first(level: Any) -> tuple[bool, tuple[int, Any]]:
    """Levels are compared with the lowest, and "none" is lower than any treatment."""
    return str(level).lower() != "none", order(level)


def excluded(samples: Sequence[Sample], reason: str) -> list[Exclusion]:
    return [Exclusion(row, reason, levels=each.levels) for each in samples for row in each.rows]


def _rows(population: Population, design: Design) -> SweepGroup:
    # The deeper result comes first, so that its coordinates choose among the other's.
    needed = sorted(design.values, key=lambda column: -column.depth)
    needed += [column for column in design.factors if column.kind != "fact"]
    rows, exclusions = population.rows(list(dict.fromkeys([*needed, *design.required])))
    whole = SweepGroup([], [], exclusions)
    for row in rows:
        if design.check and (reason := design.check(row)):
            whole.exclusions.append(Exclusion(row, reason))
        else:
            whole.rows.append(row)
    return whole


def _groups_that_vary(
    population: Population, design: Design, whole: SweepGroup
) -> tuple[list[SweepGroup], list[Row]]:
    """The groups in which the factor varies, and the rows that are in none of them.

    The sweeps of the factor's owners come first. The other rows are tried in the sweeps of their
    descendants, then of their ancestors, so that no test is printed twice.
    """
    snapshot, named = population.snapshot, listed(population.options.sweep)
    owner = design.owner or 0

    def factor_varies(group: SweepGroup) -> bool:
        if not design.factors:
            return units.count_units(group.all_rows, owner) > 1
        levels = set(split(group.rows, design.factors))
        for key in split((each.row for each in group.exclusions), design.factors):
            if None not in key:
                levels.add(key)
        return len(levels) > 1

    found: list[SweepGroup] = []
    rest = whole
    for depth in [*population.depths[owner:], *reversed(population.depths[:owner])]:
        *groups, _ = by_sweep(snapshot, rest, depth, named)
        groups = [group for group in groups if factor_varies(group)]
        found += groups
        rest = rest.without(groups)
    if named:  # to name sweeps is to ask for a comparison across them
        last = SweepGroup(named, rest.rows, rest.exclusions)
    else:
        last = by_sweep(snapshot, rest, owner)[-1]
    if factor_varies(last):
        return [*found, last], rest.without([last]).all_rows
    return found, rest.all_rows


def _unlike_groups(pool: GroupSamples) -> list[SweepGroup]:
    """The pool's sweep groups, if pooling would put unlike runs in one mean, such as a short
    trial among a sweep's seeds. Otherwise none."""
    if not pool.strata:
        return []
    first, rows = pool.strata[0], pool.group.rows
    population, shown = first.population, [*pool.columns, *first.design.factors]
    if population.options.sweep or any(c.name == "sweep" for c in [*shown, *population.over]):
        return []
    counted = SweepGroup([], rows)
    groups = [each for each in by_sweep(population.snapshot, counted, first.depth) if each.rows]
    if len(groups) == 1:
        return []
    means = split(rows, shown).values()
    mixed = [
        column
        for column in population.varying(rows, range(first.depth + 1))
        if column not in population.over and any(varies(column, each) for each in means)
    ]
    if len({frozenset(split(group.rows, mixed)) for group in groups}) == 1:
        return []
    return sorted(groups, key=lambda group: (-len(group.rows), group.name or ""))


def _sample(
    population: Population, design: Design, group: SweepGroup, layout: Sequence[Row]
) -> GroupSamples:
    """`layout` holds the rows that decide the unit and the splitting columns."""
    depth = _unit_depth(population, design, layout)
    given = [*design.values, *design.factors, *design.within, *design.required]
    columns = strata.splitting_columns(population, layout, depth, given) + list(design.within)
    exclusions = [*group.exclusions, *population.childless(group.rows, depth, group.sweeps)]
    exclusions = [each._replace(levels=_levels(each.row, design.factors)) for each in exclusions]
    members = split(group.rows, columns)
    by_stratum = _exclusions_by_stratum(exclusions, columns, list(members))
    found = []
    for key, rows in members.items():
        lost = [
            each.row
            for each in by_stratum[key]
            if each.dropout and each.levels is not None and depth < len(each.row.node.chain)
        ]
        others = _other_settings(population, rows + lost, given)
        at = {c.label: value for c, value in zip(columns, key, strict=True) if value is not None}
        stratum = Stratum(population, design, depth, at, others, [], by_stratum[key], [])
        stratum.samples = _samples(stratum, rows, design.values)
        stratum.dropouts = _samples(stratum, lost, ())
        found.append(stratum)
    return GroupSamples(group, columns, found, exclusions)


def _other_settings(
    population: Population, rows: Sequence[Row], given: Sequence[Column]
) -> list[Column]:
    found = []
    for depth in population.depths:
        found += population.varying([row for row in rows if depth < len(row.node.chain)], [depth])
    return [column for column in found if column not in given]


def _unit_depth(population: Population, design: Design, rows: Sequence[Row]) -> int:
    owner = population.lineage.depth if design.owner is None else design.owner
    if design.unit == Unit.RUN:
        return population.lineage.depth
    if population.options.unit is not None:
        return units.depth_of_unit(population.lineage, population.options.unit, owner)
    if design.factors and _one_fixed_model_a_level(population, design, rows, owner):
        return owner + 1
    return units.depth_of_parents(rows, owner) if design.unit == Unit.PARENT else owner


def _one_fixed_model_a_level(
    population: Population, design: Design, rows: Sequence[Row], owner: int
) -> bool:
    """A frozen model is no draw from a population of models, so only its children can repeat."""
    if owner == population.lineage.depth:
        return False
    if not plugins.declared(population.backend(owner)).deterministic:
        return False
    return all(units.count_units(each, owner) == 1 for each in split(rows, design.factors).values())


def _samples(stratum: Stratum, rows: Sequence[Row], values: Sequence[Column]) -> list[Sample]:
    depth, factors = stratum.depth, stratum.design.factors
    seeds = stratum.population.seeds(depth)

    def unit_and_levels(row: Row) -> tuple[str, Key]:
        return unit_of(row, depth), tuple([factor.value(row) for factor in factors])

    samples = []
    for (unit, levels), own in grouped(rows, unit_and_levels).items():
        samples.append(
            Sample(
                unit=unit,
                parent=unit_of(own[0], depth - 1) if depth > 0 else None,
                seed=tuple([_setting(column, own) for column in seeds]),
                levels=levels,
                settings=tuple([_setting(column, own) for column in stratum.others]),
                values=tuple([_mean(column, own) for column in values]),
                rows=own,
            )
        )
    return samples


def _setting(column: Column, rows: Sequence[Row]) -> Any:
    """The rows' value, or the set of them if the sample is a mean over several."""
    if len(rows) == 1:
        return column.value(rows[0]) if _has(rows[0], column) else None
    values = frozenset(column.value(row) for row in rows if _has(row, column))
    return values if len(values) > 1 else next(iter(values), None)


def _mean(column: Column, rows: Sequence[Row]) -> float:
    """Each run that owns the column counts once, however many children it has."""
    if len(rows) == 1:
        return column.value(rows[0])  # type: ignore[no-any-return]
    values = {
        (row.node.chain[column.depth].run.identity, *row.at.items()): column.value(row)
        for row in rows
    }
    return units.mean(list(values.values()))


def _has(row: Row, column: Column) -> bool:
    """A run without results has no coordinates, and a parent none of its children's settings."""
    return column.depth < len(row.node.chain) and bool(row.at or column.kind != "coordinate")


def _levels(row: Row, factors: Sequence[Column]) -> Key | None:
    if not all(_has(row, factor) for factor in factors):
        return None
    return tuple(factor.value(row) for factor in factors)


def _exclusions_by_stratum(
    exclusions: Sequence[Exclusion], columns: Sequence[Column], keys: Sequence[Key]
) -> dict[Key, list[Exclusion]]:
    """Each exclusion under every stratum that it could have joined."""
    indexes: dict[tuple[int, ...], dict[Key, list[Exclusion]]] = defaultdict(dict)
    for each in exclusions:
        known = tuple(i for i, column in enumerate(columns) if _has(each.row, column))
        values = tuple(columns[i].value(each.row) for i in known)
        indexes[known].setdefault(values, []).append(each)
    found: dict[Key, list[Exclusion]] = {key: [] for key in keys}
    for known, index in indexes.items():
        for key in keys:
            found[key] += index.get(tuple(key[i] for i in known), ())
    return found
