"""Training curves as charts: one run's own, or the mean of many with a band."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from labbook.errors import UsageError, unknown
from labbook.formats import join_words
from labbook.plotting import results
from labbook.plotting.charts import Chart, Series
from labbook.query.columns import Column, Names, Row, listed, run_ids, split, varies
from labbook.query.snapshot import Node, Snapshot
from labbook.registry import curves as registry_curves
from labbook.registry import queries
from labbook.registry.database import Database
from labbook.stats import exclusions
from labbook.stats.exclusions import Exclusion, by_reason
from labbook.stats.population import Options, Population, populations
from labbook.stats.samples import Design, Sample, Sweeps, Unit, collect, rows_of
from labbook.stats.summary import Centre, estimate
from labbook.style import COLORS

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Points = NDArray[np.float64]
    """[points, 2]: step and value."""


class Curves:
    """Which runs have which curves. Points are read only for those that get drawn."""

    def __init__(self, book: Database, snapshot: Snapshot) -> None:
        self.book, self.snapshot = book, snapshot
        with book.read() as db:
            owners = registry_curves.owners(db)
        self.owners = {name: ids & snapshot.nodes.keys() for name, ids in owners.items()}

    def names(self, nodes: Sequence[Node]) -> list[str]:
        ids = {node.run.id for node in nodes}
        return [name for name, owners in self.owners.items() if not owners.isdisjoint(ids)]

    def read(self, name: str, ids: Sequence[str]) -> dict[str, Points]:
        with self.book.read() as db:
            found = queries.curves(db, ids, [name])
        return {run_id: np.array(found[run_id][name], dtype=float) for run_id in ids}


def run_chart(curves: Curves, node: Node, names: Names) -> Chart:
    """The curves of one run, whether or not it has finished."""
    known, traces = curves.names([node]), []
    for name in known if listed(names) == ["all"] and known else listed(names):
        if name not in known:
            raise unknown(f"curve of run {node.run.id} called", name, known)
        steps, values = curves.read(name, [node.run.id])[node.run.id].T
        at = {"run": node.run.id} | ({"data": node.data} if node.data else {})
        drawn = Series("", steps.astype(int).tolist(), values.tolist())
        traces.append(results.trace_of(name, at, drawn, [Row(node)]))
    return results.arrange("curve", "step", traces, [], [])


def mean_chart(
    curves: Curves,
    names: Names,
    by: Names,
    options: Options,
    centre: Centre = "mean",
    most_steps: int | None = None,
) -> Chart:
    """Finished runs' curves, averaged within each unit and then over units.

    Without `by`, each combination of settings gets a line, if the colours suffice.
    """
    traces, sizes, colours = [], [], []
    notes: list[str] = []
    left_out: list[Exclusion] = []
    for name in listed(names):
        if name not in curves.owners:
            raise unknown("curve", name, curves.owners)
        owners = curves.owners[name]
        for population in _populations(curves.snapshot, owners, options, by):
            design = _design(population, name, owners, by)
            samples = collect(population, design)
            left_out += samples.exclusions
            lines = results.series_of(samples)
            if lines:
                colours += [column.label for column in design.factors]
            for at, stratum, members in lines:
                rows = rows_of(members)
                points = curves.read(name, run_ids(rows))
                drawn = _average(members, points, centre, most_steps, notes)
                traces.append(results.trace_of(name, at, drawn, rows))
                sizes.append((len(members), stratum.unit_name))
                if mixed := [column.label for column in stratum.others if varies(column, rows)]:
                    notes.append(f"Lines mix runs that differ in {join_words(mixed, 8)}.")
    notes += exclusions.describe(by_reason(left_out))
    if not traces:
        raise results.nothing_to_draw(notes)
    chart = results.arrange("curve", "step", traces, [*dict.fromkeys(colours)], listed(options.per))
    chart.notes = [results.spread_note(centre, sizes), *dict.fromkeys(notes)]
    return chart


def _design(population: Population, name: str, owners: Collection[str], by: Names) -> Design:
    def lacks_curve(row: Row) -> str | None:
        return None if row.node.run.id in owners else f"no {name}"

    columns = results.colour_columns(population, by)
    if not columns:
        rows = [row for row in population.rows()[0] if row.node.run.id in owners]
        columns = _default_groups(population, rows)
    return Design([], columns, Unit.PARENT, Sweeps.POOLED_IF_ALIKE, check=lacks_curve)


def _populations(
    snapshot: Snapshot, owners: Collection[str], options: Options, by: Names
) -> list[Population]:
    """Most backends have a loss. A sweep's own runs come before their relatives, and `by` need
    make sense only for the runs that the options keep."""
    owners = snapshot.members(listed(options.sweep)).intersection(owners) or owners
    lineages = dict.fromkeys(node.lineage for i, node in snapshot.nodes.items() if i in owners)
    every = populations(snapshot, lineages, Options(options.where, options.sweep))
    kept = [each.lineage for each in every if each.rows()[0]]
    return populations(snapshot, kept or lineages, options, by)


def _default_groups(population: Population, rows: Sequence[Row]) -> list[Column]:
    varying = population.varying(rows, population.depths)
    columns = [each for each in varying if each not in (*population.over, *population.per)]
    return columns if len(split(rows, columns)) <= len(COLORS) else []


def _average(
    samples: Sequence[Sample],
    points: Mapping[str, Points],
    centre: Centre,
    most_steps: int | None,
    notes: list[str],
) -> Series:
    """The same runs stand behind every step, or the line would jump where one of them ends."""
    rows = rows_of(samples)
    grids = [points[run_id][:, 0] for run_id in run_ids(rows)]
    steps = np.unique(np.concatenate(grids))
    if any(len(grid) < len(steps) for grid in grids):
        steps = steps[(steps >= max(g[0] for g in grids)) & (steps <= min(g[-1] for g in grids))]
        if not len(steps):
            first = min(run_ids(rows), key=lambda run_id: points[run_id][-1, 0])
            raise UsageError(
                f"Run {first}'s curve ends before another of its line begins, so they have no "
                "mean. Tell them apart with --by, or leave one out with --where."
            )
        notes.append(
            "Where runs logged different steps, a line covers only the range that they share, "
            "and values between logged steps are interpolated."
        )
    if most_steps is not None and len(steps) > most_steps:
        steps = steps[np.linspace(0, len(steps) - 1, most_steps).round().astype(int)]
        notes.append(f"Drawn at {most_steps} evenly spaced points; the command draws them all.")
    with np.errstate(invalid="ignore", over="ignore"):
        units = [
            np.mean([np.interp(steps, *points[row.node.run.id].T) for row in sample.rows], axis=0)
            for sample in samples
        ]
    estimates = [estimate(values, centre) for values in np.transpose(units).tolist()]
    middle, low, high = np.array(estimates).reshape(-1, 3).T.tolist()
    return Series("", steps.astype(int).tolist(), middle, low, high)
