"""Does a factor shift a result? Mann-Whitney, Wilcoxon and Kruskal-Wallis tests over runs."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from functools import partial
from typing import Any

from labbook.errors import UsageError
from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.query import metric_lookup
from labbook.query.columns import Column, Names, Row, listed, order
from labbook.query.snapshot import Snapshot
from labbook.stats import advice, diagnostics, ranktests
from labbook.stats.design import Builder, Cell, Plan
from labbook.stats.findings import Findings, Test
from labbook.stats.units import (
    Exclusion,
    Options,
    by_reason,
    mean,
    populations,
    run_ids,
    unit_means,
    unit_of,
)

MAX_LEVELS = 100
Levels = dict[Any, list[Row]]


def compare(
    snapshot: Snapshot,
    test: str,
    metric: str,
    by: Names,
    options: Options | None = None,
    pool: bool = False,
) -> Findings:
    """Run "mannwhitney", "wilcoxon" or "kruskal" on a result, for each of the factors `by`.

    `pool` makes one table of all runs, where the default is one for each sweep.
    """
    factors, options = listed(by), options or Options()
    if not factors:
        raise UsageError("--by names no column. Give a parameter, such as --by wd.")
    try:
        measures = metric_lookup.subjects(snapshot, metric)
    except metric_lookup.Unrecorded as error:
        return advice.unrecorded(snapshot, error, metric, factors[0], test)
    builder = Builder(pool)
    for population in populations(snapshot, measures, options, factors):
        measure = measures[population.lineage]
        for factor in population.columns(factors, "--by"):
            if factor.measured:
                raise UsageError(
                    f'"{factor.label}" is a result, which has no levels to compare. Use '
                    f"`labbook stats kendall --x {factor.label} --y {metric}`."
                )
            run = partial(_test_cell, test, measure)
            builder.add(population, Plan(factor, [measure, factor], run, climb=test == "wilcoxon"))
    return advice.completed(builder.findings(), snapshot, list(measures), factors[0], test)


def _test_cell(name: str, measure: Column, cell: Cell) -> list[Test] | str:
    factor = cell.factor
    _leave_out_undefined(measure, cell)
    found = grouped(cell.rows, factor.value)
    levels = {key: found[key] for key in sorted(found, key=_control_first)}
    if len(levels) < 2:
        return f"they have results for just one level of {factor.label}"
    if len(levels) > MAX_LEVELS:
        return f"{factor.label} has over {MAX_LEVELS} levels, so use `stats kendall`"
    if name == "kruskal":
        return [_unpaired(name, measure, cell, levels)]
    lowest, *others = levels
    twos = [{lowest: levels[lowest], other: levels[other]} for other in others]
    if name == "mannwhitney":
        return [_unpaired(name, measure, cell, two) for two in twos]
    tests, lonely = [], []
    for two, other in zip(twos, others, strict=True):
        if pairs := diagnostics.pairs(levels[lowest], levels[other], cell):
            tests.append(partial(_paired, measure, cell, two, pairs))
        else:
            lonely += levels[other]
    cell.left_out += [Exclusion(row, "no partner") for row in lonely]
    return [test() for test in tests] or _why_no_pairs(cell)


def _control_first(level: Any) -> tuple[bool, tuple[int, Any]]:
    """Levels are compared with the lowest, and "none" is lower than any treatment."""
    return str(level).lower() != "none", order(level)


def _leave_out_undefined(measure: Column, cell: Cell) -> None:
    """A unit whose children gave both infinities has no mean."""
    units = grouped(cell.rows, lambda row: (unit_of(row, cell.unit), cell.factor.value(row)))
    cell.rows = []
    for rows in units.values():
        if len(rows) > 1 and {float("inf"), float("-inf")} <= {measure.value(row) for row in rows}:
            cell.left_out += [Exclusion(row, "averages inf with -inf") for row in rows]
        else:
            cell.rows += rows


def _unpaired(name: str, measure: Column, cell: Cell, levels: Levels) -> Test:
    groups = list(levels.values())
    samples = [list(unit_means(rows, cell.unit, measure.value).values()) for rows in groups]
    outcome = ranktests.kruskal(samples) if name == "kruskal" else ranktests.mannwhitney(*samples)
    notes = diagnostics.pairing(groups[0], groups[1], cell)
    n = [len(sample) for sample in samples]
    return _test(name, measure, cell, levels, n, samples, outcome, notes)


def _paired(measure: Column, cell: Cell, levels: Levels, pairs: list[diagnostics.Pair]) -> Test:
    first, second = levels.values()
    sides = list(zip(*pairs, strict=True))
    means = [[unit_means(rows, cell.unit, measure.value) for rows in side] for side in sides]
    samples = [[mean(list(units.values())) for units in side] for side in means]
    used = {
        level: [r for rows in side for r in rows] for level, side in zip(levels, sides, strict=True)
    }
    taken = {id(row) for rows in used.values() for row in rows}
    lonely = [Exclusion(row, "no partner") for row in [*first, *second] if id(row) not in taken]
    notes = []
    if equal := sum(a == b for a, b in zip(*samples, strict=True)):
        notes.append(f"{equal} of {len(pairs)} pairs are equal, and drop out of the ranking.")
    if any(len(units) > 1 for side in means for units in side):
        notes.append(f"Where several {cell.unit_name} runs match, their mean stands in the pair.")
    if cell.factor.depth > cell.unit and cell.population.options.unit is None and len(pairs) < 6:
        owner = cell.population.backend(cell.factor.depth)
        notes.append(f"--unit {owner} would pair {owner} runs, to test these parents only.")
    outcome = ranktests.wilcoxon(*samples)
    return _test("wilcoxon", measure, cell, used, len(pairs), samples, outcome, notes, lonely)


def _why_no_pairs(cell: Cell) -> str:
    factor = cell.factor.label
    if cell.repeated:
        return f"no {cell.unit_name} has runs at the lowest {factor} and at another"
    names = [column.label for column in diagnostics.matching(cell.rows, cell)]
    names += ["the parent"] * (
        len({row.node.chain[cell.unit].run.parent_id for row in cell.rows}) > 1
    )
    if not names:
        return "no seed or setting tells which runs are partners, so use `stats mannwhitney`"
    return (
        f"no two differ in {factor} alone, since they also vary in {join_words(names, 6)}. "
        "Use `stats mannwhitney`, or ignore a column with --over"
    )


def _test(
    name: str,
    measure: Column,
    cell: Cell,
    levels: Levels,
    n: int | list[int],
    samples: list[list[float]],
    outcome: ranktests.Outcome,
    notes: list[str],
    lonely: Sequence[Exclusion] = (),
) -> Test:
    groups = list(levels.values())
    rows = [row for group in groups for row in group]
    test = Test(
        name=name,
        metric=measure.label,
        by=cell.factor.label,
        levels=list(levels),
        n=n,
        samples=samples,
        medians=[statistics.median(sample) for sample in samples],
        means=[mean(sample) for sample in samples],
        outcome=outcome,
        runs=run_ids(rows),
        left_out=by_reason([*cell.left_out, *lonely]),
        notes=[
            *diagnostics.confounding(rows, cell),
            *diagnostics.shared_parents(groups, cell),
            *diagnostics.averaging(groups, cell),
            *notes,
        ],
        unit=cell.unit_name,
    )
    test.notes[:0] = advice.why_hopeless(test)
    return test
