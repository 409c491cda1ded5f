"""Runs a target once, and says whose fault it was if that went wrong."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from evalgate.llm.meter import current_meter
from evalgate.llm.observing.blame import provider_fault
from evalgate.llm.observing.setting import Setting, current_setting, enter_setting
from evalgate.runner.deadline import Deadline, Overdue
from evalgate.runner.guards import guard_exec
from evalgate.runner.leftovers import stop, stop_with_fixture
from evalgate.schema.errors import Aborted, Unavailable
from evalgate.schema.jsonvalue import JsonObject, copy_json
from evalgate.schema.run import Run
from evalgate.schema.tracebacks import user_traceback
from evalgate.targets.base import Runtime, Target, enter_runtime
from evalgate.targets.journal import Journal, enter_journal
from evalgate.targets.output import is_pending, reply_of, resolve
from evalgate.targets.tools.checkpoint import Checkpoint
from evalgate.targets.tools.mocks import guard_replay
from evalgate.targets.tools.tool import is_tool_name
from evalgate.tracing.background.replays import replays
from evalgate.tracing.debugging import post_mortem
from evalgate.tracing.scope import Scope
from evalgate.tracing.trace import MockServer, Trace, Watcher, describe_exception, enter_trace
from evalgate.tracing.waits import Contention
from evalgate.tracing.workers import Ending

if TYPE_CHECKING:
    from evalgate.runner.conversation import Conversation

# How long calls made beside the next step, on other threads, get to show themselves.
_PARALLEL_CALLS_SECONDS = 0.05


async def execute(
    target: Target,
    run: Run,
    runtime: Runtime,
    mocks: MockServer | None = None,
    journal: Journal | None = None,
    watch: Watcher | None = None,
    conversation: "Conversation | None" = None,
    contention: Contention | None = None,
) -> None:
    """Run a target on the input in `run`, and fill that in. Aborted means no case can succeed."""
    journal = journal or Journal(
        run.id, target.name, run.variables, run.expected, is_eval=bool(run.case_name)
    )
    run.id, run.app = journal.run_id, target.app
    trace, scope = Trace(run, mocks), Scope(contention)
    checkpoint = trace.checkpoint = mocks if isinstance(mocks, Checkpoint) else None
    timeout = runtime.timeout
    guard_exec()
    if watch is None and mocks is None:
        replays.live_run_began()
    setting, prices = current_setting(), runtime.models.prices
    if setting.prices is not prices or setting.is_mockable is not is_tool_name:
        enter_setting(Setting(prices, is_tool_name))

    def enter() -> None:
        enter_trace(trace)
        if watch:
            watch.enter(trace, scope)
        enter_runtime(runtime)
        enter_journal(journal)

    def work(pending: object = None) -> Awaitable[object]:
        """Start the target in its task, or go on with what its call on a thread returned."""
        trace.task = scope.main
        enter()
        running: Awaitable[object]
        if pending is not None:
            guard_replay(trace)
            running = resolve(trace, pending)
        elif conversation:
            running = conversation.take_turn(target, trace)
        else:
            variables, messages = _own_input(journal, run)
            if checkpoint:
                messages = checkpoint.opening(trace, variables, messages)
            trace.start_clock()
            running = target.execute(trace, variables, messages)
        if contention and pending is None:
            contention.begin()
        return contention.on_loop(running) if contention else running

    run.started_at = time.time()
    meter, deadline = current_meter(), Deadline(timeout)
    try:
        if conversation:
            value, error = await conversation.play(trace, work, scope, watch)
        elif checkpoint or not (blocking := target.execute_blocking):
            value, error = await deadline.in_task(scope, work, partial(reply_of, trace))
        else:
            call = partial(_call_blocking, blocking, trace, *_own_input(journal, run))
            if contention:
                contention.begin()
                call = partial(contention.on_thread, call)
            value, error = await deadline.on_thread(scope, enter, call)
            if error is None and value[1] is None:  # As from `lambda: fetch(url)`.
                rest = partial(work, value[0])
                value, error = await deadline.in_task(scope, rest, partial(reply_of, trace))
            elif contention:
                contention.end()
        if isinstance(error, Overdue) and not conversation:
            trace.waiting.note_timeout(timeout)  # While what it waited for can still be seen.
            await stop(scope)
        scope.main = None  # Its context holds the scope, a cycle that is slow to collect.
        if trace.aborted or isinstance(error, Aborted) or (meter and meter.denials):
            await stop(scope)
        if watch and watch.handed and not isinstance(error, Overdue):
            await watch.settle()
        if checkpoint and checkpoint.stopped_in_a_tool:
            await asyncio.sleep(_PARALLEL_CALLS_SECONDS)
    except (asyncio.CancelledError, Aborted):
        await stop(scope)
        raise
    finally:
        deadline.close()
        stop_with_fixture(scope)
        if watch:
            watch.close()
        trace.close()
    if trace.aborted:
        raise trace.aborted
    _fill_in(trace, (value, error), runtime, conversation)


def _fill_in(
    trace: Trace, ending: Ending, runtime: Runtime, conversation: "Conversation | None"
) -> None:
    """Give a closed trace's run its output or its fault, its prices and its transcript."""
    run, mocks, (value, error) = trace.run, trace.mocks, ending
    if run.usage:
        price_usage(run, runtime)
    if isinstance(mocks, Checkpoint):
        said = mocks.conclude(run)
        if mocks.has_stopped:
            value, error = (said, said), None
    if error is None:
        run.output, run.text = value
    run.target_calls = len(run.usage)
    if conversation is None:
        run.transcript = trace.dialogue.transcript(run)
    if runtime.options.store_prompts:
        run.prompts = trace.dialogue.prompts()
    if error is not None or trace.fault or trace.model_calls.unanswered:
        _attribute_fault(run, trace, error, runtime.timeout)
    # A case with real tools is not to blame for what it made of losing one.
    if trace.doubt and not (trace.fault or run.undecided or (mocks and run.error)):
        run.error, run.traceback, run.undecided = None, "", trace.doubt
    if conversation:
        conversation.conclude(trace)


def _own_input(journal: Journal, run: Run) -> tuple[JsonObject, list[JsonObject]]:
    return copy_json(journal.variables), copy_json(run.messages) if run.messages else []


def _call_blocking(
    call: Callable[..., object], trace: Trace, variables: JsonObject, messages: list[JsonObject]
) -> tuple[object, str | None]:
    """Give the output with its text, or with None if the output has yet to be awaited."""
    output = call(trace, variables, messages)
    return (output, None) if is_pending(output) else reply_of(trace, output)


def price_usage(run: Run, runtime: Runtime) -> None:
    """Give a cost to the model calls that have none, where the price is known."""
    for usage in run.usage:
        if usage.cost_usd is None:
            usage.cost_usd = runtime.models.prices.cost(
                usage.model, usage.input_tokens, usage.output_tokens
            )


def _attribute_fault(run: Run, trace: Trace, error: BaseException | None, timeout: float) -> None:
    """Sets `run.error` for the target's fault, and `run.undecided` for anyone else's."""
    failure = trace.model_calls.failure()
    if error is None and not (trace.checkpoint and trace.checkpoint.has_stopped):
        failure = failure or trace.model_calls.abandoned()
    elif error is not None and not isinstance(error, Overdue):
        failure = provider_fault(error, trace) or failure
        if isinstance(error, TimeoutError):
            failure = failure or trace.model_calls.held_too_long()
    if isinstance(failure, Aborted) and not trace.fault:
        raise failure

    if isinstance(error, Overdue) and (stalled := trace.waiting.outage):
        run.undecided = f"unavailable: {stalled}, and the case ran out of its {timeout:g} s"
    elif isinstance(failure, Unavailable):
        # Whatever the target made of an outage says nothing about the change under test.
        run.undecided = f"unavailable: {str(failure) or 'the target raised Unavailable'}"
    elif isinstance(error, Overdue):
        run.error = f"timed out after {timeout:g} s; raise --timeout if it needs longer"
    elif error is not None and not isinstance(failure, Aborted):
        run.error = describe_exception(_sole(error, trace))
        run.traceback = user_traceback(_sole(error, trace))
        post_mortem(_sole(error, trace))
    elif failure:
        run.error = f"the target hid a refused request, and no later call succeeded: {failure}"
    if trace.fault:
        run.error, run.undecided = trace.fault, None


def _sole(error: BaseException, trace: Trace) -> BaseException:
    """Unwrap a task group's error to the first one that is no outage."""
    while isinstance(error, BaseExceptionGroup):
        error = next(inner for inner in error.exceptions if not provider_fault(inner, trace))
    return error
