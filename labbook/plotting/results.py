"""Results as charts: means with intervals against a column, and scatter plots."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from labbook.errors import LabbookError, UsageError
from labbook.formats import counted, describe_at, format_param, join_words, span
from labbook.grouping import grouped
from labbook.plotting.charts import Chart, Kind, Panel, Series
from labbook.query import metric_lookup
from labbook.query.columns import Catalog, Column, Names, Row, listed, order_all, run_ids
from labbook.query.snapshot import Snapshot
from labbook.stats import exclusions, redundant_columns
from labbook.stats.estimates import Centre
from labbook.stats.exclusions import Exclusion, by_reason
from labbook.stats.population import Options, Population, populations
from labbook.stats.samples import (
    Design,
    Key,
    Samples,
    Stratum,
    Sweeps,
    Unit,
    collect,
    rows_of,
)
from labbook.stats.strata import unasked_settings
from labbook.stats.summary import Group, Summary, summarize
from labbook.stats.sweep_groups import SweepGroup
from labbook.stats.units import unit_noun

NEVER_COLOURS = ("data", "backend")
"""Splits that get panels, since their results are seldom on one scale."""
FEW_COLOURS = 4


@dataclass
class Trace:
    """A series that has no panel or colour yet. `at` holds all that tells it from others."""

    y_label: str
    at: dict[str, Any]
    series: Series
    runs: list[str]
    synthetic: bool


def arrange(
    kind: Kind, x_label: str, traces: Sequence[Trace], by: Sequence[str], per: Sequence[str]
) -> Chart:
    """`by` gives colours. What else tells traces apart gives panels, or colours if nothing does."""
    names = list(dict.fromkeys(name for trace in traces for name in trace.at))
    apart = [name for name in names if len({trace.at.get(name) for trace in traces}) > 1]
    colours = [name for name in by if name in apart]
    colours = colours or [name for name in apart if name not in (*NEVER_COLOURS, *per)][:1]
    titled = [name for name in apart if name not in colours]

    def key(trace: Trace, columns: Sequence[str]) -> tuple[Any, ...]:
        return tuple(trace.at.get(name) for name in columns)

    labels = []
    for trace in sorted(traces, key=lambda trace: order_all(key(trace, colours))):
        trace.series.label = ", ".join(map(format_param, key(trace, colours)))
        if trace.synthetic and "data" in colours:
            trace.series.label += " (synthetic)"
        labels.append(trace.series.label)
    y_labels = list(dict.fromkeys(trace.y_label for trace in traces))
    cells = grouped(traces, lambda trace: (y_labels.index(trace.y_label), *key(trace, titled)))
    shared = {n: traces[0].at[n] for n in names if n not in apart and n != "backend"}
    panels = []
    for place in sorted(cells, key=order_all):
        first, members = cells[place][0], cells[place]
        at = {name: first.at[name] for name in titled if name in first.at}
        title = _title(at if len(cells) > 1 else shared, members, len(cells) == 1 or "data" in at)
        drawn = sorted((trace.series for trace in members), key=lambda s: labels.index(s.label))
        scale = repr([first.y_label, *(at.get(name) for name in NEVER_COLOURS)])
        panels.append(Panel(title, x_label, first.y_label, drawn, scale))
    title = _title(shared, traces, "data" not in apart) if len(cells) > 1 else ""
    runs = list(dict.fromkeys(run for trace in traces for run in trace.runs))
    legend = ", ".join(colours)
    labels = list(dict.fromkeys(labels))
    numbers = len(colours) == 1 and all(type(t.at.get(legend)) in (int, float) for t in traces)
    graded = numbers and len(labels) > FEW_COLOURS
    return Chart(kind, panels, labels, legend, title, apart, runs=runs, graded=graded)


def _title(at: Mapping[str, Any], traces: Sequence[Trace], names_data: bool) -> str:
    return describe_at(at, names_data and all(trace.synthetic for trace in traces)).strip()


def means_chart(
    snapshot: Snapshot, x: str, y: Names, by: Names, options: Options, centre: Centre = "mean"
) -> Chart:
    return from_summary(summarize(snapshot, y, [*listed(by), x], options, centre), x, options)


def from_summary(summary: Summary, x: str, options: Options) -> Chart:
    """The groups of a summary along one of its columns, with the others as colours."""
    groups = [group for group in summary.groups if math.isfinite(group.centre)]
    if not groups:
        raise nothing_to_draw(summary.notes)

    def others(group: Group) -> dict[str, Any]:
        return {name: value for name, value in group.at.items() if name != x}

    traces = []
    for members in grouped(groups, lambda g: (g.metric, *others(g).items())).values():
        members.sort(key=lambda group: order_all([group.at.get(x)]))
        points = [(g.at.get(x), g.centre, g.low, g.high, g.values) for g in members]
        runs = [run for group in members for run in group.runs]
        drawn = Series("", *zip(*points, strict=True))
        synthetic = any(group.synthetic for group in members)
        traces.append(Trace(members[0].metric, others(members[0]), drawn, runs, synthetic))
    by = [name for name in summary.by if name != x]
    chart = arrange("means", x.removeprefix("at."), traces, by, listed(options.per))
    chart.notes = [spread_note(summary.centre, ((g.n, g.unit) for g in groups)), *summary.notes]
    if infinite := len(summary.groups) - len(groups):
        chart.notes.append(f"Not drawn, since not finite: {counted(infinite, 'point')}.")
    return chart


def spread_note(centre: Centre, sizes: Iterable[tuple[int, str]]) -> str:
    """What the points and intervals are, from each group's n and unit."""
    counts, units = zip(*sizes, strict=True)
    unit = " or ".join(dict.fromkeys(map(unit_noun, units)))
    if max(counts) == 1:
        return f"Each point is from one {unit}, so there are no intervals."
    few = 2 if centre == "mean" else 6
    note = f"{centre.capitalize()}s with 95% intervals over {span(counts)} {unit}s."
    return f"{note} An interval needs {few}." if min(counts) < few else note


def nothing_to_draw(notes: Sequence[str]) -> LabbookError:
    hint = " ".join(notes) or "`labbook ls` shows the runs; check --where and --sweep."
    return LabbookError(f"No finished run that matches has finite values to draw. {hint}")


def is_result(snapshot: Snapshot, x: str, y: Names) -> bool:
    """Whether x is an outcome of training for the runs that have y, as opposed to a setting."""
    lineages = [
        lineage for name in listed(y) for lineage in metric_lookup.owners(snapshot, name, "--y")
    ]
    columns = [metric_lookup.find(Catalog(lineage), x, "--x") for lineage in lineages]
    return any(column.measured for column in columns if column)


def scatter_chart(snapshot: Snapshot, x: str, y: str, by: Names, options: Options) -> Chart:
    """One point for each run, and for each coordinate of its results."""
    axes = metric_lookup.axes_of(snapshot, x, y)
    traces, kinds = [], []
    left_out: list[Exclusion] = []
    for population in populations(snapshot, axes, options, by):
        across, up = axes[population.lineage]
        samples = collect(population, _scatter_design(across, up, colour_columns(population, by)))
        left_out += samples.exclusions
        own = []
        for found in samples.groups:
            for stratum in found.strata:
                for levels, members in grouped(stratum.samples, lambda each: each.levels).items():
                    rows = rows_of(members)
                    xs, ys = [across.value(row) for row in rows], [up.value(row) for row in rows]
                    at = place_of(found.group, stratum, levels)
                    own.append(trace_of(y, at, Series("", xs, ys), rows))
        drop_redundant(own, population, samples)
        traces += own
        if own:
            kinds.append(population.lineage.backend)
    notes = exclusions.describe(by_reason(left_out))
    if not traces:
        raise nothing_to_draw(notes)
    chart = arrange("scatter", x, traces, listed(by), listed(options.per))
    chart.notes = [f"Each point is one {join_words(kinds)} run, of {len(chart.runs)}.", *notes]
    return chart


def _scatter_design(x: Column, y: Column, by: Sequence[Column]) -> Design:
    def infinite(row: Row) -> str | None:
        return "infinite" if {x.value(row), y.value(row)} & {math.inf, -math.inf} else None

    results = [column for column in (x, y) if column.measured]
    return Design(results, by, Unit.RUN, Sweeps.POOLED, required=[x, y], check=infinite)


def colour_columns(population: Population, by: Names) -> list[Column]:
    columns = population.columns(by, "--by")
    if measured := [column.label for column in columns if column.measured]:
        raise UsageError(f'"{measured[0]}" is a result, so it has no levels for --by.')
    return columns


def place_of(group: SweepGroup, stratum: Stratum, levels: Key) -> dict[str, Any]:
    """All that sets the samples of one level apart from others."""
    at = {"backend": stratum.population.lineage.backend} | stratum.at
    at |= {f.label: level for f, level in zip(stratum.design.factors, levels, strict=True)}
    return at if group.pooled else at | {"sweep": group.name}


def drop_redundant(traces: Sequence[Trace], population: Population, samples: Samples) -> None:
    optional = {n for found in samples.groups for n in unasked_settings(population, found.columns)}
    for name in redundant_columns.find([trace.at for trace in traces], optional).names:
        for trace in traces:
            trace.at.pop(name, None)


def trace_of(y_label: str, at: Mapping[str, Any], drawn: Series, rows: Sequence[Row]) -> Trace:
    synthetic = any(row.node.run.synthetic for row in rows)
    return Trace(y_label, dict(at), drawn, run_ids(rows), synthetic)
