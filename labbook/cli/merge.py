"""`labbook merge`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from labbook.cli import options
from labbook.cli.output import print_json, say
from labbook.errors import UsageError
from labbook.formats import counted, escape_terminal
from labbook.registry import merge as merging
from labbook.registry.database import Database


def merge(
    others: Annotated[list[Path], typer.Argument(metavar="LABBOOK...")],
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Bring other lab books into this one, with their lineage, sweeps and checkpoints.

    Nothing finished is overwritten, and merging twice equals merging once.
    """
    books = [Database(path) for path in others]
    for other in books:
        if not other.exists():
            raise UsageError(f"There is no lab book at {other.path}. Nothing was merged.")
        other.verify()
    book, outcomes = Database.find(db), []
    for path, other in zip(others, books, strict=True):
        merged = merging.merge(book, other)
        outcomes.append({"file": str(path), **asdict(merged)})
        if not as_json:
            print(
                f"{escape_terminal(str(path))}: {len(merged.added)} runs added, "
                f"{len(merged.updated)} updated, {len(merged.unchanged)} already here; "
                f"{merged.files} checkpoints copied."
            )
        if merged.absent:
            say(
                f"Absent: {counted(merged.absent, 'checkpoint')}. Queries need none; for `eval` "
                f"and child runs, put {other.files.folder.name} beside {path} and merge again."
            )
    if as_json:
        print_json(outcomes)
