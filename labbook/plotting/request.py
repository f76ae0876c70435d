"""From what `labbook plot` or `book.plot` asks for to a figure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from labbook.errors import UsageError
from labbook.plotting import charts, curves, results
from labbook.query.columns import Names, listed
from labbook.query.selection import find_target
from labbook.query.snapshot import Snapshot
from labbook.registry.database import Database
from labbook.stats.estimates import Centre
from labbook.stats.population import Options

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


def draw(book: Database, request: Request, look: charts.Look) -> tuple[Figure, dict[str, Any]]:
    """The figure, and what is in it: its numbers, notes and runs."""
    kinds = [kind for kind in (request.y or request.x, request.curve, request.figure) if kind]
    if len(kinds) != 1 or (request.settings and not request.figure):
        raise UsageError("Give one of --y, --curve and --figure. --set goes with --figure.")
    run_id, sweeps = find_target(book, request.target, request.options.sweep)
    options = replace(request.options, sweep=sweeps or None)
    if run_id and not request.y and (request.by or request.median or options != Options()):
        raise UsageError("Options that choose or group runs don't go with one run's figure.")
    if request.figure:
        return _picture(book, run_id, request.figure, request.settings, look), {"runs": [run_id]}
    chart = _chart(book, run_id, request, options)
    return charts.draw(chart, look), chart.record()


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
    book: Database, run_id: str | None, name: str, settings: Mapping[str, str], look: charts.Look
) -> Figure:
    from labbook.execution.stored import open_run
    from labbook.plotting.backend_figures import picture

    if run_id is None:
        raise UsageError(f"A picture is of one run: labbook plot RUN --figure {name}")
    if look.x_label or look.y_label or look.log_x or look.log_y:
        raise UsageError(
            "A backend's picture has its own axes. It takes --set, --title and --size."
        )
    drawn = picture(open_run(book, run_id), name, settings)
    if look.title:
        drawn.suptitle(look.title)
    if look.size:
        drawn.set_size_inches(look.size)
    return drawn
