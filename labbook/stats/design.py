"""Divides a population into the cells that get tested, and gathers the tests into families."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from labbook.formats import counted, join_words
from labbook.query.columns import LAYER, Column, Row, listed, order_all
from labbook.stats import ranktests, redundant_columns, wording
from labbook.stats.findings import ALPHA, Family, Findings, Test
from labbook.stats.units import Exclusion, Population, Rows, by_reason, run_ids, split, unit_of


@dataclass
class Source:
    """Rows that belong together: one sweep's, the loose ones, or a pool."""

    sweeps: Sequence[str]
    rows: Rows
    unnamed: str = "loose runs"

    @property
    def words(self) -> str:
        plural = "s" * (len(self.sweeps) > 1)
        return f"sweep{plural} {join_words(self.sweeps)}" if self.sweeps else self.unnamed

    @property
    def of(self) -> str:
        return f" of {self.words}" if self.sweeps else ""


@dataclass
class Cell:
    """Rows that differ only in the factor and in what is averaged or pooled."""

    population: Population
    factor: Column
    unit: int
    rows: list[Row]
    left_out: list[Exclusion]

    @property
    def unit_name(self) -> str:
        return self.population.backend(self.unit)

    @property
    def repeated(self) -> bool:
        """Whether one unit can hold several levels of the factor."""
        return self.factor.kind == "coordinate" or self.factor.depth > self.unit


@dataclass
class Plan:
    """How to test one factor."""

    factor: Column
    needed: Sequence[Column]
    test: Callable[[Cell], list[Test] | str]
    """Gives a cell's tests, or the reason that it has none."""
    climb: bool = False
    """Whether the parents are the units, if there are several."""
    within: Sequence[Column] = ()


@dataclass
class Builder:
    """Collects the tests of several factors and lineages."""

    pool: bool
    families: dict[Any, Family] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, population: Population, plan: Plan) -> None:
        rows = population.rows(plan.needed)
        for source in self._sources(population, rows, plan.factor):
            self._add_source(population, plan, source)

    def findings(self) -> Findings:
        for family in self.families.values():
            family.tests.sort(key=lambda test: order_all(test.at.values()))
            adjusted = ranktests.holm([test.outcome.p for test in family.tests])
            for test, p in zip(family.tests, adjusted, strict=True):
                test.p_holm = p
            best = ranktests.holm([test.outcome.smallest_p for test in family.tests])
            if min(best) >= ALPHA and not all(test.hopeless for test in family.tests):
                family.notes.append(
                    f"With {len(best)} tests, n is too small for any Holm-adjusted p below 0.05. "
                    "Add seeds, or test fewer with --where."
                )
        return Findings(list(self.families.values()), list(dict.fromkeys(self.notes)))

    def _sources(self, population: Population, rows: Rows, factor: Column) -> list[Source]:
        if self.pool:
            return [Source([], rows, "all runs, pooled")] if rows != Rows() else []
        found, idle = _sweep_sources(population, rows, factor)
        if idle:
            self.notes.append(_idle_note(idle, factor, population))
        return found

    def _add_source(self, population: Population, plan: Plan, source: Source) -> None:
        kept = source.rows.kept
        unit = population.unit(kept, plan.factor.depth, plan.climb)
        strata = population.strata(kept, unit, [*plan.needed, *plan.within]) + list(plan.within)
        cells = split(kept, strata)
        labels = [column.label for column in strata]
        places = [dict(zip(labels, key, strict=True)) for key in cells]
        incidental = population.incidental(c for c in strata if c not in plan.within)
        inner = _row_labels(places, strata, plan.within, incidental)
        following = redundant_columns.following(places, incidental)
        missed = source.rows.left_out + population.childless(kept, unit, source.sweeps)
        left_out = _attribute(missed, strata, list(cells))
        untested: dict[str, list[Row]] = defaultdict(list)
        told: set[int] = set()
        for key in sorted(cells, key=order_all):
            tests = plan.test(Cell(population, plan.factor, unit, cells[key], left_out[key]))
            if isinstance(tests, str):
                untested[tests] += cells[key]
                continue
            told.update(map(id, left_out[key]))
            at = {name: value for name, value in zip(labels, key, strict=True) if value is not None}
            outer = {name: value for name, value in at.items() if name not in inner}
            family = self._family(population, source, outer)
            family.following = following
            family.synthetic |= any(row.node.run.synthetic for row in cells[key])
            for test in tests:
                test.at = {name: value for name, value in at.items() if name in inner}
                family.tests.append(test)
        apart = [name for name in labels if not redundant_columns.fixes(places, [], [name])]
        self.notes += [_untested_note(source, why, rows, apart) for why, rows in untested.items()]
        rest = by_reason(each for each in missed if id(each) not in told)
        self.notes += wording.left_out(rest, source.of)

    def _family(self, population: Population, source: Source, at: dict[str, Any]) -> Family:
        sweep = ",".join(source.sweeps) or None
        new = Family(population.lineage.backend, sweep, source.words, at, False, [])
        return self.families.setdefault((population.lineage, sweep, *at.items()), new)


def _row_labels(
    places: redundant_columns.Places,
    strata: Sequence[Column],
    within: Sequence[Column],
    settings: list[str],
) -> list[str]:
    """What makes rows of one table. A penalty that was tuned for each layer must not give each
    layer a table of its own, and so spare it Holm's adjustment."""
    rows = [column.label for column in strata if column.name == LAYER or column in within]
    return rows + [name for name in settings if redundant_columns.fixes(places, rows, [name])]


def _sweep_sources(
    population: Population, rows: Rows, factor: Column
) -> tuple[list[Source], list[Row]]:
    """One source for each sweep in which the factor varies, one for loose runs, and the rest.

    The sweeps of the factor's owners come first. Rows in none of those are tried in the sweeps of
    their descendants, then of their ancestors, so that no test is printed twice.
    """
    named = listed(population.options.sweep)
    memberships = population.snapshot.sweeps_by_identity
    everything = [*rows.kept, *(each.row for each in rows.left_out)]
    entries: list[Row | Exclusion] = [*rows.kept, *rows.left_out]
    levels = [
        unit_of(row, factor.depth) if factor.measured else factor.value(row) for row in everything
    ]

    def source(sweeps: Sequence[str], indices: Sequence[int]) -> Source:
        chosen = [entries[index] for index in indices]
        kept = [each for each in chosen if isinstance(each, Row)]
        return Source(sweeps, Rows(kept, [e for e in chosen if isinstance(e, Exclusion)]))

    def vary(indices: Sequence[int]) -> bool:
        known = (i for i in indices if levels[i] is not None or i < len(rows.kept))
        return len({levels[index] for index in known}) > 1

    found, free = [], list(range(len(everything)))
    depths = range(population.lineage.depth + 1)
    for depth in [*depths[factor.depth :], *reversed(depths[: factor.depth])]:
        members = defaultdict(list)
        for index in free:
            for name in memberships[unit_of(everything[index], depth)]:
                members[name].append(index)
        alike = defaultdict(list)
        for name in named or population.snapshot.sweeps:
            if vary(members[name]):
                alike[tuple(members[name])].append(name)
        found += [source(names, indices) for indices, names in alike.items()]
        used = {index for indices in alike for index in indices}
        free = [index for index in free if index not in used]
    rest = [i for i in free if named or not memberships[unit_of(everything[i], factor.depth)]]
    if vary(rest):
        found.append(source(named, rest))
        free = sorted(set(free) - set(rest))
    return found, [everything[index] for index in free]


def _attribute(
    left_out: Sequence[Exclusion], strata: Sequence[Column], keys: Sequence[tuple[Any, ...]]
) -> dict[tuple[Any, ...], list[Exclusion]]:
    """The cells that each row would have joined. A run without results has no coordinates,
    and a parent without children none of their settings."""
    by_known: dict[tuple[int, ...], dict[tuple[Any, ...], list[Exclusion]]] = defaultdict(dict)
    for each in left_out:
        known = tuple(
            index
            for index, column in enumerate(strata)
            if column.depth < len(each.row.node.chain)
            and (each.row.at or column.kind != "coordinate")
        )
        values = tuple(strata[i].value(each.row) for i in known)
        by_known[known].setdefault(values, []).append(each)
    return {
        key: [
            each
            for known, index in by_known.items()
            for each in index.get(tuple(key[i] for i in known), ())
        ]
        for key in keys
    }


def _idle_note(rows: Sequence[Row], factor: Column, population: Population) -> str:
    count = counted(len(run_ids(rows)), f"{population.lineage.backend} run")
    if factor.measured:
        return (
            f"Not used: {count}, with no other {population.backend(factor.depth)} in their sweep."
        )
    levels = {factor.value(row) for row in rows} - {None}
    if not levels:
        return f"Not used: {count} without {factor.label}."
    if len(levels) == 1:
        return f"Not used: {count} among which {wording.place({factor.label: levels.pop()})} only."
    return (
        f"Not used: {count} in sweeps where {factor.label} doesn't vary. "
        "To compare across sweeps, name them with --sweep a,b, or use --pool."
    )


def _untested_note(source: Source, why: str, rows: Sequence[Row], apart: Sequence[str]) -> str:
    ids = run_ids(rows)
    note = f"No test for {counted(len(ids), 'run')}{source.of} ({join_words(ids, 3)}): {why}."
    if apart:
        note += f" Runs are compared at equal {join_words(apart)}; --over NAME averages over one."
    return note
