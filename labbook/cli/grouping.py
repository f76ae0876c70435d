"""The options with which `stats`, `table` and `plot` choose a result and group its runs."""

from typing import Annotated, Any

import typer

from labbook.cli import completion


def column_option(flags: str, words: str, metavar: str = "COLUMNS") -> Any:
    return typer.Option(
        *flags.split(), metavar=metavar, help=words, autocompletion=completion.columns
    )


Per = Annotated[str | None, column_option("--per", "Keep the values of these columns apart.")]
Over = Annotated[
    str | None,
    column_option("--over", "Ignore these columns, such as layer: pool their values."),
]
Unit = Annotated[
    str | None,
    typer.Option("--unit", metavar="BACKEND", help="Count each run of this backend as one sample."),
]
