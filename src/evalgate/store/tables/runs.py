"""Suite runs, the runs of targets, and what those leave behind."""

from sqlalchemy import Boolean, Column, Double, Index, Integer, Text, false, text

from evalgate.store.columns import ExactText, JsonText
from evalgate.store.tables.base import owner, table

suite_runs = table(
    "suite_runs",
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    # No foreign key, and its own copy of the name and target: it outlives its suite.
    Column("suite_id", Text, nullable=False),
    Column("name_key", Text, nullable=False),
    Column("name", ExactText, nullable=False),
    Column("target_type", Text, nullable=False),
    Column("target_name", ExactText, nullable=False),
    Column("target_id", Text),
    Column("file", ExactText),
    Column("content_hash", Text),
    # "sync" or "batch" when the service runs it, and "external" when its results are sent in.
    Column("mode", Text, nullable=False),
    Column("idempotency_key", Text),
    Column("model_override", ExactText),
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
    # When the process that runs it last showed that it lives.
    Column("alive_at", Double, nullable=False),
    # Why it was cut short, and the exit code for that.
    Column("problem", ExactText),
    Column("problem_code", Integer),
    # How many enabled cases its suite had. A suite run of fewer was filtered.
    Column("suite_cases", Integer),
    # Written when it closes: the totals of the known costs, and the mean time of an attempt.
    Column("cost_usd", Double),
    Column("judge_cost_usd", Double),
    Column("simulator_cost_usd", Double),
    Column("latency_ms", Double),
    # Also written then: the cases left undecided, and the planned runs that passed and missed.
    Column("undecided_cases", Integer, nullable=False, server_default="0"),
    Column("passed_runs", Integer, nullable=False, server_default="0"),
    Column("missed_runs", Integer, nullable=False, server_default="0"),
    # Whether each total leaves out a call whose price is unknown.
    Column("cost_is_partial", Boolean, nullable=False, server_default=false()),
    Column("judge_cost_is_partial", Boolean, nullable=False, server_default=false()),
    Column("simulator_cost_is_partial", Boolean, nullable=False, server_default=false()),
    # Why it was decided as if verdicts were required, when they were not asked for.
    Column("why_verdicts", ExactText),
    # The thresholds that kept it from passing, so that a list can say why.
    Column("blocking_thresholds", JsonText, nullable=False, server_default="[]"),
    # What it was named, and the code and the model that it ran on.
    Column("label", ExactText),
    Column("commit", ExactText),
    Column("branch", ExactText),
    Column("model", ExactText),
    # An id that the suite runs of one command share, and the suite run that this one regrades.
    Column("invocation", ExactText),
    Column("regrade_of", ExactText),
    # Null for a suite with no variants, on at most one --model.
    Column("variant", ExactText),
    # Null unless it is one shard of a run.
    Column("shard", JsonText),
    Index("suite_runs_by_time", "account", "started_at"),
    Index("suite_runs_by_name", "account", "name_key", "started_at"),
    Index("suite_runs_by_suite", "suite_id", "started_at"),
    Index("suite_runs_by_status", "status"),
    Index("suite_runs_by_key", "account", "idempotency_key", unique=True),
)

# The cases that a suite run set out to check, in order. Apart, so that closing it does not
# rewrite them.
selections = table(
    "selections",
    owner("suite_run_id", "suite_runs.id", primary_key=True),
    # Its drift and warnings.
    Column("notes", JsonText, nullable=False),
    Column("cases", JsonText, nullable=False),
    # What an external run's results must hold: each {"graders", "cases"}, the cases by name.
    # Cases with a label also share an "expectedLabel".
    Column("graders", JsonText, nullable=False, server_default="[]"),
    # Its thresholds and its metrics' ranges, as they were at the start.
    Column("criteria", JsonText, nullable=False, server_default="{}"),
)

# How each case of a suite run was decided at its close. Pages and replies read this.
tallies = table(
    "tallies",
    owner("suite_run_id", "suite_runs.id", primary_key=True),
    # Lists of one length: names, fingerprints, statuses, passes and failures.
    Column("cases", JsonText, nullable=False),
    # For each case that is no plain pass: its position, and then the fields of `Reasons`.
    Column("reasons", JsonText, nullable=False, server_default="[]"),
    # Its metrics, thresholds and confusion matrix, as a JSON report has them.
    Column("measures", JsonText, nullable=False, server_default="{}"),
    # The little of those that a trend plots, since it reads many suite runs.
    Column("figures", JsonText, nullable=False, server_default="[]"),
    # For its own pages: each case's values and labels, and under "variant" its row among variants.
    Column("charts", JsonText, nullable=False, server_default="{}"),
)

# What a queued suite run needs besides its cases, as it was at the start. Deleted at the close.
batches = table(
    "batches",
    owner("suite_run_id", "suite_runs.id", primary_key=True),
    Column("setup", JsonText, nullable=False),
)

# The cases that a queued suite run has yet to run.
chunks = table(
    "chunks",
    owner("suite_run_id", "batches.suite_run_id", primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("cases", JsonText, nullable=False),
)

# Any execution of a target. The suite run and case are null for one that no suite asked for.
runs = table(
    "runs",
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("target_name", ExactText, nullable=False),
    Column("name_key", Text, nullable=False),
    Column("app", ExactText, nullable=False),
    owner("suite_run_id", "suite_runs.id", nullable=True),
    Column("case_key", Text),
    Column("repeat", Integer, nullable=False),
    # queued, running, succeeded, failed or cancelled.
    Column("status", Text, nullable=False),
    Column("trigger_kind", Text, nullable=False),
    Column("shadow", Boolean, nullable=False),
    # How many runs led to this one, each by an event.
    Column("depth", Integer, nullable=False),
    Column("replay_of", Text),
    Column("eval_set_id", Text),
    Column("item_id", Text),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double),
    # The job that executes this run, until it ends.
    Column("job_key", Text),
    # How often a job has taken it up. Only the latest to do so may write to it.
    Column("attempt", Integer, nullable=False, default=1),
    # The run's finished event: when it was closed, until its subscribers have been started.
    Column("unannounced_since", Double),
    # Any of eventName, eventId and fork.
    Column("origin", JsonText, nullable=False),
    # The little that verdicts and reports read, and then the rest: input, whole output, usage.
    Column("summary", JsonText, nullable=False),
    Column("detail", JsonText, nullable=False),
    # How this run of a case was graded: passed, failed, errored or undecided.
    Column("verdict", Text),
    # Of a deferred scorer's run: the run whose end started it.
    Column("scored_run_id", Text),
    Index("runs_by_verdict", "account", "verdict", "started_at", "id"),
    # It is partial on PostgreSQL too. Saying so here would import that dialect into every run.
    Index("runs_by_scored", "scored_run_id", sqlite_where=text("scored_run_id IS NOT NULL")),
    Index("runs_by_case", "suite_run_id", "case_key", "repeat", unique=True),
    Index("runs_by_time", "account", "started_at", "id"),
    Index("runs_by_name", "account", "name_key", "started_at"),
    Index("runs_by_status", "status", "account", "started_at"),
    Index("runs_by_base", "replay_of", "account", "started_at", "id"),
    Index("runs_by_eval_set", "eval_set_id"),
    Index("runs_by_job", "job_key"),
    Index("runs_by_announcement", "unannounced_since"),
)

# A run's journal: its steps and tool calls together, in the order they started.
steps = table(
    "steps",
    owner("run_id", "runs.id", primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("is_tool_call", Boolean, nullable=False),
    Column("name", ExactText, nullable=False),
    Column("detail", JsonText, nullable=False),
)

scores = table(
    "scores",
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    owner("run_id", "runs.id"),
    Column("name", ExactText, nullable=False),
    Column("name_key", Text, nullable=False),
    Column("data_type", Text, nullable=False),
    Column("value", Double),
    Column("source", Text, nullable=False),
    # The flow that wrote it, when that is not the scored run itself.
    Column("scorer", ExactText),
    Column("step", ExactText),
    # What makes a flow's score be written once. An annotation has none.
    Column("once_key", Text),
    Column("created_at", Double, nullable=False),
    Column("string_value", ExactText),
    Column("comment", ExactText),
    # The API key that gave an annotation. Without a server there is none.
    Column("key_id", Text),
    Index("scores_by_run", "run_id", "name_key", "value"),
    Index("scores_by_name", "account", "name_key", "value"),
    Index("scores_once", "once_key", unique=True),
)

# Side effects still to be delivered. The id is the delivery id.
outbox = table(
    "outbox",
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("depth", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    # Null once it has been given up on, and then `problem` says why.
    Column("due_at", Double),
    Column("problem", ExactText),
    Column("destination", ExactText, nullable=False),
    Column("data", JsonText, nullable=False),
    Index("outbox_by_time", "due_at"),
    Index("outbox_by_run", "run_id"),
)

# Jobs that a process with no durable queue is doing itself, which workers leave alone meanwhile.
holds = table(
    "holds",
    Column("job_key", Text, primary_key=True),
    Column("until", Double, nullable=False),
)

# The flows that subscribe to finished runs. None hears of a run that ended before it was added.
subscribers = table(
    "subscribers",
    Column("flow_key", Text, primary_key=True),
    Column("since", Double, nullable=False),
)

# The reply to a trigger or an event that was sent with a key against duplicates.
receipts = table(
    "receipts",
    Column("key", Text, primary_key=True),
    Column("reply", JsonText, nullable=False),
)

# The run's id and the grader's index identify an outcome for good.
outcomes = table(
    "outcomes",
    owner("run_id", "runs.id", primary_key=True),
    Column("grader_index", Integer, primary_key=True),
    Column("detail", JsonText, nullable=False),
)

# Whether a person agreed with a judge's outcome.
reviews = table(
    "reviews",
    owner("run_id", "runs.id", primary_key=True),
    Column("grader_index", Integer, primary_key=True),
    Column("account", Text, nullable=False),
    Column("suite_id", Text, nullable=False),
    Column("verdict", Text, nullable=False),
    Index("reviews_by_suite", "suite_id"),
)

# One for each run that counts against a key's daily limit.
slots = table(
    "slots",
    Column("id", Text, primary_key=True),
    Column("key_id", Text, nullable=False),
    # Days since the epoch, in UTC.
    Column("day", Integer, nullable=False),
    Column("retries", Integer, nullable=False),
    Index("slots_by_key", "key_id", "day"),
)
