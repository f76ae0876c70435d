"""Printing results, and the options that choose runs and formats."""

import inspect
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import typer

from labbook import formats
from labbook.cli import completion
from labbook.formats import Table

Format = Annotated[formats.Format, typer.Option("--format", help="How to print the table.")]
TABLE = formats.Format.TABLE
FOR_PROGRAMS = (formats.Format.JSON, formats.Format.CSV)
Where = Annotated[
    str | None,
    typer.Option(
        "--where",
        metavar="CONDITION",
        help="Keep what meets a condition, such as 'wd > 0 and layer in (9, 10)'.",
    ),
]
Sweep = Annotated[
    str | None,
    typer.Option(
        "--sweep",
        metavar="NAMES",
        help="Keep the runs of these sweeps (a,b).",
        autocompletion=completion.sweeps,
    ),
]


def terminal_width() -> int | None:
    """The terminal's columns, or None when the output is piped."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def print_json(value: Any) -> None:
    print(formats.to_json(value))


def print_table(table: Table, form: formats.Format = TABLE, as_json: bool = False) -> None:
    """Print to stdout. Where the format has no place for notes, they go to stderr."""
    form = formats.Format.JSON if as_json else form
    print(formats.render(table, form, terminal_width()))
    if form in FOR_PROGRAMS:
        for note in table.notes:
            say(note)


def say(message: str) -> None:
    """Tell the user something that is no part of the result."""
    print(formats.escape_terminal(message), file=sys.stderr)


def print_tables(tables: Sequence[Table], form: formats.Format, widest: int | None = None) -> None:
    """Print for people, with an empty line between tables."""
    width = min(filter(None, [terminal_width(), widest]), default=None)
    print("\n\n".join(formats.render(table, form, width) for table in tables))


def without_options(command: Callable[..., None], names: Sequence[str]) -> Callable[..., None]:
    """Hide some of a command's options, which then keep their defaults."""
    signature = inspect.signature(command)
    kept = [each for each in signature.parameters.values() if each.name not in names]
    vars(command)["__signature__"] = signature.replace(parameters=kept)
    return command


def records_table(records: Sequence[Mapping[str, Any]]) -> Table:
    """A table of records that all have the same keys."""
    return Table(list(records[0]) if records else [], [list(each.values()) for each in records])
