"""The first tables."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, ForeignKey, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "api_keys",
        Column("id", Text, primary_key=True),
        Column("account", Text, nullable=False),
        Column("digest", Text, nullable=False),
        Column("ending", Text, nullable=False),
        Column("scopes", Text, nullable=False),
        Column("daily_limit", Integer),
        Column("created_at", Double, nullable=False),
        Column("revoked_at", Double),
    )
    op.create_index("api_keys_by_digest", "api_keys", ["digest"], unique=True)
    op.create_table(
        "datasets",
        Column("id", Text, primary_key=True),
        Column("account", Text, nullable=False),
        Column("name_key", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("item_count", Integer, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("description", Text),
    )
    op.create_index("datasets_by_name", "datasets", ["account", "name_key"], unique=True)
    op.create_table(
        "holds",
        Column("job_key", Text, primary_key=True),
        Column("until", Double, nullable=False),
    )
    op.create_table(
        "inventories",
        Column("account", Text, primary_key=True),
        Column("content_hash", Text, primary_key=True),
        Column("clauses", Text, nullable=False),
    )
    op.create_table(
        "outbox",
        Column("id", Text, primary_key=True),
        Column("account", Text, nullable=False),
        Column("run_id", Text, nullable=False),
        Column("depth", Integer, nullable=False),
        Column("kind", Text, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("due_at", Double),
        Column("problem", Text),
        Column("destination", Text, nullable=False),
        Column("data", Text, nullable=False),
    )
    op.create_index("outbox_by_run", "outbox", ["run_id"])
    op.create_index("outbox_by_time", "outbox", ["due_at"])
    op.create_table(
        "receipts",
        Column("key", Text, primary_key=True),
        Column("reply", Text, nullable=False),
    )
    op.create_table(
        "slots",
        Column("id", Text, primary_key=True),
        Column("key_id", Text, nullable=False),
        Column("day", Integer, nullable=False),
        Column("retries", Integer, nullable=False),
    )
    op.create_index("slots_by_key", "slots", ["key_id", "day"])
    op.create_table(
        "subscribers",
        Column("flow_key", Text, primary_key=True),
        Column("since", Double, nullable=False),
    )
    op.create_table(
        "suite_runs",
        Column("id", Text, primary_key=True),
        Column("account", Text, nullable=False),
        Column("suite_id", Text, nullable=False),
        Column("name_key", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("target_type", Text, nullable=False),
        Column("target_name", Text, nullable=False),
        Column("target_id", Text),
        Column("file", Text),
        Column("content_hash", Text),
        Column("mode", Text, nullable=False),
        Column("idempotency_key", Text),
        Column("model_override", Text),
        Column("model_override_used", Boolean, nullable=False),
        Column("strict", Boolean, nullable=False),
        Column("require_verdicts", Boolean, nullable=False),
        Column("min_score", Double, nullable=False),
        Column("repeats", Integer, nullable=False),
        Column("min_passes", Integer),
        Column("status", Text, nullable=False),
        Column("score", Double),
        Column("passed_cases", Integer),
        Column("total_cases", Integer, nullable=False),
        Column("started_at", Double, nullable=False),
        Column("finished_at", Double),
        Column("alive_at", Double, nullable=False),
        Column("problem", Text),
        Column("problem_code", Integer),
        Column("suite_cases", Integer),
        Column("cost_usd", Double),
        Column("judge_cost_usd", Double),
        Column("latency_ms", Double),
    )
    op.create_index("suite_runs_by_key", "suite_runs", ["account", "idempotency_key"], unique=True)
    op.create_index("suite_runs_by_name", "suite_runs", ["account", "name_key", "started_at"])
    op.create_index("suite_runs_by_status", "suite_runs", ["status"])
    op.create_index("suite_runs_by_suite", "suite_runs", ["suite_id", "started_at"])
    op.create_index("suite_runs_by_time", "suite_runs", ["account", "started_at"])
    op.create_table(
        "targets",
        Column("id", Text, primary_key=True),
        Column("account", Text, nullable=False),
        Column("type", Text, nullable=False),
        Column("name_key", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("content_hash", Text),
        Column("updated_at", Double, nullable=False),
    )
    op.create_index("targets_by_name", "targets", ["account", "type", "name_key"], unique=True)
    op.create_table(
        "workers",
        Column("id", Text, primary_key=True),
        Column("beats", Integer, nullable=False),
    )
    op.create_table(
        "batches",
        Column(
            "suite_run_id", Text, ForeignKey("suite_runs.id", ondelete="CASCADE"), primary_key=True
        ),
        Column("setup", Text, nullable=False),
    )
    op.create_table(
        "dataset_items",
        Column("id", Text, primary_key=True),
        Column("dataset_id", Text, ForeignKey("datasets.id", ondelete="CASCADE"), nullable=False),
        Column("position", Integer, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("content", Text, nullable=False),
    )
    op.create_index(
        "dataset_items_in_order", "dataset_items", ["dataset_id", "position"], unique=True
    )
    op.create_table(
        "eval_sets",
        Column("id", Text, primary_key=True),
        Column("account", Text, nullable=False),
        Column("dataset_id", Text, ForeignKey("datasets.id", ondelete="CASCADE"), nullable=False),
        Column("position", Integer, nullable=False),
        Column("workflow", Text, nullable=False),
        Column("app", Text, nullable=False),
        Column("label", Text),
        Column("run_count", Integer, nullable=False),
        Column("created_at", Double, nullable=False),
    )
    op.create_index("eval_sets_in_order", "eval_sets", ["dataset_id", "position"], unique=True)
    op.create_table(
        "runs",
        Column("id", Text, primary_key=True),
        Column("account", Text, nullable=False),
        Column("target_name", Text, nullable=False),
        Column("name_key", Text, nullable=False),
        Column("app", Text, nullable=False),
        Column("suite_run_id", Text, ForeignKey("suite_runs.id", ondelete="CASCADE")),
        Column("case_key", Text),
        Column("repeat", Integer, nullable=False),
        Column("status", Text, nullable=False),
        Column("trigger_kind", Text, nullable=False),
        Column("shadow", Boolean, nullable=False),
        Column("depth", Integer, nullable=False),
        Column("replay_of", Text),
        Column("eval_set_id", Text),
        Column("item_id", Text),
        Column("started_at", Double, nullable=False),
        Column("ended_at", Double),
        Column("job_key", Text),
        Column("attempt", Integer, nullable=False),
        Column("unannounced_since", Double),
        Column("origin", Text, nullable=False),
        Column("summary", Text, nullable=False),
        Column("detail", Text, nullable=False),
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
        Column(
            "suite_run_id", Text, ForeignKey("suite_runs.id", ondelete="CASCADE"), primary_key=True
        ),
        Column("notes", Text, nullable=False),
        Column("cases", Text, nullable=False),
    )
    op.create_table(
        "suites",
        Column("id", Text, primary_key=True),
        Column("account", Text, nullable=False),
        Column("name_key", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("target_id", Text, ForeignKey("targets.id"), nullable=False),
        Column("content_hash", Text),
        Column("external", Boolean, nullable=False),
        Column("cases_touched", Boolean, nullable=False),
        Column("is_default", Boolean, nullable=False),
        Column("baseline_run_id", Text),
        Column("last_modified_source", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("description", Text),
        Column("ensured_graders", Text, nullable=False),
        Column("definition", Text, nullable=False),
    )
    op.create_index("suites_by_name", "suites", ["account", "name_key"], unique=True)
    op.create_table(
        "tallies",
        Column(
            "suite_run_id", Text, ForeignKey("suite_runs.id", ondelete="CASCADE"), primary_key=True
        ),
        Column("cases", Text, nullable=False),
    )
    op.create_table(
        "target_versions",
        Column("id", Text, primary_key=True),
        Column("target_id", Text, ForeignKey("targets.id", ondelete="CASCADE"), nullable=False),
        Column("content_hash", Text, nullable=False),
        Column("provenance", Text, nullable=False),
        Column("definition", Text, nullable=False),
    )
    op.create_index(
        "target_versions_by_hash", "target_versions", ["target_id", "content_hash"], unique=True
    )
    op.create_table(
        "archived_cases",
        Column("id", Text, primary_key=True),
        Column("suite_id", Text, ForeignKey("suites.id", ondelete="CASCADE"), nullable=False),
        Column("position", Integer, nullable=False),
        Column("name", Text, nullable=False),
        Column("enabled", Boolean, nullable=False),
        Column("inherits", Boolean, nullable=False),
        Column("origin", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("archived_at", Double, nullable=False),
        Column("notes", Text),
        Column("definition", Text, nullable=False),
    )
    op.create_index("archived_cases_by_suite", "archived_cases", ["suite_id"])
    op.create_table(
        "cases",
        Column("id", Text, primary_key=True),
        Column("suite_id", Text, ForeignKey("suites.id", ondelete="CASCADE"), nullable=False),
        Column("position", Integer, nullable=False),
        Column("name_key", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("ensured_hash", Text),
        Column("enabled", Boolean, nullable=False),
        Column("inherits", Boolean, nullable=False),
        Column("origin", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("notes", Text),
        Column("definition", Text, nullable=False),
    )
    op.create_index("cases_by_name", "cases", ["suite_id", "name_key"], unique=True)
    op.create_table(
        "chunks",
        Column(
            "suite_run_id",
            Text,
            ForeignKey("batches.suite_run_id", ondelete="CASCADE"),
            primary_key=True,
        ),
        Column("position", Integer, primary_key=True),
        Column("cases", Text, nullable=False),
    )
    op.create_table(
        "displaced_cases",
        Column("suite_id", Text, ForeignKey("suites.id", ondelete="CASCADE"), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("ensured_hash", Text, nullable=False),
        Column("name", Text, nullable=False),
    )
    op.create_table(
        "matrix_cursors",
        Column("suite_id", Text, ForeignKey("suites.id", ondelete="CASCADE"), primary_key=True),
        Column("position", Integer, nullable=False),
    )
    op.create_table(
        "outcomes",
        Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        Column("grader_index", Integer, primary_key=True),
        Column("detail", Text, nullable=False),
    )
    op.create_table(
        "proposals",
        Column("id", Text, primary_key=True),
        Column("suite_id", Text, ForeignKey("suites.id", ondelete="CASCADE"), nullable=False),
        Column("position", Integer, nullable=False),
        Column("input_key", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("source", Text, nullable=False),
        Column("accepted_case_id", Text),
        Column("created_at", Double, nullable=False),
        Column("resolved_at", Double),
        Column("resolved_by", Text),
        Column("rationale", Text, nullable=False),
        Column("source_refs", Text, nullable=False),
        Column("graders", Text, nullable=False),
        Column("proposed_case", Text, nullable=False),
    )
    op.create_index("proposals_by_input", "proposals", ["suite_id", "input_key"], unique=True)
    op.create_table(
        "reviews",
        Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        Column("grader_index", Integer, primary_key=True),
        Column("account", Text, nullable=False),
        Column("suite_id", Text, nullable=False),
        Column("verdict", Text, nullable=False),
    )
    op.create_index("reviews_by_suite", "reviews", ["suite_id"])
    op.create_table(
        "scores",
        Column("id", Text, primary_key=True),
        Column("account", Text, nullable=False),
        Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
        Column("name", Text, nullable=False),
        Column("name_key", Text, nullable=False),
        Column("data_type", Text, nullable=False),
        Column("value", Double),
        Column("source", Text, nullable=False),
        Column("scorer", Text),
        Column("step", Text),
        Column("once_key", Text),
        Column("created_at", Double, nullable=False),
        Column("string_value", Text),
        Column("comment", Text),
    )
    op.create_index("scores_by_name", "scores", ["account", "name_key", "value"])
    op.create_index("scores_by_run", "scores", ["run_id", "name_key", "value"])
    op.create_index("scores_once", "scores", ["once_key"], unique=True)
    op.create_table(
        "steps",
        Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("is_tool_call", Boolean, nullable=False),
        Column("name", Text, nullable=False),
        Column("detail", Text, nullable=False),
    )
