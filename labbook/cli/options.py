"""Options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

Db = Annotated[
    Path | None,
    typer.Option(
        "--db",
        metavar="PATH",
        help="The lab book. Default: $LABBOOK_DB, else the nearest labbook.db.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print strict JSON.")]


def names(text: str | None) -> list[str]:
    """The items of a comma-separated option."""
    return [item.strip() for item in (text or "").split(",") if item.strip()]
