"""Adds what results, added cases and jobs are checked against, metrics, sessions and traces."""

import json
from collections import defaultdict
from typing import Any

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Integer,
    Text,
    false,
    text,
)

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("selections", Column("graders", Text, nullable=False, server_default="[]"))
    op.add_column("suites", Column("parameters", Text))
    op.add_column("archived_cases", Column("taken_over", Text))
    op.create_table(
        "worker_code",
        Column("id", Text, primary_key=True),
        Column("signature", Text, nullable=False),
        Column("apps_key", Text, nullable=False),
        Column("subscribers", Text, nullable=False),
    )
    op.create_table(
        "dashboard_sessions",
        Column("digest", Text, primary_key=True),
        Column("key_id", Text, ForeignKey("api_keys.id", ondelete="CASCADE"), nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.add_column("suite_runs", Column("simulator_cost_usd", Double))
    for name in ("cost_is_partial", "judge_cost_is_partial", "simulator_cost_is_partial"):
        op.add_column("suite_runs", Column(name, Boolean, nullable=False, server_default=false()))
    for name in ("undecided_cases", "passed_runs", "missed_runs"):
        op.add_column("suite_runs", Column(name, Integer, nullable=False, server_default="0"))
    provenance = ("label", "commit", "branch", "model", "invocation", "regrade_of", "shard")
    for name in ("why_verdicts", "variant", *provenance):
        op.add_column("suite_runs", Column(name, Text))
    op.add_column("tallies", Column("reasons", Text, nullable=False, server_default="[]"))
    for table, name, empty in (
        ("suite_runs", "blocking_thresholds", "[]"),
        ("selections", "criteria", "{}"),
        ("tallies", "measures", "{}"),
        ("tallies", "figures", "[]"),
        ("tallies", "charts", "{}"),
    ):
        op.add_column(table, Column(name, Text, nullable=False, server_default=empty))
    _create_trace_tables()
    _extend_runs()
    connection = op.get_bind()
    for (suite_run_id,) in connection.execute(text("SELECT suite_run_id FROM tallies")).all():
        _fill(connection, suite_run_id)


def _extend_runs() -> None:
    op.add_column("scores", Column("key_id", Text))
    op.add_column("runs", Column("verdict", Text))
    op.add_column("runs", Column("scored_run_id", Text))
    op.create_index("runs_by_verdict", "runs", ["account", "verdict", "started_at", "id"])
    scores = text("scored_run_id IS NOT NULL")
    op.create_index(
        "runs_by_scored", "runs", ["scored_run_id"], sqlite_where=scores, postgresql_where=scores
    )


def _create_trace_tables() -> None:
    op.create_table(
        "traces",
        Column("key", Text, primary_key=True),
        Column("account", Text, nullable=False),
        Column("trace_id", Text, nullable=False),
        Column("run_id", Text, ForeignKey("runs.id", ondelete="CASCADE")),
        Column("has_root", Boolean, nullable=False),
        Column("spans_read", Integer, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("waiting_size", BigInteger, nullable=False),
        Column("due_at", Double),
        Column("expires_at", Double),
        Column("digest", Text),
        Column("scored_digest", Text),
        Column("problem", Text),
        Column("span_ids", Text, nullable=False),
    )
    op.create_index("traces_by_run", "traces", ["run_id"])
    op.create_index("traces_by_due", "traces", ["due_at"])
    op.create_index("traces_by_expiry", "traces", ["expires_at"])
    op.create_index("traces_waiting", "traces", ["account", "waiting_size"])
    op.create_table(
        "span_batches",
        Column("trace_key", Text, ForeignKey("traces.key", ondelete="CASCADE"), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("spans", Text, nullable=False),
    )


def _fill(connection: Connection, suite_run_id: str) -> None:
    """Fill a closed suite run's new columns, by the rules of the release that decided it.

    They are written out here so that no later change to the gate alters what it shows.
    """

    def run(statement: str, **values: object) -> Any:
        return connection.execute(text(statement), {"id": suite_run_id, **values})

    strict, required, repeats, stored = run(
        "SELECT strict, require_verdicts, repeats, cases FROM suite_runs "
        "JOIN tallies ON suite_run_id = id WHERE id = :id"
    ).one()
    outcomes, by_case = defaultdict(list), defaultdict(list)
    for run_id, detail in run(
        "SELECT run_id, outcomes.detail FROM outcomes JOIN runs ON run_id = id "
        "WHERE suite_run_id = :id ORDER BY grader_index"
    ):
        outcomes[run_id].append(json.loads(detail))
    for run_id, row in run("SELECT id, summary FROM runs WHERE suite_run_id = :id ORDER BY repeat"):
        summary = json.loads(row) | {"id": run_id}
        by_case[summary["case"]].append(_graded(summary, outcomes[run_id], strict, required))
    tally, reasons = json.loads(stored), []
    for position, (name, status) in enumerate(zip(tally["names"], tally["statuses"], strict=True)):
        attempts = by_case[name]
        statuses = [attempt["status"] for attempt in attempts]
        alike = [at for at, each in enumerate(statuses) if each == status]
        # A pass is explained by the run with the most to warn of, and any other by the first.
        shown = max(alike, key=lambda at: status == "passed" and attempts[at]["rank"], default=None)
        faults, warnings = ([], []) if shown is None else attempts[shown]["indexes"]
        if warnings or statuses != ["passed"] * repeats:
            unjudged = sum(each["status"] == "passed" and each["rank"][0] for each in attempts)
            reasons.append([position, statuses, shown, faults, warnings, unjudged, None])
    run(
        "UPDATE tallies SET reasons = :reasons WHERE suite_run_id = :id",
        reasons=json.dumps(reasons),
    )
    every = [attempt for attempts in by_case.values() for attempt in attempts]
    if every:
        connection.execute(text("UPDATE runs SET verdict = :status WHERE id = :id"), every)
    run(
        "UPDATE suite_runs SET cost_is_partial = :own, judge_cost_is_partial = :judge, "
        "undecided_cases = :undecided, passed_runs = :passed, missed_runs = :missed "
        "WHERE id = :id",
        undecided=tally["statuses"].count("undecided"),
        passed=sum(tally["passes"]),
        missed=sum(tally["failures"]),
        own=any(each["model"] is not None and each["costUsd"] is None for each in every),
        judge=any(each["judgeTokens"] and each["judgeCostUsd"] is None for each in every),
    )


def _graded(
    summary: dict[str, Any], outcomes: list[dict[str, Any]], strict: bool, required: bool
) -> dict[str, Any]:
    """Add to a run's summary its status, its faults and warnings, and its rank among passes."""
    faults: list[int] = []
    warnings: list[int] = []
    missed = unjudged = False
    for outcome in outcomes:
        gates, passed = strict or outcome["severity"] == "gate", outcome["passed"]
        abstained = outcome.get("verdict") == "insufficient_evidence" and not outcome["crashed"]
        if outcome["crashed"] or abstained or not passed:
            is_fault = gates and (not abstained or (required and not passed))
            (faults if is_fault else warnings).append(outcome["graderIndex"])
            missed |= bool(gates and not abstained and not outcome["crashed"])
            unjudged |= bool(gates and abstained and not passed)
    if summary["error"] is not None:
        status = "errored"
    elif not missed and (faults or summary["undecided"] is not None):
        status = "undecided"
    else:
        status = "failed" if missed or not outcomes else "passed"
    rank = unjudged, sum(outcome["crashed"] or not outcome["passed"] for outcome in outcomes)
    return summary | {"status": status, "indexes": (faults, warnings), "rank": rank}
