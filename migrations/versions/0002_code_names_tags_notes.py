"""A run's code fingerprint, name and tags, users' notes, and how runs came into sweeps.

Lab books of format 0001 are read unmigrated: see `ADDED_TABLES` in labbook/registry/schema.py.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _owner(name: str, target: str) -> sa.Column[str]:
    return sa.Column(name, sa.String, sa.ForeignKey(target, ondelete="CASCADE"), primary_key=True)


def _notes(table: str, owner: sa.Column[str]) -> None:
    written = sa.Column("written", sa.Float, primary_key=True)
    text = sa.Column("text", sa.String, primary_key=True)
    op.create_table(table, owner, written, text, sqlite_with_rowid=False)


def upgrade() -> None:
    op.add_column("run", sa.Column("code", sa.String))
    op.add_column("run", sa.Column("display_name", sa.String))
    op.add_column("run", sa.Column("standalone", sa.Boolean))
    op.add_column("sweep", sa.Column("shard_of", sa.String))
    name = sa.Column("name", sa.String, primary_key=True)
    op.create_table("tag", _owner("run_id", "run.id"), name, sqlite_with_rowid=False)
    _notes("run_note", _owner("run_id", "run.id"))
    _notes("sweep_note", _owner("sweep", "sweep.name"))
