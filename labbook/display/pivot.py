"""A summary laid out in rows and columns, for people."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from labbook.errors import UsageError
from labbook.formats import (
    NumericText,
    Table,
    counted,
    describe_at,
    format_param,
    has_width,
    join_words,
    with_interval,
)
from labbook.grouping import grouped
from labbook.query.columns import absent, order_all
from labbook.stats.summary import Group, Summary
from labbook.stats.units import unit_noun

MAX_COLUMNS = 500
MAX_SPARE_DECIMALS = 4


def pivot(summary: Summary, across: Sequence[str] = (), digits: int = 4) -> Table:
    """Levels of `across`, and metrics, become columns; the other columns of the summary, rows."""
    groups = summary.groups
    down = [name for name in [*summary.splits, *summary.by] if name not in across]
    metrics = list(dict.fromkeys(group.metric for group in groups))
    columns = grouped(groups, lambda group: (metrics.index(group.metric), *_key(group, across)))
    if len(columns) > MAX_COLUMNS:
        raise UsageError(f"That makes over {MAX_COLUMNS} columns. Move a name to --rows.")
    ordered = [columns[key] for key in sorted(columns, key=order_all)]
    headings = [_heading(column[0], across, len(metrics) > 1) for column in ordered]
    same_n = len({group.n for group in groups}) == 1
    by_metric = grouped(groups, lambda group: group.metric)
    spellings = {metric: _spelling(each, digits) for metric, each in by_metric.items()}
    cells = [
        {_key(g, down): _cell(g, spellings[g.metric], same_n) for g in column} for column in ordered
    ]
    rows = [
        [*_labels(members[0], down), *(column.get(key) for column in cells)]
        for key, members in grouped(groups, lambda group: _key(group, down)).items()
    ]
    title = f"{summary.centre.capitalize()} {join_words(metrics, 8)} [95% interval]"
    if place := describe_at(summary.common, summary.synthetic and "data" not in [*down, *across]):
        title += f": {place.strip()}"
    notes = [_sizes(summary, same_n), *summary.notes]
    return Table([*down, *headings], rows, title, notes, keys=len(down))


def _heading(group: Group, across: Sequence[str], name_metric: bool) -> str:
    at = dict(zip(across, _key(group, across), strict=True))
    place = describe_at(at, group.synthetic and "data" in across)
    return f"{group.metric}, {place}" if name_metric and place else place or group.metric


def _sizes(summary: Summary, same_n: bool) -> str:
    groups = summary.groups
    units = list(dict.fromkeys(unit_noun(group.unit) for group in groups))
    words = f"n counts {' or '.join(f'{unit}s' for unit in units)}."
    if same_n:
        words = f"n = {' or '.join(counted(groups[0].n, unit) for unit in units)} in each cell."
    if any(absent(group.low) for group in groups):
        words += f" An interval needs {2 if summary.centre == 'mean' else 6} finite values."
    return words


def _key(group: Group, names: Sequence[str]) -> tuple[Any, ...]:
    return tuple(group.at.get(name) for name in names)


def _labels(group: Group, names: Sequence[str]) -> list[str]:
    labels = {name: format_param(group.at[name]) if name in group.at else "" for name in names}
    if group.synthetic and "data" in labels:
        labels["data"] += " (synthetic)"
    return list(labels.values())


def _cell(group: Group, spell: Callable[[Group], str], same_n: bool) -> str:
    return NumericText(spell(group) if same_n else f"{spell(group)} n={group.n}")


def _spelling(groups: Sequence[Group], digits: int) -> Callable[[Group], str]:
    """One number of decimals for a metric: `digits` figures of its largest centre, two of its
    smallest, and one of its narrowest interval. Where those lie far apart, figures for each."""

    def decimals(values: list[float], figures: int) -> list[int]:
        sizes = [abs(value) for value in values if value and math.isfinite(value)]
        return [figures - 1 - math.floor(math.log10(size)) for size in sizes] or [0]

    centres = [group.centre for group in groups]
    least = min(decimals(centres, digits))
    widths = [group.high - group.low for group in groups if has_width(group.low, group.high)]
    most = max(0, least, *decimals(centres, min(digits, 2)), *decimals(widths, 1))
    if most > min(least, digits) + MAX_SPARE_DECIMALS:
        return lambda g: with_interval(g.centre, (g.low, g.high), digits)
    if all(absent(g.low) and g.centre % 1 == 0 for g in groups):  # single counts
        most = 0

    def spell(group: Group) -> str:
        centre, low, high = (f"{x:z.{most}f}" for x in (group.centre, group.low, group.high))
        return centre.replace("nan", "NaN") if absent(group.low) else f"{centre} [{low}, {high}]"

    return spell
