"""Options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer


def _collect(ctx: typer.Context, path: Path | None) -> Path | None:
    """Any command first takes in the runs that scripts have left in their Slurm jobs."""
    from labbook.registry.script_books import collect

    if not ctx.resilient_parsing:
        collect(path)
    return path


Db = Annotated[
    Path | None,
    typer.Option(
        "--db",
        metavar="PATH",
        help="The lab book. Default: $LABBOOK_DB, else the nearest labbook.db.",
        callback=_collect,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print strict JSON.")]


def names(text: str | None) -> list[str]:
    """The items of a comma-separated option."""
    return [item.strip() for item in (text or "").split(",") if item.strip()]
