"""Which format a file has, reading an older one as it is, and migrating it."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from labbook.errors import BookError
from labbook.registry import empty_book
from labbook.registry.files import write_durably

CURRENT = "0002"
"""The newest migration, named here so that Alembic is imported only when there is work for it."""
ADDED_TABLES = {
    "tag": ("run_id", "name"),
    "run_note": ("run_id", "written", "text"),
    "sweep_note": ("sweep", "written", "text"),
}
"""The tables that migrations have added since the first format, with their columns."""
APPLICATION_ID = int.from_bytes(b"LABK")
DAMAGED = "{} is damaged or cut short. Restore it from a backup or from git."


def revision(db: sqlite3.Connection, path: Path) -> str | None:
    """The file's format, or None if it is empty. Refuses foreign, newer and cut files."""
    application, page_size, tables = db.execute(
        "SELECT application_id, page_size, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_page_size"
    ).fetchone()
    if tables == 0:
        return None
    if application != APPLICATION_ID:
        raise BookError(f"{path} is another program's database. Name another file.")
    if path.stat().st_size % page_size:  # SQLite would read the rest of the last page as zeros
        raise BookError(DAMAGED.format(path))
    row = db.execute("SELECT version_num FROM alembic_version").fetchone()
    if not (found := str(row and row[0])).isdecimal():
        raise BookError(DAMAGED.format(path))
    if found > CURRENT:
        raise BookError(
            f"{path} was written by a newer labbook (format {found}; this one reads up to "
            f"{CURRENT}). Upgrade labbook to open it."
        )
    return found


def add_empty_tables(db: sqlite3.Connection) -> None:
    """Let an older file be read as if its newer tables were empty. Only this connection sees it."""
    present = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    for table, columns in ADDED_TABLES.items():
        if table not in present:
            db.execute(f"CREATE TEMP TABLE {table} ({', '.join(columns)})")


def select_list(db: sqlite3.Connection, table: str, columns: Iterable[str]) -> str:
    """These columns for a SELECT, with NULL in place of those that an older file lacks."""
    present = {row[1] for row in db.execute(f"PRAGMA table_info({table})")}
    return ", ".join(name if name in present else f"NULL AS {name}" for name in columns)


def verify_pages(db: sqlite3.Connection, path: Path) -> None:
    """Refuse a file with a broken page."""
    if db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        raise BookError(DAMAGED.format(path))


def verify_rows(db: sqlite3.Connection, path: Path) -> None:
    """Refuse also a file with a row that belongs to no run. This takes longer."""
    # Unlike the quick check, this one compares the indexes with their tables.
    is_sound = db.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
    if not is_sound or db.execute("PRAGMA foreign_key_check").fetchone():
        raise BookError(DAMAGED.format(path))


def migrate(db: sqlite3.Connection, path: Path, found: str | None) -> None:
    """Create the tables, or update those of format `found`, in the caller's write."""
    if found is None and empty_book.FORMAT == CURRENT:
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        empty_book.create(db)
        return
    from alembic import command
    from alembic.config import Config
    from sqlalchemy import NullPool, create_engine

    if found is not None:
        # Not a file copy: closing any handle on the database would drop this process's lock.
        write_durably(path.with_name(f"{path.name}.format-{found}.backup"), db.serialize())
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    engine = create_engine("sqlite://", creator=lambda: _Lent(db), poolclass=NullPool)
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        scripts = str(files("labbook.migrations")).replace("%", "%%")
        config.set_main_option("script_location", scripts)
        command.upgrade(config, "head")


class _Lent:
    """A connection for SQLAlchemy to work on, whose transaction stays ours to end."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def __getattr__(self, name: str) -> Any:
        if name in ("commit", "rollback", "close"):
            return lambda: None
        return getattr(self._db, name)
