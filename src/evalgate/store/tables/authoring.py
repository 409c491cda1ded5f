"""Defines the tables of proposals and of cached clauses."""

from sqlalchemy import Column, Double, ForeignKey, Index, Integer, Table, Text

from evalgate.store.columns import ExactText, JsonText
from evalgate.store.tables.base import metadata

proposals = Table(
    "proposals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("suite_id", Text, ForeignKey("suites.id", ondelete="CASCADE"), nullable=False),
    Column("position", Integer, nullable=False),
    Column("input_key", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("source", Text, nullable=False),
    # Not a foreign key: the record of the review outlives the case.
    Column("accepted_case_id", Text),
    Column("created_at", Double, nullable=False),
    Column("resolved_at", Double),
    Column("resolved_by", Text),
    Column("rationale", ExactText, nullable=False),
    Column("source_refs", JsonText, nullable=False),
    Column("graders", JsonText, nullable=False),
    Column("proposed_case", JsonText, nullable=False),
    Index("proposals_by_input", "suite_id", "input_key", unique=True),
)

# How many cells of the matrix a suite has been through, whether or not their candidates survived.
matrix_cursors = Table(
    "matrix_cursors",
    metadata,
    Column("suite_id", Text, ForeignKey("suites.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, nullable=False),
)


inventories = Table(
    "inventories",
    metadata,
    Column("account", Text, primary_key=True),
    # Of the definition, with the instructions of the agents that it runs.
    Column("content_hash", Text, primary_key=True),
    Column("clauses", JsonText, nullable=False),
)
