"""`labbook stop`."""

import time
from contextlib import suppress
from typing import Annotated

import typer

from labbook.cli import completion, options
from labbook.cli.output import print_json
from labbook.errors import IsASweep, LabbookError
from labbook.registry import live, queries, script_books
from labbook.registry.database import FILE_NAME, Database
from labbook.registry.files import Files


def stop(
    run: Annotated[str, typer.Argument(metavar="RUN", autocompletion=completion.runs)],
    patience: Annotated[
        float, typer.Option("--wait", metavar="SECONDS", min=0, help="How long to wait for it.")
    ] = 20,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Stop one run, and let its sweep go on. It keeps what it has, and is `interrupted`."""
    book = Database.find(db)
    run_id, files = _find(book, run)
    request = live.stop_file(files, run_id)
    # The locks of another node can't be seen from here, but its run's folder can.
    is_live = files.is_held(run_id) if files == book.files else request.parent.exists()
    if not is_live:
        raise LabbookError(f"Run {run_id} is not running. `labbook watch` shows those that are.")
    with suppress(FileNotFoundError):  # it has ended just now
        request.touch()
    deadline = time.monotonic() + patience
    while request.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    stopped = not request.exists()
    if as_json:
        print_json({"id": run_id, "stopped": stopped})
    elif stopped:
        print(f"Stopped run {run_id}.")
    else:
        print(f"Asked run {run_id} to stop. It will at its next step.")


def _find(book: Database, name: str) -> tuple[str, Files]:
    """The run's id, and the folder of the lab book that it writes to."""
    for run_id, own in script_books.waiting(book).items():
        if len(name) >= queries.SHORTEST_PREFIX and run_id.startswith(name):
            return run_id, own.files
    with book.read() as db:
        if name in queries.sweep_names(db):
            raise IsASweep(name, "Name one of its runs, or end its command with Ctrl-C.")
        (run_id,) = queries.find_runs(db, name)
    if book.files.job(run_id).exists():
        return run_id, Database(book.files.job(run_id) / FILE_NAME).files
    return run_id, book.files
