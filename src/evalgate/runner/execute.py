"""Runs a target once, and says whose fault it was if that went wrong."""

import time

from evalgate.runner.deadline import Overdue, within
from evalgate.schema.errors import Unavailable
from evalgate.schema.jsonvalue import copy_json
from evalgate.schema.run import Run
from evalgate.schema.trace import MockServer, Trace, describe_exception, enter_trace
from evalgate.schema.tracebacks import user_traceback
from evalgate.targets.base import Target
from evalgate.targets.output import output_text
from evalgate.targets.runtime import Runtime, enter_runtime


async def execute(
    target: Target, run: Run, runtime: Runtime, mocks: MockServer | None = None
) -> None:
    """Fills in `run`, which arrives holding its input. Raises Aborted if no case can succeed."""
    trace = Trace(run, mocks)
    timeout = runtime.timeout

    async def work() -> tuple[object, str]:
        enter_trace(trace)
        enter_runtime(runtime)
        variables, messages = copy_json(run.variables), copy_json(run.messages)
        trace.start_clock()
        output = await target.execute(trace, variables, messages)
        return output, output_text(output)

    run.started_at = time.time()
    try:
        value, error = await within(timeout, work)
    finally:
        trace.close()
    if trace.aborted:
        raise trace.aborted
    for usage in run.usage:
        if (
            usage.cost_usd is None
            and usage.input_tokens is not None
            and usage.output_tokens is not None
        ):
            usage.cost_usd = runtime.models.prices.cost(
                usage.model, usage.input_tokens, usage.output_tokens
            )
    if error is None:
        run.output, run.text = value
    elif isinstance(error, Overdue) and (stalled := trace.waiting.outage(timeout)):
        run.undecided = f"unavailable: {stalled}, and the case ran out of its {timeout:g} s"
    elif isinstance(error, Overdue):
        run.error = f"timed out after {timeout:g} s; raise --timeout if it needs longer"
    elif outage := _outage(error):
        run.undecided = f"unavailable: {str(outage) or 'the target raised Unavailable'}"
    else:
        run.error = describe_exception(_sole(error))
        run.traceback = user_traceback(_sole(error))
    if trace.fault:
        run.error, run.undecided = trace.fault, None
    else:
        run.outage = trace.outage


def _sole(error: BaseException) -> BaseException:
    """A task group wraps what its tasks raised; the first that is no outage is the one to fix."""
    while isinstance(error, BaseExceptionGroup):
        error = next(inner for inner in error.exceptions if not _outage(inner))
    return error


def _outage(error: BaseException | None, depth: int = 20) -> Unavailable | None:
    if error is None or isinstance(error, Unavailable):
        return error
    if isinstance(error, BaseExceptionGroup):
        outages = [_outage(inner, depth - 1) for inner in error.exceptions]
        return outages[0] if all(outages) else None
    return _outage(error.__cause__, depth - 1) if depth > 0 else None
