"""Saved suites, their cases and their targets."""

from evalgate.service.operation import DEPLOY, READ, WRITE, Operation

_SUITE = "/v1/eval/suites/{id}"

OPERATIONS = {
    "ensure_suite": Operation(
        "POST", "/v1/eval/ensure", "ensure", WRITE, tag="converge", idempotent=True
    ),
    "pull_suite": Operation("GET", "/v1/eval/pull", "suites", READ),
    "list_suites": Operation("GET", "/v1/eval/suites", "suites", READ),
    "create_suite": Operation("POST", "/v1/eval/suites", "suites", WRITE, 201),
    "get_suite": Operation("GET", _SUITE, "suites", READ),
    "get_suite_summary": Operation("GET", _SUITE + "/summary", "suites", READ),
    "update_suite": Operation("PATCH", _SUITE, "suites", WRITE, idempotent=True),
    "delete_suite": Operation("DELETE", _SUITE, "suites", WRITE),
    "get_drift": Operation("GET", _SUITE + "/drift", "drift", READ),
    "list_cases": Operation("GET", _SUITE + "/cases", "cases", READ),
    "get_case": Operation("GET", _SUITE + "/cases/{caseId}", "cases", READ),
    "add_cases": Operation("POST", _SUITE + "/cases", "cases", WRITE, 201),
    "update_case": Operation("PATCH", _SUITE + "/cases/{caseId}", "cases", WRITE, idempotent=True),
    "delete_case": Operation("DELETE", _SUITE + "/cases/{caseId}", "cases", WRITE),
    "list_archived": Operation("GET", _SUITE + "/archived", "cases", READ, tag="archive"),
    "restore_cases": Operation("POST", _SUITE + "/archived/restore", "cases", WRITE, tag="archive"),
    "export_cases": Operation("GET", _SUITE + "/export", "cases", READ, tag="export"),
    "ensure_flow": Operation("POST", "/v1/flows/ensure", "targets", DEPLOY, idempotent=True),
    "ensure_agent": Operation("POST", "/v1/agents/ensure", "targets", DEPLOY, idempotent=True),
    "pull_flow": Operation("GET", "/v1/flows/pull", "targets", READ),
    "pull_agent": Operation("GET", "/v1/agents/pull", "targets", READ),
    "list_targets": Operation("GET", "/v1/targets", "snapshots", READ, tag="targets"),
}
