"""Defines the tables of suites, cases, targets and proposals."""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Index, Integer, Text

from evalgate.store.columns import ExactText, JsonText
from evalgate.store.tables.base import owner, table

# A flow or an agent. One that a suite names, but nobody has ensured, has no hash.
targets = table(
    "targets",
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("name_key", Text, nullable=False),
    Column("name", ExactText, nullable=False),
    Column("content_hash", Text),
    Column("updated_at", Double, nullable=False),
    Index("targets_by_name", "account", "type", "name_key", unique=True),
)

target_versions = table(
    "target_versions",
    Column("id", Text, primary_key=True),
    owner("target_id", "targets.id"),
    Column("content_hash", Text, nullable=False),
    Column("provenance", JsonText, nullable=False),
    Column("definition", JsonText, nullable=False),
    Index("target_versions_by_hash", "target_id", "content_hash", unique=True),
)

suites = table(
    "suites",
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("name_key", Text, nullable=False),
    Column("name", ExactText, nullable=False),
    Column("target_id", Text, ForeignKey("targets.id"), nullable=False),
    # Null unless its settings are as they were ensured.
    Column("content_hash", Text),
    Column("external", Boolean, nullable=False, default=False),
    # Whether any case was written by id since the last converge. If not, there is no drift.
    Column("cases_touched", Boolean, nullable=False, default=False),
    Column("is_default", Boolean, nullable=False, default=False),
    Column("baseline_run_id", Text),
    Column("last_modified_source", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("description", ExactText),
    # The suite's graders at the last converge; JSON null if it was never ensured.
    Column("ensured_graders", JsonText, nullable=False),
    # Without its cases.
    Column("definition", JsonText, nullable=False),
    # The parameters of its target, as the last ensure saw them. Null if they are not known.
    Column("parameters", JsonText),
    Index("suites_by_name", "account", "name_key", unique=True),
)

cases = table(
    "cases",
    Column("id", Text, primary_key=True),
    owner("suite_id", "suites.id"),
    Column("position", Integer, nullable=False),
    Column("name_key", Text, nullable=False),
    Column("name", ExactText, nullable=False),
    # The hash of the case as it was ensured. Null once it is written by id.
    Column("ensured_hash", Text),
    Column("enabled", Boolean, nullable=False),
    # Whether the suite's graders go in front of the `expect` in its definition.
    Column("inherits", Boolean, nullable=False),
    Column("origin", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("notes", ExactText),
    Column("definition", JsonText, nullable=False),
    Index("cases_by_name", "suite_id", "name_key", unique=True),
)

# The ensured cases that have since been edited or deleted by id: what drift is measured from.
displaced_cases = table(
    "displaced_cases",
    owner("suite_id", "suites.id", primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("ensured_hash", Text, nullable=False),
    Column("name", ExactText, nullable=False),
)

# Cases written by id that a converge replaced.
archived_cases = table(
    "archived_cases",
    Column("id", Text, primary_key=True),
    owner("suite_id", "suites.id"),
    Column("position", Integer, nullable=False),
    Column("name", ExactText, nullable=False),
    Column("enabled", Boolean, nullable=False),
    Column("inherits", Boolean, nullable=False),
    Column("origin", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("archived_at", Double, nullable=False),
    Column("notes", ExactText),
    Column("definition", JsonText, nullable=False),
    # Set while a repo case holds this added case's name: "copied" if it is the same, or "replaced".
    Column("taken_over", Text),
    Index("archived_cases_by_suite", "suite_id"),
)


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
