"""Training curves as charts: one run's own, or the mean of many with a band."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from labbook.errors import UsageError, unknown
from labbook.formats import join_words
from labbook.grouping import grouped
from labbook.plotting import results
from labbook.plotting.charts import Chart, Series
from labbook.query.columns import Column, Names, Row, listed, run_ids, split, varies
from labbook.query.snapshot import Node, Snapshot
from labbook.registry import curves as registry_curves
from labbook.registry.database import Database
from labbook.stats import estimates, exclusions
from labbook.stats.estimates import Centre
from labbook.stats.exclusions import Exclusion, by_reason
from labbook.stats.population import Options, Population, populations
from labbook.stats.samples import Design, Stratum, Sweeps, Unit, collect, rows_of
from labbook.style import COLORS

MAX_POINTS = 2000
"""Of one line. That is more than a figure has pixels, and keeps memory small."""


class Curve(NamedTuple):
    steps: Any
    values: Any
    thinned: bool


class Curves:
    """Which runs have which curves. Points are read only for those that get drawn."""

    def __init__(self, book: Database, snapshot: Snapshot) -> None:
        self.book, self.snapshot = book, snapshot
        with book.read() as db:
            owners = registry_curves.owners(db)
        self._grids: dict[bytes, Any] = {}
        self.owners = {name: ids & snapshot.nodes.keys() for name, ids in owners.items()}

    def names(self, nodes: Sequence[Node]) -> list[str]:
        ids = {node.run.id for node in nodes}
        return [name for name, owners in self.owners.items() if not owners.isdisjoint(ids)]

    def read(self, name: str, run_id: str, keep_spikes: bool = False) -> Curve:
        with self.book.read() as db:
            length = registry_curves.length(db, run_id, name)
            points = registry_curves.points(db, run_id, name)
            curve = _thinned(points, math.ceil(length / MAX_POINTS), keep_spikes)
        # Runs mostly log the same steps, which are then held once.
        return curve._replace(steps=self._grids.setdefault(curve.steps.tobytes(), curve.steps))

    def sketches(self, node: Node, most: int) -> dict[str, Curve]:
        """All of a run's curves, each in about `most` points at most, with its spikes."""
        found: dict[str, Curve] = {}
        if names := self.names([node]):
            with self.book.read() as db:
                for name in names:
                    length = registry_curves.length(db, node.run.id, name)
                    stride = math.ceil(3 * length / most) if length > most else 1
                    points = registry_curves.points(db, node.run.id, name)
                    found[name] = _thinned(points, stride, keep_spikes=True)
        return found


def _thinned(points: Iterator[tuple[int, float | None]], stride: int, keep_spikes: bool) -> Curve:
    """A long curve is read in stretches. Each gives its last point, and with `keep_spikes` also
    its lowest and its highest."""
    kept = list(islice(points, 1 if stride > 1 else None))
    while stretch := list(islice(points, stride)):
        chosen = {len(stretch) - 1}
        if keep_spikes:
            values = np.array([value for _, value in stretch], dtype=float)
            chosen |= {int(values.argmin()), int(values.argmax())}
        kept += [stretch[index] for index in sorted(chosen)]
    steps, values = np.array(kept, dtype=float).reshape(-1, 2).T
    return Curve(steps.copy(), values.copy(), stride > 1)


def run_chart(curves: Curves, node: Node, names: Names) -> Chart:
    """The curves of one run, whether or not it has finished."""
    known, traces = curves.names([node]), []
    notes = []
    for name in known if listed(names) == ["all"] and known else listed(names):
        if name not in known:
            raise unknown(f"curve of run {node.run.id} called", name, known)
        steps, values, thinned = curves.read(name, node.run.id, keep_spikes=True)
        if thinned:
            notes = [f"A long curve is drawn through the extremes of {MAX_POINTS} stretches."]
        at = {"run": node.run.id} | ({"data": node.data} if node.data else {})
        drawn = Series("", steps.astype(int).tolist(), values.tolist())
        traces.append(results.trace_of(name, at, drawn, [Row(node)]))
    chart = results.arrange("curve", "step", traces, [], [])
    chart.notes = notes
    return chart


def mean_chart(
    curves: Curves,
    names: Names,
    by: Names,
    options: Options,
    centre: Centre = "mean",
    most_steps: int = MAX_POINTS,
) -> Chart:
    """Finished runs' curves, averaged within each unit and then over units.

    Without `by`, each combination of settings gets a line, if the colours suffice.
    """
    traces: list[results.Trace] = []
    sizes, colours = [], []
    notes: list[str] = []
    left_out: list[Exclusion] = []
    for name in listed(names):
        if name not in curves.owners:
            raise unknown("curve", name, curves.owners)
        owners = curves.owners[name]
        for population in _populations(curves.snapshot, owners, options, by):
            design = _design(population, name, owners, by)
            samples = collect(population, design)
            own = []
            for found in samples.groups:
                for stratum in found.strata:
                    for level, drawn in _lines(curves, name, stratum, centre, most_steps, notes):
                        at = results.place_of(found.group, stratum, level.levels)
                        own.append(results.trace_of(name, at, drawn, rows_of(level.samples)))
                        sizes.append((len(level.values), level.unit))
            results.drop_redundant(own, population, samples)
            traces += own
            left_out += samples.all_exclusions()
            if own:
                colours += [column.label for column in design.factors]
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


def _lines(
    curves: Curves, name: str, stratum: Stratum, centre: Centre, most_steps: int, notes: list[str]
) -> list[tuple[estimates.Level, Series]]:
    """Levels whose mix of settings differs are adjusted together, and so share their steps."""
    parts = list(grouped(stratum.samples, lambda sample: sample.levels).values())
    if estimates.needs_adjusting(stratum):
        parts = [stratum.samples]
    notes += estimates.notes_on(stratum)
    lines = []
    for samples in parts:
        read = {run_id: curves.read(name, run_id) for run_id in run_ids(rows_of(samples))}
        steps = _shared_steps(read, most_steps, notes)
        y = np.empty((len(samples), len(steps)))
        with np.errstate(invalid="ignore", over="ignore"):
            for index, sample in enumerate(samples):
                own = [read.pop(run_id) for run_id in run_ids(sample.rows)]
                y[index] = np.mean([np.interp(steps, each.steps, each.values) for each in own], 0)
        for level in estimates.by_level(stratum, samples, y, notes):
            points = [level.estimate(centre, column) for column in range(len(steps))]
            middle, low, high = np.array(points).reshape(-1, 3).T.tolist()
            lines.append((level, Series("", steps.astype(int).tolist(), middle, low, high)))
            rows = rows_of(level.samples)
            if mixed := [column.label for column in stratum.others if varies(column, rows)]:
                notes.append(f"Runs that differ in {join_words(mixed, 8)} share a line.")
    return lines


def _shared_steps(read: Mapping[str, Curve], most_steps: int, notes: list[str]) -> Any:
    """The same runs stand behind every step, or the line would jump where one of them ends."""
    grids = list({id(curve.steps): curve.steps for curve in read.values()}.values())
    steps = np.unique(np.concatenate(grids))
    if any(len(grid) < len(steps) for grid in grids):
        steps = steps[(steps >= max(g[0] for g in grids)) & (steps <= min(g[-1] for g in grids))]
        if not len(steps):
            first = min(read, key=lambda run_id: read[run_id].steps[-1])
            raise UsageError(
                f"Run {first}'s curve ends before another of its line begins, so they have no "
                "mean. Tell them apart with --by, or leave one out with --where."
            )
        notes.append(
            "Where runs logged different steps, a line covers only the range that they share, "
            "and values between logged steps are interpolated."
        )
    if len(steps) > most_steps or any(curve.thinned for curve in read.values()):
        chosen = np.linspace(0, len(steps) - 1, min(most_steps, len(steps)))
        steps = steps[chosen.round().astype(int)]
        notes.append(f"Long curves are drawn at up to {most_steps} evenly spaced points.")
    return steps
