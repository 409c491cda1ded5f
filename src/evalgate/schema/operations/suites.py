"""Operations on suites, cases, flows and agents."""

from evalgate.schema.operations.base import Operation

OPERATIONS: dict[str, Operation] = {}
