"""A script in its user's own Slurm job writes a lab book of its own, which is collected later.

SQLite's locks may not reach from one node to another. So no node writes to the main lab book, and
nobody opens a live script's. Plain files in the script's folder say how it stands.
"""

from __future__ import annotations

import logging
import os
import platform
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from labbook.errors import LabbookError
from labbook.registry.database import FILE_NAME, Database
from labbook.registry.records import RunRecord, digest
from labbook.registry.restoring import take_over

FOLDER = "scripts"
WRITER = "writer"
"""Holds a hash of the name of the script's machine, for as long as the run has not ended."""
COLLECTED = "collected"
"""Holds the time of the last write that has been collected, for a script that seems dead."""
SILENCE = 300.0
"""Seconds without a heartbeat after which a script on another machine is taken for killed."""
KEEP = 30 * 86400.0
"""Seconds for which its folder stays after that, in case its job was only suspended."""

log = logging.getLogger("labbook")


def in_a_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def book_for(main: Database, run_id: str) -> Database:
    """The lab book that a script here should write this run to."""
    if not in_a_job():
        return main
    return Database(main.files.make(FOLDER, run_id) / FILE_NAME)


def waiting(main: Database) -> dict[str, Database]:
    """The books that have yet to be collected, by their run's id."""
    paths = main.files.folder.glob(f"{FOLDER}/*/{FILE_NAME}")
    return {path.parent.name: Database(path, read_only=True) for path in sorted(paths)}


def readable(main: Database) -> list[Database]:
    """The main lab book and the scripts' own, as far as a script here may read them."""
    if in_a_job():
        books = [Database(main.path, read_only=True), *waiting(main).values()]
    else:
        collect(main.path)
        books = [main]
    return [each for each in books if each.exists()]


def bring(book: Database, source: Database, lineage: list[RunRecord]) -> None:
    """Copy a run that is to be resumed, with its ancestors, to where it will be written."""
    if book.path != source.path:
        take_over(book, source, lineage[-1].id, [run.id for run in lineage])


@contextmanager
def in_use(own: Database) -> Iterator[None]:
    """Within this, the script is writing its book."""
    marker = own.path.with_name(WRITER)
    marker.write_text(_machine())
    process = os.getpid()
    try:
        yield
    finally:
        if os.getpid() == process:  # not in a forked child
            marker.unlink(missing_ok=True)


def _machine() -> str:
    return digest(platform.node())


def collect(path: str | Path | None) -> None:
    """Merge into the lab book at `path` the runs of scripts that have ended or died."""
    main = Database.find(path)
    books = waiting(main)
    if not books:
        return
    if in_a_job():
        log.warning(
            "The runs of scripts in Slurm jobs (%d) are not in the lab book yet. Run any labbook "
            "command outside a job to collect them, or here with `env -u SLURM_JOB_ID`.",
            len(books),
        )
        return
    with main.files.hold(FOLDER, wait=True):
        for run_id, own in waiting(main).items():
            try:
                _collect_one(main, own, run_id)
            except (LabbookError, OSError) as error:  # it stays, and must not block the rest
                log.warning("Can't collect run %s from its Slurm job. %s", run_id, error)


def _collect_one(main: Database, own: Database, run_id: str) -> None:
    folder = own.path.parent
    writer, collected = folder / WRITER, folder / COLLECTED
    written = own.path.stat().st_mtime
    if not writer.exists() or writer.read_text() == _machine():
        if own.files.is_held(run_id):
            return
        if (ended := Database(own.path)).exists():
            take_over(main, ended, run_id)
        shutil.rmtree(folder)
    elif collected.exists() and collected.read_text() == repr(written):
        if time.time() - written > KEEP:
            shutil.rmtree(folder)
    elif time.time() - written > SILENCE:
        # From a copy, since opening the file would undo a write that is only held up.
        with tempfile.TemporaryDirectory() as temporary:
            for file in folder.glob(f"{FILE_NAME}*"):
                if file.is_file():
                    shutil.copy(file, temporary)
            copy = Database(Path(temporary, FILE_NAME))
            copy.files = own.files
            if copy.exists():
                take_over(main, copy, run_id)
        collected.write_text(repr(written))
