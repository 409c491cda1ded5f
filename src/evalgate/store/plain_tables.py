"""Lists the tables that plain SQL reads or writes. A test holds each to its definition."""

from evalgate.store.sql import PlainTable

targets = PlainTable("targets", text="name")
target_versions = PlainTable("target_versions", json="provenance definition")
suites = PlainTable(
    "suites",
    text="name description",
    json="ensured_graders definition parameters",
    flags="external cases_touched is_default",
)
cases = PlainTable("cases", text="name notes", json="definition", flags="enabled inherits")
displaced_cases = PlainTable("displaced_cases", text="name")
archived_cases = PlainTable(
    "archived_cases", text="name notes", json="definition", flags="enabled inherits"
)

suite_runs = PlainTable(
    "suite_runs",
    text="name target_name file model_override problem why_verdicts "
    "label commit branch model invocation regrade_of variant",
    json="blocking_thresholds shard",
    flags="model_override_used strict require_verdicts "
    "cost_is_partial judge_cost_is_partial simulator_cost_is_partial",
)
selections = PlainTable("selections", json="notes cases graders criteria")
tallies = PlainTable("tallies", json="cases reasons measures figures charts")
batches = PlainTable("batches", json="setup")
chunks = PlainTable("chunks", json="cases")
slots = PlainTable("slots")

runs = PlainTable("runs", text="target_name app", json="origin summary detail", flags="shadow")
steps = PlainTable("steps", text="name", json="detail", flags="is_tool_call")
outcomes = PlainTable("outcomes", json="detail")
scores = PlainTable("scores", text="name scorer step string_value comment")

traces = PlainTable("traces", text="problem", json="span_ids", flags="has_root")
span_batches = PlainTable("span_batches")
