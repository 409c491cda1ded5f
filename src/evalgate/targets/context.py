"""The `ctx` that a flow receives."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from evalgate.schema.errors import DefinitionError
from evalgate.schema.events import check_event_name
from evalgate.schema.jsonvalue import Json, JsonObject, copy_json, lenient_json
from evalgate.schema.scores import make_score
from evalgate.schema.trace import snapshot
from evalgate.targets.ai import Ai
from evalgate.targets.asserts import Asserts
from evalgate.targets.awaiting import AwaitGuard
from evalgate.targets.calling import call_fully
from evalgate.targets.httpaddress import shown_url
from evalgate.targets.journal import Effect
from evalgate.targets.stepper import Stepper

_Pending = Coroutine[Any, Any, None]


@dataclass(frozen=True)
class Event:
    name: str
    data: Json


@dataclass(frozen=True)
class Eval:
    expected: Json


class _Calls:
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


class Steps(_Calls):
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


class Webhooks(_Calls):
    def send(self, name: str, *, url: str, data: object = None) -> _Pending:
        """POSTs `data` as JSON, as a step. A shadow run sends nothing."""
        shown = shown_url(url)
        effect = Effect("webhook", url.strip(), lenient_json(data, "the webhook's data"))
        return self._side_effect(name, "webhook", {"url": shown}, effect)


class FlowContext(_Calls):
    def __init__(self, stepper: Stepper, guard: AwaitGuard) -> None:
        super().__init__(stepper, guard)
        journal = stepper.journal
        self.run_id = journal.run_id
        self.event = Event(journal.event_name, copy_json(journal.data))
        self.eval = Eval(copy_json(journal.expected)) if journal.is_eval else None
        self.step = Steps(stepper, guard)
        self.webhook = Webhooks(stepper, guard)
        self.asserts = Asserts(stepper, guard)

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
