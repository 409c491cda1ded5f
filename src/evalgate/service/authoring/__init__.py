"""Writing cases: capture, coverage, generation and review."""

from evalgate.service.operation import READ, RUN, WRITE, Operation

_SUITE = "/v1/eval/suites/{id}"

OPERATIONS = {
    "decompose_criteria": Operation(
        "POST", "/v1/eval/graders/decompose", "proposals", RUN, tag="criteria", idempotent=True
    ),
    "get_coverage": Operation("GET", _SUITE + "/coverage", "coverage", READ),
    "preview_capture": Operation(
        "GET", "/v1/eval/executions/{executionId}/capture-preview", "capture", READ
    ),
    "capture_case": Operation("POST", _SUITE + "/cases/from-execution", "capture", WRITE, 201),
    "draft_capture": Operation("POST", _SUITE + "/capture-draft", "capture", READ, idempotent=True),
    "get_case_guide": Operation("GET", _SUITE + "/case-guide", "guide", READ, tag="cases"),
    "try_case": Operation("POST", _SUITE + "/try-case", "trying", RUN, tag="cases"),
    "generate_cases": Operation(
        "POST", _SUITE + "/generate-cases", "proposals", WRITE, 201, tag="generating"
    ),
    "list_proposals": Operation("GET", _SUITE + "/proposals", "proposals", READ),
    "get_proposal": Operation("GET", _SUITE + "/proposals/{proposalId}", "proposals", READ),
    "accept_proposal": Operation(
        "POST", _SUITE + "/proposals/{proposalId}/accept", "proposals", WRITE
    ),
    "reject_proposal": Operation(
        "POST", _SUITE + "/proposals/{proposalId}/reject", "proposals", WRITE
    ),
}
