"""Alembic migrations, installed as labbook.migrations."""
