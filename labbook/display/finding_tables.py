"""Tests as tables for people."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from labbook.formats import (
    NumericText,
    Table,
    describe_at,
    format_param,
    join_words,
    number,
    p_value,
)
from labbook.grouping import grouped
from labbook.stats import exclusions, redundant_columns
from labbook.stats.findings import Family, Findings, TestResult
from labbook.stats.notes import Kind, texts
from labbook.stats.tests import Layout

MANY_TABLES = 12


def tables(findings: Findings, full: bool = False) -> list[Table]:
    """One table for each family. Unless `full`, one that can't be significant is a single line."""
    return [
        table(family) if full or not family.untestable else line(family)
        for family in findings.families
    ]


def closing(findings: Findings) -> list[str]:
    """What follows the tables."""
    lines = list(findings.notes)
    families = findings.families
    if len(families) > (1 if any(test.significant for test in findings.tests) else MANY_TABLES):
        places = [{"metric": each.tests[0].metric} | _shown(each) for each in families]
        names = dict.fromkeys(name for place in places for name in place)
        apart = [name for name in names if redundant_columns.differs(places, name)]
        note = (
            f"These {len(families)} tables differ in {join_words(apart or ['sweep'])}, and Holm's "
            "adjustment does not reach across them."
        )
        if len(places) > MANY_TABLES:
            note += " --where narrows them, and --over averages over a column."
        lines.append(note)
    if findings.commands:
        lines += ["These runs would give a test:", *findings.commands]
    return lines


def _shown(family: Family) -> dict[str, Any]:
    return {n: value for n, value in family.at.items() if n not in family.redundant.names}


def title(family: Family) -> str:
    first, factors = family.tests[0], list(dict.fromkeys(test.by for test in family.tests))
    relation = "against" if first.test.layout == Layout.POINTS else "by"
    where = ", ".join(filter(None, [family.source, describe_at(_shown(family), family.synthetic)]))
    return f"{first.metric} {relation} {join_words(factors, 6)}: {where.replace(',  (', ' (')}"


def line(family: Family) -> Table:
    """A table without rows, whose title says why no test could be significant."""
    notes = [note for test in family.tests for note in test.notes]
    reasons, hints = texts(notes, Kind.UNTESTABLE), texts(notes, Kind.OTHER_UNIT)
    lost = {run for test in family.tests for ids in test.left_out.values() for run in ids}
    more = [f"Likewise {len(reasons) - 2} more; see --full."] if reasons[2:] else []
    words = " ".join([f"{title(family)}.", *reasons[:2], *more, *hints])
    return Table([], [], " ".join([words, *_left_out(family.tests)] if lost else [words]))


def table(family: Family) -> Table:
    """Whatever is the same in every row moves from the columns into the line below them."""
    tests = family.tests
    kind = tests[0].test
    places = dict.fromkeys(key for test in tests for key in test.at)
    keys = {
        key: [_place(test, key) for test in tests]
        for key in places
        if key not in family.redundant.names
    }
    factors = dict.fromkeys(test.by for test in tests)
    if len(factors) > 1:
        keys["factor"] = [test.by for test in tests]
    if tests[0].levels:
        heading = "levels" if len(factors) > 1 else tests[0].by
        keys[heading] = [_versus(test.levels, format_param) for test in tests]
    columns: dict[str, list[Any]] = {
        "n": [_versus(test.n if isinstance(test.n, list) else [test.n], str) for test in tests],
        f"{kind.effect_symbol} [95%]": [_effect(test) for test in tests],
        kind.statistic or "": [
            NumericText(number(test.outcome.statistic, kind.statistic_digits)) for test in tests
        ],
        "p": [NumericText(p_value(test.outcome.p)) for test in tests],
        "Holm": [NumericText(p_value(t.p_holm) + ("*" if t.significant else " ")) for t in tests],
        "median": [_centres(test, test.medians) for test in tests],
        "mean": [_centres(test, test.means) for test in tests],
        "method": [test.outcome.method for test in tests],
    }
    columns.pop("", None)
    method = f", {columns.pop('method')[0]}" if len(set(columns["method"])) == 1 else ""
    size = f"n = {columns.pop('n')[0]}" if len(set(columns["n"])) == 1 else "n counts"
    heading = title(family)
    for key in [key for key, cells in keys.items() if len(set(cells)) == 1]:
        heading += f", {key} = {keys.pop(key)[0]}"
    legend = f"{kind.title}{method}; {size} {_units(tests)}; {kind.legend}"
    legend += "; * Holm p < 0.05." if any(test.significant for test in tests) else "."
    notes = [legend, *_notes(tests), *family.notes, *family.redundant.notes, *_left_out(tests)]
    rows = list(zip(*keys.values(), *columns.values(), strict=True))
    return Table([*keys, *columns], rows, heading, notes, keys=len(keys))


def _place(test: TestResult, key: str) -> str:
    return format_param(test.at[key]) if key in test.at else ""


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


def _effect(test: TestResult) -> str:
    effect, (low, high) = test.outcome.effect, test.outcome.interval
    digits = test.test.effect_digits
    return NumericText(
        "NaN" if effect != effect else f"{effect:z.{digits}f} [{low:z.2f}, {high:z.2f}]"
    )


def _units(tests: Sequence[TestResult]) -> str:
    units = " or ".join(dict.fromkeys(test.unit for test in tests))
    return f"pairs, from {units} runs" if tests[0].test.layout == Layout.PAIRS else f"{units} runs"


def _notes(tests: Sequence[TestResult]) -> list[str]:
    """Each note once, with the rows that it concerns unless it concerns all."""
    concerned = grouped(
        ((note, test) for test in tests for note in texts(test.notes)), lambda p: p[0]
    )
    return [
        note if len(pairs) == len(tests) else f"{_rows([t for _, t in pairs], tests)}: {note}"
        for note, pairs in concerned.items()
    ]


def _rows(some: Sequence[TestResult], tests: Sequence[TestResult]) -> str:
    """The shortest description that picks these tests out of their table."""

    def factor(test: TestResult) -> str:
        return test.by

    def place(test: TestResult) -> str:
        return describe_at(test.at)

    def levels(test: TestResult) -> str:
        return f"{test.by} = {_versus(test.levels, format_param)}" if test.levels else test.by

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
