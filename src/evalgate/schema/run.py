"""One execution of a target, as it is built up and as graders see it."""

import os
import random
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import field
from typing import Annotated, NamedTuple, TypeVar

from evalgate.schema.dataclass import dataclass
from evalgate.schema.fields import (
    LOCAL,
    OR_NULL,
    Amount,
    Count,
    Milliseconds,
    Object,
    ReadAs,
    Text,
    Value,
)
from evalgate.schema.jsonvalue import Json, JsonObject, parse_json
from evalgate.schema.scores import Assertion, Score

N = TypeVar("N", int, float)
T = TypeVar("T")
EXPECTED_KEYS = frozenset({"text", "json", "facts", "anyOf"})


@dataclass(frozen=True, slots=True, kw_only=True)
class Expected:
    """What a good answer is: its text, its JSON value, or facts that it states.

    `any_of` lists several right answers, each a text or another JSON value.
    `json=None` means "not given"; expect the text "null" for a JSON null.
    """

    text: str | None = None
    json: Json = None
    facts: list[str] | None = None
    any_of: list[Json] | None = None

    @staticmethod
    def from_wire(wire: JsonObject) -> "Expected":
        return Expected(
            text=wire.get("text"),
            json=wire.get("json"),
            facts=wire.get("facts"),
            any_of=wire.get("anyOf"),
        )

    @property
    def answers(self) -> list[Json]:
        """Every right answer: the text, the JSON value, and each of `any_of`."""
        given = (self.text, self.json, *(self.any_of or ()))
        return [answer for answer in given if answer is not None]

    def to_wire(self) -> JsonObject:
        wire: JsonObject = {} if self.text is None else {"text": self.text}
        if self.json is not None:
            wire["json"] = self.json
        if self.facts is not None:
            wire["facts"] = self.facts
        if self.any_of is not None:
            wire["anyOf"] = self.any_of
        return wire


def lists_answers(value: object) -> bool:
    """Whether a value from a file or a dataset is `{"anyOf": [...]}`, and so no JSON answer."""
    return isinstance(value, dict) and "anyOf" in value and value.keys() <= EXPECTED_KEYS


@dataclass(slots=True)
class Step:
    """One step of a run. `position` orders steps and tool calls together, by start."""

    name: Text
    type: Text = "code"
    id: Text | None = None
    position: Count = 0
    input: Value = None
    output: Value = None
    error: Text | None = None
    started_ms: Milliseconds = 0.0
    duration_ms: Milliseconds | None = None
    # What a replay needs besides the output or the error, such as the steps inside this one.
    memo: Object | None = field(default=None, repr=False)
    # The id of the step that it ran in.
    parent: Text | None = None


@dataclass(slots=True)
class ToolCall:
    """One call of a tool. `args` is an object, or the raw text if that was no JSON object."""

    name: Text
    args: Value = None
    id: Annotated[str | None, ReadAs(Value)] = None
    position: Count = 0
    output: Value = None
    error: Text | None = None
    started_ms: Milliseconds = 0.0
    duration_ms: Milliseconds | None = None
    # The id of the innermost step that it was made in.
    step: Text | None = None


@dataclass(slots=True)
class Usage:
    """One model call. The counts are None if it reported none, and the cost if it is unknown."""

    model: Text
    input_tokens: Annotated[Count | None, OR_NULL]
    output_tokens: Annotated[Count | None, OR_NULL]
    cost_usd: Amount | None = None

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None or self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens


@dataclass(slots=True)
class TurnRecord:
    """One turn of a conversation. Its lists of indexes pick its share of the run's lists."""

    message: Text
    # The reply as graders read it.
    reply: Text = ""
    reply_is_json: bool = False
    simulated: bool = False
    # False for the turn in which the run's error or outage happened.
    finished: bool = False
    # `Expected.to_wire()`.
    expected: Object | None = None
    duration_ms: Milliseconds = 0.0
    steps: list[Count] = field(default_factory=list)
    tool_calls: list[Count] = field(default_factory=list)
    # These count from the target's first model call, after the fixtures'.
    usage: list[Count] = field(default_factory=list)
    context: list[Count] = field(default_factory=list)
    scores: list[Count] = field(default_factory=list)
    assertions: list[Count] = field(default_factory=list)
    context_ids: list[Text] | None = None
    # Whether the run's trace is only what the app recorded of its other turns.
    untraced: bool = False
    # As on `Run`, for calls in the trace that may be this turn's or another's.
    missed_calls: dict[Text, Text] = field(default_factory=dict)
    # What the target returned. It is not stored.
    output: Annotated[object, LOCAL] = field(default=None, repr=False, compare=False)
    # What its checks said as it ended, which the runner keeps until the run is graded.
    early_outcomes: Annotated[object, LOCAL] = field(default=None, repr=False, compare=False)

    @property
    def returned(self) -> object:
        """What the target returned, or in a stored run the JSON value or text of that."""
        if self.output is not None or (self.reply_is_json and not self.reply):
            return self.output
        with suppress(ValueError):
            return parse_json(self.reply) if self.reply_is_json else self.reply
        return self.reply


def _picked(items: Sequence[T], indexes: list[int]) -> list[T]:
    return [items[index] for index in indexes if index < len(items)]


def known_total(amounts: Iterable[N | None]) -> N | None:
    """The sum, or None when there is no amount or one is unknown. None is not zero."""
    listed = list(amounts)
    known = [amount for amount in listed if amount is not None]
    return sum(known[1:], known[0]) if known and len(known) == len(listed) else None


class Spend(NamedTuple):
    """What some model calls used. A total is None when any part of it is unknown."""

    tokens: int | None = None
    cost_usd: float | None = None

    @staticmethod
    def total(parts: "Sequence[Usage | Spend]") -> "Spend":
        if len(parts) == 1:
            return Spend(parts[0].tokens, parts[0].cost_usd)
        return Spend(known_total(p.tokens for p in parts), known_total(p.cost_usd for p in parts))


# Our own, so that a target's `random.seed` changes no id. Asking the system each time would
# hand the interpreter lock to another thread.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def new_run_id() -> str:
    """Makes an id that sorts by time, which keeps inserts at the end of an index."""
    return f"run_{time.time_ns() // 1_000_000 << 56 | _random.getrandbits(56):025x}"


@dataclass(slots=True)
class Run:
    """What a `check` receives.

    `output` is what the target returned, and `text` is that as text graders see it. `expected`
    is the case's text or JSON value, or an `Expected` when it has facts, `any_of` or both.
    """

    case_name: str = ""
    variables: JsonObject = field(default_factory=dict)
    messages: list[JsonObject] = field(default_factory=list)
    expectation: Expected | None = None
    output: object = None
    text: str = ""
    context: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    has_trace: bool = False
    # The target's own fault: it raised, exited or timed out.
    error: str | None = None
    # What broke, when it was not the target.
    undecided: str | None = None
    traceback: str = ""
    printed: str = ""
    started_at: float = 0.0
    duration_ms: float = 0.0
    id: str = field(default_factory=new_run_id)
    # The app of a `@flow`.
    app: str | None = None
    scores: list[Score] = field(default_factory=list)
    assertions: list[Assertion] = field(default_factory=list)
    # Under "next_step": the calls that were asked for and not executed.
    next_step_calls: list[ToolCall] | None = None
    # Tools that the run may have called unseen, each with the reason. "" stands for any tool.
    missed_calls: dict[str, str] = field(default_factory=dict)
    # The user's and the assistant's turns after `messages`, each with a "role" and a "content".
    transcript: list[JsonObject] = field(default_factory=list)
    # The ids of the retrieved documents, best first. None if no ranking was recorded.
    context_ids: list[str] | None = None
    # Under `store_prompts`: what the app's own SDK asked of models, and their replies.
    prompts: list[JsonObject] = field(default_factory=list)
    # How many of the last `usage` are the target's. Any before them are the fixtures'.
    target_calls: int | None = None
    # A conversation's turns that began, the id that its target got, and its simulated user's calls.
    turns: list[TurnRecord] = field(default_factory=list)
    session_id: str | None = None
    simulator_usage: list[Usage] = field(default_factory=list)
    # What its spans do not show, each with the reason: "input", "output", "arguments", "results",
    # "context", "ranking", "usage", "transcript", "steps" or "ending".
    unknown: dict[str, str] = field(default_factory=dict)

    def for_turn(self, number: int) -> "Run":
        """Make the run that a turn's graders see: that turn alone. Turns count from 1."""
        if not 1 <= number <= len(self.turns):
            raise IndexError(f"the run has no turn {number}; it has {len(self.turns)}, from 1")
        turn = self.turns[number - 1]
        fixture_calls = 0 if self.target_calls is None else len(self.usage) - self.target_calls
        said = {"role": "user", "content": turn.message}
        return Run(
            self.case_name,
            self.variables,
            [said],
            None if turn.expected is None else Expected.from_wire(turn.expected),
            turn.returned,
            turn.reply,
            _picked(self.context, turn.context),
            _picked(self.steps, turn.steps),
            _picked(self.tool_calls, turn.tool_calls),
            _picked(self.usage[fixture_calls:], turn.usage),
            self.has_trace and not turn.untraced,
            error=None if turn.finished else self.error,
            undecided=None if turn.finished else self.undecided,
            started_at=self.started_at,
            duration_ms=turn.duration_ms,
            id=self.id,
            app=self.app,
            scores=_picked(self.scores, turn.scores),
            assertions=_picked(self.assertions, turn.assertions),
            missed_calls=turn.missed_calls | self.missed_calls,
            transcript=[said, {"role": "assistant", "content": turn.reply}],
            context_ids=turn.context_ids,
            session_id=self.session_id,
            unknown=self.unknown,
        )

    @property
    def expected(self) -> Json:
        given = self.expectation
        if given is None or given.facts is not None or given.any_of is not None:
            return given
        if (given.text is None) == (given.json is None):
            return given
        return given.json if given.text is None else given.text

    @property
    def tokens(self) -> int | None:
        return Spend.total(self.usage).tokens

    @property
    def cost_usd(self) -> float | None:
        return Spend.total(self.usage).cost_usd

    @property
    def model(self) -> str | None:
        """The last model that was called, preferring one that writes to one that embeds."""
        models = [usage.model for usage in reversed(self.usage)]
        return min(models, key=lambda model: "embed" in model, default=None)
