"""One execution of a target. Graders, the store and the reports all read this one record."""

from dataclasses import dataclass, field

from evalgate.schema.jsonvalue import Json, JsonObject


@dataclass(frozen=True, slots=True, kw_only=True)
class Expected:
    """What a good answer is: its text, its JSON value, or facts that it states.

    `json=None` means "not given"; expect the text "null" for a JSON null.
    """

    text: str | None = None
    json: Json = None
    facts: list[str] | None = None

    def to_wire(self) -> JsonObject:
        parts = {"text": self.text, "json": self.json, "facts": self.facts}
        return {key: value for key, value in parts.items() if value is not None}


@dataclass(slots=True)
class Step:
    """`position` orders a run's steps and tool calls together, by start."""

    name: str
    type: str = "code"
    id: str | None = None
    position: int = 0
    input: Json = None
    output: Json = None
    error: str | None = None
    started_ms: float = 0.0
    duration_ms: float | None = None


@dataclass(slots=True)
class ToolCall:
    """`args` is an object, or the raw text when the arguments were not a valid JSON object."""

    name: str
    args: Json = None
    id: str | None = None
    position: int = 0
    output: Json = None
    error: str | None = None
    started_ms: float = 0.0
    duration_ms: float | None = None


@dataclass(slots=True)
class Usage:
    model: str
    input_tokens: int
    output_tokens: int


@dataclass(slots=True)
class Run:
    """What a `check` receives.

    `output` is what the target returned, and `text` is that as text graders see it. `expected`
    is the case's text or JSON value, or an `Expected` when it has facts or both.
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

    @property
    def expected(self) -> Json:
        if self.expectation is None:
            return None
        parts = self.expectation.to_wire()
        if len(parts) == 1 and "facts" not in parts:
            return next(iter(parts.values()))
        return self.expectation

    @property
    def tokens(self) -> int | None:
        """None when no usage was seen, which is not the same as none being spent."""
        return sum(u.input_tokens + u.output_tokens for u in self.usage) if self.usage else None

    @property
    def model(self) -> str | None:
        return self.usage[-1].model if self.usage else None
