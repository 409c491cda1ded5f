"""The clauses that a model found in a target's instructions."""

from sqlalchemy import Column, Table, Text

from evalgate.store.columns import JsonText
from evalgate.store.tables.base import metadata

inventories = Table(
    "inventories",
    metadata,
    Column("account", Text, primary_key=True),
    # Of the definition, with the instructions of the agents that it runs.
    Column("content_hash", Text, primary_key=True),
    Column("clauses", JsonText, nullable=False),
)
