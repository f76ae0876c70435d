"""`labbook ls`."""

import gc
from collections.abc import Sequence
from typing import Annotated

import typer

from labbook.cli import options, output
from labbook.cli.grouping import column_option
from labbook.display import listing, run_tables
from labbook.formats import Format, Table
from labbook.query import frame, selection
from labbook.query.snapshot import Node, Snapshot, collector_paused
from labbook.registry.database import Database
from labbook.registry.records import as_object


def ls(
    where: output.Where = None,
    sweep: output.Sweep = None,
    sort: Annotated[
        str | None,
        column_option("--sort", "Order by these columns; -name descends. Default: oldest first."),
    ] = None,
    columns: Annotated[
        str | None,
        column_option(
            "--columns", "Show these columns, in place of the results and the settings that vary."
        ),
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Show only the first so many.")] = None,
    sweeps: Annotated[
        bool, typer.Option("--sweeps", help="List sweeps, with their runs' counts by status.")
    ] = False,
    form: output.Format = output.TABLE,
    as_json: options.Json = False,
    db: options.Db = None,
) -> None:
    """List runs, with the settings that vary and the results."""
    form = Format.JSON if as_json else form
    with collector_paused():
        snapshot = Snapshot(Database.find(db))
        nodes = selection.sort(selection.select(snapshot, where, sweep), sort)
        if not nodes:
            output.say(selection.why_none(snapshot, where))
        if limit is not None and len(nodes) > limit and not sweeps:
            output.say(f"Showing {limit} of {len(nodes)} runs.")
        if sweeps:
            _print_sweeps(listing.sweep_table(snapshot, nodes), form)
        elif form in output.FOR_PROGRAMS or (nodes and columns is not None):
            _print_runs(nodes[:limit], form, columns)
        elif nodes:
            width = output.terminal_width() if form == Format.TABLE else None
            output.print_tables(run_tables.tables(nodes, sort, width, limit), form)
        gc.freeze()  # the process is about to end: spare it two scans of every row


def _print_runs(nodes: Sequence[Node], form: Format, columns: str | None) -> None:
    if columns is not None:
        output.print_table(frame.as_table(listing.chosen_columns(nodes, columns)), form)
    elif form == Format.JSON:
        output.print_json([as_object(node.run, node.results) | _labels(node) for node in nodes])
    else:
        output.print_table(frame.as_table(frame.wide(nodes)), form)


def _labels(node: Node) -> dict[str, object]:
    notes = [note._asdict() for note in node.notes]
    return {"name": node.run.name, "tags": node.run.tags, "user_notes": notes}


def _print_sweeps(table: Table, form: Format) -> None:
    if form not in output.FOR_PROGRAMS:
        if not table.rows:
            output.say("There are no sweeps to list. Start one with `labbook sweep`.")
            return
        by_name = zip(table.columns, zip(*table.rows, strict=True), strict=True)
        table = frame.as_table({name: list(cells) for name, cells in by_name if any(cells)})
    output.print_table(table, form)
