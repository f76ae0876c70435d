"""Charts as plain numbers and labels, and how they are drawn. Nothing here knows of runs."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any, Literal

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.transforms import offset_copy

from labbook import style
from labbook.errors import UsageError
from labbook.formats import escape_terminal, format_param, number
from labbook.query.columns import order

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_SERIES = 24
MAX_PANELS = 24
MAX_CATEGORIES = 60
FEW_LEVELS = 8
"""Up to this many, each level of x gets its own tick, and intervals are bars and not a band."""
FEW_UNITS = 12
"""Up to this many, each unit's own value is drawn beside the interval."""
LARGEST = 1e100
"""Beyond this a value leaves a gap, as infinity does: the axis arithmetic would overflow."""
MARKERS = "osD^vPX<"
DASHES = ["-", "--", ":"]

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


@dataclass(frozen=True)
class Look:
    title: str | None = None
    x_label: str | None = None
    y_label: str | None = None
    log_x: bool = False
    log_y: bool = False
    size: tuple[float, float] | None = None


def check_size(chart: Chart) -> None:
    levels = list({x for panel in chart.panels for series in panel.series for x in series.x})
    for count, limit, what in (
        (len(chart.labels), MAX_SERIES, "groups"),
        (len(chart.panels), MAX_PANELS, "panels"),
        (0 if _numeric(levels) else len(levels), MAX_CATEGORIES, "labels along x"),
    ):
        if count > limit:
            raise UsageError(
                f"This would have {count} {what}, and a figure holds {limit}. "
                f"They differ in {', '.join(chart.apart) or 'x'}. "
                "Keep fewer with --where, or average with --over."
            )


def draw(chart: Chart, look: Look) -> Figure:
    check_size(chart)
    count = len(chart.panels)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    rows = math.ceil(count / columns)
    shrink = 1 if count == 1 else 0.8
    has_legend = any(chart.labels) and len(chart.labels) > 1
    longest = max(map(len, [*chart.labels, chart.legend]))
    width = style.PANEL[0] * shrink * columns
    if has_legend:
        width += 0.5 + 0.07 * min(longest, 24)
    height = max(style.PANEL[1] * shrink * rows, 0.2 * len(chart.labels) + 0.6)
    figure, grid = style.new_figure(rows, columns, look.size or (width, height))
    handles: dict[str, Artist] = {}
    first_of_scale: dict[str, Axes] = {}
    for axes, panel in zip(grid.flat, chart.panels, strict=False):
        if (first := first_of_scale.setdefault(panel.scale, axes)) is not axes:
            axes.sharey(first)
        handles |= _draw_panel(axes, chart, panel, look)
    for axes in grid.flat[count:]:
        axes.remove()
    if has_legend:
        figure.legend(
            [handles[label] for label in chart.labels],
            [_wrapped(label, 24, 2) for label in chart.labels],
            title=_wrapped(chart.legend, 24),
            loc="outside right center",
            frameon=False,
            fontsize=9,
            title_fontsize=9,
        )
    if title := "\n".join(filter(None, [look.title, _wrapped(chart.title, 44 * columns)])):
        figure.suptitle(title, fontsize=11)
    return figure


def _draw_panel(axes: Axes, chart: Chart, panel: Panel, look: Look) -> dict[str, Artist]:
    levels = sorted({x for series in panel.series for x in series.x}, key=order)
    places = _set_x(axes, chart.kind, levels, look.log_x)
    if look.log_y:
        _require_positive([y for series in panel.series for y in series.y], "--log-y")
        axes.set_yscale("log")
    is_discrete = chart.kind == "means" and (len(levels) <= FEW_LEVELS or not _numeric(levels))
    handles: dict[str, Artist] = {}
    for position, series in enumerate(map(_drawable, panel.series)):
        x = np.array([places[each] for each in series.x], dtype=float)
        pen = _pen(chart, chart.labels.index(series.label))
        if chart.kind == "scatter":
            pen |= {"ls": "", "alpha": 0.75}
            handles[series.label] = axes.plot(x, series.y, **pen)[0]
        elif is_discrete:
            side = (position - (len(panel.series) - 1) / 2) * min(0.08, 0.6 / len(panel.series))
            x = _dodged(axes, x, side, sorted(places.values()))
            handles[series.label] = _draw_bars(axes, x, series, pen, joined=_numeric(levels))
        else:
            handles[series.label] = _draw_band(axes, x, series, pen)
    if chart.zero_line:
        axes.axhline(0, color="#666666", lw=0.8)
    axes.set_title(_wrapped(panel.title, 44), fontsize=10)
    axes.set_xlabel(look.x_label or _wrapped(panel.x_label, 44))
    axes.set_ylabel(look.y_label or _wrapped(panel.y_label, 30))
    axes.tick_params(labelsize=9)
    axes.grid(axis="y")
    return handles


def _pen(chart: Chart, index: int) -> dict[str, Any]:
    """Shape goes with colour, so that groups can be told apart in grey too."""
    round_, color = divmod(index, len(style.COLORS))
    marker = MARKERS[(color + round_) % len(MARKERS)]
    pen = {"color": style.COLORS[color], "marker": marker, "ms": 4.5, "ls": DASHES[round_]}
    if chart.graded:  # the map's last tenth is faint on white
        pen["color"] = matplotlib.colormaps[style.GRADED](0.9 * index / (len(chart.labels) - 1))
    return pen


def _draw_bars(axes: Axes, x: Any, series: Series, pen: dict[str, Any], joined: bool) -> Artist:
    """Means with their intervals, beside a faint dot for each unit."""
    if 1 < max(map(len, series.units)) <= FEW_UNITS:
        dots = [(at, y) for at, each in zip(x, series.units, strict=False) for y in each]
        beside = offset_copy(axes.transData, axes.figure.figure, x=3, units="points")
        look = {"color": pen["color"], "alpha": 0.35, "ms": 5, "mew": 0, "transform": beside}
        axes.plot(*zip(*dots, strict=True), ".", **look)
        axes.update_datalim(dots)
    axes.vlines(x, series.low, series.high, color=pen["color"], lw=1.2)
    pen |= {} if joined else {"ls": ""}
    return axes.plot(x, series.y, **pen, lw=1.2)[0]


def _draw_band(axes: Axes, x: Any, series: Series, pen: dict[str, Any]) -> Artist:
    if np.isfinite(series.low).any():
        axes.fill_between(x, series.low, series.high, color=pen["color"], alpha=0.18, lw=0)
    marks = {"ms": 3} if len(x) <= 16 else {"marker": ""}
    return axes.plot(x, series.y, **pen | marks, lw=1.4)[0]


def _dodged(axes: Axes, x: Any, side: float, places: Sequence[float]) -> Any:
    """Moved sideways by a share of the narrowest gap, so that bars don't hide each other."""
    scale = axes.xaxis.get_transform()
    gap = min(np.diff(scale.transform(np.array(places, dtype=float))), default=1.0)
    return scale.inverted().transform(scale.transform(x) + side * gap)


def _set_x(axes: Axes, kind: Kind, levels: list[Any], log: bool) -> dict[Any, float]:
    """Choose the axis, and say where each level lies on it."""
    if log:
        _require_positive(levels, "--log-x")
    is_few = kind == "means" and len(levels) <= FEW_LEVELS
    if not _numeric(levels) or (is_few and not log and _crowded(levels)):
        labels = [_wrapped(format_param(level), 18, 2) for level in levels]
        slant: Any = {"rotation": 35, "ha": "right"} if sum(map(len, labels)) > 40 else {}
        axes.set_xticks(range(len(levels)), labels, **slant)
        axes.set_xlim(-0.5, len(levels) - 0.5)
        return {level: index for index, level in enumerate(levels)}
    if log:
        axes.set_xscale("log")
    if is_few:
        axes.set_xticks(levels, [number(level) for level in levels])
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.margins(x=0.15)
    elif not log and all(isinstance(level, int) for level in levels):
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return {level: level for level in levels}


def _numeric(levels: Sequence[Any]) -> bool:
    """Whether the levels can lie on a number line, which NaN and a 20-digit seed can't."""
    return all(type(each) is not bool and isinstance(each, int | float) for each in levels) and all(
        abs(each) < (2**63 if isinstance(each, int) else LARGEST) for each in levels
    )


def _drawable(series: Series) -> Series:
    def gaps(values: Sequence[float]) -> list[float]:
        return [value if abs(value) < LARGEST else math.nan for value in values]

    y, low, high, *units = map(gaps, [series.y, series.low, series.high, *series.units])
    return Series(series.label, series.x, y, low, high, units)


def _crowded(levels: Sequence[float]) -> bool:
    """Whether ticks would collide on a linear axis, as with 0, 0.001, 0.01 and 0.1."""
    return len(levels) < 2 or any(b - a < (levels[-1] - levels[0]) / 9 for a, b in pairwise(levels))


def spans_decades(values: Sequence[Any]) -> bool:
    """Whether the values look drawn on a log scale: most would crowd at one end of a linear one."""
    return _numeric(values) and min(values) > 0 and median(values) < max(values) / 5


def _require_positive(values: Sequence[Any], flag: str) -> None:
    for value in values:
        if isinstance(value, str) or value is None or value <= 0:
            raise UsageError(
                f"A log axis can't show {format_param(value)}. Leave {flag} out, or use --where."
            )


def _wrapped(text: str, width: int, lines: int = 3) -> str:
    return "\n".join(textwrap.wrap(escape_terminal(text), width, max_lines=lines, placeholder="…"))


def form_of(path: Path) -> str:
    form = path.suffix.lower()[1:]
    if form not in ("png", "svg", "pdf"):
        raise UsageError(f"End the name {path} in .png, .svg or .pdf.")
    return form


def encode(figure: Figure, form: str, dpi: int = 300, live_text: bool = False) -> bytes:
    """The bytes of a png, svg or pdf file, the same each time. `live_text` keeps an SVG small."""
    settings: dict[Any, Any] = {
        "pdf.fonttype": 42,  # publishers refuse the default, Type 3
        "svg.fonttype": "none" if live_text else "path",
        "svg.hashsalt": "labbook",
    }
    undated: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    content = io.BytesIO()
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(content, format=form, dpi=dpi, metadata=undated.get(form))
    return content.getvalue()
