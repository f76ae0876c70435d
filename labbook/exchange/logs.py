"""Whether a table is a log, with a row for each step of a run, and which rows are which run's."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

from labbook.exchange import names
from labbook.grouping import grouped
from labbook.query.columns import absent, hashable, loosely
from labbook.stats.units import is_seed

Columns = dict[str, list[Any]]
"""Each column's values by row. None is an empty cell."""
Rows = list[int]
_CLOCK = re.compile("time|date|checkpoint|elapsed|(?<![a-z])eta")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test"}


@dataclass
class Log:
    step: str
    """The column that counts."""
    steps: list[int | None]
    runs: list[Rows]
    settings: list[str]
    curves: list[str]
    """The columns that were not known as metrics, and turned out to be."""
    series: str | None
    """A column that says whose values a row holds: train or val, or the name of a curve."""
    epoch: str | None = None
    """The column in each of whose values `step` starts over, if it does."""


def is_numeric(values: Iterable[Any]) -> bool:
    kinds = {type(value) for value in values if value not in (None, "None", "NA")}
    return bool(kinds) and kinds <= {int, float}


def find(columns: Columns, metrics: Columns, fixed: Columns, is_log: bool) -> Log | None:
    """The log in a table, if it is one. `columns` have no role yet; `fixed` ones tell runs apart.

    `is_log` says that it is known to be one, as a file in a run's folder is.
    """
    # A few budgets, such as three values of total_timesteps, were swept.
    rarer = [k for k in _named(columns, names.RARER_STEPS) if is_log or _distinct(columns[k]) > 3]
    counters = _named(columns, names.STEPS) or [k for k in rarer if _distinct(columns[k]) > 1]
    if not counters:
        return None
    step = min(counters, key=lambda name: columns[name].count(None))
    steps = coarse = _steps(columns[step], [columns[name] for name in counters])
    epoch = None
    if nested := _nested_counters(columns):
        epoch, step = nested
        counters = list(dict.fromkeys([*counters, *nested]))
        coarse = _steps(columns[epoch], [columns[epoch]])
        steps = _steps(_counted_on(columns[epoch], columns[step]), [columns[epoch]])
    series = _series(columns, metrics)
    others = {k: v for k, v in columns.items() if k not in counters and k != series}
    runs = [list(range(len(steps)))]
    for name, values in (others | fixed).items():
        if name in fixed or _tells_runs_apart(name, values, is_log):
            runs = _split(runs, values)
    places = list(zip(steps, columns[series], strict=True)) if series else steps
    finer = _split_until_no_clash(runs, others, steps, places, metrics)
    if not (is_log and _clash(finer, places, metrics)):  # there, a resume explains a clash
        runs = finer
    is_regular = _regular(runs, steps) or _regular(runs, coarse)
    if not is_log and not (is_regular and _keep_settings(runs, steps, others)):
        return None
    settings, curves = [], [name for name in counters if name != step]
    for name, values in others.items():
        if _is_setting(name, values, runs, steps, is_log):
            settings.append(name)
        elif is_numeric(values):
            curves.append(name)
    return Log(step, steps, runs, settings, curves, series, epoch)


def _named(columns: Columns, words: Sequence[str]) -> list[str]:
    found = [name for word in words for name in columns if loosely(name) == word]
    return [name for name in found if is_numeric(columns[name])]


def counts_evenly(values: Iterable[Any]) -> bool:
    """Three or more whole numbers at equal gaps. In a long count, the two ends may be off."""
    levels = set(values) - {None}
    if len(levels) < 3 or any(type(level) is not int for level in levels):
        return False
    gaps = [later - earlier for earlier, later in pairwise(sorted(levels))]
    return len(set(gaps[1:-1] if len(gaps) > 4 else gaps)) == 1


def _nested_counters(columns: Columns) -> tuple[str, str] | None:
    """The epoch, and a column that counts anew in most epochs, unlike batch sizes 32, 64, 128."""
    for epoch in _named(columns, ["epoch", "ep", "episode", "round"]):
        for name, values in columns.items():
            if not (names.INNER_STEP.fullmatch(loosely(name)) and is_numeric(values)):
                continue
            pairs = {
                pair for pair in zip(columns[epoch], values, strict=True) if pair[1] is not None
            }
            if any(type(e) is not int or type(inner) is not int for e, inner in pairs):
                continue
            first = min(inner for _, inner in pairs)
            restarts = sum(inner == first for _, inner in pairs)
            epochs = len({e for e, _ in pairs})
            counts = loosely(name) in names.STEPS or first == 0 or counts_evenly(values)
            is_needed = epochs > 1 or loosely(name) not in names.STEPS
            if counts and is_needed and len(pairs) > epochs and restarts > epochs / 2:
                return epoch, name
    return None


def _counted_on(epochs: list[Any], inner: list[Any]) -> list[int | None]:
    """Steps since the first epoch began."""
    known = [value for value in inner if value is not None]
    length = max(known) - min(known) + 1
    first = min(each for each in epochs if isinstance(each, int))
    pairs = zip(epochs, inner, strict=True)
    return [None if step is None else (epoch - first) * length + step for epoch, step in pairs]


def _split_until_no_clash(
    runs: list[Rows],
    columns: Columns,
    steps: list[int | None],
    places: Sequence[object],
    metrics: Columns,
) -> list[Rows]:
    """A column tells runs apart if their steps would clash without it, and if the runs that it
    makes lie side by side. A schedule's values follow each other instead."""
    clashing = _clash(runs, places, metrics)
    if not clashing:
        return runs
    for values in sorted(columns.values(), key=_distinct):
        if None in values and not metrics:  # it may be a metric that has rows of its own
            continue
        if clashing and all(_side_by_side(_split([rows], values), steps) for rows in runs):
            runs = _split(runs, values)
            clashing = _clash(runs, places, metrics)
    return runs


def _keep_settings(runs: list[Rows], steps: list[int | None], columns: Columns) -> bool:
    """Rows that differ in a setting are runs, unless their even steps show it to be a schedule."""
    longest = _known_steps(max(runs, key=len), steps)
    gaps = Counter(later - earlier for earlier, later in pairwise(longest))
    if max(gaps.values(), default=0) >= max(3, len(longest) / 2):
        return True
    for name, values in columns.items():
        is_set = names.is_setting(name) or not (is_numeric(values) or _CLOCK.search(name))
        is_set &= len(longest) < 4 or not names.is_rate(name)
        if is_set and len(_split(runs, values)) > len(runs):
            return False
    return True


def may_count_replicates(log: Log, metrics: Columns) -> bool:
    """People number replicates as iterations too. Those are few, and show no trend."""
    if loosely(log.step) not in ("iter", "iteration") or max(map(len, log.runs)) > 100:
        return False
    for values in metrics.values():
        rises = []
        for rows in log.runs:
            curve = [values[row] for row in rows if not absent(values[row])]
            rises += [later > earlier for earlier, later in combinations(curve, 2)]
        if rises and abs(sum(rises) / len(rises) - 0.5) > 0.35:
            return False
    return True


def _steps(values: list[Any], counters: list[list[Any]]) -> list[int | None]:
    """Whole numbers: epochs such as 0.5 are ranked. A row with only an epoch keeps the step."""
    known = sorted({value for value in values if isinstance(value, int | float) and value == value})
    if all(abs(value) < 2**62 and value == int(value) for value in known):
        number = {value: int(value) for value in known}
    else:
        number = {value: rank for rank, value in enumerate(known)}
    steps: list[int | None] = []
    latest = 0
    for row, value in enumerate(values):
        latest = number.get(value, latest)
        steps.append(latest if any(each[row] is not None for each in counters) else None)
    return steps


def _series(columns: Columns, metrics: Columns) -> str | None:
    has_value = "value" in map(loosely, [*columns, *metrics])
    for name, values in columns.items():
        if has_value and name in ("curve", "metric", "tag", "key", "variable"):
            return name
        if not is_numeric(values):
            words = {str(value).lower() for value in values if value is not None}
            if len(words) > 1 and words <= _SPLITS:
                return name
    return None


def _distinct(values: list[Any]) -> int:
    return len(set(map(hashable, values)))


def _tells_runs_apart(name: str, values: list[Any], is_log: bool) -> bool:
    filled = [value for value in values if value is not None]
    if len(filled) < (1 if is_log else 0.8) * len(values):
        return False
    if is_seed(name):
        return True
    if is_log or _distinct(values) > len(values) / 2:
        return False
    if isinstance(filled[0], str):
        return not _CLOCK.search(name)
    return names.is_setting(name) and not names.is_rate(name) and type(filled[0]) is int


def _split(runs: list[Rows], values: list[Any]) -> list[Rows]:
    return [part for rows in runs for part in grouped(rows, lambda r: hashable(values[r])).values()]


def _clash(runs: list[Rows], places: Sequence[object], metrics: Columns) -> bool:
    """Whether a run has two values of one metric at one step."""
    for rows in runs:
        for values in metrics.values() or [places]:
            filled = [places[row] for row in rows if values[row] is not None]
            if len(set(filled)) < len(filled):
                return True
    return False


def _known_steps(rows: Rows, steps: list[int | None]) -> list[int]:
    return sorted({step for row in rows if (step := steps[row]) is not None})


def _side_by_side(parts: list[Rows], steps: list[int | None]) -> bool:
    spans = [_known_steps(rows, steps) for rows in parts]
    return all(spans) and max(span[0] for span in spans) <= min(span[-1] for span in spans)


def _regular(runs: list[Rows], steps: list[int | None]) -> bool:
    """Whether most runs count along: evenly, or as the others do. Stopping epochs do neither."""
    counted = [_known_steps(rows, steps) for rows in runs]
    every = sorted(set().union(*counted))
    regular = 0
    for own in counted:
        gaps = {later - earlier for earlier, later in pairwise(own[1:-1])}
        is_even = len(own) > 4 and len(gaps) == 1
        if len(own) > 1 and (is_even or own == every[: len(own)]):
            regular += len(own)
    return regular > sum(map(len, counted)) / 2


def _is_setting(
    name: str, values: list[Any], runs: Collection[Rows], steps: list[int | None], is_log: bool
) -> bool:
    filled = [row for row, value in enumerate(values) if not absent(value) and value != "NA"]
    if not filled or any(len({values[row] for row in rows} - {None}) > 1 for rows in runs):
        return False
    if not is_numeric(values) or is_seed(name) or all(steps[row] is None for row in filled):
        return True
    if is_log and len(runs) == 1:  # a metric may stand still in this run and move in the next
        return names.is_setting(name) and not names.is_rate(name)
    return len(filled) == len(values) or names.is_setting(name)
