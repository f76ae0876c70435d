"""A summary laid out in rows and columns, for people."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from labbook.analysis import wording
from labbook.analysis.columns import order_all
from labbook.analysis.summary import Group, Summary
from labbook.analysis.units import grouped
from labbook.errors import UsageError
from labbook.formats import Figures, Table, series, setting

MAX_COLUMNS = 500


def pivot(summary: Summary, across: Sequence[str] = (), digits: int = 4) -> Table:
    """Levels of `across`, and metrics, become columns; the other columns of the summary, rows."""
    groups = summary.groups
    down = [name for name in [*summary.splits, *summary.by] if name not in across]
    metrics = list(dict.fromkeys(group.metric for group in groups))
    columns = grouped(groups, lambda group: (metrics.index(group.metric), *_key(group, across)))
    if len(columns) > MAX_COLUMNS:
        raise UsageError(f"That makes over {MAX_COLUMNS} columns. Move a name to --rows.")
    keys = sorted(columns, key=order_all)
    headings = []
    for index, *levels in keys:
        place = wording.place(dict(zip(across, levels, strict=True)))
        headings.append(
            ", ".join(filter(None, [metrics[index] * (len(metrics) > 1 or not place), place]))
        )
    same_n = len({group.n for group in groups}) == 1
    cells = [{_key(g, down): _cell(g, digits, same_n) for g in columns[key]} for key in keys]
    rows = [
        [*_labels(members[0], down), *(column.get(key) for column in cells)]
        for key, members in grouped(groups, lambda group: _key(group, down)).items()
    ]
    place = wording.place(summary.common, summary.synthetic and "data" not in down).strip()
    title = (
        f"{summary.centre.capitalize()} {series(metrics, 8)} [95% interval]"
        + f": {place}" * bool(place)
    )
    units = " or ".join(dict.fromkeys(group.unit for group in groups))
    size = (
        f"n = {groups[0].n} {units} run{'s' * (groups[0].n > 1)} in each cell."
        if same_n
        else f"n counts {units} runs."
    )
    if any(group.low != group.low for group in groups):
        size += f" An interval needs {2 if summary.centre == 'mean' else 6} finite values."
    return Table([*down, *headings], rows, title, [size, *summary.notes], keys=len(down))


def _key(group: Group, names: Sequence[str]) -> tuple[Any, ...]:
    return tuple(group.at.get(name) for name in names)


def _labels(group: Group, names: Sequence[str]) -> list[str]:
    labels = {name: setting(group.at[name]) if name in group.at else "" for name in names}
    if group.synthetic and "data" in labels:
        labels["data"] += " (synthetic)"
    return list(labels.values())


def _cell(group: Group, digits: int, same_n: bool) -> str:
    figures = wording.with_interval(group.centre, (group.low, group.high), digits)
    return Figures(figures if same_n else f"{figures} n={group.n}")
