"""`labbook plot`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

import typer

from labbook.cli import completion, options, output
from labbook.cli.grouping import Over, Unit, column_option
from labbook.errors import LabbookError, UsageError
from labbook.exchange.writing import write_file
from labbook.formats import Table, escape_terminal
from labbook.query.selection import find_target
from labbook.registry import curves
from labbook.registry.database import Database
from labbook.stats.population import Options

MAX_INCHES = 40
Title = Annotated[
    str | None, typer.Option(metavar="TEXT", help="In place of the heading; '' leaves none.")
]
XLabel = Annotated[str | None, typer.Option(metavar="TEXT", help="In place of the column's name.")]
YLabel = Annotated[
    list[str] | None,
    typer.Option(metavar="TEXT", help="In place of the result's name. Repeat it for each panel."),
]
Size = Annotated[str | None, typer.Option(metavar="WxH", help="Inches, such as 5x3.")]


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
        column_option("--x", "A setting or coordinate; a result gives a scatter plot.", "COLUMN"),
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
        list[str] | None,
        typer.Option("--set", metavar="OPTION=VALUE", help="An option of that picture."),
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
    title: Title = None,
    x_label: XLabel = None,
    y_label: YLabel = None,
    log_x: Annotated[bool, typer.Option("--log-x", help="A logarithmic x axis.")] = False,
    log_y: Annotated[bool, typer.Option("--log-y", help="A logarithmic y axis.")] = False,
    size: Size = None,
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
    book = Database.find(db)
    if not (y or curve or figure or settings):
        _list_choices(book, find_target(book, target, sweep)[0], as_json)
        return
    from labbook.plotting import files
    from labbook.plotting.drawing import Look
    from labbook.plotting.request import Request, draw

    form = files.form_of(out) if out else "png"
    chosen = Options(where, sweep, per, over, unit)
    request = Request(target, y, x, by, curve, figure, _pairs(settings), scatter, median, chosen)
    drawn, facts = draw(book, request, Look(title, x_label, y_label, log_x, log_y, inches(size)))
    words = "-".join(filter(None, [target, figure, curve, y, x, by]))
    out = out or Path((re.sub(r"\W+", "-", words).strip("-")[:60] or "plot") + ".png")
    write_file(out, files.encode(drawn, form))
    if as_json:
        output.print_json({"file": str(out), **facts})
    else:
        print(escape_terminal(f"Wrote {out}."), flush=True)
        for note in facts.get("notes", ()):
            output.say(note)


def inches(size: str | None) -> tuple[float, float] | None:
    if size is None:
        return None
    found = re.fullmatch(r"(\d+\.?\d*)[x×,](\d+\.?\d*)", size)
    if not found or not all(1 <= float(side) <= MAX_INCHES for side in found.groups()):
        raise UsageError(f"--size takes inches from 1 to {MAX_INCHES}, such as 5x3.")
    return float(found[1]), float(found[2])


def _pairs(settings: list[str] | None) -> dict[str, str]:
    if faulty := [each for each in settings or () if "=" not in each]:
        raise UsageError(f'--set takes OPTION=VALUE, and "{faulty[0]}" has no "=".')
    return dict(each.split("=", 1) for each in settings or ())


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
