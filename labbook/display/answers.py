"""The answer of a table of tests, as sentences."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from labbook import plugins
from labbook.formats import digits_apart, format_param, join_words, number
from labbook.grouping import grouped
from labbook.stats.findings import ALPHA, Family, Shift, TestResult
from labbook.stats.tests import Layout

MOST_SENTENCES = 3


def answer(family: Family, margin: float | None = None) -> str:
    """What was found comes first, the clearest first; what was not takes one sentence."""
    questions = list(grouped(family.tests, lambda test: (test.by, repr(test.levels))).values())
    found = [tests for tests in questions if any(test.significant for test in tests)]
    found.sort(key=lambda tests: min(test.p_holm for test in tests))
    sentences = [_found(family, tests) for tests in found[:MOST_SENTENCES]]
    if more := len(found[MOST_SENTENCES:]):
        sentences.append(f"The table has {more} more.")
    rest = [tests for tests in questions if not any(test.significant for test in tests)]
    if len(questions) == 1 and rest:
        return _no_answer(rest[0]) or _not_found(family, rest[0], margin)
    unanswered = [tests for tests in rest if _no_answer(tests)]
    sentences += list(dict.fromkeys(map(_no_answer, unanswered)))[:2]
    told = {tests[0].by for tests in found + unanswered}
    told |= {tests[0].by.removesuffix("^2") for tests in found}  # a bend is an effect too
    if others := list(dict.fromkeys(tests[0].by for tests in rest if tests[0].by not in told)):
        sentences.append(f"No clear effect of {join_words(others, 6)} on {family.tests[0].metric}.")
    return " ".join(sentences)


def direction(tests: Sequence[TestResult]) -> int:
    """1 or -1 if all the significant tests point that way, and otherwise 0."""
    signs = {int(math.copysign(1, test.outcome.effect)) for test in tests if test.significant}
    return signs.pop() if len(signs) == 1 else 0


def _found(family: Family, tests: Sequence[TestResult]) -> str:
    starred = [test for test in tests if test.significant]
    first, sign, where = tests[0], direction(tests), _where(family, starred, tests)
    if first.test.layout == Layout.ALL_LEVELS:
        return f"{first.metric} differs by {first.by}{where}."
    if sign == 0:
        return f"{first.by} raises {first.metric} in some rows, and lowers it in others."
    if first.test.layout == Layout.POINTS:
        tau = statistics.median(test.outcome.effect for test in starred)
        verb = "rises" if sign > 0 else "falls"
        return f"{first.metric} {verb} with {first.by} (tau {tau:.2f}){where}."
    size, low, high = _overall([test.shift or Shift() for test in starred])
    if first.bend:
        setting, way = first.by.removesuffix("^2"), "lowest" if sign > 0 else "highest"
        return f"{first.metric} tends to be {way} at middling values of {setting}{where}."
    if not first.values:
        a, b = first.by.rsplit(":", 1)
        change = f"by about {number(size, 3)}{where}{_interval(low, high)}"
        return f"The effect of {a} on {first.metric} changes with {b}, {change}."
    if sign < 0:
        size, low, high = -size, -high, -low
    noun = plugins.declared(family.backend).counts.get(first.metric.rpartition(".")[2])
    what = f"{'higher' if sign > 0 else 'lower'} {first.metric}"
    if noun:
        what = f"{'more' if sign > 0 else 'fewer'} {noun}"
    lowest, other = _level_names(first)
    if not size > 0:  # with many ties or infinite values, the typical difference says nothing
        return f"{other} tends to have {what} than {lowest}{where}."
    words = f"{other} has about {number(size, 3)} {what} than {lowest}{where}"
    return f"{words}{_interval(low, high)}."


def _interval(low: float, high: float) -> str:
    if math.isnan(low):
        return ""
    digits = digits_apart(low, high, 3)
    return f" (95% interval: {number(low, digits)} to {number(high, digits)})"


def _no_answer(tests: Sequence[TestResult]) -> str:
    """Why these tests say nothing either way, if that is so."""
    first = tests[0]
    if all(test.confounded for test in tests):
        others = join_words(first.confounded, 6)
        return f"No answer: these runs can't separate the effect of {first.by} from {others}."
    if any(any(test.dropouts) and test.p_plain < ALPHA <= test.outcome.p for test in tests):
        return f"No answer: the runs that dropped out could explain the effect of {first.by}."
    return ""


def _not_found(family: Family, tests: Sequence[TestResult], margin: float | None) -> str:
    first = tests[0]
    if first.shift is None or not first.values:
        link = "link with" if first.test.layout == Layout.POINTS else "difference by"
        return f"{first.metric} shows no clear {link} {first.by}."
    lowest, other = _level_names(first)
    if margin is not None and all(test.equivalent(margin) for test in tests):
        where = _where(family, tests, tests)
        return (
            f"{other} and {lowest} differ by less than {number(margin)} in {first.metric}{where}."
        )
    words = f"No clear difference in {first.metric} between {lowest} and {other}"
    _, low, high = _overall([test.shift or Shift() for test in tests])
    return f"{words}{_interval(low, high)}."


def _overall(shifts: Sequence[Shift]) -> Shift:
    """The middle one of several estimates, with an interval that holds all of theirs."""
    estimates, lows, highs = zip(*shifts, strict=True)
    if any(map(math.isnan, estimates)):
        return Shift()
    if any(map(math.isnan, lows)):
        return Shift(statistics.median(estimates))
    return Shift(statistics.median(estimates), min(lows), max(highs))


def _level_names(test: TestResult) -> list[str]:
    return [f"{test.by} {format_param(level)}" for level in test.levels]


def _where(family: Family, some: Sequence[TestResult], tests: Sequence[TestResult]) -> str:
    """Such as ", at 5 of 7 layers"."""
    if len(tests) == 1:
        return ""
    names = {name for test in tests for name in test.at} - set(family.redundant.names)
    varied = [name for name in names if len({test.at.get(name) for test in tests}) > 1]
    count = f"{len(some)} of {len(tests)}"
    if len(some) == len(tests):
        count = "both" if len(tests) == 2 else f"all {len(tests)}"
    if [name.rpartition(".")[2] for name in varied] == ["layer"]:
        return f", at {count} layers"
    return f", in {count} rows"
