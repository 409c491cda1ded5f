"""Runs the migrations for Alembic, inside the transaction that the store has opened."""

from alembic import context

from evalgate.store.revision import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
