"""Operations that read, score and compare the runs of targets."""

from evalgate.schema.operations.base import READ, WRITE, Operation

_RUN = "/v1/runs/{id}"

OPERATIONS: dict[str, Operation] = {
    # Replies {"runs": [...], "nextCursor": text or null}.
    "list_runs": Operation(
        "GET", "/v1/runs", "flow_runs", "flow_runs.ListRuns", READ, array=True, page_key="runs"
    ),
    "get_flow_run": Operation("GET", _RUN, "flow_runs", "flow_runs.OneRun", READ),
    "list_steps": Operation(
        "GET", f"{_RUN}/steps", "flow_runs", "flow_runs.OneRun", READ, array=True
    ),
    # Replies {"steps", "toolCalls", "expected"}, as a result record holds them.
    "get_journal": Operation("GET", f"{_RUN}/journal", "flow_runs", "flow_runs.OneRun", READ),
    "list_scores": Operation(
        "GET", f"{_RUN}/scores", "run_scores", "flow_runs.OneRun", READ, array=True
    ),
    "score_run": Operation(
        "POST", f"{_RUN}/scores", "run_scores", "flow_runs.ScoreRun", WRITE, 201
    ),
    # Replies {"base": run, "candidate": run, "steps": [{name, change, base, candidate}],
    # "scores": [{name, base, candidate, delta}]}. The run in the path is the base.
    "compare_runs": Operation(
        "GET", f"{_RUN}/compare", "run_comparison", "flow_runs.CompareRuns", READ
    ),
}
