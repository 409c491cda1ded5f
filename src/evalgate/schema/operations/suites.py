"""Operations on suites, cases, flows and agents."""

from evalgate.schema.operations.base import DEPLOY, READ, WRITE, Operation

_SUITES = "/v1/eval/suites"
_SUITE = f"{_SUITES}/{{id}}"
_CASE = f"{_SUITE}/cases/{{caseId}}"

OPERATIONS: dict[str, Operation] = {
    "ensure_suite": Operation(
        "POST", "/v1/eval/ensure", "converge", "suites.EnsureSuite", WRITE, idempotent=True
    ),
    "pull_suite": Operation("GET", "/v1/eval/pull", "suites", "suites.Pull", READ),
    "list_suites": Operation("GET", _SUITES, "suites", "suites.ListSuites", READ),
    "create_suite": Operation("POST", _SUITES, "suites", "suites.CreateSuite", WRITE, 201),
    "get_suite": Operation("GET", _SUITE, "suites", "suites.SuiteId", READ),
    "update_suite": Operation(
        "PATCH", _SUITE, "suites", "suites.UpdateSuite", WRITE, idempotent=True
    ),
    "delete_suite": Operation("DELETE", _SUITE, "suites", "suites.SuiteId", WRITE),
    "get_drift": Operation("GET", f"{_SUITE}/drift", "drift", "suites.SuiteId", READ),
    "list_cases": Operation("GET", f"{_SUITE}/cases", "cases", "suites.ListCases", READ),
    "get_case": Operation("GET", _CASE, "cases", "suites.CaseId", READ),
    "add_cases": Operation("POST", f"{_SUITE}/cases", "cases", "suites.AddCases", WRITE, 201),
    "update_case": Operation("PATCH", _CASE, "cases", "suites.UpdateCase", WRITE, idempotent=True),
    "delete_case": Operation("DELETE", _CASE, "cases", "suites.CaseId", WRITE),
    "list_archived": Operation("GET", f"{_SUITE}/archived", "archive", "suites.SuiteId", READ),
    "restore_cases": Operation(
        "POST", f"{_SUITE}/archived/restore", "archive", "suites.RestoreCases", WRITE
    ),
    "export_cases": Operation("GET", f"{_SUITE}/export", "export", "export.ExportCases", READ),
    "ensure_flow": Operation(
        "POST", "/v1/flows/ensure", "targets", "targets.EnsureFlow", DEPLOY, idempotent=True
    ),
    "ensure_agent": Operation(
        "POST", "/v1/agents/ensure", "targets", "targets.EnsureAgent", DEPLOY, idempotent=True
    ),
    "pull_flow": Operation("GET", "/v1/flows/pull", "targets", "suites.Pull", READ),
    "pull_agent": Operation("GET", "/v1/agents/pull", "targets", "suites.Pull", READ),
    "list_targets": Operation("GET", "/v1/targets", "targets", "targets.ListTargets", READ),
}
