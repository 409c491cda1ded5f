"""Defines `Target`, anything that can be tested, and the `Runtime` that it runs with."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Container
from contextvars import ContextVar
from dataclasses import field, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

from evalgate.llm.gateway import Models
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, content_hash
from evalgate.schema.results import TargetType
from evalgate.schema.run import Run
from evalgate.schema.secrets import mask_json
from evalgate.targets.tools.tool import declared_tool_names
from evalgate.targets.unasked import Unasked
from evalgate.tracing.threads import carry
from evalgate.tracing.trace import Trace


@dataclass(frozen=True)
class TargetName:
    """A target given by name, to be resolved where the run happens."""

    type: TargetType
    name: str


class Resolver(Protocol):
    def find_target(self, wanted: TargetName) -> "Target | None": ...

    def unknown_target(self, wanted: TargetName) -> ConfigError: ...

    def find_tool(self, name: str) -> Callable[..., Any] | None: ...


@dataclass(frozen=True)
class ModelOptions:
    model: str | None = None
    judge_model: str | None = None
    judge_models: tuple[str, ...] = ()
    store_prompts: bool = False
    # What `current_variant()` gives.
    variant: str | None = None


@dataclass(frozen=True)
class Otlp:
    """Where another process's spans are received, and the seconds that they may take."""

    port: int = 4318
    wait: float = 15.0


@dataclass
class Runtime:
    models: Models
    resolver: Resolver
    # Runs another target with these variables, outside the case's trace, mocks and --model.
    run_apart: Callable[["Target", JsonObject], Awaitable[Run]]
    # Seconds that one run may take.
    timeout: float
    options: ModelOptions
    override_was_read: bool = False
    variant_was_read: bool = False
    # Under --replay, where nothing may be downloaded.
    offline: bool = False
    otlp: Otlp = field(default_factory=Otlp)

    @property
    def model_override(self) -> str | None:
        self.override_was_read = True
        return self.options.model

    @functools.cached_property
    def unnoted(self) -> "Runtime":
        """A copy, so that what is read of it is not noted here."""
        return replace(self)


class TurnInput(NamedTuple):
    """What a target gets for one turn of a conversation. The values are its own copies."""

    # From 1.
    number: int
    message: str
    # The case's messages, every earlier turn and reply, and this turn.
    messages: list[JsonObject]
    variables: JsonObject
    session_id: str
    # For a flow that scores itself: the turn's expected value, or in the last turn the case's.
    expected: Json = None


TakeTurn: TypeAlias = Callable[[TurnInput], Awaitable[object]]


class Target(ABC):
    name: str
    type: TargetType = "flow"
    app: str | None = None
    # Whether it runs in another process, whose model calls no meter sees.
    is_remote = False
    # Whether that process sends its spans, and whether its reply gives its usage.
    otel = False
    reports_usage = False
    # Whether its tools can be given mocks.
    serves_mocks = True
    # For a target that only calls a sync function: does as `execute` on the calling thread, and
    # may return a value that `is_pending`.
    execute_blocking: Callable[[Trace, JsonObject, list[JsonObject]], object] | None = None

    def prepare(self, runtime: Runtime, replay: bool) -> None:  # noqa: B027
        """Raises ConfigError for what would stop every run, such as a missing key.

        With `replay`, every case has mocks, so tools need no implementation.
        """

    def tool_names(self, runtime: Runtime) -> Collection[str]:
        """List the tools that it is known to have. Code may call any `@tool`, and others too."""
        return declared_tool_names()

    def intercepts(self, tool_name: str, runtime: Runtime) -> bool:
        """Whether a mock of this name would be served in place of the real tool."""
        return tool_name in self.tool_names(runtime)

    def refuse_misspelt(  # noqa: B027
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> None:
        """Raise DefinitionError for a near miss of a name that the input leaves unfilled.

        `meant` names the variables that something else reads.
        """

    def refuse_unasked(  # noqa: B027
        self, variables: JsonObject, messages: list[JsonObject], unasked: Unasked
    ) -> None:
        """Raise DefinitionError if a variable that nothing names would be passed on to a model."""

    def ignores(self, variable: str) -> bool:
        """Whether its code shows that it never reads a variable, although it accepts it."""
        return False

    def takes_any_text(self, names: Collection[str]) -> bool:
        """Whether its checks of an input find the same whatever texts these variables hold."""
        return False

    @abstractmethod
    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        """List the variables that nothing reads. Raises DefinitionError if the input cannot run."""

    @abstractmethod
    def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> Awaitable[object]:
        """Runs once on its own copy of the input, and returns the output."""

    def check_turns(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> list[str]:
        """Do for a conversation what `refuse_misspelt` and `check_input` do for other cases."""
        raise DefinitionError(f"{self.name} cannot hold a conversation", path="input.turns")

    def converse(self, trace: Trace) -> TakeTurn:
        """Begin one run's conversation. The function is called once a turn, and keeps any state."""
        raise ConfigError(f"{self.name} cannot hold a conversation")


class DefinedTarget(Target):
    @property
    @abstractmethod
    def definition(self) -> JsonObject:
        """The wire definition."""

    @functools.cached_property
    def content_hash(self) -> str:
        return self._hash(self.definition)

    def stored_form(self) -> tuple[JsonObject, str]:
        """Return the definition with its secrets masked, and the hash of that."""
        masked = mask_json(self.definition)
        return masked, self._hash(masked)

    def _hash(self, definition: JsonObject) -> str:
        return content_hash(definition)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


_current: ContextVar[Runtime | None] = ContextVar("evalgate_runtime", default=None)
carry(_current)


def enter_runtime(runtime: Runtime) -> None:
    if _current.get() is not runtime:  # Mostly it is, and setting it copies the context.
        _current.set(runtime)


def stop_noting_reads() -> None:
    """Call this in a grader's task: its reading the model or the variant tests neither."""
    if runtime := _current.get():
        _current.set(runtime.unnoted)


def current_runtime() -> Runtime:
    runtime = _current.get()
    if runtime is None:
        raise RuntimeError("this works only inside a run")
    return runtime
