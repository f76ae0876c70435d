"""One family of tests as a table for people."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from labbook.display.answers import answer
from labbook.formats import (
    NumericText,
    Table,
    describe_at,
    format_param,
    join_words,
    number,
    p_value,
    prefixed,
    with_interval,
)
from labbook.stats import exclusions
from labbook.stats.findings import Family, Shift, TestResult
from labbook.stats.notes import Kind, texts
from labbook.stats.tests import Layout
from labbook.stats.units import unit_noun

ANSWERS = {True: "yes", False: "no", None: ""}


def table(family: Family, margin: float | None = None) -> Table:
    """A table that stands alone, as in the report."""
    found = bare_table(family, margin)
    found.notes = [*found.notes, legend(family.tests), *family.redundant.notes]
    return found


def bare_table(
    family: Family,
    margin: float | None,
    brief: bool = False,
    quiet: Collection[Kind] = (),
    first: Collection[str] = (),
) -> Table:
    """Without the legend. Whatever is the same in every row moves into the line below them.

    `brief` keeps just one of the medians and the means, and `quiet` leaves out kinds of notes.
    The names in `first` set the table apart from others, and go before its answer.
    """
    tests = family.tests
    keys, columns = _keys(family), _columns(tests, margin, brief)
    label = {name: value for name, value in family.shown_at.items() if name in first}
    shared = {name: value for name, value in family.shown_at.items() if name not in first}
    if "sweep" in first and family.sweep:
        label["sweep"] = family.sweep
    for key in [key for key, cells in keys.items() if len(set(cells)) == 1]:
        value = keys.pop(key)[0]
        answer_names_levels = tests[0].shift_at and not (family.untestable or tests[0].confounded)
        if key in tests[0].at or not answer_names_levels:
            shared[key] = value
    size = f"n = {columns.pop('n')[0]}" if len(set(columns["n"])) == 1 else "n counts"
    about = f"{size} {_units(tests)}; {_origin(family, shared)}"
    if len(set(columns["method"])) == 1:
        method = columns.pop("method")[0]
        about += "; no test" if method == "none" else f"; p: {method}"
    notes = [f"{about}.", *_notes(tests, quiet), *family.notes, *_left_out(tests)]
    rows = list(zip(*keys.values(), *columns.values(), strict=True))
    title = f"{_question(family)} can't be tested." if family.untestable else answer(family, margin)
    return Table(
        [*keys, *columns], rows, prefixed(describe_at(label), title), notes, keys=len(keys)
    )


def legend(tests: Sequence[TestResult]) -> str:
    kind = tests[0].test
    words = f"Test: {kind.title}. {kind.legend} Holm: p, corrected for the number of tests"
    if any(test.significant for test in tests):
        words += "; * marks it below 0.05"
    return f"{words}."


def line(family: Family) -> str:
    """Why no test of a family could be significant."""
    notes = [note for test in family.tests for note in test.notes]
    reasons = texts(notes, Kind.UNTESTABLE)
    words = [f"{_question(family)} can't be tested: {_origin(family, family.shown_at)}."]
    words += reasons[:2]
    if reasons[2:]:
        words.append(f"--full shows {len(reasons) - 2} more such cases.")
    for kind in (Kind.CONFOUNDED, Kind.STRATIFIED, Kind.OTHER_UNIT, Kind.DROPOUTS):
        words += texts(notes, kind)[:1]
    return " ".join([*words, *_left_out(family.tests)])


def _question(family: Family) -> str:
    first, factors = family.tests[0], list(dict.fromkeys(test.by for test in family.tests))
    relation = "against" if first.test.layout == Layout.POINTS else "by"
    return f"{first.metric} {relation} {join_words(factors, 6)}"


def _origin(family: Family, at: dict[str, Any]) -> str:
    place = describe_at(at, family.synthetic)
    return f"{family.source}, {place}" if at else family.source + place


def _keys(family: Family) -> dict[str, list[str]]:
    """The columns that say which test a row is."""
    tests, keys = family.tests, {}
    for key in dict.fromkeys(key for test in tests for key in test.at):
        if key not in family.redundant.names:
            keys[key] = [format_param(test.at[key]) if key in test.at else "" for test in tests]
    several = len({test.by for test in tests}) > 1
    if several:
        heading = "term" if tests[0].test.layout == Layout.MODEL else "factor"
        keys[heading] = [test.by for test in tests]
    if tests[0].levels:
        keys["levels" if several else tests[0].by] = [_levels(test) for test in tests]
    return keys


def _columns(
    tests: Sequence[TestResult], margin: float | None, brief: bool
) -> dict[str, list[str]]:
    kind = tests[0].test
    columns: dict[str, list[str]] = {
        "n": [_versus(test.n if isinstance(test.n, list) else [test.n], str) for test in tests]
    }
    if kind.layout == Layout.MODEL:
        columns["estimate [95%]"] = [_shift(test.shift) for test in tests]
    elif tests[0].shift_at:
        columns["shift [95%]"] = [_shift(test.shift) for test in tests]
    if margin is not None:
        columns[f"within ±{number(margin)}"] = [ANSWERS[t.equivalent(margin)] for t in tests]
    if kind.layout != Layout.MODEL:
        columns[f"{kind.effect_symbol} [95%]"] = [_effect(test) for test in tests]
    if kind.statistic:
        spelt = [number(test.outcome.statistic, kind.statistic_digits) for test in tests]
        columns[kind.statistic] = list(map(NumericText, spelt))
    columns["p"] = [NumericText(p_value(test.outcome.p)) for test in tests]
    columns["Holm"] = [
        NumericText(p_value(t.p_holm) + ("*" if t.significant else " ")) for t in tests
    ]
    if kind.layout != Layout.MODEL:
        columns["median"] = [_centres(test, test.medians) for test in tests]
        columns["mean"] = [_centres(test, test.means) for test in tests]
    if brief and kind.layout != Layout.MODEL:
        adjusted = any(note.kind == Kind.STRATIFIED for test in tests for note in test.notes)
        del columns["median" if adjusted else "mean"]
    columns["method"] = [test.outcome.method for test in tests]
    return columns


def _levels(test: TestResult) -> str:
    if test.test.layout == Layout.MODEL and not test.values and not test.bend:
        return ", ".join(_versus(pair, format_param) for pair in test.levels)
    return _versus(test.levels, format_param)


def _versus(values: Sequence[Any], spell: Callable[[Any], str]) -> str:
    words = (" v " if len(values) == 2 else ", ").join(map(spell, values))
    return NumericText(words) if all(isinstance(value, int | float) for value in values) else words


def _centres(test: TestResult, values: Sequence[float]) -> str:
    """With as few digits as tell different values apart."""
    digits = next(
        (d for d in range(3, 9) if len({number(v, d) for v in values}) == len(set(values))), 3
    )
    joint = " v " if len(values) == 2 and test.levels else ", "
    return NumericText(joint.join(number(value, digits if test.levels else 3) for value in values))


def _shift(shift: Shift | None) -> str:
    if shift is None or math.isnan(shift.estimate):
        return NumericText("")
    return NumericText(with_interval(shift.estimate, (shift.low, shift.high), 3))


def _effect(test: TestResult) -> str:
    effect, (low, high) = test.outcome.effect, test.outcome.interval
    if math.isnan(effect):
        return NumericText("NaN")
    return NumericText(f"{effect:z.{test.test.effect_digits}f} [{low:z.2f}, {high:z.2f}]")


def _units(tests: Sequence[TestResult]) -> str:
    units = " or ".join(dict.fromkeys(f"{unit_noun(test.unit)}s" for test in tests))
    return f"pairs, from {units}" if tests[0].test.layout == Layout.PAIRS else units


def _notes(tests: Sequence[TestResult], quiet: Collection[Kind]) -> list[str]:
    """Each note once, with the rows that it concerns unless it concerns all."""
    concerned: dict[str, list[TestResult]] = {}
    for test in tests:
        for text in texts(note for note in test.notes if note.kind not in quiet):
            concerned.setdefault(text, []).append(test)
    return [
        text if len(some) == len(tests) else f"{_rows(some, tests)}: {text}"
        for text, some in concerned.items()
    ]


def _rows(some: Sequence[TestResult], tests: Sequence[TestResult]) -> str:
    """The shortest description that picks these tests out of their table."""

    def factor(test: TestResult) -> str:
        return test.by

    def place(test: TestResult) -> str:
        return describe_at(test.at)

    def levels(test: TestResult) -> str:
        return f"{test.by} = {_levels(test)}" if test.levels else test.by

    for describe in (factor, place, levels):
        names = dict.fromkeys(map(describe, some))
        if sum(describe(test) in names for test in tests) == len(some):
            return join_words(list(names))
    return join_words([f"{place(test)}, {levels(test)}" for test in some], 3)


def _left_out(tests: Sequence[TestResult]) -> list[str]:
    reasons: dict[str, dict[str, None]] = {}
    for test in tests:
        for reason, ids in test.left_out.items():
            reasons.setdefault(reason, {}).update(dict.fromkeys(ids))
    return exclusions.describe({reason: list(ids) for reason, ids in reasons.items()})
