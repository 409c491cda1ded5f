"""Defines the tables of proposals and of cached clauses."""

from sqlalchemy import Column, Double, Index, Integer, Text

from evalgate.store.columns import ExactText, JsonText
from evalgate.store.tables.base import owner, table

proposals = table(
    "proposals",
    Column("id", Text, primary_key=True),
    owner("suite_id", "suites.id"),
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
matrix_cursors = table(
    "matrix_cursors",
    owner("suite_id", "suites.id", primary_key=True),
    Column("position", Integer, nullable=False),
)


inventories = table(
    "inventories",
    Column("account", Text, primary_key=True),
    # Of the definition, with the instructions of the agents that it runs.
    Column("content_hash", Text, primary_key=True),
    Column("clauses", JsonText, nullable=False),
)
