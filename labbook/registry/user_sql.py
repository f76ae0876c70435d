"""Users' own SQL, which may only read, and only for so long."""

import sqlite3
import sys
import time

from labbook.errors import LabbookError, UsageError, unknown
from labbook.formats import Table
from labbook.registry.database import Database

MAX_BYTES = 2**29
"""Of a whole answer in memory."""
MAX_VALUE_BYTES = 2**24
FILE_FAULTS = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_IOERR)
"""No fault of the query's. The lab book explains them."""
READS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
READING_PRAGMAS = {
    *("table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo"),
    *("foreign_key_list", "foreign_key_check", "integrity_check", "quick_check"),
}


def query(book: Database, statement: str, seconds: float = 30) -> Table:
    """The answer to one statement. All of it is fetched before any is printed, because writers
    wait while it runs."""
    with book.read() as db:
        tables = [
            name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
        ]
        deadline = time.monotonic() + seconds
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        db.set_authorizer(_authorize)
        db.set_progress_handler(lambda: time.monotonic() > deadline, 100)
        try:
            return _fetch(db.execute(statement))
        except (sqlite3.Error, UnicodeError) as error:
            if str(error) == "interrupted" and time.monotonic() <= deadline:
                raise KeyboardInterrupt from None  # sqlite3 swallows Ctrl-C in the handler
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in FILE_FAULTS:
                raise
            raise _explained(error, tables, seconds) from None


def _authorize(action: int, first: str | None, *_: str | None) -> int:
    allowed = (
        action in READS
        or (action == sqlite3.SQLITE_PRAGMA and str(first).lower() in READING_PRAGMAS)
        # SQLite asks this as it sets up json_each and its like; the connection is query-only.
        or (action == sqlite3.SQLITE_UPDATE and first == "sqlite_master")
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _fetch(cursor: sqlite3.Cursor) -> Table:
    if cursor.description is None:
        raise UsageError("That is no query. Give one, such as 'SELECT id, status FROM run'.")
    rows, size = [], 0
    for row in cursor:
        rows.append(row)
        size += sum(map(sys.getsizeof, row), sys.getsizeof(row))
        if size > MAX_BYTES:
            raise LabbookError(f"The answer is over {MAX_BYTES >> 20} MB. Add a WHERE or a LIMIT.")
    names: dict[str, None] = {}
    for position, (name, *_) in enumerate(cursor.description, 1):
        names[f"{name}:{position}" if name in names else name] = None  # JSON needs distinct keys
    return Table(list(names), rows)


def _explained(error: Exception, tables: list[str], seconds: float) -> LabbookError:
    message = str(error)
    if message == "interrupted":
        return LabbookError(
            f"The query was stopped after {seconds:g} s, since runs can't record while it reads. "
            "Narrow it, or raise --timeout."
        )
    if "authoriz" in message or "readonly" in message or "may not be modified" in message:
        return UsageError("`labbook sql` only reads. To remove runs, use `labbook rm`.")
    if message.startswith("no such table: "):
        return unknown("table", message.removeprefix("no such table: "), tables)
    return UsageError(
        f"SQLite can't run that: {message.rstrip('.')}. To see the tables and their columns, "
        "use `labbook sql 'SELECT sql FROM sqlite_schema'`."
    )
