"""What a test found, as a change from one value to another in the result's own units."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

from labbook.formats import describe_at, format_param, number, p_value
from labbook.report.document import Size
from labbook.stats.findings import TestResult
from labbook.stats.tests import Layout
from labbook.stats.units import unit_noun

Spelling = Callable[[float], str]


class Change(NamedTuple):
    before: float
    after: float
    words: str
    """What the two are."""

    @property
    def size(self) -> float:
        difference = abs(self.after - self.before)
        return 0.0 if math.isnan(difference) else difference


def briefly(value: float) -> str:
    return number(value, 3)


def change_in(test: TestResult) -> Change:
    if test.bend:
        ys = [each.value for each in sorted(test.samples, key=lambda sample: sample.levels)]
        third = max(len(ys) // 3, 1)
        outer, inner = map(statistics.median, (ys[:third] + ys[-third:], ys[third:-third]))
        words = f"medians of the outer thirds of {test.by.removesuffix('^2')}, and the middle one"
        return Change(outer, inner, words)
    if test.test.layout == Layout.POINTS:
        ordered = sorted(zip(*test.values, strict=True), key=lambda point: point[0])
        third = max(len(ordered) // 3, 1)
        ends = [[y for _, y in part] for part in (ordered[:third], ordered[-third:])]
        low, high = map(statistics.median, ends)
        return Change(low, high, f"medians of the thirds with the lowest and highest {test.by}")
    centre, centres = "medians", test.medians
    if test.test.layout == Layout.MODEL:
        centre, centres = "means", test.means
    first, last = 0, len(centres) - 1
    if test.test.layout == Layout.ALL_LEVELS:
        first, last = sorted([centres.index(min(centres)), centres.index(max(centres))])
    levels = f"{format_param(test.levels[first])} and {format_param(test.levels[last])}"
    return Change(centres[first], centres[last], f"{centre} at {test.by} {levels}")


def of_test(test: TestResult, spell: Spelling = briefly) -> Size:
    change = change_in(test)
    values = [spell(change.before), spell(change.after)]
    if values[0] == values[1]:
        values = [number(change.before, 6), number(change.after, 6)]
    units = "pairs" if test.test.layout == Layout.PAIRS else f"{unit_noun(test.unit)}s"
    p = f"{test.test.title} p\u00a0=\u00a0{p_value(test.p_holm)}"
    if test.p_holm > test.outcome.p:
        p += ", corrected for the number of tests"
    detail = f"{change.words}; {test.sizes} {units}; {p}"
    return Size(describe_at(test.at), " → ".join(values), detail)
