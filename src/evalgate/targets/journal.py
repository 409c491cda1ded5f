"""Defines the journal, which holds a run's input and records its steps, effects and scores."""

from contextvars import ContextVar
from dataclasses import field
from typing import Literal, NamedTuple

from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import Step, ToolCall, Usage
from evalgate.schema.scores import Score
from evalgate.tracing.mocking import held_back_by, is_held_back
from evalgate.tracing.threads import carry
from evalgate.tracing.trace import MockServer, Trace


class Effect(NamedTuple):
    kind: Literal["event", "webhook"]
    # An event's name, or a URL.
    destination: str
    data: Json


@dataclass(frozen=True)
class Fork:
    """One change to the AI step that has this id or name."""

    step: str
    model: str | None = None
    prompt: str | None = None
    params: JsonObject | None = None
    # In a fork of a fork, the changes that its base made to other steps, oldest first.
    kept: "tuple[Fork, ...]" = ()

    def over(self, earlier: "Fork | None") -> "Fork":
        """Lay this change over an earlier one, which holds wherever this one says nothing."""
        if earlier is None:
            return self
        prompt = earlier.prompt if self.prompt is None else self.prompt
        params = (earlier.params or {}) | (self.params or {})
        return Fork(self.step, self.model or earlier.model, prompt, params or None)


@dataclass
class Journal:
    """The base journal, which stores nothing. A durable run's subclass writes to the store."""

    run_id: str
    event_name: str
    # The input. One that is not an object binds to the parameter `input`.
    data: Json = None
    expected: Json = None
    is_eval: bool = False
    # A shadow run's events and webhooks are steps and nothing more.
    shadow: bool = True
    fork: Fork | None = None
    # The text that steps returned in place of unreadable objects, and the type of each.
    stand_ins: dict[str, str] = field(default_factory=dict, init=False)

    @property
    def variables(self) -> JsonObject:
        if isinstance(self.data, dict):
            return self.data
        return {} if self.data is None else {"input": self.data}

    def claim(self, trace: Trace, call: ToolCall) -> MockServer | None:
        """Find what answers a call that a fork repeats. None lets the real tool run."""
        return None

    def recall(self, step_id: str) -> Step | None:
        """Return the step as it ended in an earlier execution, with its output or its error."""
        return None

    def recall_calls(self, step_id: str) -> list[ToolCall]:
        """The tool calls that `record` was given with a recalled step."""
        return []

    def recall_usage(self, step_id: str) -> list[Usage]:
        """The usage that `record` was given with a recalled step, if this run paid for it."""
        return []

    async def record(
        self, step: Step, usage: list[Usage], calls: list[ToolCall], effect: Effect | None
    ) -> None:
        """Store a step as it ends, before the flow sees its result. Never a recalled step.

        `step.memo` must come back from `recall` with the rest. A step's `usage` and `calls`
        leave out those of the steps inside it.
        """

    async def score(self, score: Score) -> None:
        """Store a score, once an execution for each name and scored run: so again in a replay."""


_current: ContextVar[Journal] = ContextVar("evalgate_journal")
current_journal = _current.get
# The same for a fork, whose threads call tools too.
_of_fork: ContextVar[Journal | None] = ContextVar("evalgate_fork_journal", default=None)
carry(_of_fork)


def enter_journal(journal: Journal) -> None:
    _current.set(journal)
    if journal.fork:
        _of_fork.set(journal)


def mocks_for(trace: Trace, call: ToolCall) -> MockServer | None:
    """Find what answers a call in place of the real tool: a case's mocks, or a fork's base."""
    if trace.mocks is not None:
        return trace.mocks if is_held_back(call.name, held_back_by(trace.mocks)) else None
    journal = _of_fork.get()
    return journal.claim(trace, call) if journal and journal.run_id == trace.run.id else None
