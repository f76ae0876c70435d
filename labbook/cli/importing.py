"""`labbook import`."""

from collections import Counter
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from labbook.cli import options, output
from labbook.errors import UsageError
from labbook.formats import counted, escape_terminal
from labbook.registry.database import Database


class Decimal(StrEnum):
    POINT = "point"
    COMMA = "comma"


def _columns(flag: str, help_text: str) -> Any:
    return typer.Option(flag, metavar="COLUMNS", help=help_text)


def import_(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER|FILE", help="A folder of runs, or a CSV, xlsx or JSON Lines file."
        ),
    ],
    backend: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What to call this kind of run. No plugin is needed."),
    ] = None,
    metrics: Annotated[
        str | None, _columns("--metrics", "The results to keep: a,b or a pattern such as 'val/*'.")
    ] = None,
    params: Annotated[
        str | None,
        _columns("--params", "Columns that are settings, though they look like results or steps."),
    ] = None,
    wide: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Each column holds one method's values of this result."),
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
    labels: Annotated[str | None, _columns("--labels", "Settings to keep as text.")] = None,
    ignore: Annotated[str | None, _columns("--ignore", "Settings or results to leave out.")] = None,
    decimal: Annotated[
        Decimal | None,
        typer.Option(metavar="point|comma", help="The decimal mark, where 1,234 leaves it open."),
    ] = None,
    encoding: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="Of a CSV file, such as utf-16 or cp1252. Default: UTF-8.",
            show_default=False,
        ),
    ] = "utf-8-sig",
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of an xlsx file.")
    ] = None,
    keep_short: Annotated[
        bool, typer.Option("--keep-short", help="Count runs that end early as finished.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, and write nothing.")] = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Bring in runs that were logged elsewhere, or a table of results.

    Reads the folders of wandb, TensorBoard, MLflow, Lightning, Keras, Ultralytics, Hydra, Ray Tune
    and the Hugging Face Trainer. Importing again adds what is new, and updates runs that went on.
    """
    from labbook.exchange import importing
    from labbook.exchange.column_roles import Choices
    from labbook.exchange.storing import Outcome, store
    from labbook.execution.spec import NAME_RULE, is_name

    if sweep is not None and not is_name(sweep):
        raise UsageError(f'--sweep can\'t be "{sweep}": {NAME_RULE}.')
    choices = Choices(
        *(tuple(options.names(each)) for each in (metrics, at, unit, labels, ignore, params))
    )
    mark = {Decimal.POINT: ".", Decimal.COMMA: ",", None: None}[decimal]
    request = importing.Request(backend, choices, wide, mark, encoding, sheet, keep_short)
    if importing.is_tracked(path):
        batch, rows = importing.read_folder(path, request), None
    else:
        batch, rows = importing.read_table(path, request)
    outcome = Outcome(list(batch.runs))
    if not dry_run:
        outcome = store(Database.find(db), batch, sweep)

    for note in batch.notes:
        output.say(note)
    runs = batch.runs.values()
    settings = list(dict.fromkeys(name for run in runs for name in run.params))
    results = list(dict.fromkeys(r.name for each in batch.drafts.values() for r in each.results()))
    if as_json:
        found = {"params": settings, "metrics": results, "notes": batch.notes}
        output.print_json({"rows": rows} | asdict(outcome) | found)
        return
    counts = Counter((run.backend, run.status) for run in runs)
    kinds = ", ".join(f"{n} {name} {status}" for (name, status), n in counts.items())
    added, updated = len(outcome.added), len(outcome.updated)
    written = f"{added} added, {updated} updated, {len(runs) - added - updated} already here"
    source = "" if rows is None else f"{rows} rows make "
    for line in (
        f"{batch.file}: {source}{counted(len(runs), 'run')} ({kinds}); "
        + ("nothing was written." if dry_run else f"{written}."),
        f"Settings: {_listed(settings)}",
        f"Results: {_listed(results)}",
    ):
        print(escape_terminal(line))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 30} more" if names[30:] else ""
    return ", ".join(names[:30]) + more or "none"
