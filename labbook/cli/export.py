"""`labbook export`."""

import shutil
import sys
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import IO, Annotated

import typer

from labbook import formats
from labbook.cli import completion, options, output
from labbook.errors import UsageError
from labbook.exchange.writing import new_file, new_folder
from labbook.query.frame import as_table, frame
from labbook.query.selection import select
from labbook.query.snapshot import Snapshot
from labbook.registry import queries
from labbook.registry.database import Database


class Kind(StrEnum):
    CSV = "csv"
    XLSX = "xlsx"
    JSON = "json"


_BY_SUFFIX = {f".{kind}": kind for kind in Kind}


def export(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN|SWEEP|FILE]",
            help="What to export (default: every run), or the file to write.",
            autocompletion=completion.runs_and_sweeps,
        ),
    ] = None,
    to: Annotated[
        Path | None,
        typer.Option(
            "--to",
            "--out",
            metavar="PATH",
            help="A .csv, .xlsx or .json file, or a new folder for a model. Default: stdout.",
        ),
    ] = None,
    kind: Annotated[
        Kind | None,
        typer.Option(
            "--format", metavar="csv|xlsx|json", help="Default: as the file's name says, else csv."
        ),
    ] = None,
    where: output.Where = None,
    sweep: output.Sweep = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            help="Write a row for each coordinate of these results, in place of a column.",
            autocompletion=completion.columns,
        ),
    ] = None,
    curves: Annotated[bool, typer.Option("--curves", help="Write curve points instead.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Write runs as CSV, xlsx or JSON, or with `RUN --to FOLDER`, a trained model.

    Tables hold every setting and result at full precision, with those of ancestors as
    `vit.wd`. `labbook import` reads them back.
    """
    book = Database.find(db)
    if to is None and target is not None and Path(target).suffix.lower() in _BY_SUFFIX:
        to, target = Path(target), None
    kind = kind or _default_kind(to, as_json)
    if kind is None:
        assert to is not None
        if target is None or where or sweep or metric or curves:
            raise UsageError(
                f"End the name {to} in .csv, .xlsx or .json, or add --format. "
                "To write a model to a folder: labbook export RUN --to FOLDER"
            )
        _export_model(book, target, to, as_json)
        return
    if to is None and kind == Kind.XLSX:
        raise UsageError("An xlsx file can't be printed. Name one: --to runs.xlsx")
    if to is not None and to.exists() and (not force or to.resolve() == book.path):
        raise UsageError(f"{to} exists. Name another file, or add --force to replace an export.")
    if metric and (curves or target):
        raise UsageError("--metric goes with --where and --sweep, not with --curves or a name.")
    # Held back from stdout, so that an export that fails halfway prints nothing. A small one stays
    # in memory, and so works on a full disk.
    with new_file(to) if to else tempfile.SpooledTemporaryFile(max_size=2**24) as file:
        try:
            count = _write(file, book, kind, target, where, sweep, metric, curves)
        except (AttributeError, LookupError, TypeError, ValueError):
            book.verify()  # values that make no sense may be damage
            raise
        if to is None:
            file.seek(0)
            shutil.copyfileobj(file, sys.stdout.buffer)
            return
    if as_json:
        output.print_json({"file": str(to), "rows": count})
    else:
        print(formats.escape_terminal(f"Wrote {count} rows to {to}."))


def _default_kind(to: Path | None, as_json: bool) -> Kind | None:
    """None for a name that is no table's, and so a model's folder."""
    if to is not None:
        return _BY_SUFFIX.get(to.suffix.lower())
    return Kind.JSON if as_json else Kind.CSV


def _write(
    file: IO[bytes],
    book: Database,
    kind: Kind,
    target: str | None,
    where: str | None,
    sweep: str | None,
    metric: str | None,
    curves: bool,
) -> int:
    """Returns the number of rows."""
    from labbook.exchange import exporting

    snapshot = Snapshot(book)
    nodes = [] if metric else select(snapshot, where, sweep)
    if target is not None:
        with book.read() as db:
            named = set(queries.find_runs(db, target))
        nodes = [node for node in nodes if node.run.id in named]
    if metric:
        return exporting.write_table(as_table(frame(snapshot, metric, where, sweep)), kind, file)
    if curves:
        return exporting.write_curves(book, nodes, kind, file)
    if kind == Kind.JSON:
        exporting.write_json(book, nodes, file)
        return len(nodes)
    return exporting.write_table(exporting.runs_table(book, nodes), kind, file)


def _export_model(book: Database, prefix: str, folder: Path, as_json: bool) -> None:
    from labbook.execution.stored import open_run

    with book.read() as db:
        run_id = queries.find_run(db, prefix)
    run = open_run(book, run_id)
    with new_folder(folder) as draft:
        run.config.export(run, draft)
        files = sorted(each.name for each in draft.iterdir())
    if as_json:
        output.print_json({"run": run_id, "folder": str(folder), "files": files})
    else:
        print(formats.escape_terminal(f"Wrote {', '.join(files)} to {folder}."))
