"""Runs of a target: starting, executing, reading, scoring and forking them."""

from evalgate.service.operation import EXECUTE, READ, WRITE, Operation

# A trigger or an event is safe to send twice only with a `dedupeId`.
OPERATIONS = {
    "list_runs": Operation(
        "GET", "/v1/runs", "listing", READ, tag="flow_runs", array=True, page_key="runs"
    ),
    "get_flow_run": Operation("GET", "/v1/runs/{id}", "listing", READ, tag="flow_runs"),
    "list_steps": Operation(
        "GET", "/v1/runs/{id}/steps", "listing", READ, tag="flow_runs", array=True
    ),
    "get_journal": Operation("GET", "/v1/runs/{id}/journal", "listing", READ, tag="flow_runs"),
    "list_scores": Operation(
        "GET", "/v1/runs/{id}/scores", "scores", READ, tag="run_scores", array=True
    ),
    "score_run": Operation("POST", "/v1/runs/{id}/scores", "scores", WRITE, 201, tag="run_scores"),
    "delete_score": Operation(
        "DELETE", "/v1/runs/{id}/scores/{scoreId}", "scores", WRITE, tag="run_scores"
    ),
    "compare_runs": Operation(
        "GET", "/v1/runs/{id}/compare", "comparison", READ, tag="run_comparison"
    ),
    "trigger_workflow": Operation(
        "POST", "/v1/workflows/{app}/{name}/trigger", "triggering", EXECUTE, 202
    ),
    "send_event": Operation("POST", "/v1/events", "triggering", EXECUTE, 202),
    "cancel_run": Operation(
        "POST", "/v1/runs/{id}/cancel", "triggering", EXECUTE, tag="cancelling", idempotent=True
    ),
    "fork_run": Operation("POST", "/v1/runs/{id}/fork", "forks", EXECUTE, 201, tag="forking"),
    "get_fork_options": Operation("GET", "/v1/runs/{id}/fork", "forks", READ, tag="forking"),
}
