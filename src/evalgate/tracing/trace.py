"""Collects the steps, tool calls and model calls of the run in progress."""

import itertools
import re
import time
from collections.abc import Callable, Iterable, Sized
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import field
from typing import TYPE_CHECKING, NoReturn, Protocol

from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import Aborted, EvalgateError, Unavailable
from evalgate.schema.jsonvalue import Json, lenient_json
from evalgate.schema.limits import MAX_STEPS
from evalgate.schema.run import Run, Step, ToolCall, Usage
from evalgate.schema.scores import Score
from evalgate.tracing.mocking import held_back_by
from evalgate.tracing.model_calls import ModelCalls
from evalgate.tracing.scope import Scope
from evalgate.tracing.threads import carry
from evalgate.tracing.tool_calls import merge_asked, merge_tool_calls
from evalgate.tracing.transcript import Dialogue
from evalgate.tracing.waits import Waiting

if TYPE_CHECKING:
    from evalgate.tracing.turns import Turns


class RunStopped(EvalgateError):
    """Ends a run from inside. The run is errored even if the target catches this."""


class NextStepReached(BaseException):
    """Ends a run at the action to be graded. Not an Exception, which agents tend to catch."""


class MockServer(Protocol):
    def serve(self, trace: "Trace", call: ToolCall) -> Json: ...


class Watcher(Protocol):
    """Follows the work that a target hands to other threads, tasks and processes."""

    @property
    def handed(self) -> Sized: ...

    def enter(self, trace: "Trace", scope: Scope) -> None: ...

    async def pause(self) -> None: ...

    def catch_up(self) -> None: ...

    async def settle(self) -> None: ...

    def close(self) -> None: ...


class Remote(Protocol):
    """The spans that another process sends. Moments are on the monotonic clock."""

    # When default batching will have sent those of the last reply, and when the wait ends.
    batch_due: float
    ends: float

    def conclude(self, run: Run) -> bool: ...


class Resumption(Protocol):
    """The replay of a captured case."""

    has_stopped: bool

    def ends_at(self, asked: Iterable[ToolCall]) -> bool:
        """Whether the calls so far include the action that is graded and not executed."""

    def stop(self, trace: "Trace") -> NoReturn: ...


@dataclass(slots=True)
class FailedCall:
    """A call by the app's own SDK that failed, and not because of what it asked."""

    # The request's body stream. An SDK's exception holds it, even in a copy of the request.
    sent: object
    # What a retry would send again; None once one has.
    content: object
    error: Aborted | Unavailable
    ended: float


@dataclass(slots=True)
class Span:
    """What a step in progress has added to its run, less what the steps inside it have."""

    step_id: str
    # The name that each step inside it claimed, and the id that it got.
    inner: list[Json] = field(default_factory=list)
    executed: list[ToolCall] = field(default_factory=list)
    reported: list[ToolCall] = field(default_factory=list)
    observed: list[ToolCall] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)


current_span: ContextVar[Span | None] = ContextVar("evalgate_span", default=None)
carry(current_span)


class Trace:
    """The run in progress, copied on closing so that a target which outlives it changes nothing."""

    def __init__(self, run: Run, mocks: MockServer | None = None) -> None:
        self.run = run
        self.mocks = mocks
        self.checkpoint: Resumption | None = None
        self.turns: Turns | None = None
        self.remote: Remote | None = None
        self.waiting = Waiting()
        self.model_calls = ModelCalls()
        self.dialogue = Dialogue()
        # The asyncio task that the target runs in.
        self.task: object = None
        self.aborted: Aborted | None = None
        self.steps: list[Step] = []
        # Calls that ran through @tool, and calls that a conversation says were asked for.
        self.executed: list[ToolCall] = []
        self.reported: list[ToolCall] = []
        self.conversation: list[Json] = []
        # From the app's own SDK: the calls its models asked for, its failures and its open streams.
        self.observed: list[ToolCall] = []
        self.failed_calls: list[FailedCall] = []
        self.unfinished: dict[object, Callable[[], None]] = {}
        self._lost_sight = False
        # The same of an earlier turn, whose conversation was not recorded either.
        self._was_blind = False
        self.seen = False
        self.fault: str | None = None
        # Why a tool was refused to a worker that may have been working for this run.
        self.doubt: str | None = None
        self.closed = False
        self._positions = itertools.count()
        self._started = time.perf_counter()
        self._stopped_ms: float | None = None
        # What the earlier turns took.
        self._earlier_ms = 0.0

    def elapsed_ms(self) -> float:
        return self._earlier_ms + (time.perf_counter() - self._started) * 1000

    def taken_ms(self) -> float:
        """The target's time so far, less what it lost to a provider's troubles."""
        taken_ms = self.elapsed_ms() if self._stopped_ms is None else self._stopped_ms
        return taken_ms - self.waiting.lost_seconds() * 1000

    def begin_turn(self) -> int:
        """Start the clock again, for a conversation's next turn. Returns an unused position."""
        self._earlier_ms, self._stopped_ms = self._stopped_ms or 0.0, None
        self.start_clock()
        self._was_blind |= self._lost_sight and not self.conversation
        self._lost_sight, self.conversation = False, []
        self.model_calls.begin_turn()
        return next(self._positions)

    def start_clock(self) -> None:
        self._started = time.perf_counter()

    def stop_clock(self) -> None:
        if self._stopped_ms is None:
            self._stopped_ms = self.elapsed_ms()

    def add(
        self, entry: Step | ToolCall, *, reported: bool = False, since: float | None = None
    ) -> None:
        """Add a step or a call. `since` is when the other process that made it was started."""
        entries: list[Step] | list[ToolCall] = (
            self.steps if isinstance(entry, Step) else self.reported if reported else self.executed
        )
        self._append(entries, entry)
        if self.turns and isinstance(entry, ToolCall):
            self.turns.note(entry, since)
        if isinstance(entry, ToolCall) and (span := current_span.get()):
            entry.step = span.step_id
            (span.reported if reported else span.executed).append(entry)

    def observe(self, call: ToolCall) -> None:
        self._append(self.observed, call)
        if self.turns:
            self.turns.note(call)
        if span := current_span.get():
            call.step = span.step_id
            span.observed.append(call)

    def lose_sight(self, reason: str) -> None:
        """Marks the trace as incomplete: a model may have asked for tools unseen."""
        self._lost_sight = True
        if self.mocks and held_back_by(self.mocks) is None:
            self.stop(f"{reason}, so this replay cannot be kept from the real tools")

    def _append(self, entries: list[Step] | list[ToolCall], entry: Step | ToolCall) -> None:
        if len(entries) >= MAX_STEPS:
            self.stop(f"the run is past the limit of {MAX_STEPS:,} steps or tool calls")
        self.seen = True
        entry.position = next(self._positions)
        entry.started_ms = self.elapsed_ms()
        entries.append(entry)  # type: ignore[arg-type]

    def end(self, entry: Step | ToolCall, output: Json = None, error: str | None = None) -> None:
        if not self.closed:
            entry.output = output
            entry.error = error
            entry.duration_ms = max(0.0, self.elapsed_ms() - entry.started_ms)

    def stop(self, reason: str) -> NoReturn:
        self.fault = self.fault or reason
        raise RunStopped(reason)

    def abort(self, error: Aborted) -> NoReturn:
        """Ends the invocation, even if the target catches the error."""
        self.aborted = self.aborted or error
        raise error

    def finish_streams(self) -> None:
        """Account for the replies that the app dropped before their end."""
        for finish in list(self.unfinished.values()):
            with suppress(RunStopped):
                finish()

    def close(self) -> None:
        if self.unfinished:
            self.finish_streams()
        self.closed = True
        self.task = None  # Its context holds this trace, a cycle that is slow to collect.
        run = self.run
        run.duration_ms = max(0.0, self.taken_ms())
        is_blind = self._was_blind or (self._lost_sight and not self.conversation)
        run.has_trace = self.seen and not is_blind
        if self.turns:
            self.turns.close(self)
        elif self.seen:
            run.steps = list(self.steps)
            asked = merge_asked(list(self.observed), list(self.reported))
            run.tool_calls = merge_tool_calls(list(self.executed), asked, run.steps)


_current: ContextVar[Trace | None] = ContextVar("evalgate_trace", default=None)
carry(_current)
enter_trace = _current.set


def current_trace() -> Trace | None:
    """Returns the open trace: None outside a run, and in what a finished run left behind."""
    trace = _current.get()
    return None if trace is None or trace.closed else trace


def snapshot(value: object) -> Json:
    """Copies a value as JSON for the journal. It never raises, which would break the app."""
    try:
        return lenient_json(value, "the value")
    except Exception as error:
        return f"<{type(value).__name__} not recorded: {error}>"


def is_unrecorded(value: Json) -> bool:
    """Whether it is what `snapshot` leaves in place of a value."""
    return isinstance(value, str) and bool(re.match(r"<\w+ not recorded: ", value))


def describe_exception(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"called exit({error.code!r})"
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, EvalgateError) and message:
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
