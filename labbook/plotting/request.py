"""From what `labbook plot` or `book.plot` asks for to a figure."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from labbook.errors import UsageError
from labbook.formats import counted, join_words
from labbook.plotting import charts, curves, drawing, origin, results
from labbook.plotting.drawing import Look
from labbook.query.columns import Names, listed
from labbook.query.selection import find_target
from labbook.query.snapshot import Snapshot
from labbook.registry.database import Database
from labbook.stats.estimates import Centre
from labbook.stats.population import Options
from labbook.style import PlainTextFigure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Request:
    """Each field means what the flag of that name does."""

    target: str | None
    y: Names
    x: str | None
    by: Names
    curve: Names
    figure: str | None
    settings: Mapping[str, str]
    scatter: bool
    median: bool
    options: Options


def draw(book: Database, request: Request, look: Look) -> tuple[Figure, dict[str, Any]]:
    """The figure, which saves with its origin, and what is in it: its numbers, notes and runs."""
    kinds = [kind for kind in (request.y or request.x, request.curve, request.figure) if kind]
    if len(kinds) != 1 or (request.settings and not request.figure):
        raise UsageError("Give one of --y, --curve and --figure. --set goes with --figure.")
    run_id, sweeps = find_target(book, request.target, request.options.sweep)
    options = replace(request.options, sweep=sweeps or None)
    if run_id and not request.y and (request.by or request.median or options != Options()):
        raise UsageError("Options that choose or group runs don't go with one run's figure.")
    if request.figure:
        figure, facts = _picture(book, run_id, request.figure, request.settings, look)
    else:
        chart = _chart(book, run_id, request, options)
        figure, facts = drawing.draw(chart, look), chart.record()
        facts["notes"] = [*chart.notes, *_losses(chart, figure)]
    facts["command"] = _command(book, run_id, replace(request, options=options), look)
    return origin.stamp(figure, origin.Origin(facts["command"], facts["runs"])), facts


def _losses(chart: charts.Chart, figure: Figure) -> list[str]:
    """What the chart has, and the figure can't show."""
    notes = []
    values = (y for panel in chart.panels for series in panel.series for y in series.y)
    if huge := sum(charts.LARGEST <= abs(y) < math.inf for y in values):
        notes.append(f"Not drawn, since beyond ±{charts.LARGEST:g}: {counted(huge, 'point')}.")
    if isinstance(figure, PlainTextFigure) and (absent := figure.unprintable()):
        notes.append(
            f"No installed font has {join_words(absent)}, so the figure shows boxes. Install one, "
            "such as Noto Sans CJK, and delete matplotlib's cache folder."
        )
    return notes


def _command(book: Database, run_id: str | None, request: Request, look: Look) -> str:
    """Spelt from the request and not from the shell's words, which Python callers don't have."""
    words = ["plot", run_id] if run_id else ["plot"]
    for name in ("y", "curve", "figure", "x", "by"):
        if names := listed(getattr(request, name)):
            words += [f"--{name}", ",".join(names)]
    for name, value in request.settings.items():
        words += ["--set", f"{name}={origin.without_folders(value)}"]
    words += [f"--{name}" for name in ("scatter", "median") if getattr(request, name)]
    return figure_command(book, words, request.options, look)


def figure_command(book: Database, words: Sequence[str], options: Options, look: Look) -> str:
    """The command that draws a figure again, with these runs and this look."""
    texts = [("--title", look.title), ("--x-label", look.x_label)]
    texts += [("--y-label", label) for label in look.y_labels]
    words = list(words)
    for flag, text in texts:
        if text is not None:
            words += [flag, origin.without_folders(text)]
    words += [flag for flag, on in [("--log-x", look.log_x), ("--log-y", look.log_y)] if on]
    if look.size:
        words += ["--size", f"{look.size[0]:g}x{look.size[1]:g}"]
    where = options.where and origin.without_folders(options.where)
    return origin.command_line(book, *words, options=replace(options, where=where))


def _chart(book: Database, run_id: str | None, request: Request, options: Options) -> charts.Chart:
    snapshot, y = Snapshot(book), ",".join(listed(request.y))
    centre: Centre = "median" if request.median else "mean"
    if request.curve:
        known = curves.Curves(book, snapshot)
        if run_id:
            return curves.run_chart(known, snapshot.nodes[run_id], request.curve)
        return curves.mean_chart(known, request.curve, request.by, options, centre)
    if run_id:
        also = f" and ({options.where})" if options.where else ""
        options = replace(options, where=f"id = '{run_id}'{also}")
    columns = [request.x, *listed(request.by)] if request.x else listed(request.by)
    if not (y and columns):
        raise UsageError(f"Say what to draw {y or 'as --y'} against, such as --x wd or --x layer.")
    x, *colours = columns
    if request.scatter or results.is_result(snapshot, x, y):
        return results.scatter_chart(snapshot, x, y, colours, options)
    return results.means_chart(snapshot, x, y, colours, options, centre)


def _picture(
    book: Database, run_id: str | None, name: str, settings: Mapping[str, str], look: Look
) -> tuple[Figure, dict[str, Any]]:
    from labbook.execution.stored import read_run
    from labbook.plotting.backend_figures import WatchedRun, picture

    if run_id is None:
        raise UsageError(f"A picture is of one run: labbook plot RUN --figure {name}")
    if look.x_label or look.y_labels or look.log_x or look.log_y:
        raise UsageError(
            "A backend's picture has its own axes. It takes --set, --title and --size."
        )
    run = WatchedRun(book, read_run(book, run_id))
    drawn = picture(run, name, settings)
    if look.title is not None:
        heading = drawn.suptitle(look.title)
        heading.set(visible=bool(look.title), in_layout=bool(look.title))
    if look.size:
        drawn.set_size_inches(look.size)
    return drawn, {"runs": list(run.used)}
