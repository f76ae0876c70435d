"""The terms of `stats effects` as a chart."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from labbook.errors import LabbookError
from labbook.formats import describe_at, format_param
from labbook.grouping import grouped
from labbook.plotting import drawing, origin
from labbook.plotting.charts import Chart, Panel, Series
from labbook.query.columns import LAYER
from labbook.stats.findings import Family, Findings, Shift, TestResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def effects_figure(findings: Findings, look: drawing.Look, command: str) -> Figure:
    chart = effects_chart(findings)
    return origin.stamp(drawing.draw(chart, look), origin.Origin(command, chart.runs))


def effects_chart(findings: Findings) -> Chart:
    """A panel for each table: each term's estimate with its interval, at each layer."""
    panels = [_panel(each) for each in findings.families if not each.untestable]
    panels = [panel for panel in panels if panel.series]
    if not panels:
        raise LabbookError("No effect could be estimated, so there is no figure.")
    labels = list(dict.fromkeys(series.label for panel in panels for series in panel.series))
    runs = list(dict.fromkeys(run for test in findings.tests for run in test.runs))
    notes = ["Estimates with 95% intervals, which are not adjusted for their number."]
    return Chart("means", panels, labels, "term", notes=notes, runs=runs, zero_line=True)


def _panel(family: Family) -> Panel:
    tests = [test for test in family.tests if test.shift and not math.isnan(test.shift.estimate)]
    levels = grouped(family.tests, lambda test: test.by)

    def term(test: TestResult) -> str:
        if len({repr(each.levels) for each in levels[test.by]}) == 1:
            return test.by
        pairs = [test.levels] if test.values or test.bend else test.levels
        return f"{test.by} = {':'.join(format_param(pair[1]) for pair in pairs)}"

    by_layer = len({test.at.get(LAYER) for test in tests}) > 1
    series = []
    for label, own in grouped(tests, term if by_layer else lambda test: "").items():
        x = [test.at.get(LAYER) if by_layer else term(test) for test in own]
        y, low, high = zip(*(test.shift or Shift() for test in own), strict=True)
        series.append(Series(label, x, y, low, high, [[] for _ in own]))
    metric, title = family.tests[0].metric, describe_at(family.shown_at, family.synthetic)
    return Panel(
        title.strip(), LAYER if by_layer else "term", f"effect on {metric}", series, metric
    )
