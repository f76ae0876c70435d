"""`labbook sql`."""

from typing import Annotated

import typer

from labbook import formats
from labbook.cli import options, output
from labbook.registry.database import Database
from labbook.registry.user_sql import query as answer


def sql(
    query: Annotated[str, typer.Argument(help="One SELECT statement.")],
    timeout: Annotated[
        int, typer.Option(min=1, max=3600, help="Stop the query after so many seconds.")
    ] = 30,
    form: output.Format = output.TABLE,
    as_json: options.Json = False,
    db: options.Db = None,
) -> None:
    """Run a read-only SQL query. The main tables are run, param, result, point and member."""
    table = answer(Database.find(db), query, timeout)
    if form == formats.Format.TABLE and not as_json:  # whoever writes SQL can write round()
        table.rows = [list(map(formats.unrounded, row)) for row in table.rows]
    output.print_table(table, form, as_json)
