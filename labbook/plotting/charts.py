"""Charts as plain numbers and labels. Nothing here knows of runs, or of matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any, Literal

from labbook.errors import UsageError

MAX_SERIES = 24
MAX_PANELS = 24
MAX_CATEGORIES = 60
LARGEST = 1e100
"""Beyond this a value leaves a gap, as infinity does: the axis arithmetic would overflow."""

Kind = Literal["means", "curve", "scatter"]


@dataclass
class Series:
    label: str
    x: Sequence[Any]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    units: Sequence[Sequence[float]] = ()
    """For each x, the values that its y sums up."""


@dataclass
class Panel:
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    scale: str = ""
    """Panels with the same scale share their y axis."""


@dataclass
class Chart:
    """Panels side by side. A label has one colour in all of them."""

    kind: Kind
    panels: list[Panel]
    labels: list[str]
    """Of the series, in the legend's order."""
    legend: str = ""
    title: str = ""
    """What all panels have in common."""
    apart: list[str] = field(default_factory=list)
    """The columns that make colours or panels."""
    notes: list[str] = field(default_factory=list)
    """What a caption must say: what the bands mean, n, and what was left out."""
    runs: list[str] = field(default_factory=list)
    graded: bool = False
    """Whether the labels are many numbers, whose colours should run in their order."""
    zero_line: bool = False

    def record(self) -> dict[str, Any]:
        """The numbers that are drawn, for `--json`."""
        panels = [asdict(panel) for panel in self.panels]
        words: dict[str, Any] = {"title": self.title, "legend": self.legend, "notes": self.notes}
        return words | {"panels": panels, "runs": self.runs}


def check_size(chart: Chart) -> None:
    levels = list({x for panel in chart.panels for series in panel.series for x in series.x})
    for count, limit, what in (
        (len(chart.labels), MAX_SERIES, "groups"),
        (len(chart.panels), MAX_PANELS, "panels"),
        (0 if on_a_line(levels) else len(levels), MAX_CATEGORIES, "labels along x"),
    ):
        if count > limit:
            raise UsageError(
                f"This would have {count} {what}, and a figure holds {limit}. "
                f"They differ in {', '.join(chart.apart) or 'x'}. "
                "Keep fewer with --where, or average with --over."
            )


def on_a_line(levels: Sequence[Any]) -> bool:
    """Whether the levels can lie on a number line, which NaN and a 20-digit seed can't."""
    return all(type(each) is not bool and isinstance(each, int | float) for each in levels) and all(
        abs(each) < (2**63 if isinstance(each, int) else LARGEST) for each in levels
    )


def spans_decades(values: Sequence[Any]) -> bool:
    """Whether the values look drawn on a log scale: most would crowd at one end of a linear one."""
    return on_a_line(values) and min(values) > 0 and median(values) < max(values) / 5
