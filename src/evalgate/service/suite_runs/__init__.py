"""Lists the operations that run, store, read and compare suite runs."""

from evalgate.service.operation import READ, READ_SCORES, RUN, Operation

_RUN = "/v1/eval/runs/{runId}"

# Those that begin a suite run are safe to send twice only with an `idempotencyKey`.
OPERATIONS = {
    "run_eval": Operation("POST", "/v1/eval/run", "running", RUN),
    "run_suite": Operation("POST", "/v1/eval/suites/{id}/run", "running", RUN),
    "rerun_cases": Operation("POST", "/v1/eval/reruns", "reruns", RUN, idempotent=True),
    "start_run": Operation("POST", "/v1/eval/runs", "external", RUN, tag="external_runs"),
    "add_results": Operation(
        "POST", _RUN + "/results", "external", RUN, tag="external_runs", idempotent=True
    ),
    "finish_run": Operation(
        "POST", _RUN + "/finish", "external", RUN, tag="external_runs", idempotent=True
    ),
    "history": Operation("GET", "/v1/eval/runs", "history", READ, tag="run_history"),
    "get_run": Operation("GET", _RUN, "history", READ, tag="run_history"),
    "get_case_results": Operation("GET", _RUN + "/results", "history", READ, tag="run_history"),
    "list_records": Operation("GET", _RUN + "/records", "records", READ, tag="run_records"),
    "get_last_runs": Operation("GET", "/v1/eval/last", "latest", READ, tag="last_runs"),
    "get_scores": Operation("GET", _RUN + "/scores", "reviews", READ_SCORES, tag="scores"),
    "review_score": Operation(
        "POST", "/v1/eval/scores/{scoreId}/review", "reviews", RUN, tag="scores", idempotent=True
    ),
    "export_reviews": Operation(
        "GET", "/v1/eval/suites/{id}/reviews", "labelled", READ_SCORES, tag="scores"
    ),
    "list_run_cases": Operation("GET", _RUN + "/cases", "history", READ, tag="run_cases"),
    "get_run_case": Operation("GET", _RUN + "/case", "history", READ, tag="run_cases"),
    "get_case_baseline": Operation(
        "GET", _RUN + "/case/baseline", "breakage", READ, tag="run_cases"
    ),
    "compare_variants": Operation("GET", _RUN + "/variants", "variants", READ, tag="run_changes"),
    "compare_suite_runs": Operation(
        "GET", _RUN + "/changes", "comparison", READ, tag="run_changes"
    ),
    "list_trends": Operation("GET", "/v1/eval/trends", "trends", READ),
    "get_trend": Operation("GET", "/v1/eval/suites/{id}/trend", "trends", READ),
    "get_case_grid": Operation("GET", "/v1/eval/suites/{id}/grid", "trends", READ, tag="case_grid"),
}
