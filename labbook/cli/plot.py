"""`labbook plot`."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from labbook.cli import completion, options, output
from labbook.cli.grouping import Over, Unit, column_option
from labbook.errors import LabbookError, UsageError
from labbook.exchange.writing import write_file
from labbook.formats import Table, escape_terminal
from labbook.query.columns import listed
from labbook.query.snapshot import Snapshot
from labbook.registry import curves, queries
from labbook.registry.database import Database
from labbook.stats.population import Options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from labbook.plotting.charts import Chart, Look
    from labbook.stats.estimates import Centre

FORMS = ("png", "svg", "pdf")
MAX_INCHES = 40
Text = Annotated[str | None, typer.Option(metavar="TEXT", help="In place of the default.")]


def plot(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[RUN|SWEEP]", autocompletion=completion.runs_and_sweeps),
    ] = None,
    y: Annotated[
        str | None, column_option("--y --metric", "The result, or several.", "RESULTS")
    ] = None,
    x: Annotated[
        str | None,
        column_option("--x", "A parameter or coordinate; a result gives a scatter plot.", "COLUMN"),
    ] = None,
    by: Annotated[
        str | None, column_option("--by", "Columns for colours. Without --x, the first is x.")
    ] = None,
    per: Annotated[str | None, column_option("--per", "Columns for panels.")] = None,
    curve: Annotated[
        str | None, typer.Option(metavar="NAMES", help="Draw training curves, such as loss.")
    ] = None,
    figure: Annotated[
        str | None, typer.Option(metavar="NAME", help="Draw a backend's picture of RUN.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="OPTION=VALUE", help="For --figure.")
    ] = None,
    scatter: Annotated[bool, typer.Option("--scatter", help="A point for each run.")] = False,
    median: Annotated[bool, typer.Option("--median", help="Medians, in place of means.")] = False,
    over: Over = None,
    where: output.Where = None,
    sweep: output.Sweep = None,
    unit: Unit = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .png, .svg or .pdf file. Default: a PNG here."),
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="Above the figure.")] = None,
    x_label: Text = None,
    y_label: Text = None,
    log_x: Annotated[bool, typer.Option("--log-x", help="A logarithmic x axis.")] = False,
    log_y: Annotated[bool, typer.Option("--log-y", help="A logarithmic y axis.")] = False,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="Inches, such as 5x3.")] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Draw results, training curves, or a backend's pictures of one run.

    \b
    labbook plot --y dead --x layer --by wd    means with 95% intervals
    labbook plot --y dead --x accuracy         a scatter plot
    labbook plot --curve loss --by wd          training curves
    labbook plot RUN                           lists the pictures and curves of a run
    """
    if out is not None and out.suffix.lower()[1:] not in FORMS:
        raise UsageError(f"End the name {out} in .png, .svg or .pdf.")
    if sum(map(bool, (y or x, curve, figure))) > 1 or (settings and not figure):
        raise UsageError("Give one of --y, --curve and --figure. --set goes with --figure.")
    book = Database.find(db)
    run_id, sweep = _target(book, target, sweep)
    if not (y or curve or figure):
        _list_choices(book, run_id, as_json)
        return
    chosen = Options(where, sweep, per, over, unit)
    if run_id and not y and (by or median or chosen != Options()):
        raise UsageError("Options that choose or group runs don't go with one run's figure.")
    from labbook.plotting import charts

    look = charts.Look(title, x_label, y_label, log_x, log_y, _inches(size))
    facts: dict[str, Any]
    if figure:
        drawn, facts = _picture(book, run_id, figure, settings or [], look), {"runs": [run_id]}
    else:
        chart = _chart(
            book, run_id, x, y, by, curve, scatter, chosen, "median" if median else "mean"
        )
        drawn, facts = charts.draw(chart, look), chart.record()
    words = "-".join(filter(None, [target, figure, curve, y, x, by]))
    out = out or Path((re.sub(r"\W+", "-", words).strip("-")[:60] or "plot") + ".png")
    write_file(out, charts.encode(drawn, out.suffix.lower()[1:]))
    if as_json:
        output.print_json({"file": str(out), **facts})
    else:
        print(escape_terminal(f"Wrote {out}."), flush=True)
        for note in facts.get("notes", ()):
            output.say(note)


def _target(book: Database, target: str | None, sweep: str | None) -> tuple[str | None, str | None]:
    """The run, and the sweeps."""
    if target is None:
        return None, sweep
    with book.read() as db:
        if target in queries.sweeps(db):
            return None, ",".join([target, *listed(sweep)])
        return queries.find_runs(db, target)[0], sweep


def _inches(size: str | None) -> tuple[float, float] | None:
    if size is None:
        return None
    found = re.fullmatch(r"(\d+\.?\d*)[x×,](\d+\.?\d*)", size)
    if not found or not all(1 <= float(side) <= MAX_INCHES for side in found.groups()):
        raise UsageError(f"--size takes inches from 1 to {MAX_INCHES}, such as 5x3.")
    return float(found[1]), float(found[2])


def _chart(
    book: Database,
    run_id: str | None,
    x: str | None,
    y: str | None,
    by: str | None,
    curve: str | None,
    scatter: bool,
    chosen: Options,
    centre: Centre,
) -> Chart:
    from labbook.plotting import curves, results

    snapshot = Snapshot(book)
    if not y and run_id:
        return curves.run_chart(curves.Curves(book, snapshot), snapshot.nodes[run_id], curve)
    if not y:
        return curves.mean_chart(curves.Curves(book, snapshot), curve, by, chosen, centre)
    if run_id:
        also = f" and ({chosen.where})" if chosen.where else ""
        chosen = replace(chosen, where=f"id = '{run_id}'{also}")
    if not (columns := [x, *listed(by)] if x else listed(by)):
        raise UsageError(f"Say what to draw {y} against, such as --x wd or --x layer.")
    x, *colours = columns
    if scatter or results.is_result(snapshot, x, y):
        return results.scatter_chart(snapshot, x, y, colours, chosen)
    return results.means_chart(snapshot, x, y, colours, chosen, centre)


def _picture(
    book: Database, run_id: str | None, name: str, settings: list[str], look: Look
) -> Figure:
    from labbook.execution.stored import open_run
    from labbook.plotting.backend_figures import picture

    if run_id is None:
        raise UsageError(f"A picture is of one run: labbook plot RUN --figure {name}")
    if look.x_label or look.y_label or look.log_x or look.log_y:
        raise UsageError(
            "A backend's picture has its own axes. It takes --set, --title and --size."
        )
    if faulty := [each for each in settings if "=" not in each]:
        raise UsageError(f'--set takes OPTION=VALUE, and "{faulty[0]}" has no "=".')
    drawn = picture(open_run(book, run_id), name, dict(each.split("=", 1) for each in settings))
    if look.title:
        drawn.suptitle(look.title)
    if look.size:
        drawn.set_size_inches(look.size)
    return drawn


def _list_choices(book: Database, run_id: str | None, as_json: bool) -> None:
    from labbook.execution.stored import open_run
    from labbook.plotting import backend_figures

    if run_id is None:
        raise UsageError(
            "Say what to draw: --y RESULT --x COLUMN, --curve NAME, or RUN --figure NAME."
        )
    run, rows, notes = open_run(book, run_id), [], []
    try:
        for name in run.config.figures():
            rows.append(
                [name, backend_figures.defaults(run, name), backend_figures.caption(run, name)]
            )
    except LabbookError as error:  # its curves need no backend
        notes.append(f"No pictures: {error}")
    if rows:
        notes.append(f"labbook plot {run_id} --figure {rows[0][0]} [--set OPTION=VALUE]")
    elif not notes:
        notes.append(f"The {run.record.backend} backend has no pictures.")
    with book.read() as db:
        if names := [name for name, ids in curves.owners(db).items() if run_id in ids]:
            notes += [f"Curves: {', '.join(names)}.", f"labbook plot {run_id} --curve all"]
    if as_json:
        output.print_table(Table(["figure", "options", "shows"], rows, notes=notes), as_json=True)
    else:
        lines = [f"{name} ({defaults or 'no options'}): {shows}" for name, defaults, shows in rows]
        output.print_table(Table([], [], notes=[*lines, *notes]))
