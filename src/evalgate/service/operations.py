"""Lists every operation by name, for the server, the clients and the dispatcher."""

from evalgate.service import authoring, datasets, runs, suite_runs, suites, vendors
from evalgate.service.operation import Operation

OPERATIONS: dict[str, Operation] = {
    name: operation._replace(
        module=f"{subject.__name__}.{operation.module}", tag=operation.tag or operation.module
    )
    for subject in (authoring, datasets, runs, suite_runs, suites, vendors)
    for name, operation in subject.OPERATIONS.items()
}
