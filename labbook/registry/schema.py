"""Which format a file has, and bringing it to the current one."""

from __future__ import annotations

import sqlite3
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from labbook.errors import LabbookError

if TYPE_CHECKING:
    from sqlalchemy import Connection

CURRENT = "0001"
"""The newest migration, named here so that Alembic is imported only when there is work for it."""
APPLICATION_ID = int.from_bytes(b"LABK")


def revision(db: sqlite3.Connection, path: Path) -> str | None:
    """The file's format, or None if it is empty. Refuses foreign and newer files."""
    application, tables = db.execute(
        "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
    ).fetchone()
    if tables == 0:
        return None
    if application != APPLICATION_ID:
        raise LabbookError(f"{path} is another program's database. Name a lab book with --db.")
    found: str = db.execute("SELECT version_num FROM alembic_version").fetchone()[0]
    if found > CURRENT:
        raise LabbookError(
            f"{path} was written by a newer labbook (format {found}; this one reads up to "
            f"{CURRENT}). Upgrade labbook to open it."
        )
    return found


def bring_up_to_date(connection: Connection, db: sqlite3.Connection, path: Path) -> None:
    """Create or migrate the tables, inside the caller's exclusive transaction."""
    found = revision(db, path)
    if found == CURRENT:
        return
    from alembic import command
    from alembic.config import Config

    if found is not None:
        _back_up(db, path.with_name(f"{path.name}.format-{found}.backup"))
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(files("labbook.migrations")).replace("%", "%%"))
    command.upgrade(config, "head")


def _back_up(db: sqlite3.Connection, backup: Path) -> None:
    # Not a file copy: closing any handle on the database would drop this process's lock on it.
    backup.write_bytes(db.serialize())
