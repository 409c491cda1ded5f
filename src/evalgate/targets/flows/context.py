"""Defines the `ctx` that a flow receives, with its steps, model calls and assertions."""

import inspect
import os
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, TypeVar

from evalgate.llm.exchange import Message, Request
from evalgate.llm.seeding import messages_from_wire
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import DefinitionError
from evalgate.schema.events import check_event_name
from evalgate.schema.jsonvalue import (
    Json,
    JsonObject,
    copy_json,
    json_equal,
    lenient_json,
    strict_json,
)
from evalgate.schema.run import Expected
from evalgate.schema.scores import Assertion, make_score
from evalgate.schema.text import quote, shorten
from evalgate.schema.thinking import without_thinking
from evalgate.targets.flows.steps import Stepper
from evalgate.targets.http.address import shown_url
from evalgate.targets.journal import Effect
from evalgate.targets.model import OutputSchema, apply_fork, ask, current_model, truncation_error
from evalgate.tracing.trace import Trace, current_span, snapshot
from evalgate.tracing.workers import call_fully

C = TypeVar("C", bound=Coroutine[Any, Any, Any])
_Pending = Coroutine[Any, Any, None]
_PendingBool = Coroutine[Any, Any, bool]
_FROM_EVAL: Any = object()


class AwaitGuard:
    """Stops a run that created a step, score or assertion and never awaited it."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._created: list[tuple[str, str, Coroutine[Any, Any, Any]]] = []

    def watch(self, kind: str, name: str, pending: C) -> C:
        self._created.append((kind, name, pending))
        return pending

    def require_awaited(self) -> None:
        forgotten = [
            entry
            for entry in self._created
            if inspect.getcoroutinestate(entry[2]) == inspect.CORO_CREATED
        ]
        for _, _, pending in forgotten:
            pending.close()
        for kind, name, _ in forgotten:
            self._trace.stop(f"the {kind} {name!r} never ran: put `await` before it")


@dataclass(frozen=True)
class Event:
    name: str
    data: Json


@dataclass(frozen=True)
class Eval:
    expected: Json


class _Namespace:
    def __init__(self, stepper: Stepper, guard: AwaitGuard) -> None:
        self._stepper = stepper
        self._guard = guard

    def _side_effect(self, name: str, type: str, shown: JsonObject, effect: Effect) -> _Pending:
        if not isinstance(name, str):
            raise TypeError(f"the first argument is the name of the {type} step, as text")

        async def outcome() -> Json:
            return {"queued": not self._stepper.journal.shadow}

        async def send() -> None:
            step = self._stepper.new(name, type)
            step.input = shown | {"data": effect.data}
            await self._stepper.perform(step, outcome, effect)

        return self._guard.watch("step", name, send())


class FlowContext(_Namespace):
    """A flow's `ctx`: its event, steps, webhooks, scores and assertions."""

    def __init__(self, stepper: Stepper, guard: AwaitGuard, data: Json, expected: Json) -> None:
        super().__init__(stepper, guard)
        journal = stepper.journal
        self.run_id = journal.run_id
        self.event = Event(journal.event_name, copy_json(data))
        self.eval = Eval(copy_json(expected)) if journal.is_eval else None
        self.step = Steps(stepper, guard)
        self.webhook = Webhooks(stepper, guard)
        self.asserts = Asserts(stepper, guard, expected)

    def score(
        self,
        name: str,
        value: float | None = None,
        *,
        string_value: str | None = None,
        data_type: str | None = None,
        comment: str | None = None,
        source: str = "code",
        run_id: str | None = None,
    ) -> _Pending:
        """Scores this run, or the one with `run_id`. The first score of a name stands."""
        if source == "human":
            raise DefinitionError(
                'ctx.score takes source="code" or "llm-judge". A "human" score is an annotation: '
                "add it with client.runs.score."
            )
        score = make_score(
            name,
            value,
            string_value=string_value,
            data_type=data_type,
            comment=comment,
            source=source,
            run_id=None if run_id == self.run_id else run_id,
        )
        return self._guard.watch("score", name, self._stepper.score(score))


class Steps(_Namespace):
    def __init__(self, stepper: Stepper, guard: AwaitGuard) -> None:
        super().__init__(stepper, guard)
        self.ai = Ai(stepper, guard)

    def run(
        self, name: str, fn: Callable[..., Any], *args: Any, type: str = "code"
    ) -> Coroutine[Any, Any, Any]:
        """Runs `fn(*args)` as a named step. Its value is returned as JSON would give it back."""
        if not isinstance(name, str) or not callable(fn):
            raise TypeError(
                'write ctx.step.run("name", function, *args), passing the function uncalled'
            )
        return self._guard.watch("step", name, self._run(name, fn, args, type))

    def emit(self, name: str, *, event: str, data: object = None) -> _Pending:
        """Sends an event, as a step. A shadow run sends nothing."""
        effect = Effect("event", check_event_name(event), lenient_json(data, "the event's data"))
        return self._side_effect(name, "emit", {"event": event}, effect)

    async def _run(
        self, name: str, fn: Callable[..., Any], args: tuple[Any, ...], type: str
    ) -> Any:
        async def work() -> Json:
            value, journal = await call_fully(fn, *args), self._stepper.journal
            stand_ins = journal.stand_ins if journal.is_eval else None
            return lenient_json(value, f"the value of step {name!r}", stand_ins)

        step = self._stepper.new(name, type)
        step.input = [snapshot(arg) for arg in args]
        return copy_json(await self._stepper.perform(step, work))


class Webhooks(_Namespace):
    def send(self, name: str, *, url: str, data: object = None) -> _Pending:
        """POSTs `data` as JSON, as a step. A shadow run sends nothing."""
        shown = shown_url(url)
        effect = Effect("webhook", url.strip(), lenient_json(data, "the webhook's data"))
        return self._side_effect(name, "webhook", {"url": shown}, effect)


@dataclass(frozen=True)
class Generated:
    text: str
    # The parsed reply, when `output=` was given.
    output: Any = None


class Ai(_Namespace):
    def generate(
        self,
        name: str,
        *,
        model: str,
        prompt: str | None = None,
        messages: Sequence[Mapping[str, Any]] | None = None,
        system: str | None = None,
        output: Any = None,
        **params: Any,
    ) -> Coroutine[Any, Any, Generated]:
        """Asks a model, as a step of type `prompt`. `output` is a JSON schema or pydantic model."""
        if not isinstance(name, str) or not isinstance(model := current_model(model), str):
            raise TypeError('write ctx.step.ai.generate("name", model="provider:model", ...)')
        if not isinstance(prompt, str | None) or not isinstance(system, str | None):
            raise TypeError("prompt and system must be text; a conversation goes in messages=")
        if not isinstance(messages, list | tuple | None) or (prompt is None and not messages):
            raise TypeError('ai.generate needs prompt="...", or a list of messages=[...]')
        conversation = messages_from_wire(lenient_json(messages or [], "messages"))
        if prompt is not None:
            conversation.append(Message("user", prompt))
        shape = None if output is None else OutputSchema(output)
        given = strict_json({k: v for k, v in params.items() if v is not None}, "a parameter")
        request = Request(
            model, conversation, system, schema=shape.schema if shape else None, params=given
        )
        return self._guard.watch("step", name, self._generate(name, request, shape))

    async def _generate(self, name: str, request: Request, shape: OutputSchema | None) -> Generated:
        step = self._stepper.new(name, "prompt")
        request = apply_fork(request, self._stepper.take_fork(step))
        parsed = []

        async def work() -> str:
            reply = await ask(step, request)
            text = without_thinking(reply.message.text)
            asked_to_be_short = "max_tokens" in request.params and text and shape is None
            if reply.stop == "length" and not asked_to_be_short:
                raise truncation_error(step, reply)
            if shape:
                parsed.append(shape.read(text))
            return reply.message.text

        text = without_thinking(await self._stepper.perform(step, work))
        return Generated(text, parsed[0] if parsed else shape and shape.read(text))


class Asserts(_Namespace):
    def __init__(self, stepper: Stepper, guard: AwaitGuard, expected: Json) -> None:
        super().__init__(stepper, guard)
        self._expected = expected

    def equals(
        self,
        actual: object,
        *,
        expected: object = _FROM_EVAL,
        name: str = "match",
        comment: str | None = None,
    ) -> _PendingBool:
        """Assert JSON equality with `ctx.eval.expected`. With none it is False, but no miss."""
        got = lenient_json(actual, "the value")
        if expected is _FROM_EVAL:
            given = self._expected
            forms = given.answers if isinstance(given, Expected) else [given]
            wanted = [form for form in forms if form is not None]
        else:
            wanted = [lenient_json(expected, "expected")]
        if any(json_equal(got, form) for form in wanted):
            return self._score(name, None, comment)
        if not wanted:
            return self._score(name, "the run has no expected value", comment, gates=False)
        return self._score(name, f"expected {quote(wanted[0])}, but got {quote(got)}", comment)

    def used_step(
        self, step: str, /, *, name: str | None = None, comment: str | None = None
    ) -> _PendingBool:
        """Assert that a step of this name or id has started."""
        if not isinstance(step, str):
            raise TypeError('write ctx.asserts.used_step("name")')
        return self._score(name or f"used:{step}", self._missing([step]), comment)

    def sequence(
        self, names: Sequence[str], *, name: str = "sequence", comment: str | None = None
    ) -> _PendingBool:
        """Assert that these steps have started in this order, with any others between them."""
        if not (isinstance(names, list | tuple) and names and all(type(n) is str for n in names)):
            raise TypeError('write ctx.asserts.sequence(["first", "second"])')
        return self._score(name, self._missing(names), comment)

    def _missing(self, names: Sequence[str]) -> str | None:
        remaining = iter(self._stepper.steps)
        for index, name in enumerate(names):
            if not any(name in (step.name, step.id) for step in remaining):
                after = f" after {shorten(names[index - 1])!r}" if index else ""
                return f"the step {shorten(name)!r} did not run{after}"
        return None

    def _score(
        self, name: str, fault: str | None, comment: str | None, *, gates: bool = True
    ) -> _PendingBool:
        score = make_score(name, fault is None, comment=comment or fault, source="code")
        reason = None
        if fault is not None:
            caller = sys._getframe(2)
            place = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
            reason = f"{comment}: {fault} ({place})" if comment else f"{fault} ({place})"

        async def record() -> bool:
            trace, span = self._stepper.trace, current_span.get()
            if gates and not trace.closed:
                is_first = not any(
                    s.name == name and s.run_id is None for s in self._stepper.scores
                )
                trace.run.assertions.append(
                    Assertion(name, reason, span.step_id if span else None, is_first)
                )
            await self._stepper.score(score)
            return fault is None

        return self._guard.watch("assertion", name, record())
