"""Keeps a run whole when git puts another file in the lab book's place."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection

from labbook.registry import live, queries, recording
from labbook.registry.database import Database
from labbook.registry.records import Product

SETTLE_SECONDS = 0.2
"""For git to finish writing the new file, which it does without SQLite's lock."""

log = logging.getLogger("labbook")


class BookLink:
    """A hard link to the file that a run writes to, in the run's staging folder.

    Git never writes into a file: it deletes it, and makes another. The link then still leads to
    the old one, with all that the run has recorded. An open handle would do as well, but closing
    it would drop this process's locks on the database.
    """

    def __init__(self, book: Database, run_id: str) -> None:
        self._book = book
        self._run_id = run_id
        self._path = book.files.staging(run_id) / "book"
        # A killed attempt leaves these behind.
        self._path.unlink(missing_ok=True)
        live.stop_file(book.files, run_id).unlink(missing_ok=True)
        self.make()

    def make(self) -> None:
        """Link to the lab book, unless that is done, or it is absent, or the disk has no links."""
        with suppress(OSError):
            os.link(self._book.path, self._path)

    def replaced(self) -> bool:
        try:
            return not self._path.samefile(self._book.path)
        except FileNotFoundError:
            return self._path.exists()

    def follow(self) -> None:
        """If the lab book is another file now, copy the run there with its sweeps and parents."""
        if not self.replaced():
            return
        time.sleep(SETTLE_SECONDS)
        with self._book.write():  # `git stash -u` leaves no file at all
            following = self._link_anew()
        old = Database(self._path)
        if old.exists():
            with old.read() as db:
                ids = _relatives(old, db, self._run_id)
            take_over(self._book, old, self._run_id, ids)
        # Not a link made only now: git may have replaced the file again during the copy.
        following.replace(self._path)
        log.warning(
            "%s was replaced, as by git, during run %s. The run is back in it, whole, with its "
            "sweep and parents.",
            self._book.path.name,
            self._run_id,
        )

    def _link_anew(self) -> Path:
        path = self._path.with_name("next-book")
        path.unlink(missing_ok=True)
        os.link(self._book.path, path)
        return path


def _relatives(book: Database, db: Connection, run_id: str) -> set[str]:
    """The run, the others of its sweeps, and all their ancestors."""
    runs = queries.runs(db, book.files)
    if run_id not in runs:
        return set()
    sweeps = set(runs[run_id].sweeps)
    ids: set[str] = set()
    for run in runs.values():
        if run.id == run_id or sweeps.intersection(run.sweeps):
            ids.update(each.id for each in queries.lineage(runs, run.id))
    return ids


def take_over(
    book: Database, other: Database, run_id: str, ids: Collection[str] | None = None
) -> None:
    """Merge, and let `other` have the last word on one run, even if that is live or done here."""
    from labbook.registry.merge import merge

    with other.read() as source, book.write() as target:
        ours = queries.runs(target, book.files, [run_id]).get(run_id)
        if ours and live.has_heartbeat(source, run_id, ours.heartbeat):
            _overwrite(target, source, run_id)
    merge(book, other, ids)


def _overwrite(target: Connection, source: Connection, run_id: str) -> None:
    found = source.execute("SELECT * FROM run WHERE id = ?", [run_id])
    row = dict(zip([each[0] for each in found.description], found.fetchone(), strict=True))
    columns = [name for name in row if name not in ("id", "parent_id", "display_name")]
    assignments = ", ".join(f"{name} = :{name}" for name in columns)
    target.execute(f"UPDATE run SET {assignments} WHERE id = :id", row)
    for table in ("param", *Product):
        target.execute(f"DELETE FROM {table} WHERE run_id = ?", [run_id])
        rows = source.execute(f"SELECT * FROM {table} WHERE run_id = ?", [run_id])
        recording.put(target, table, rows)
