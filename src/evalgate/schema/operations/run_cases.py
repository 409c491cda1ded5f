"""Operations that read a suite run a page, or a case, at a time."""

from evalgate.schema.operations.base import READ, Operation

_ONE_RUN = "/v1/eval/runs/{runId}"

OPERATIONS: dict[str, Operation] = {
    "list_run_cases": Operation(
        "GET", f"{_ONE_RUN}/cases", "run_cases", "run_cases.ListRunCases", READ
    ),
    "get_run_case": Operation("GET", f"{_ONE_RUN}/case", "run_cases", "run_cases.GetRunCase", READ),
    "compare_suite_runs": Operation(
        "GET", f"{_ONE_RUN}/changes", "run_changes", "run_cases.CompareSuiteRuns", READ
    ),
}
