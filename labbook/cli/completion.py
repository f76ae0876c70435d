"""What the shell offers for a half-typed run id, sweep or column name."""

from collections.abc import Callable
from typing import Any

import typer

from labbook.errors import LabbookError
from labbook.registry import queries
from labbook.registry.database import Database


def runs(ctx: typer.Context, incomplete: str) -> list[str]:
    return _offer(ctx, incomplete, queries.run_ids)


def sweeps(ctx: typer.Context, incomplete: str) -> list[str]:
    return _offer(ctx, incomplete, queries.sweep_names)


def runs_and_sweeps(ctx: typer.Context, incomplete: str) -> list[str]:
    return sweeps(ctx, incomplete) + runs(ctx, incomplete)


def columns(ctx: typer.Context, incomplete: str) -> list[str]:
    return _offer(ctx, incomplete, queries.column_names)


def _offer(ctx: typer.Context, incomplete: str, read: Callable[[Any], list[str]]) -> list[str]:
    """The names that complete the last item of a comma-separated list."""
    before, comma, start = incomplete.rpartition(",")
    try:
        with Database.find(ctx.params.get("db")).read() as db:
            names = read(db)
    except LabbookError:
        return []
    fitting = [name for name in names if name.startswith(start) and name.isprintable()]
    return [before + comma + name for name in fitting]
