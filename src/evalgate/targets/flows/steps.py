"""Runs a flow's steps: each is named, then recalled from the journal or executed and recorded."""

import asyncio
import itertools
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import Aborted, DefinitionError, EvalgateError, Unavailable
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.run import Step, ToolCall, Usage
from evalgate.schema.scores import Score
from evalgate.schema.secrets import mask
from evalgate.targets.journal import Effect, Fork, current_journal
from evalgate.tracing.tool_calls import merge_asked, merge_tool_calls
from evalgate.tracing.trace import (
    RunStopped,
    Span,
    Trace,
    current_span,
    describe_exception,
    snapshot,
)

_clock = itertools.count(1)
# When each task was created, and by which task.
_origins: "weakref.WeakKeyDictionary[asyncio.Future[Any], tuple[int, Any]]" = (
    weakref.WeakKeyDictionary()
)
# Why a step's last model call went unanswered, by its name in the journal. The first match holds.
_UNANSWERED = {"misconfigured": Aborted, "outage": Unavailable, "refused": EvalgateError}


class Stepper:
    """Runs one flow run's steps, recalling from the journal those that have already ended."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.journal = current_journal()
        self._names = _StepNames(trace)
        fork = self.journal.fork
        self._forks = [*fork.kept, fork] if fork else []
        self._scored: set[tuple[str, str | None]] = set()
        # How many of the run's steps and scores belong to a conversation's earlier turns.
        self._earlier_steps = self._earlier_scores = 0
        trace.seen = True
        trace.run.usage = _UsageBySpan(trace.run.usage)
        # A run may be started from inside a step of another.
        current_span.set(None)

    def begin_turn(self) -> None:
        """Start a conversation's next turn. Step ids go on counting, and scores start afresh."""
        self._earlier_steps = len(self.trace.steps)
        self._earlier_scores = len(self.trace.run.scores)
        self._scored.clear()
        self._names.forget_tasks()
        current_span.set(None)

    @property
    def steps(self) -> list[Step]:
        """The steps that have started, in a conversation those of this turn."""
        return self.trace.steps[self._earlier_steps :]

    @property
    def scores(self) -> list[Score]:
        """The scores so far, in a conversation those of this turn."""
        return self.trace.run.scores[self._earlier_scores :]

    def new(self, name: str, type: str, key: str | None = None) -> Step:
        """Create a step, not yet started. Its id counts the uses of `key`, or of its name."""
        step = Step(name, type, self._names.claim(key or name))
        if span := current_span.get():
            step.parent = span.step_id
            span.inner.append([key or name, step.id])
        return step

    def take_fork(self, step: Step) -> Fork | None:
        """Return each of the run's changes once, for the first AI step that it names."""
        taken = None
        for fork in [each for each in self._forks if each.step in (step.id, step.name)]:
            self._forks.remove(fork)
            taken = fork.over(taken)
        return taken

    async def perform(
        self, step: Step, work: Callable[[], Awaitable[Json]], effect: Effect | None = None
    ) -> Json:
        """Run `work` as the step and record it, or recall its result. `work` may end the step."""
        if earlier := self.journal.recall(str(step.id)):
            await self._restore(step, earlier)
            if step.error is not None:
                raise _rebuild_failure((step.memo or {}).get("failure"), step.error)
            return step.output
        self.trace.add(step)
        span = Span(str(step.id))
        token = current_span.set(span)
        try:
            output = await work()
        except BaseException as error:
            if step.duration_ms is None:
                self.trace.end(step, step.output, describe_exception(error))
                # What is cut short, by a shutdown say, has not finished and may run again.
                if isinstance(error, Exception) and not isinstance(error, RunStopped | Aborted):
                    await self._record(step, span, None, _failure_record(error))
            raise
        finally:
            # A coroutine that is collected unfinished is closed in some other context.
            if current_span.get() is span:
                current_span.reset(token)
        if step.duration_ms is None:
            self.trace.end(step, output)
        await self._record(step, span, None if self.journal.shadow else effect)
        return output

    async def score(self, score: Score) -> None:
        """Record a score, unless its run, or this turn of it, already has one of that name."""
        key = score.name, score.run_id
        if key in self._scored or self.trace.closed:
            return
        self._scored.add(key)
        if span := current_span.get():
            score = replace(score, step=score.step or span.step_id)
        try:
            await self.journal.score(score)
        except BaseException:
            self._scored.discard(key)
            raise
        self.trace.run.scores.append(score)
        if span and score.step == span.step_id:
            span.scores.append(score)

    async def _record(
        self, step: Step, span: Span, effect: Effect | None, failure: JsonObject | None = None
    ) -> None:
        if self.trace.closed:
            return
        calls, asked = _own_calls(span)
        unanswered = self.trace.model_calls.failure(span.step_id)
        memo = {
            "inner": span.inner,
            "asked": asked,
            "scores": [asdict(score) for score in span.scores],
            "failure": failure,
            "unanswered": unanswered and [_kind_of(unanswered), mask(str(unanswered))],
        }
        step.memo = (step.memo or {}) | {key: part for key, part in memo.items() if part} or None
        await self.journal.record(step, span.usage, calls, effect)

    async def _restore(self, step: Step, earlier: Step) -> None:
        """Puts back all that the step added to its run, the steps inside it included."""
        step_id, memo = str(step.id), earlier.memo or {}
        step.input, step.output, step.error = earlier.input, earlier.output, earlier.error
        step.duration_ms, step.memo = earlier.duration_ms or 0.0, earlier.memo
        self.trace.add(step)
        token = current_span.set(Span(step_id))
        try:
            asked = set(memo.get("asked", ()))
            for index, call in enumerate(self.journal.recall_calls(step_id)):
                (self.trace.observe if index in asked else self.trace.add)(replace(call))
            usage, model_calls = self.journal.recall_usage(step_id), self.trace.model_calls
            self.trace.run.usage.extend(usage)
            if usage:
                model_calls.end(model_calls.begin(step.name, step_id))
            for key, inner_id in memo.get("inner", ()):
                self._names.reserve(key, inner_id)
                if inner := self.journal.recall(inner_id):
                    await self._restore(
                        Step(inner.name, inner.type, inner_id, parent=step_id), inner
                    )
            if "unanswered" in memo:
                kind, reason = memo["unanswered"]
                model_calls.end(model_calls.begin(step.name, step_id), _UNANSWERED[kind](reason))
            for score in memo.get("scores", ()):
                await self.score(Score(**score))
        finally:
            current_span.reset(token)


class _UsageBySpan(list[Usage]):
    """A run's usage, which also tells the step in progress of each addition."""

    def append(self, usage: Usage) -> None:
        super().append(usage)
        if span := current_span.get():
            span.usage.append(usage)


def _kind_of(error: EvalgateError) -> str:
    return next(name for name, kind in _UNANSWERED.items() if isinstance(error, kind))


def _own_calls(span: Span) -> tuple[list[ToolCall], list[int]]:
    """Return a step's calls, and the indexes of those that a model asked for but no tool made."""
    if not span.observed and not span.reported:
        return span.executed, []
    # Merging changes its arguments, and the whole run has yet to be merged.
    executed, observed, reported = (
        [replace(call) for call in calls] for calls in (span.executed, span.observed, span.reported)
    )
    calls = merge_tool_calls(executed, merge_asked(observed, reported), [])
    made = {id(call) for call in executed}
    return calls, [index for index, call in enumerate(calls) if id(call) not in made]


@dataclass
class _Use:
    task: Any
    at: int
    count: int


# What running a step builds.
STEP_RECORDS = (Step, Span, _Use)


class _StepNames:
    """Numbers the uses of a step name, and refuses concurrent ones, whose order could vary."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._uses: dict[str, _Use] = {}
        self._ids: set[str] = set()
        loop = asyncio.get_running_loop()
        if not isinstance(loop.get_task_factory(), _TrackingTaskFactory):
            loop.set_task_factory(_TrackingTaskFactory(loop.get_task_factory()))

    def claim(self, name: str) -> str:
        task = asyncio.current_task()
        last = self._uses.get(name)
        if last and last.task not in (task, None) and not _follows(task, last):
            self._trace.stop(
                f"the step name {name!r} is used in two concurrent tasks; "
                f'give each its own, such as f"{name}-{{index}}"'
            )
        count = last.count + 1 if last else 0
        while (step_id := f"{name}:{count}" if count else name) in self._ids:
            count += 1
        self._uses[name] = _Use(task, next(_clock), count)
        self._ids.add(step_id)
        return step_id

    def forget_tasks(self) -> None:
        """Let any task use the names again: no later use can come before those so far."""
        for use in self._uses.values():
            use.task = None

    def reserve(self, name: str, step_id: str) -> None:
        """Counts a use inside a recalled step, which is not executed again to claim it."""
        count = 0 if step_id == name else int(step_id.rpartition(":")[2])
        self._uses[name] = _Use(asyncio.current_task(), next(_clock), count)
        self._ids.add(step_id)


class _TrackingTaskFactory:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        if self._inner is None:
            task = asyncio.Task(coro, loop=loop, **options)
        else:
            task = self._inner(loop, coro, **options)
        parent = asyncio.current_task(loop)
        _origins[task] = (next(_clock), parent and weakref.ref(parent))
        return task


def _follows(task: Any, last: _Use) -> bool:
    created_later = _origins.get(task, (0, None))[0] > last.at
    if last.task.done():
        return created_later or _descends(last.task, task)
    return created_later and _descends(task, last.task)


def _descends(task: Any, ancestor: Any) -> bool:
    while task is not None and task is not ancestor:
        parent = _origins.get(task, (0, None))[1]
        task = parent and parent()
    return task is not None


def _failure_record(error: Exception) -> JsonObject:
    attributes = {}
    for name, value in vars(error).items():
        with suppress(DefinitionError):
            attributes[name] = strict_json(value, name)
    record: JsonObject = {
        "classes": [_path(kind) for kind in type(error).__mro__],
        "args": [snapshot(arg) for arg in error.args],
        "attributes": attributes,
        "message": _message(error) or "",
    }
    if isinstance(error, ExceptionGroup):
        record["args"] = [error.message]
        record["group"] = [_failure_record(inner) for inner in error.exceptions]
    return record


def _rebuild_failure(record: Json, described: str) -> Exception:
    """Rebuild a recorded exception as its nearest loaded class. Nothing is imported for it."""
    loaded = _exception_classes()
    for path in record["classes"] if record else ():
        with suppress(Exception):
            kind = loaded[path]
            error = _instance(kind, record)
            return (
                error if _message(error) == record["message"] else _with_fixed_message(kind, record)
            )
    return EvalgateError(described)


def failure_described_as(described: str) -> Exception:
    """Rebuild an exception of which only "Class: message" was kept, as for a tool call."""
    name, _, message = described.partition(": ")
    classes = [path for path, kind in _exception_classes().items() if kind.__name__ == name]
    args = [message] if message else []
    record = {"classes": classes, "args": args, "attributes": {}, "message": message}
    return _rebuild_failure(record, described)


def _instance(kind: type[Exception], record: JsonObject) -> Exception:
    args = list(record["args"])
    if "group" in record:
        args.append([_rebuild_failure(inner, inner["message"]) for inner in record["group"]])
    # A class's own __init__ often takes something other than its `args`; a built-in's never does.
    error = kind.__new__(kind, *args)
    next(base for base in kind.__mro__ if base.__module__ == "builtins").__init__(error, *args)  # type: ignore[misc]
    vars(error).update(record["attributes"])
    return error


def _with_fixed_message(kind: type[Exception], record: JsonObject) -> Exception:
    """Rebuild an exception whose message came from something that JSON could not keep."""
    members = {"__str__": lambda _: record["message"], "__module__": __name__}
    return _instance(type(kind.__name__, (kind,), members), record)


def _message(error: Exception) -> str | None:
    try:
        return str(error)
    except Exception:
        return None


def _path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _exception_classes() -> dict[str, type[Exception]]:
    found: dict[str, type[Exception]] = {}
    waiting = [Exception]
    while waiting:
        kind = waiting.pop(0)
        found[_path(kind)] = kind
        waiting += type.__subclasses__(kind)
    return found
