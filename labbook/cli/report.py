"""`labbook report`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from labbook.cli import options, output
from labbook.errors import UsageError
from labbook.exchange.writing import write_file
from labbook.formats import counted, escape_terminal
from labbook.registry.book import Book


class Pictures(StrEnum):
    NONE = "none"
    FIRST = "first"
    ALL = "all"


def report(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write.")] = Path(
        "report.html"
    ),
    sweep: output.Sweep = None,
    title: Annotated[str, typer.Option(metavar="TEXT", help="The page's heading.")] = "Lab book",
    pictures: Annotated[
        Pictures,
        typer.Option(help="Each backend's pictures of its newest run. They may show the data."),
    ] = Pictures.FIRST,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Write one HTML file that works offline: the newest runs, and for each sweep what varied,
    what mattered and the curves; then cost, and a list of all runs."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"End the name {out} in .html.")
    book = Book.find(db)
    with book.read():  # a missing lab book is worth saying before the slow imports
        pass
    from labbook.report.build import build
    from labbook.report.html import to_html
    from labbook.report.portraits import portraits
    from labbook.report.source import Source

    source = Source(book, options.names(sweep))
    gallery = partial(portraits, most=None if pictures == Pictures.ALL else 1)
    page = to_html(build(source, title, [] if pictures == Pictures.NONE else [gallery]))
    write_file(out, page.encode())
    if as_json:
        output.print_json({"file": str(out), "runs": len(source.nodes), "sweeps": source.sweeps})
    else:
        print(escape_terminal(f"Wrote {out}, of {counted(len(source.nodes), 'run')}."))
