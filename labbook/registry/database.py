"""Finding a lab book, and the two ways into it: a read or a write transaction.

Both yield a plain sqlite3 connection. Importing SQLModel takes longer than most queries, and its
objects would be ten times too slow for curve points.
"""

from __future__ import annotations

import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from json import JSONDecodeError
from pathlib import Path, PurePath

from labbook.errors import BookError, BookLocked, UsageError
from labbook.registry import schema
from labbook.registry.files import NO_LOCKS, Files, check_locks

FILE_NAME = "labbook.db"
ATTEMPT = 1.0
"""Seconds for which SQLite waits for a lock before we ask again. It is short because a waiting
writer shuts out new readers, and because Python can't hear Ctrl-C meanwhile."""

Transaction = sqlite3.Connection
"""What `read` and `write` yield, for annotations outside this package."""

log = logging.getLogger("labbook")


class Database:
    """A lab book's database file and the folder of checkpoints beside it.

    A folder stands for the labbook.db in it. With `read_only`, not even what a killed writer
    left is undone, which is the safe way where another machine's locks can't be seen.
    """

    def __init__(self, path: Path, read_only: bool = False) -> None:
        try:
            self.path = path.expanduser().resolve()
        except RuntimeError as error:  # an unknown ~user
            raise UsageError(f"Can't follow the path {path}: {error}") from None
        if self.path.is_symlink():  # resolve() leaves a loop as it is
            raise UsageError(f"Can't follow the path {path}: its links form a loop.")
        if (self.path / FILE_NAME).is_file():
            self.path = (self.path / FILE_NAME).resolve()
        if self.path.exists() and not self.path.is_file():
            raise UsageError(f"{path} is a folder or a device. Name a file, such as {FILE_NAME}.")
        self.files = Files(self.path.with_name(self.path.name + ".files"))
        self._read_only = read_only
        self._verified: int | None = None

    @classmethod
    def find(cls, path: str | Path | None = None) -> Database:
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
        with self._view() as db:
            return schema.revision(db, self.path) is not None

    def verify(self) -> None:
        """Refuse a file that is damaged anywhere. This reads all of it."""
        with self.read() as db:
            schema.verify_rows(db, self.path)

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """One consistent view, also of an older format. Keep it short: writers wait."""
        absent = BookError(
            f"There is no lab book at {self.path} yet. "
            "Start one with `labbook run vit`, or name another with --db."
        )
        if not self.path.exists():
            raise absent
        with self._view() as db:
            if (revision := schema.revision(db, self.path)) is None:
                raise absent
            if revision != schema.CURRENT:
                schema.add_empty_tables(db)
            db.execute("PRAGMA query_only = ON")
            try:
                yield db
            except (AttributeError, LookupError, TypeError, ValueError):
                # Rows that make no sense may be damage.
                schema.verify_rows(db, self.path)
                raise

    @contextmanager
    def write(self, wait: bool = True) -> Iterator[sqlite3.Connection]:
        """One transaction that commits whole or not at all; creates or migrates the file first."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._explained(), closing(self._connect("rwc")) as db:  # closing rolls back
            # The whole lock at the start, so that the commit can't fail for a slow reader.
            self._lock(db, "BEGIN EXCLUSIVE", wait)
            revision = schema.revision(db, self.path)
            inode = self.path.stat().st_ino  # git puts another file in the place of this one
            # Before a migration, so that a refused write leaves no backup behind.
            if revision is not None and (inode != self._verified or revision != schema.CURRENT):
                # On a read-only file, SQLite grants BEGIN EXCLUSIVE without taking the lock.
                db.execute("DELETE FROM sweep WHERE 0")
                # What is added to a damaged file would be lost when the file is restored.
                schema.verify_pages(db, self.path)
            self._verified = inode
            if revision != schema.CURRENT:
                schema.migrate(db, self.path, revision)
            yield db
            db.commit()

    def compact(self, least: float) -> None:
        """Give the space of deleted rows back, if it is more than this share of the file."""
        with self._view() as db:
            query = (
                "SELECT freelist_count, page_count FROM pragma_freelist_count, pragma_page_count"
            )
            free, pages = db.execute(query).fetchone()
        if free > least * pages:
            with self._explained(), closing(self._connect("rw")) as db:
                self._lock(db, "VACUUM")

    @contextmanager
    def _view(self) -> Iterator[sqlite3.Connection]:
        # "rw" lets SQLite undo what a killed writer left; it also opens write-protected files.
        with self._explained(), closing(self._connect("rw")) as db:
            db.execute("BEGIN")
            self._lock(db, "SELECT count(*) FROM sqlite_master")  # the first read takes the lock
            yield db

    def _connect(self, mode: str) -> sqlite3.Connection:
        uri = sqlite_uri(self.path, "ro" if self._read_only else mode)
        db = sqlite3.connect(uri, uri=True, timeout=ATTEMPT, isolation_level=None)
        db.execute("PRAGMA foreign_keys = ON")
        return db

    def _lock(self, db: sqlite3.Connection, statement: str, wait: bool = True) -> list[object]:
        """The rows of a statement that takes a lock, however long another program has it."""
        tell_at = time.monotonic() + 10
        while True:
            try:
                return db.execute(statement).fetchall()
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY:
                    raise
                # SQLite says "busy" also where the file system has no locks to give.
                with suppress(OSError):  # a folder that we may not write to can't be tried
                    check_locks(self.path.parent)
                if not wait:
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
            if (code := _code(error)) not in _EXPLANATIONS:
                raise
            kind = BookLocked if code == sqlite3.SQLITE_BUSY else BookError
            raise kind(_EXPLANATIONS[code].format(self.path)) from None


def sqlite_uri(path: PurePath, mode: str) -> str:
    """SQLite refuses a URI with a host, so a Windows network path goes whole into its path."""
    uri = path.as_uri()
    if not uri.startswith("file:///"):
        uri = uri.replace("file://", "file:////", 1)
    return f"{uri}?mode={mode}"


def _code(error: Exception) -> int:
    """SQLite's result code, as exact as we explain it, or 0 if the error is not about the file."""
    error = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's error
    # Pages have no checksums, so damage within a value first shows when Python decodes it.
    # The sqlite3 module gives that error neither a type nor a code of its own.
    bad_text = isinstance(error, sqlite3.Error) and str(error).startswith("Could not decode")
    if bad_text or isinstance(error, UnicodeDecodeError | JSONDecodeError):
        return sqlite3.SQLITE_CORRUPT
    code = int(getattr(error, "sqlite_errorcode", 0))
    return code if code in _EXPLANATIONS else code & 0xFF


_EXPLANATIONS = {
    sqlite3.SQLITE_BUSY: "Another program keeps {} locked. Close it and try again.",
    sqlite3.SQLITE_CANTOPEN: "Can't open {} as a file. Check the path and its permissions.",
    sqlite3.SQLITE_CORRUPT: schema.DAMAGED,
    sqlite3.SQLITE_FULL: "The disk that holds {} is full. Free some space and try again.",
    sqlite3.SQLITE_IOERR: "Can't read or write {}. Check that its disk has space and is mounted.",
    sqlite3.SQLITE_IOERR_CHECKRESERVEDLOCK: NO_LOCKS,
    sqlite3.SQLITE_IOERR_LOCK: NO_LOCKS,
    sqlite3.SQLITE_IOERR_RDLOCK: NO_LOCKS,
    sqlite3.SQLITE_READONLY_DBMOVED: "{} was replaced just now, as by git. Try again.",
    sqlite3.SQLITE_NOTADB: "{} is not a lab book. Name another file.",
    sqlite3.SQLITE_READONLY: "{} or its folder is read-only. Make both writable, or use --db.",
}
