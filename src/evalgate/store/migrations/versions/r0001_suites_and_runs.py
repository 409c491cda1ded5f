"""The first tables."""

from typing import TypeVar

from alembic import op
from sqlalchemy import Boolean, Column, Double, ForeignKey, Integer, Text
from sqlalchemy.types import TypeEngine

T = TypeVar("T")

revision = "0001"
down_revision = None


def _required(kind: type[TypeEngine[T]], *names: str) -> list[Column[T]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: type[TypeEngine[T]], *names: str) -> list[Column[T]]:
    return [Column(name, kind) for name in names]


def _owner(
    name: str, key: str, *, primary_key: bool = False, nullable: bool = False
) -> Column[str]:
    """Refer to the row that this one is deleted with."""
    owner = ForeignKey(key, ondelete="CASCADE")
    return Column(name, Text, owner, primary_key=primary_key, nullable=nullable)


def upgrade() -> None:
    op.create_table(
        "api_keys",
        Column("id", Text, primary_key=True),
        *_required(Text, "account", "digest", "ending", "scopes"),
        *_optional(Integer, "daily_limit"),
        *_required(Double, "created_at"),
        *_optional(Double, "revoked_at"),
    )
    op.create_index("api_keys_by_digest", "api_keys", ["digest"], unique=True)
    op.create_table(
        "datasets",
        Column("id", Text, primary_key=True),
        *_required(Text, "account", "name_key", "name"),
        *_required(Integer, "item_count"),
        *_required(Double, "created_at"),
        *_optional(Text, "description"),
    )
    op.create_index("datasets_by_name", "datasets", ["account", "name_key"], unique=True)
    op.create_table("holds", Column("job_key", Text, primary_key=True), *_required(Double, "until"))
    op.create_table(
        "inventories",
        Column("account", Text, primary_key=True),
        Column("content_hash", Text, primary_key=True),
        *_required(Text, "clauses"),
    )
    op.create_table(
        "outbox",
        Column("id", Text, primary_key=True),
        *_required(Text, "account", "run_id"),
        *_required(Integer, "depth"),
        *_required(Text, "kind"),
        *_required(Integer, "attempts"),
        *_optional(Double, "due_at"),
        *_optional(Text, "problem"),
        *_required(Text, "destination", "data"),
    )
    op.create_index("outbox_by_run", "outbox", ["run_id"])
    op.create_index("outbox_by_time", "outbox", ["due_at"])
    op.create_table("receipts", Column("key", Text, primary_key=True), *_required(Text, "reply"))
    op.create_table(
        "slots",
        Column("id", Text, primary_key=True),
        *_required(Text, "key_id"),
        *_required(Integer, "day", "retries"),
    )
    op.create_index("slots_by_key", "slots", ["key_id", "day"])
    op.create_table(
        "subscribers", Column("flow_key", Text, primary_key=True), *_required(Double, "since")
    )
    op.create_table(
        "suite_runs",
        Column("id", Text, primary_key=True),
        *_required(Text, "account", "suite_id", "name_key", "name", "target_type", "target_name"),
        *_optional(Text, "target_id", "file", "content_hash"),
        *_required(Text, "mode"),
        *_optional(Text, "idempotency_key", "model_override"),
        *_required(Boolean, "model_override_used", "strict", "require_verdicts"),
        *_required(Double, "min_score"),
        *_required(Integer, "repeats"),
        *_optional(Integer, "min_passes"),
        *_required(Text, "status"),
        *_optional(Double, "score"),
        *_optional(Integer, "passed_cases"),
        *_required(Integer, "total_cases"),
        *_required(Double, "started_at"),
        *_optional(Double, "finished_at"),
        *_required(Double, "alive_at"),
        *_optional(Text, "problem"),
        *_optional(Integer, "problem_code", "suite_cases"),
        *_optional(Double, "cost_usd", "judge_cost_usd", "latency_ms"),
    )
    op.create_index("suite_runs_by_key", "suite_runs", ["account", "idempotency_key"], unique=True)
    op.create_index("suite_runs_by_name", "suite_runs", ["account", "name_key", "started_at"])
    op.create_index("suite_runs_by_status", "suite_runs", ["status"])
    op.create_index("suite_runs_by_suite", "suite_runs", ["suite_id", "started_at"])
    op.create_index("suite_runs_by_time", "suite_runs", ["account", "started_at"])
    op.create_table(
        "targets",
        Column("id", Text, primary_key=True),
        *_required(Text, "account", "type", "name_key", "name"),
        *_optional(Text, "content_hash"),
        *_required(Double, "updated_at"),
    )
    op.create_index("targets_by_name", "targets", ["account", "type", "name_key"], unique=True)
    op.create_table("workers", Column("id", Text, primary_key=True), *_required(Integer, "beats"))
    op.create_table(
        "batches",
        _owner("suite_run_id", "suite_runs.id", primary_key=True),
        *_required(Text, "setup"),
    )
    op.create_table(
        "dataset_items",
        Column("id", Text, primary_key=True),
        _owner("dataset_id", "datasets.id"),
        *_required(Integer, "position"),
        *_required(Double, "created_at"),
        *_required(Text, "content"),
    )
    op.create_index(
        "dataset_items_in_order", "dataset_items", ["dataset_id", "position"], unique=True
    )
    op.create_table(
        "eval_sets",
        Column("id", Text, primary_key=True),
        *_required(Text, "account"),
        _owner("dataset_id", "datasets.id"),
        *_required(Integer, "position"),
        *_required(Text, "workflow", "app"),
        *_optional(Text, "label"),
        *_required(Integer, "run_count"),
        *_required(Double, "created_at"),
    )
    op.create_index("eval_sets_in_order", "eval_sets", ["dataset_id", "position"], unique=True)
    op.create_table(
        "runs",
        Column("id", Text, primary_key=True),
        *_required(Text, "account", "target_name", "name_key", "app"),
        _owner("suite_run_id", "suite_runs.id", nullable=True),
        *_optional(Text, "case_key"),
        *_required(Integer, "repeat"),
        *_required(Text, "status", "trigger_kind"),
        *_required(Boolean, "shadow"),
        *_required(Integer, "depth"),
        *_optional(Text, "replay_of", "eval_set_id", "item_id"),
        *_required(Double, "started_at"),
        *_optional(Double, "ended_at"),
        *_optional(Text, "job_key"),
        *_required(Integer, "attempt"),
        *_optional(Double, "unannounced_since"),
        *_required(Text, "origin", "summary", "detail"),
    )
    op.create_index("runs_by_announcement", "runs", ["unannounced_since"])
    op.create_index("runs_by_base", "runs", ["replay_of", "account", "started_at", "id"])
    op.create_index("runs_by_case", "runs", ["suite_run_id", "case_key", "repeat"], unique=True)
    op.create_index("runs_by_eval_set", "runs", ["eval_set_id"])
    op.create_index("runs_by_job", "runs", ["job_key"])
    op.create_index("runs_by_name", "runs", ["account", "name_key", "started_at"])
    op.create_index("runs_by_status", "runs", ["status", "account", "started_at"])
    op.create_index("runs_by_time", "runs", ["account", "started_at", "id"])
    op.create_table(
        "selections",
        _owner("suite_run_id", "suite_runs.id", primary_key=True),
        *_required(Text, "notes", "cases"),
    )
    op.create_table(
        "suites",
        Column("id", Text, primary_key=True),
        *_required(Text, "account", "name_key", "name"),
        Column("target_id", Text, ForeignKey("targets.id"), nullable=False),
        *_optional(Text, "content_hash"),
        *_required(Boolean, "external", "cases_touched", "is_default"),
        *_optional(Text, "baseline_run_id"),
        *_required(Text, "last_modified_source"),
        *_required(Double, "created_at", "updated_at"),
        *_optional(Text, "description"),
        *_required(Text, "ensured_graders", "definition"),
    )
    op.create_index("suites_by_name", "suites", ["account", "name_key"], unique=True)
    op.create_table(
        "tallies",
        _owner("suite_run_id", "suite_runs.id", primary_key=True),
        *_required(Text, "cases"),
    )
    op.create_table(
        "target_versions",
        Column("id", Text, primary_key=True),
        _owner("target_id", "targets.id"),
        *_required(Text, "content_hash", "provenance", "definition"),
    )
    op.create_index(
        "target_versions_by_hash", "target_versions", ["target_id", "content_hash"], unique=True
    )
    op.create_table(
        "archived_cases",
        Column("id", Text, primary_key=True),
        _owner("suite_id", "suites.id"),
        *_required(Integer, "position"),
        *_required(Text, "name"),
        *_required(Boolean, "enabled", "inherits"),
        *_required(Text, "origin"),
        *_required(Double, "created_at", "updated_at", "archived_at"),
        *_optional(Text, "notes"),
        *_required(Text, "definition"),
    )
    op.create_index("archived_cases_by_suite", "archived_cases", ["suite_id"])
    op.create_table(
        "cases",
        Column("id", Text, primary_key=True),
        _owner("suite_id", "suites.id"),
        *_required(Integer, "position"),
        *_required(Text, "name_key", "name"),
        *_optional(Text, "ensured_hash"),
        *_required(Boolean, "enabled", "inherits"),
        *_required(Text, "origin"),
        *_required(Double, "created_at", "updated_at"),
        *_optional(Text, "notes"),
        *_required(Text, "definition"),
    )
    op.create_index("cases_by_name", "cases", ["suite_id", "name_key"], unique=True)
    op.create_table(
        "chunks",
        _owner("suite_run_id", "batches.suite_run_id", primary_key=True),
        Column("position", Integer, primary_key=True),
        *_required(Text, "cases"),
    )
    op.create_table(
        "displaced_cases",
        _owner("suite_id", "suites.id", primary_key=True),
        Column("position", Integer, primary_key=True),
        *_required(Text, "ensured_hash", "name"),
    )
    op.create_table(
        "matrix_cursors",
        _owner("suite_id", "suites.id", primary_key=True),
        *_required(Integer, "position"),
    )
    op.create_table(
        "outcomes",
        _owner("run_id", "runs.id", primary_key=True),
        Column("grader_index", Integer, primary_key=True),
        *_required(Text, "detail"),
    )
    op.create_table(
        "proposals",
        Column("id", Text, primary_key=True),
        _owner("suite_id", "suites.id"),
        *_required(Integer, "position"),
        *_required(Text, "input_key", "status", "source"),
        *_optional(Text, "accepted_case_id"),
        *_required(Double, "created_at"),
        *_optional(Double, "resolved_at"),
        *_optional(Text, "resolved_by"),
        *_required(Text, "rationale", "source_refs", "graders", "proposed_case"),
    )
    op.create_index("proposals_by_input", "proposals", ["suite_id", "input_key"], unique=True)
    op.create_table(
        "reviews",
        _owner("run_id", "runs.id", primary_key=True),
        Column("grader_index", Integer, primary_key=True),
        *_required(Text, "account", "suite_id", "verdict"),
    )
    op.create_index("reviews_by_suite", "reviews", ["suite_id"])
    op.create_table(
        "scores",
        Column("id", Text, primary_key=True),
        *_required(Text, "account"),
        _owner("run_id", "runs.id"),
        *_required(Text, "name", "name_key", "data_type"),
        *_optional(Double, "value"),
        *_required(Text, "source"),
        *_optional(Text, "scorer", "step", "once_key"),
        *_required(Double, "created_at"),
        *_optional(Text, "string_value", "comment"),
    )
    op.create_index("scores_by_name", "scores", ["account", "name_key", "value"])
    op.create_index("scores_by_run", "scores", ["run_id", "name_key", "value"])
    op.create_index("scores_once", "scores", ["once_key"], unique=True)
    op.create_table(
        "steps",
        _owner("run_id", "runs.id", primary_key=True),
        Column("position", Integer, primary_key=True),
        *_required(Boolean, "is_tool_call"),
        *_required(Text, "name", "detail"),
    )
