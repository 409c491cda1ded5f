"""Suites, their cases, and their runs."""

from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Double, ForeignKey, Integer, Text

revision = "0001"
down_revision = None


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _owner(name: str, table: str, **options: Any) -> Column[str]:
    return Column(name, Text, ForeignKey(f"{table}.id", ondelete="CASCADE"), **options)


def upgrade() -> None:
    op.create_table(
        "suites",
        Column("id", Text, primary_key=True),
        *_required(Text, "account", "name_key", "name", "content_hash"),
        *_required(Double, "created_at", "updated_at"),
        *_required(Text, "definition"),
    )
    op.create_index("suites_by_name", "suites", ["account", "name_key"], unique=True)
    op.create_table(
        "cases",
        Column("id", Text, primary_key=True),
        _owner("suite_id", "suites", nullable=False),
        *_required(Integer, "position"),
        *_required(Text, "name", "content_hash", "definition"),
    )
    op.create_index("cases_by_suite", "cases", ["suite_id"])
    op.create_table(
        "suite_runs",
        Column("id", Text, primary_key=True),
        *_required(Text, "account", "suite_id", "name_key", "name", "target_type", "target_name"),
        Column("file", Text),
        *_required(Text, "content_hash"),
        *_required(Boolean, "strict", "require_verdicts"),
        *_required(Double, "min_score"),
        *_required(Text, "status"),
        Column("score", Double),
        Column("passed_cases", Integer),
        *_required(Integer, "total_cases"),
        *_required(Double, "started_at"),
        Column("finished_at", Double),
    )
    op.create_index("suite_runs_by_time", "suite_runs", ["account", "started_at"])
    op.create_index("suite_runs_by_name", "suite_runs", ["account", "name_key", "started_at"])
    op.create_table(
        "selections",
        _owner("suite_run_id", "suite_runs", primary_key=True),
        *_required(Text, "cases"),
    )
    op.create_table(
        "runs",
        Column("id", Text, primary_key=True),
        *_required(Text, "account", "target_name"),
        _owner("suite_run_id", "suite_runs"),
        Column("case_key", Text),
        *_required(Integer, "repeat"),
        *_required(Text, "status"),
        *_required(Double, "started_at"),
        *_required(Text, "summary", "detail"),
    )
    op.create_index("runs_by_case", "runs", ["suite_run_id", "case_key", "repeat"], unique=True)
    op.create_table(
        "steps",
        _owner("run_id", "runs", primary_key=True),
        Column("position", Integer, primary_key=True),
        *_required(Boolean, "is_tool_call"),
        *_required(Text, "name", "detail"),
    )
    op.create_table(
        "outcomes",
        _owner("run_id", "runs", primary_key=True),
        Column("grader_index", Integer, primary_key=True),
        *_required(Text, "detail"),
    )
