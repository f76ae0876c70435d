"""Runs migrations on the connection, and inside the transaction, that labbook hands over."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
