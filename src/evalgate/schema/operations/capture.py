"""Operations that turn a stored run into a case."""

from evalgate.schema.operations.base import READ, WRITE, Operation

OPERATIONS: dict[str, Operation] = {
    "preview_capture": Operation(
        "GET",
        "/v1/eval/executions/{executionId}/capture-preview",
        "capture",
        "capture.Preview",
        READ,
    ),
    "capture_case": Operation(
        "POST",
        "/v1/eval/suites/{id}/cases/from-execution",
        "capture",
        "capture.Capture",
        WRITE,
        201,
    ),
}
