"""Operations that show how suites have done over time, without loading their results."""

from evalgate.schema.operations.base import READ, Operation

_SUITE = "/v1/eval/suites/{id}"

OPERATIONS: dict[str, Operation] = {
    "get_suite_summary": Operation("GET", f"{_SUITE}/summary", "suites", "suites.SuiteId", READ),
    "list_trends": Operation("GET", "/v1/eval/trends", "trends", "suites.ListSuites", READ),
    "get_trend": Operation("GET", f"{_SUITE}/trend", "trends", "trends.PageOfSuite", READ),
    "get_case_grid": Operation("GET", f"{_SUITE}/grid", "case_grid", "trends.PageOfSuite", READ),
}
