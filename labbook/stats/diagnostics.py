"""What a reader should know before believing a test: confounding, pairing and shared parents."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from scipy import stats

from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.query.columns import Column, Row, absent
from labbook.stats.design import Cell
from labbook.stats.units import is_label, is_seed, split, unit_of, varies

Pair = tuple[list[Row], list[Row]]

CONFOUNDED_SHARE = 0.1
"""Cramér's V squared, less what chance would give, from which two settings count as confounded."""
RANK_SHARE = 0.4
"""Likewise for the share of rank variance that one number explains of another."""


def confounding(rows: Sequence[Row], cell: Cell) -> list[str]:
    """A note if other settings change together with the factor."""
    factor, population = cell.factor, cell.population

    def goes_with(depth: int, value: Callable[[Row], Any]) -> bool:
        """Each run at `depth` counts once at each level, however many rows it has."""
        once = {(unit_of(row, depth), factor.value(row)): row for row in rows}
        return associated([level for _, level in once], [value(row) for row in once.values()])

    names = [
        column.label
        for column in population.varying(rows, range(population.lineage.depth + 1))
        if column != factor and goes_with(max(column.depth, cell.unit), column.value)
    ]
    if cell.unit > 0 and goes_with(cell.unit, lambda row: unit_of(row, cell.unit - 1)):
        names.append(f"the parent {population.backend(cell.unit - 1)}")
    if not names:
        return []
    note = f"{factor.label} is confounded with {join_words(names, 6)}: the effect may be theirs."
    if population.lineage.depth == 0 and population.lineage.nodes[0].run.imported:
        note += " If several rows share a trained model, import them with --unit."
    return [note]


def associated(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two settings go together clearly more than a random design would have them."""
    n, rows, columns = len(first), Counter(first), Counter(second)
    if min(len(rows), len(columns)) == 1:
        return False
    cells = Counter(zip(first, second, strict=True))
    if len(cells) == len(rows) == len(columns) == 2:
        return True
    phi = sum(count**2 / (rows[a] * columns[b]) for (a, b), count in cells.items()) - 1
    chance = (len(rows) - 1) * (len(columns) - 1) / (n - 1)
    repeats = max(len(rows), len(columns)) <= n / 2
    if repeats and phi - chance >= CONFOUNDED_SHARE * (min(len(rows), len(columns)) - 1):
        return True
    if not all(isinstance(value, int | float) and not absent(value) for value in [*rows, *columns]):
        return False
    return statistics.correlation(_ranks(first), _ranks(second)) ** 2 - 1 / (n - 1) >= RANK_SHARE


def _ranks(values: Sequence[float]) -> list[float]:
    """By way of positions, since a parameter can be an integer that numpy can't hold."""
    position = {value: index for index, value in enumerate(sorted(set(values)))}
    return list(stats.rankdata([position[value] for value in values]))


def matching(rows: Sequence[Row], cell: Cell) -> list[Column]:
    """The settings in which partners must agree: all but the factor, what it determines, labels,
    and those averaged over. Partners share a parent too."""
    population, factor = cell.population, cell.factor
    levels = grouped(rows, factor.value).values()
    return [
        column
        for column in population.settings([cell.unit])
        if column not in population.over
        and any(varies(column, each) for each in levels)
        and not is_label(column, rows)
    ]


def pairs(first: Sequence[Row], second: Sequence[Row], cell: Cell) -> list[Pair]:
    """Each matched pair, as its rows in the first level and its rows in the second."""
    columns = [] if cell.repeated else matching([*first, *second], cell)
    shared = cell.unit if cell.repeated else cell.unit - 1

    def key(row: Row) -> tuple[Any, ...]:
        return (unit_of(row, shared) if shared >= 0 else None, *[c.value(row) for c in columns])

    left, right = grouped(first, key), grouped(second, key)
    if len(left) == len(right) == 1 and _units(first, cell.unit) + _units(second, cell.unit) > 2:
        return []  # all match all, as imported rows without seeds do
    return [(rows, right[each]) for each, rows in left.items() if each in right]


def _units(rows: Sequence[Row], depth: int) -> int:
    return len({unit_of(row, depth) for row in rows})


def pairing(first: Sequence[Row], second: Sequence[Row], cell: Cell) -> list[str]:
    """A note if the design is paired, which a test of independent samples ignores."""
    matched = [
        pair
        for pair in pairs(first, second, cell)
        if all(_units(side, cell.unit) == 1 for side in pair)
    ]
    if len(matched) < 2:
        return []
    if cell.repeated:
        return [
            f"Each {cell.unit_name} is in several levels, so the samples are matched pairs, "
            "not independent. Use `stats wilcoxon`."
        ]
    return [f"{len(matched)} matched pairs exist, which `stats wilcoxon` would use."]


def shared_parents(samples: Sequence[Sequence[Row]], cell: Cell) -> list[str]:
    """A note if units in one sample are siblings, whose results go together."""
    if cell.unit == 0:
        return []
    name = cell.population.backend(cell.unit - 1)
    if _units([row for rows in samples for row in rows], cell.unit - 1) == 1:
        return [f"All {cell.unit_name} runs are on one {name}, so this says nothing of others."]
    if any(_units(rows, cell.unit - 1) < _units(rows, cell.unit) for rows in samples):
        return [
            f"Several {cell.unit_name} runs share each {name}, so p holds for these {name} "
            f"runs only. --unit {name} counts each {name} once."
        ]
    return []


def averaging(samples: Sequence[Sequence[Row]], cell: Cell) -> list[str]:
    """A note if a unit's value is a mean over anything but seeds, and one if the means are over
    different things, as when a run at one layer failed."""
    population = cell.population
    rows = [row for sample in samples for row in sample]
    below = population.varying(rows, range(cell.unit + 1, population.lineage.depth + 1))
    mixed = dict.fromkeys([*below, *(c for c in population.over if varies(c, rows))])
    names = [c.label for c in mixed if c != cell.factor and not is_seed(c.name)]
    notes = [f"Not split by {join_words(names)}."] if names else []
    inside = [
        c
        for c in population.over
        if c.label in names and (c.kind == "coordinate" or c.depth > cell.unit)
    ]
    units = [
        each for rows in samples for each in grouped(rows, lambda r: unit_of(r, cell.unit)).values()
    ]
    if len({frozenset(split(each, inside)) for each in units}) > 1:
        notes.append(
            f"The {cell.unit_name} runs are averaged over different values of "
            f"{join_words([c.label for c in inside])}, which can pass for an effect. "
            "Keep the values that all have with --where."
        )
    return notes


def clusters(rows: Sequence[Row], x: Sequence[float], y: Sequence[float], cell: Cell) -> list[str]:
    """A note if one setting shifts both x and y; `rows` holds one row for each point."""
    names = []
    for column in cell.population.varying(rows, range(cell.unit + 1)):
        levels = [column.value(row) for row in rows]
        if len(set(levels)) <= len(rows) / 3 and all(
            _explained(levels, values) >= RANK_SHARE for values in (x, y)
        ):
            names.append(column.label)
    if not names:
        return []
    return [
        f"Both differ by {join_words(names)}, so tau may reflect clusters. Try --within {names[0]}."
    ]


def _explained(levels: Sequence[Any], values: Sequence[float]) -> float:
    """The share of rank variance between levels, less what chance would give."""
    ranks = stats.rankdata(values)
    groups = grouped(range(len(levels)), levels.__getitem__).values()
    between = sum(len(each) * (ranks[each].mean() - ranks.mean()) ** 2 for each in groups)
    total = ranks.var() * len(ranks)
    return float(between / total - (len(groups) - 1) / (len(ranks) - 1)) if total else 0.0
