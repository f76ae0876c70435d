"""Finding a lab book, and the two ways into it: a read or a write transaction.

Reads use sqlite3 directly, because importing SQLModel takes longer than most queries.
"""

from __future__ import annotations

import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from labbook.errors import LabbookError
from labbook.registry import schema
from labbook.registry.files import Files

if TYPE_CHECKING:
    from sqlalchemy import Engine
    from sqlmodel import Session

FILE_NAME = "labbook.db"
READ_PATIENCE = 120.0
WRITE_ATTEMPT = 1.0
"""Seconds. A waiting writer shuts out new readers, so it lets go this often and tries again."""

log = logging.getLogger("labbook")


class Busy(LabbookError):
    """Another process holds the lab book's lock."""


class Book:
    """A lab book's database file and the folder of checkpoints beside it."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.files = Files(self.path.with_name(self.path.name + ".files"))

    @classmethod
    def find(cls, path: str | Path | None = None) -> Book:
        """`path`, else $LABBOOK_DB, else the nearest labbook.db, else a new one in this folder."""
        if given := path or os.environ.get("LABBOOK_DB"):
            return cls(Path(given))
        here = Path.cwd()
        nearest = (folder / FILE_NAME for folder in (here, *here.parents))
        return cls(next((each for each in nearest if each.is_file()), here / FILE_NAME))

    def exists(self) -> bool:
        """Whether there is a lab book to read. An empty file is one that is being created."""
        if not self.path.exists():
            return False
        with self._explained(), closing(self._connect("rw", READ_PATIENCE)) as db:
            return schema.revision(db, self.path) is not None

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """One consistent view, for the functions in `queries`. Keep it short: writers wait."""
        if not self.exists():
            raise LabbookError(
                f"There is no lab book at {self.path} yet. "
                "Start one with `labbook run vit`, or name another with --db."
            )
        # "rw" lets SQLite undo what a killed writer left; it also opens write-protected files.
        with self._explained(), closing(self._connect("rw", READ_PATIENCE)) as db:
            if schema.revision(db, self.path) != schema.CURRENT:
                with self.write():
                    pass
            db.execute("PRAGMA query_only = ON")
            db.execute("BEGIN")
            yield db

    @contextmanager
    def write(self, wait: bool = True) -> Iterator[Session]:
        """One transaction that commits whole or not at all; creates or migrates the file first."""
        from sqlmodel import Session

        with (
            self._explained(),
            self._engine.begin() as connection,
            Session(connection, expire_on_commit=False) as session,
        ):
            self._lock(driver(session), wait)
            schema.bring_up_to_date(connection, driver(session), self.path)
            yield session
            session.commit()

    def compact(self) -> None:
        """Give the space of deleted rows back, so that they are no longer in the file."""
        with self._explained(), closing(self._connect("rw", READ_PATIENCE)) as db:
            if db.execute("PRAGMA freelist_count").fetchone()[0]:
                db.execute("VACUUM")

    @cached_property
    def _engine(self) -> Engine:
        from sqlalchemy import NullPool, create_engine

        self.path.parent.mkdir(parents=True, exist_ok=True)
        return create_engine(
            "sqlite://", creator=lambda: self._connect("rwc", WRITE_ATTEMPT), poolclass=NullPool
        )

    def _connect(self, mode: str, timeout: float) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?mode={mode}"
        db = sqlite3.connect(uri, uri=True, timeout=timeout, isolation_level=None)
        db.execute("PRAGMA foreign_keys = ON")
        return db

    def _lock(self, db: sqlite3.Connection, wait: bool) -> None:
        """Take the whole lock at the start, so that the commit can't fail for a slow reader."""
        tell_at = time.monotonic() + 10
        while True:
            try:
                db.execute("BEGIN EXCLUSIVE")
                return
            except sqlite3.OperationalError as error:
                if not wait or _code(error) != sqlite3.SQLITE_BUSY:
                    raise
            if time.monotonic() > tell_at:
                log.warning("Waiting for another program to let go of %s.", self.path)
                tell_at += 300
            time.sleep(0.05)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn SQLite's complaints about the file into messages. Faults in our SQL stay faults."""
        try:
            yield
        except Exception as error:
            cause = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's error
            if _code(cause) not in _EXPLANATIONS:
                raise
            kind = Busy if _code(cause) == sqlite3.SQLITE_BUSY else LabbookError
            raise kind(_EXPLANATIONS[_code(cause)].format(self.path)) from None


def driver(session: Session) -> sqlite3.Connection:
    """The sqlite3 connection under a write, to run `queries` and bulk inserts inside it."""
    db = session.connection().connection.driver_connection
    assert isinstance(db, sqlite3.Connection)
    return db


def _code(error: object) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


_EXPLANATIONS = {
    sqlite3.SQLITE_BUSY: "Another program keeps {} locked. Close it and try again.",
    sqlite3.SQLITE_CANTOPEN: "Can't open {} as a file. Check the path and its permissions.",
    sqlite3.SQLITE_CORRUPT: "{} is damaged or cut short. Restore it from a backup or from git.",
    sqlite3.SQLITE_FULL: "The disk that holds {} is full. Free some space and try again.",
    sqlite3.SQLITE_IOERR: "Can't read or write {}. Check that its disk has space and is mounted.",
    sqlite3.SQLITE_NOTADB: "{} is not a lab book. Name another file with --db.",
    sqlite3.SQLITE_READONLY: "{} or its folder is read-only. Make both writable, or use --db.",
}
