"""Lists every operation by name, for the server, the clients and the dispatcher."""

from evalgate.service import authoring, datasets, runs, suite_runs, suites, traces, vendors
from evalgate.service.operation import Operation

OPERATIONS: dict[str, Operation] = {
    name: operation._replace(
        module=f"{subject.__name__}.{operation.module}", tag=operation.tag or operation.module
    )
    for subject in (authoring, datasets, runs, suite_runs, suites, traces, vendors)
    for name, operation in subject.OPERATIONS.items()
}

# The operations that can call a model, and so keep to --replay and --max-cost or are refused.
RUN_A_SUITE = ("run_eval", "run_suite", "rerun_cases", "try_case")
START_FLOWS = ("trigger_workflow", "send_event", "fork_run", "run_dataset_eval")
_ASK_A_MODEL = ("decompose_criteria", "generate_cases", "get_coverage")


def asks_a_model(name: str, cached: object) -> bool:
    """Whether the operation's handler itself may call a model, given its request's `cached`."""
    return name in _ASK_A_MODEL and not cached
