"""The first format."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _run_id() -> sa.Column[str]:
    run = sa.ForeignKey("run.id", ondelete="CASCADE")
    return sa.Column("run_id", sa.String, run, primary_key=True)


def _of_run(table: str, *columns: sa.Column[Any], rowid: bool = False) -> None:
    name = sa.Column("name", sa.String, primary_key=True)
    op.create_table(table, _run_id(), name, *columns, sqlite_with_rowid=rowid)


def upgrade() -> None:
    op.create_table(
        "run",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("backend", sa.String, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("identity", sa.String, nullable=False, index=True),
        sa.Column("parent_id", sa.String, sa.ForeignKey("run.id"), index=True),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("data_name", sa.String),
        sa.Column("data_fingerprint", sa.String),
        sa.Column("synthetic", sa.Boolean, nullable=False),
        sa.Column("created", sa.Float, nullable=False),
        sa.Column("finished", sa.Float),
        sa.Column("heartbeat", sa.Float),
        sa.Column("progress", sa.Float, nullable=False),
        sa.Column("error", sa.String),
        sa.Column("notes", sa.JSON, nullable=False),
        sa.Column("provenance", sa.JSON, nullable=False),
        sa.Column("wall_seconds", sa.Float),
        sa.Column("cpu_seconds", sa.Float),
        sa.Column("peak_memory", sa.Integer),
        sa.Column("energy_kwh", sa.Float),
        sa.Column("co2e_kg", sa.Float),
        sa.Column("energy_kind", sa.String),
    )
    _of_run("param", sa.Column("value", sa.BLOB), sa.Column("is_json", sa.Boolean, nullable=False))
    _of_run("point", sa.Column("step", sa.Integer, primary_key=True), sa.Column("value", sa.Float))
    _of_run(
        "result",
        sa.Column("at", sa.String, primary_key=True),
        sa.Column("value", sa.Float),
        sa.Column("reason", sa.String),
    )
    _of_run(
        "stage",
        sa.Column("missing", sa.String),
        sa.Column("final", sa.Boolean, nullable=False),
        sa.Column("key", sa.String, nullable=False),
    )
    _of_run(
        "checkpoint",
        sa.Column("sha256", sa.String, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
    )
    _of_run("array", sa.Column("content", sa.LargeBinary, nullable=False), rowid=True)
    op.create_table(
        "sweep",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("created", sa.Float, nullable=False),
    )
    sweep = sa.ForeignKey("sweep.name", ondelete="CASCADE")
    op.create_table(
        "member",
        sa.Column("sweep", sa.String, sweep, primary_key=True),
        _run_id(),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_member_run_id", "member", ["run_id"])
