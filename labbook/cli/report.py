"""`labbook report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from labbook.cli import options, output
from labbook.formats import counted, escape_terminal
from labbook.registry.database import Database


class Pictures(StrEnum):
    NONE = "none"
    FIRST = "first"
    ALL = "all"


def report(
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .html file, or .md or .tex with figure files.")
    ] = Path("report.html"),
    sweep: output.Sweep = None,
    study: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.toml", help="Your own study, for its claims and figures."),
    ] = None,
    title: Annotated[str, typer.Option(metavar="TEXT", help="The page's heading.")] = "Lab book",
    pictures: Annotated[
        Pictures,
        typer.Option(help="Each backend's pictures of its newest run. They may show the data."),
    ] = Pictures.FIRST,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Write a report that works offline: the newest runs, the studies' claims and figures, and for
    each sweep what varied, what mattered and the curves; then cost, and a list of all runs."""
    book = Database.find(db)
    with book.read():  # a missing lab book is worth saying before the slow imports
        pass
    from labbook.reporting import write_report

    runs, sweeps = write_report(book, out, options.names(sweep), study or [], title, pictures)
    if as_json:
        output.print_json({"file": str(out), "runs": runs, "sweeps": sweeps})
    else:
        print(escape_terminal(f"Wrote {out}, of {counted(runs, 'run')}."))
