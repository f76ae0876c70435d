"""How a chart is drawn."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.transforms import offset_copy

from labbook import style
from labbook.errors import UsageError
from labbook.formats import counted, escape_terminal, format_param, join_words, number
from labbook.plotting.charts import LARGEST, Chart, Kind, Panel, Series, check_size, on_a_line
from labbook.query.columns import order

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FEW_LEVELS = 8
"""Up to this many, each level of x gets its own tick, and intervals are bars and not a band."""
FEW_UNITS = 12
"""Up to this many, each unit's own value is drawn beside the interval."""
MARKERS = "osD^vPX<"
DASHES = ["-", "--", ":"]
SMALL_PANEL = 2.3
"""Inches. A panel that is lower or narrower gets smaller marks and type."""
BAR_WIDTH, DOTS_WIDTH = 6.0, 5.0
"""Points along x that a mean with its interval takes, and the dots beside it."""


@dataclass(frozen=True)
class Look:
    title: str | None = None
    """In place of the heading. An empty one leaves none."""
    x_label: str | None = None
    y_label: str | Sequence[str] | None = None
    """One for all panels, or one for each result, or one for each panel."""
    log_x: bool = False
    log_y: bool = False
    size: tuple[float, float] | None = None

    @property
    def y_labels(self) -> list[str]:
        return [self.y_label] if isinstance(self.y_label, str) else list(self.y_label or ())


@dataclass(frozen=True)
class _Room:
    """What a panel has to draw in."""

    points: float
    """Its width, roughly: the exact one is known only once all is drawn."""
    scale: float
    """Of marks and type."""


def draw(chart: Chart, look: Look) -> Figure:
    check_size(chart)
    count = len(chart.panels)
    columns = min(count, 3 if count <= 9 else 4)
    if count == 4:
        columns = 2
    rows = math.ceil(count / columns)
    shrink = 1 if count == 1 else 0.8
    has_legend = any(chart.labels) and len(chart.labels) > 1
    longest = max(map(len, [*chart.labels, chart.legend]))
    legend_width = 0.5 + 0.07 * min(longest, 24) if has_legend else 0
    width, height = look.size or (
        style.PANEL[0] * shrink * columns + legend_width,
        max(style.PANEL[1] * shrink * rows, 0.2 * len(chart.labels) + 0.6),
    )
    across, up = (width - legend_width) / columns, height / rows
    room = _Room(72 * max(across - 0.7, 0.3), 0.85 if min(across, up) < SMALL_PANEL else 1)
    figure, grid = style.new_figure(rows, columns, (width, height))
    handles: dict[str, Artist] = {}
    first_of_scale: dict[str, Axes] = {}
    for axes, panel, y_label in zip(grid.flat, chart.panels, _y_labels(chart, look), strict=False):
        if (first := first_of_scale.setdefault(panel.scale, axes)) is not axes:
            axes.sharey(first)
        handles |= _draw_panel(axes, chart, panel, look, room)
        if count > 1 or look.title is None:  # a lone panel's title is the figure's heading
            axes.set_title(_wrapped(panel.title, 44), fontsize=10 * room.scale)
        x_label = _wrapped(panel.x_label, 44) if look.x_label is None else look.x_label
        axes.set_xlabel(x_label, fontsize=10 * room.scale)
        axes.set_ylabel(y_label, fontsize=10 * room.scale)
    for axes in grid.flat[count:]:
        axes.remove()
    if has_legend:
        figure.legend(
            [handles[label] for label in chart.labels],
            [_wrapped(label, 24, 2) for label in chart.labels],
            title=_wrapped(chart.legend, 24),
            loc="outside right center",
            frameon=False,
            fontsize=9 * room.scale,
            title_fontsize=9 * room.scale,
        )
    if title := _wrapped(chart.title, 44 * columns) if look.title is None else look.title:
        figure.suptitle(title, fontsize=11 * room.scale)
    return figure


def _y_labels(chart: Chart, look: Look) -> list[str]:
    """One for each panel."""
    given, results = look.y_labels, list(dict.fromkeys(panel.y_label for panel in chart.panels))
    if not given:
        return [_wrapped(panel.y_label, 30) for panel in chart.panels]
    if len(given) == 1:
        return [given[0] for _ in chart.panels]
    if len(given) == len(results):
        return [given[results.index(panel.y_label)] for panel in chart.panels]
    if len(given) == len(chart.panels):
        return given
    raise UsageError(
        f"There are {len(given)} labels for y, and the figure has "
        f"{counted(len(chart.panels), 'panel')} of {join_words(results)}. "
        "Give --y-label once, once for each result, or once for each panel."
    )


def _draw_panel(
    axes: Axes, chart: Chart, panel: Panel, look: Look, room: _Room
) -> dict[str, Artist]:
    levels = sorted({x for series in panel.series for x in series.x}, key=order)
    places = _set_x(axes, chart.kind, levels, look.log_x)
    if look.log_y:
        _require_positive([y for series in panel.series for y in series.y], "--log-y")
        axes.set_yscale("log")
    is_discrete = chart.kind == "means" and (len(levels) <= FEW_LEVELS or not on_a_line(levels))
    # Each series has a lane at each level, so that nothing is drawn over another's interval.
    gap, gap_points = _narrowest_gap(axes, sorted(places.values()) if is_discrete else [], room)
    lane = min(0.8 * gap_points / len(panel.series), (BAR_WIDTH + DOTS_WIDTH) * room.scale + 1)
    handles: dict[str, Artist] = {}
    for position, series in enumerate(map(_drawable, panel.series)):
        x = np.array([places[each] for each in series.x], dtype=float)
        pen = _pen(chart, chart.labels.index(series.label))
        pen["ms"] *= room.scale
        if chart.kind == "scatter":
            pen |= {"ls": "", "alpha": 0.75}
            handles[series.label] = axes.plot(x, series.y, **pen)[0]
        elif is_discrete:
            side = (position - (len(panel.series) - 1) / 2) * lane * gap / gap_points
            scale = axes.xaxis.get_transform()
            x = scale.inverted().transform(scale.transform(x) + side)
            if lane >= (BAR_WIDTH + DOTS_WIDTH) * room.scale:
                _draw_units(axes, x, series, pen, room)
            pen["ms"] = min(pen["ms"], max(0.7 * lane, 2))
            handles[series.label] = _draw_bars(axes, x, series, pen, joined=on_a_line(levels))
        else:
            handles[series.label] = _draw_band(axes, x, series, pen)
    if chart.zero_line:
        axes.axhline(0, color="#666666", lw=0.8)
    axes.tick_params(labelsize=9 * room.scale)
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


def _draw_units(axes: Axes, x: Any, series: Series, pen: dict[str, Any], room: _Room) -> None:
    """A faint dot for each unit, to the right of the interval."""
    if 1 < max(map(len, series.units)) <= FEW_UNITS:
        dots = [(at, y) for at, each in zip(x, series.units, strict=False) for y in each]
        offset = (BAR_WIDTH + DOTS_WIDTH) / 2 * room.scale
        beside = offset_copy(axes.transData, axes.figure.figure, x=offset, units="points")
        look = {"color": pen["color"], "alpha": 0.35, "ms": 5 * room.scale, "mew": 0, "zorder": 1.5}
        axes.plot(*zip(*dots, strict=True), ".", transform=beside, gid="units", **look)
        axes.update_datalim(dots)


def _draw_bars(axes: Axes, x: Any, series: Series, pen: dict[str, Any], joined: bool) -> Artist:
    """Means with their intervals. The caps show even where the mark is the taller."""
    axes.vlines(x, series.low, series.high, color=pen["color"], lw=1.1, zorder=3)
    caps = {"color": pen["color"], "ms": 1.4 * pen["ms"], "mew": 0.9, "zorder": 3}
    axes.plot([*x, *x], [*series.low, *series.high], "_", gid="caps", **caps)
    pen |= {"mfc": "white", "mew": 0.9}
    if not joined:
        pen["ls"] = ""
    return axes.plot(x, series.y, **pen, lw=1.2)[0]


def _draw_band(axes: Axes, x: Any, series: Series, pen: dict[str, Any]) -> Artist:
    if np.isfinite(series.low).any():
        axes.fill_between(x, series.low, series.high, color=pen["color"], alpha=0.18, lw=0)
    marks = {"ms": 3} if len(x) <= 16 else {"marker": ""}
    return axes.plot(x, series.y, **pen | marks, lw=1.4)[0]


def _narrowest_gap(axes: Axes, places: Sequence[float], room: _Room) -> tuple[float, float]:
    """Between two levels of x: in the axis' own scale, and in points."""
    scaled = axes.xaxis.get_transform().transform(np.array(places, dtype=float))
    if len(scaled) < 2:
        return 1.0, room.points
    gap, span = float(np.diff(scaled).min()), float(scaled[-1] - scaled[0])
    on_scale = axes.get_autoscalex_on()  # or else it has half a gap at each end
    return gap, room.points * gap / (1.3 * span if on_scale else span + gap)


def _set_x(axes: Axes, kind: Kind, levels: list[Any], log: bool) -> dict[Any, float]:
    """Choose the axis, and say where each level lies on it."""
    if log:
        _require_positive(levels, "--log-x")
    is_few = kind == "means" and len(levels) <= FEW_LEVELS
    if not on_a_line(levels) or (is_few and not log and _crowded(levels)):
        labels = [_wrapped(format_param(level), 18, 2) for level in levels]
        slant: Any = {"rotation": 35, "ha": "right"} if sum(map(len, labels)) > 40 else {}
        axes.set_xticks(range(len(levels)), labels, **slant)
        axes.set_xlim(-0.5, len(levels) - 0.5)
        return {level: index for index, level in enumerate(levels)}
    if log:
        axes.set_xscale("log")
        if levels and levels[0] >= 1 and levels[-1] < 1e5:  # 10 reads better than its power
            axes.xaxis.set_major_formatter("{x:g}")
    if is_few:
        axes.set_xticks(levels, [number(level) for level in levels])
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.margins(x=0.15)
    elif not log and all(isinstance(level, int) for level in levels):
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return {level: level for level in levels}


def _drawable(series: Series) -> Series:
    def gaps(values: Sequence[float]) -> list[float]:
        return [value if abs(value) < LARGEST else math.nan for value in values]

    y, low, high, *units = map(gaps, [series.y, series.low, series.high, *series.units])
    return Series(series.label, series.x, y, low, high, units)


def _crowded(levels: Sequence[float]) -> bool:
    """Whether ticks would collide on a linear axis, as with 0, 0.001, 0.01 and 0.1."""
    return len(levels) < 2 or any(b - a < (levels[-1] - levels[0]) / 9 for a, b in pairwise(levels))


def _require_positive(values: Sequence[Any], flag: str) -> None:
    for value in values:
        if isinstance(value, str) or value is None or value <= 0:
            raise UsageError(
                f"A log axis can't show {format_param(value)}. Leave {flag} out, or use --where."
            )


def _wrapped(text: str, width: int, lines: int = 3) -> str:
    return "\n".join(textwrap.wrap(escape_terminal(text), width, max_lines=lines, placeholder="…"))
