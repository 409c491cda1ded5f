"""Suites, their cases, and saved flows and agents."""

from sqlalchemy import (
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
)

from evalgate.store.columns import ExactText, JsonText
from evalgate.store.tables.base import metadata

suites = Table(
    "suites",
    metadata,
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("name_key", Text, nullable=False),
    Column("name", ExactText, nullable=False),
    Column("content_hash", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    # Without its cases.
    Column("definition", JsonText, nullable=False),
    Index("suites_by_name", "account", "name_key", unique=True),
)

cases = Table(
    "cases",
    metadata,
    Column("id", Text, primary_key=True),
    Column("suite_id", Text, ForeignKey("suites.id", ondelete="CASCADE"), nullable=False),
    Column("position", Integer, nullable=False),
    Column("name", ExactText, nullable=False),
    Column("content_hash", Text, nullable=False),
    Column("definition", JsonText, nullable=False),
    Index("cases_by_suite", "suite_id"),
)
