"""The operation that measures what a suite exercises."""

from evalgate.schema.operations.base import READ, Operation

OPERATIONS: dict[str, Operation] = {
    # Its handler asks for a write scope too, unless no model may be called.
    "get_coverage": Operation(
        "GET", "/v1/eval/suites/{id}/coverage", "coverage", "coverage.GetCoverage", READ
    ),
}
