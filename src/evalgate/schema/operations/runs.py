"""Operations on suite runs and their scores."""

from evalgate.schema.operations.base import READ, RUN, Operation

_READ_SCORES = ("EVALS:READ", "EVALS:WRITE", "FLOWS:READ", "FLOWS:EXECUTE")
_ONE_RUN = "/v1/eval/runs/{runId}"

# Those that begin a run are safe to send twice only with an `idempotencyKey`.
OPERATIONS: dict[str, Operation] = {
    "run_eval": Operation("POST", "/v1/eval/run", "running", "runs.RunEval", RUN),
    "run_suite": Operation("POST", "/v1/eval/suites/{id}/run", "running", "runs.RunSuite", RUN),
    "start_run": Operation("POST", "/v1/eval/runs", "external_runs", "runs.StartRun", RUN),
    "add_results": Operation(
        "POST", f"{_ONE_RUN}/results", "external_runs", "results.AddResults", RUN, idempotent=True
    ),
    "finish_run": Operation(
        "POST", f"{_ONE_RUN}/finish", "external_runs", "runs.FinishRun", RUN, idempotent=True
    ),
    "history": Operation("GET", "/v1/eval/runs", "run_history", "runs.History", READ),
    "get_run": Operation("GET", _ONE_RUN, "run_history", "runs.GetRun", READ),
    "get_case_results": Operation(
        "GET", f"{_ONE_RUN}/results", "run_history", "runs.GetCaseResults", READ
    ),
    "get_scores": Operation("GET", f"{_ONE_RUN}/scores", "scores", "runs.OneRun", _READ_SCORES),
    "review_score": Operation(
        "POST", "/v1/eval/scores/{scoreId}/review", "scores", "runs.Review", RUN, idempotent=True
    ),
    "list_batches": Operation("GET", "/v1/eval/batches", "run_results", "runs.ListBatches", READ),
    "get_results": Operation("GET", "/v1/eval/{id}/results", "run_results", "runs.OneBatch", READ),
    "decompose_criteria": Operation(
        "POST", "/v1/eval/graders/decompose", "criteria", "runs.Decompose", RUN, idempotent=True
    ),
}
