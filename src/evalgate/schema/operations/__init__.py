"""Every operation, by name. The server, the clients and the service all read this one table."""

from evalgate.schema.operations import (
    capture,
    coverage,
    datasets,
    durable,
    flow_runs,
    proposals,
    run_cases,
    runs,
    suites,
    trends,
)
from evalgate.schema.operations.base import Operation

OPERATIONS: dict[str, Operation] = suites.OPERATIONS | runs.OPERATIONS
OPERATIONS |= flow_runs.OPERATIONS | datasets.OPERATIONS | durable.OPERATIONS
OPERATIONS |= coverage.OPERATIONS
OPERATIONS |= capture.OPERATIONS
OPERATIONS |= proposals.OPERATIONS
OPERATIONS |= run_cases.OPERATIONS
OPERATIONS |= trends.OPERATIONS
