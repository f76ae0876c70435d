"""`labbook table`."""

from typing import Annotated

import typer

from labbook.cli import options, output
from labbook.cli.grouping import Over, Unit, column_option
from labbook.formats import Format
from labbook.query.columns import listed
from labbook.query.snapshot import Snapshot, collector_paused
from labbook.registry.database import Database
from labbook.stats.population import Options


def table(
    metric: Annotated[str, column_option("--metric", "The result, or several.", "RESULTS")],
    rows: Annotated[
        str | None, column_option("--rows --by", "Columns whose values make rows.")
    ] = None,
    columns: Annotated[
        str | None, column_option("--columns --cols", "Columns whose values go across.")
    ] = None,
    median: Annotated[bool, typer.Option("--median", help="Medians, in place of means.")] = False,
    digits: Annotated[int, typer.Option(min=1, max=17, help="Significant figures.")] = 4,
    over: Over = None,
    where: output.Where = None,
    sweep: output.Sweep = None,
    unit: Unit = None,
    form: output.Format = output.TABLE,
    as_json: options.Json = False,
    db: options.Db = None,
) -> None:
    """Tabulate means or medians, with 95% intervals and n.

    Data sets, layers, coordinates and children's settings that vary get rows of their own.
    JSON and CSV have one record for each cell, at full precision.
    """
    from labbook.display.pivot import pivot
    from labbook.query.metric_lookup import Unrecorded
    from labbook.stats.advice import is_reported
    from labbook.stats.summary import Summary, summarize

    form = Format.JSON if as_json else form
    by, chosen = [*listed(rows), *listed(columns)], Options(where, sweep, over=over, unit=unit)
    why_empty = f"No finished run that matches has {metric}."
    try:
        with collector_paused():
            snapshot = Snapshot(Database.find(db))
            summary = summarize(snapshot, metric, by, chosen, "median" if median else "mean")
    except Unrecorded as error:
        if not is_reported(error.name):
            raise  # it is misspelt
        summary = Summary(by, "mean")
        why_empty = f"No run has {error.name}. `labbook eval` computes it, or says why it can't."
    if not summary.groups:
        output.say(why_empty)
    if summary.groups and form not in output.FOR_PROGRAMS:
        output.print_table(pivot(summary, listed(columns), digits), form)
        return
    if form in output.FOR_PROGRAMS:
        output.print_table(output.records_table(summary.records()), form)
    for note in summary.notes:
        output.say(note)
