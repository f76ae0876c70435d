"""What a reader should know before believing a test: confounding, pairing and shared parents."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from scipy import stats

from labbook.analysis.columns import Column, Row, absent
from labbook.analysis.design import Cell
from labbook.analysis.units import grouped, is_label, is_seed, unit_of, varies
from labbook.formats import series

CONFOUNDED_SHARE = 0.1
"""Cramér's V squared, less what chance would give, from which two settings count as confounded."""
RANK_SHARE = 0.4
"""Likewise for the share of rank variance that one number explains of another."""


def representatives(rows: Sequence[Row], cell: Cell) -> list[Row]:
    """One row for each run that owns the factor, at each of its levels."""
    factor = cell.factor
    return list({(unit_of(row, factor.depth), factor.value(row)): row for row in rows}.values())


def confounding(rows: Sequence[Row], cell: Cell) -> list[str]:
    """A note if other settings change together with the factor."""
    factor, population = cell.factor, cell.population
    own = representatives(rows, cell)
    levels = [factor.value(row) for row in own]
    each = {(unit_of(row, cell.unit), factor.value(row), row.node): row for row in rows}.values()
    names = []
    for column in population.varying(rows, range(population.lineage.depth + 1)):
        sample = own if column.depth <= factor.depth else list(each)
        of_sample = levels if sample is own else [factor.value(row) for row in sample]
        if column != factor and associated(of_sample, [column.value(row) for row in sample]):
            names.append(column.label)
    if factor.depth == cell.unit > 0 and factor.kind != "coordinate":
        parents = [unit_of(row, factor.depth - 1) for row in own]
        if associated(levels, parents):
            names.append(f"the parent {population.backend(factor.depth - 1)}")
    if not names:
        return []
    return [f"{factor.label} is confounded with {series(names, 6)}: the effect may be theirs."]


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
    ranks = [stats.rankdata([float(value) for value in each]).tolist() for each in (first, second)]
    return statistics.correlation(*ranks) ** 2 - 1 / (n - 1) >= RANK_SHARE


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


def pairs(first: Sequence[Row], second: Sequence[Row], cell: Cell) -> list[list[list[Row]]]:
    """Each matched pair, as its rows in the first level and its rows in the second."""
    columns = [] if cell.repeated else matching([*first, *second], cell)
    shared = cell.unit if cell.repeated else cell.unit - 1

    def key(row: Row) -> tuple[Any, ...]:
        return (unit_of(row, shared) if shared >= 0 else None, *[c.value(row) for c in columns])

    partners = grouped(second, key)
    return [
        [rows, partners[each]] for each, rows in grouped(first, key).items() if each in partners
    ]


def pairing(first: Sequence[Row], second: Sequence[Row], cell: Cell) -> list[str]:
    """A note if the design is paired, which a test of independent samples ignores."""
    matched = [
        pair
        for pair in pairs(first, second, cell)
        if all(len({unit_of(row, cell.unit) for row in side}) == 1 for side in pair)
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
    if len({unit_of(row, cell.unit - 1) for rows in samples for row in rows}) == 1:
        return [f"All {cell.unit_name} runs are on one {name}, so this says nothing of others."]
    for rows in samples:
        if len({unit_of(row, cell.unit - 1) for row in rows}) < len(
            {unit_of(row, cell.unit) for row in rows}
        ):
            return [
                f"Several {cell.unit_name} runs share each {name}, so p holds for these {name} "
                f"runs only. --unit {name} counts each {name} once."
            ]
    return []


def averaging(samples: Sequence[Sequence[Row]], cell: Cell) -> list[str]:
    """A note if a unit's value is a mean over anything but seeds."""
    population = cell.population
    rows = [row for sample in samples for row in sample]
    below = population.varying(rows, range(cell.unit + 1, population.lineage.depth + 1))
    mixed = dict.fromkeys([*below, *(c for c in population.over if varies(c, rows))])
    names = [c.label for c in mixed if c != cell.factor and not is_seed(c.name)]
    return [f"Not split by {series(names)}."] if names else []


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
        f"Both differ by {series(names)}, so tau may reflect clusters. Try --within {names[0]}."
    ]


def _explained(levels: Sequence[Any], values: Sequence[float]) -> float:
    """The share of rank variance between levels, less what chance would give."""
    ranks = stats.rankdata(values)
    groups = grouped(range(len(levels)), levels.__getitem__).values()
    between = sum(len(each) * (ranks[each].mean() - ranks.mean()) ** 2 for each in groups)
    total = ranks.var() * len(ranks)
    return float(between / total - (len(groups) - 1) / (len(ranks) - 1)) if total else 0.0
