"""Suite runs, and the runs of targets."""

from sqlalchemy import (
    Boolean,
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

suite_runs = Table(
    "suite_runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    # No foreign key, and its own copy of the name and target: a run outlives its suite.
    Column("suite_id", Text, nullable=False),
    Column("name_key", Text, nullable=False),
    Column("name", ExactText, nullable=False),
    Column("target_type", Text, nullable=False),
    Column("target_name", ExactText, nullable=False),
    Column("file", ExactText),
    Column("content_hash", Text, nullable=False),
    Column("strict", Boolean, nullable=False),
    Column("require_verdicts", Boolean, nullable=False),
    Column("min_score", Double, nullable=False),
    Column("status", Text, nullable=False),
    Column("score", Double),
    Column("passed_cases", Integer),
    Column("total_cases", Integer, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("finished_at", Double),
    Index("suite_runs_by_time", "account", "started_at"),
    Index("suite_runs_by_name", "account", "name_key", "started_at"),
)

# The cases that a suite run set out to check, in order. Apart, so that finishing a run does not
# rewrite them.
selections = Table(
    "selections",
    metadata,
    Column("suite_run_id", Text, ForeignKey("suite_runs.id", ondelete="CASCADE"), primary_key=True),
    Column("cases", JsonText, nullable=False),
)

# Any execution of a target. The suite run and case are null for one that no suite asked for.
runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("target_name", ExactText, nullable=False),
    Column("suite_run_id", Text, ForeignKey("suite_runs.id", ondelete="CASCADE")),
    Column("case_key", Text),
    Column("repeat", Integer, nullable=False),
    Column("status", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    # The little that verdicts and reports read, and then the rest: input, whole output, usage.
    Column("summary", JsonText, nullable=False),
    Column("detail", JsonText, nullable=False),
    Index("runs_by_case", "suite_run_id", "case_key", "repeat", unique=True),
)

# A run's journal: its steps and tool calls together, in the order they started.
steps = Table(
    "steps",
    metadata,
    Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("is_tool_call", Boolean, nullable=False),
    Column("name", ExactText, nullable=False),
    Column("detail", JsonText, nullable=False),
)

# The run's id and the grader's index identify an outcome for good.
outcomes = Table(
    "outcomes",
    metadata,
    Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("grader_index", Integer, primary_key=True),
    Column("detail", JsonText, nullable=False),
)
