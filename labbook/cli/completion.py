"""What the shell offers for a half-typed run id, sweep or column name."""

import typer

from labbook.errors import LabbookError


def runs(ctx: typer.Context, incomplete: str) -> list[str]:
    return _offer(ctx, incomplete, "SELECT id FROM run")


def sweeps(ctx: typer.Context, incomplete: str) -> list[str]:
    return _offer(ctx, incomplete, "SELECT name FROM sweep")


def runs_and_sweeps(ctx: typer.Context, incomplete: str) -> list[str]:
    return sweeps(ctx, incomplete) + runs(ctx, incomplete)


def columns(ctx: typer.Context, incomplete: str) -> list[str]:
    query = """
        SELECT name FROM param UNION SELECT name FROM result
        UNION SELECT backend || '.' || name FROM param JOIN run ON id = run_id
        UNION SELECT key FROM (SELECT DISTINCT at FROM result), json_each(at)
    """
    return _offer(ctx, incomplete, query)


def _offer(ctx: typer.Context, incomplete: str, query: str) -> list[str]:
    """The names that complete the last item of a comma-separated list."""
    from labbook.registry.database import Database

    before, comma, start = incomplete.rpartition(",")
    try:
        with Database.find(ctx.params.get("db")).read() as db:
            names = [name for (name,) in db.execute(query)]
    except LabbookError:
        return []
    return [before + comma + n for n in names if n.startswith(start) and n.isprintable()]
