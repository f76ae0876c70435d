"""Do two columns rise together? Kendall's tau over runs."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from labbook.errors import UsageError
from labbook.grouping import grouped
from labbook.query import metric_lookup
from labbook.query.columns import Catalog, Column, Names, Row, listed
from labbook.query.snapshot import Lineage, Snapshot
from labbook.stats import advice, diagnostics, ranktests
from labbook.stats.design import Builder, Cell, Plan
from labbook.stats.findings import Findings, Test
from labbook.stats.units import Exclusion, Options, by_reason, mean, populations, run_ids, unit_of


def correlate(
    snapshot: Snapshot,
    x: str,
    y: str,
    within: Names = None,
    options: Options | None = None,
    pool: bool = False,
) -> Findings:
    """Kendall's tau between two results, or a result and a setting; `within` gives one tau for
    each level of a factor."""
    try:
        axes = axes_of(snapshot, x, y)
    except metric_lookup.Unrecorded as error:
        return advice.unrecorded(
            snapshot, error, error.name, x if error.name == y else y, "kendall"
        )
    builder = Builder(pool)
    for population in populations(snapshot, axes, options or Options(), listed(within)):
        both = axes[population.lineage]
        factor = min(both, key=lambda column: (column.measured, column.depth))
        # The deeper result comes first, so that its coordinates choose among the other's.
        needed = sorted(both, key=lambda column: (not column.measured, -column.depth))
        levels = population.columns(within, "--within")
        builder.add(
            population, Plan(factor, needed, partial(_test, *both), factor.measured, levels)
        )
    setting = y if all(first.measured for first, _ in axes.values()) else x
    return advice.completed(builder.findings(), snapshot, list(axes), setting, "kendall")


def axes_of(snapshot: Snapshot, x: str, y: str) -> dict[Lineage, tuple[Column, Column]]:
    """The lineages that own the deeper result, and can reach the other column."""
    owners: dict[Lineage, Column] = {}
    problems = {}
    for name, option in ((y, "--y"), (x, "--x")):
        try:
            owners |= metric_lookup.subjects(snapshot, name, option)
        except metric_lookup.NoResult as problem:
            problems[name] = problem
    if not owners:
        raise next(
            (each for each in problems.values() if isinstance(each, metric_lookup.Unrecorded)),
            UsageError(f'Neither "{x}" nor "{y}" is a result. Make one of --x and --y a result.'),
        )
    axes, missing = {}, x
    for lineage in owners:
        catalog = Catalog(lineage)
        first, second = catalog.find(x, "--x"), catalog.find(y, "--y")
        if first and second:
            axes[lineage] = (first, second)
        missing = x if first is None else y
    if not axes:
        raise metric_lookup.out_of_reach(snapshot, missing, list(owners))
    if any(first == second for first, second in axes.values()):
        raise UsageError(f'--x and --y are both "{x}". Name two columns.')
    return axes


def _test(x: Column, y: Column, cell: Cell) -> list[Test] | str:
    rows = _numeric(cell)
    level = (lambda row: None) if cell.factor.measured else cell.factor.value
    points = grouped(rows, lambda row: (unit_of(row, cell.unit), level(row)))
    means = {key: [_mean(c, each) for c in (x, y)] for key, each in points.items()}
    for key in [key for key, point in means.items() if any(map(math.isnan, point))]:
        cell.left_out += [Exclusion(row, "averages inf with -inf") for row in points.pop(key)]
        del means[key]
    if not points:
        return f"{cell.factor.label} is not a number there, so use `stats kruskal`"
    rows = [row for each in points.values() for row in each]
    xs, ys = map(list, zip(*means.values(), strict=True))
    units = grouped(means, lambda key: key[0])
    if 1 < len(units) < len(points):
        curves = [zip(*(means[key] for key in keys), strict=True) for keys in units.values()]
        taus = [tau for curve in curves if not math.isnan(tau := ranktests.plain_tau(*curve))]
        if not taus:
            return f"no {cell.unit_name} varies in both {x.label} and {y.label}"
        n, outcome, notes = (
            len(taus),
            ranktests.trend(taus),
            _trend_notes(cell, len(units) - len(taus)),
        )
    else:
        n, outcome = len(points), ranktests.kendall(xs, ys)
        notes = _point_notes(cell, [each[0] for each in points.values()], xs, ys)
    if not cell.factor.measured:
        notes += diagnostics.confounding(rows, cell)
    test = Test(
        name="kendall",
        metric=y.label,
        by=x.label,
        levels=[],
        n=n,
        samples=[xs, ys],
        medians=[statistics.median(xs), statistics.median(ys)],
        means=[mean(xs), mean(ys)],
        outcome=outcome,
        runs=run_ids(rows),
        left_out=by_reason(cell.left_out),
        notes=notes + diagnostics.averaging([rows], cell),
        unit=cell.unit_name,
    )
    test.notes[:0] = advice.why_hopeless(test)
    return [test]


def _numeric(cell: Cell) -> list[Row]:
    """The rows whose setting is a number; the others join those left out."""
    is_number = grouped(cell.rows, lambda row: isinstance(cell.factor.value(row), int | float))
    reason = f"{cell.factor.label} is not a number"
    cell.left_out += [Exclusion(row, reason) for row in is_number.get(False, ())]
    return is_number.get(True, [])


def _mean(column: Column, rows: Sequence[Row]) -> float:
    """Each run that owns the column counts once, however many children it has."""
    values = {(unit_of(row, column.depth), *row.at.items()): column.value(row) for row in rows}
    with suppress(OverflowError):
        return mean([float(value) for value in values.values()])
    return math.nan


def _trend_notes(cell: Cell, flat: int) -> list[str]:
    unit = cell.unit_name
    notes = [
        f"{cell.factor.label} varies within each {unit}, so each has its own tau. "
        "Their mean is shown, and p is from their signed-rank test."
    ]
    return notes + [f"Of the {unit} runs, {flat} are constant and have no tau."] * (flat > 0)


def _point_notes(cell: Cell, rows: list[Row], xs: list[float], ys: list[float]) -> list[str]:
    population, factor = cell.population, cell.factor
    if not factor.measured and cell.repeated and len({unit_of(r, cell.unit) for r in rows}) == 1:
        return [f"All points are from one {cell.unit_name}; p treats them as independent."]
    notes = diagnostics.shared_parents([rows], cell)
    if factor.measured:
        notes += diagnostics.clusters(rows, xs, ys, cell)
    if factor.depth > cell.unit and population.options.unit is None and len(rows) < 5:
        owner = population.backend(factor.depth)
        notes.append(f"--unit {owner} would count each {owner} run, to test these parents only.")
    return notes
