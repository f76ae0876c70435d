"""`labbook import`."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from labbook.cli import options, output
from labbook.errors import UsageError
from labbook.formats import escape_terminal
from labbook.registry.database import Database


class Decimal(StrEnum):
    POINT = "point"
    COMMA = "comma"


def _columns(flag: str, help_text: str) -> Any:
    return typer.Option(flag, metavar="COLUMNS", help=help_text)


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A CSV or xlsx file.")],
    backend: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What to call this kind of run. No plugin is needed."),
    ] = None,
    metrics: Annotated[
        str | None, _columns("--metrics", "The results (a,b). Default: the metrics.* columns.")
    ] = None,
    unit: Annotated[
        str | None, _columns("--unit", "What names the trained model, if several rows share one.")
    ] = None,
    at: Annotated[
        str | None, _columns("--at", "Coordinates, such as k: one run has a row for each value.")
    ] = None,
    sweep: Annotated[
        str | None, typer.Option(metavar="NAME", help="Put the runs in this sweep.")
    ] = None,
    labels: Annotated[str | None, _columns("--labels", "Parameters to keep as text.")] = None,
    ignore: Annotated[str | None, _columns("--ignore", "Columns to leave out.")] = None,
    decimal: Annotated[
        Decimal | None, typer.Option(help="The decimal mark, where 1,234 leaves it open.")
    ] = None,
    encoding: Annotated[
        str,
        typer.Option(metavar="NAME", help="Of a CSV file. Default: UTF-8.", show_default=False),
    ] = "utf-8-sig",
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of an xlsx file.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, and write nothing.")] = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Bring in results that were computed elsewhere. Columns that aren't metrics are parameters.

    Reads plain tables, and the exports of MLflow, Weights & Biases, Optuna and labbook.
    Importing twice adds nothing, and one bad row stops the whole import.
    """
    from labbook.exchange import roundtrip
    from labbook.exchange.batch import store
    from labbook.exchange.column_roles import Choices, lay_out
    from labbook.exchange.importing import to_batch
    from labbook.exchange.reading import read_sheet
    from labbook.execution.spec import NAME_RULE, is_name

    if sweep is not None and not is_name(sweep):
        raise UsageError(f'--sweep can\'t be "{sweep}": {NAME_RULE}.')
    choices = Choices(*map(options.names, (metrics, at, unit, labels, ignore)))
    mark = {Decimal.POINT: ".", Decimal.COMMA: ",", None: None}[decimal]
    table = read_sheet(
        file, lambda names: roundtrip.COLUMN in names or choices.is_header(names), encoding, sheet
    )
    if roundtrip.COLUMN in table.header:
        batch = roundtrip.restore(table, mark)
        if backend or any((metrics, at, unit, labels, ignore)):
            batch.notes.append("This is labbook's export: its runs keep their backends and roles.")
    else:
        batch = to_batch(table, lay_out(table, choices), backend, mark)
    added = [] if dry_run else store(Database.find(db), batch, sweep)

    for note in batch.notes:
        output.say(note)
    runs = batch.runs.values()
    params = list(dict.fromkeys(name for run in runs for name in run.params))
    results = list(dict.fromkeys(r.name for each in batch.results.values() for r in each))
    if as_json:
        found = {"rows": len(table.rows), "runs": list(batch.runs), "added": added}
        output.print_json(found | {"params": params, "metrics": results, "notes": batch.notes})
        return
    counts = Counter((run.backend, run.status) for run in runs)
    kinds = ", ".join(f"{n} {name} {status}" for (name, status), n in counts.items())
    outcome = f"{len(added)} added, {len(runs) - len(added)} already here"
    for line in (
        f"{file.name}: {len(table.rows)} rows make {len(runs)} runs ({kinds}); "
        + ("nothing was written." if dry_run else f"{outcome}."),
        f"Parameters: {', '.join(params) or 'none'}",
        f"Metrics: {', '.join(results) or 'none'}",
    ):
        print(escape_terminal(line))
