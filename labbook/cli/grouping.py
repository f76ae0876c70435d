"""The options with which `stats`, `table` and `plot` choose a result and group its runs."""

from typing import Annotated, Any

import typer

from labbook.cli import completion


def column_option(flags: str, words: str, metavar: str = "COLUMNS") -> Any:
    return typer.Option(
        *flags.split(), metavar=metavar, help=words, autocompletion=completion.columns
    )


Per = Annotated[str | None, column_option("--per", "Also keep the levels of these columns apart.")]
Over = Annotated[
    str | None,
    column_option("--over", "Average over these columns, such as layer, in place of splitting."),
]
Unit = Annotated[
    str | None,
    typer.Option("--unit", metavar="BACKEND", help="Whose runs count as independent samples."),
]
