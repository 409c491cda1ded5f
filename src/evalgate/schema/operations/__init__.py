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

OPERATIONS: dict[str, Operation] = {
    **suites.OPERATIONS,
    **runs.OPERATIONS,
    **flow_runs.OPERATIONS,
    **datasets.OPERATIONS,
    **durable.OPERATIONS,
    **coverage.OPERATIONS,
    **capture.OPERATIONS,
    **proposals.OPERATIONS,
    **run_cases.OPERATIONS,
    **trends.OPERATIONS,
}
