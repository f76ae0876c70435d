"""`labbook diff`."""

from typing import Annotated, Any

import typer

from labbook.cli import completion, options, output
from labbook.display import listing
from labbook.formats import Format, Table, counted, unrounded
from labbook.query.snapshot import Snapshot
from labbook.registry import queries
from labbook.registry.database import Database

Run = Annotated[
    str, typer.Argument(help="A run's id, or the start of it.", autocompletion=completion.runs)
]
FEW_PLACED = 20


def diff(
    a: Run,
    b: Run,
    everything: Annotated[
        bool, typer.Option("--all", help="Show every column, also those that are equal.")
    ] = False,
    form: output.Format = output.TABLE,
    as_json: options.Json = False,
    db: options.Db = None,
) -> None:
    """Show how two runs differ: settings, inherited ones too, then results and costs."""
    form = Format.JSON if as_json else form
    book = Database.find(db)
    with book.read() as connection:
        ids = [queries.find_run(connection, prefix) for prefix in (a, b)]
    nodes = Snapshot(book).nodes
    first, second = (nodes[run_id] for run_id in ids)
    table = listing.differences(first, second, everything)
    if form not in output.FOR_PROGRAMS:
        table = _for_people(table, ids, everything)
    if first.run.synthetic or second.run.synthetic:
        names = {str(node.data) for node in (first, second) if node.run.synthetic}
        table.notes = [*table.notes, f"The data is synthetic: {', '.join(sorted(names))}."]
    output.print_table(table, form)


def _for_people(table: Table, ids: list[str], everything: bool) -> Table:
    """Without the kinds, and without results at coordinates if they would flood the rest."""
    if not table.rows:
        return Table([], [], "The runs don't differ.")
    rows: list[list[Any]] = [
        [name, *(map(unrounded, pair) if kind == "param" else pair), change]
        for name, kind, *pair, change in table.rows
    ]
    plain = [row for row in rows if not row[0].endswith("]")]
    if everything or len(rows) - len(plain) <= FEW_PLACED:
        return Table(["", *ids, "change"], rows)
    hidden = counted(len(rows) - len(plain), "result")
    return Table(["", *ids, "change"], plain, notes=[f"{hidden} at coordinates differ too: --all."])
