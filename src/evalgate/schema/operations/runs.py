"""Operations on suite runs and their scores."""

from evalgate.schema.operations.base import Operation

OPERATIONS: dict[str, Operation] = {}
