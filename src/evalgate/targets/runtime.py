"""What a run may use beyond its input: models, other targets by name, and the settings for both."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from evalgate.llm.gateway import Models
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.run import Run
from evalgate.schema.threads import carry

if TYPE_CHECKING:
    from evalgate.targets.base import Target, TargetName


class Resolver(Protocol):
    def find_target(self, wanted: "TargetName") -> "Target | None": ...

    def unknown_target(self, wanted: "TargetName") -> ConfigError: ...

    def find_tool(self, name: str) -> Callable[..., Any] | None: ...


@dataclass(frozen=True)
class ModelOptions:
    model: str | None = None
    judge_model: str | None = None
    judge_models: tuple[str, ...] = ()
    store_prompts: bool = False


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

    @property
    def model_override(self) -> str | None:
        self.override_was_read = True
        return self.options.model


_current: ContextVar[Runtime | None] = ContextVar("evalgate_runtime", default=None)
carry(_current)
enter_runtime = _current.set


def current_runtime() -> Runtime:
    runtime = _current.get()
    if runtime is None:
        raise RuntimeError("this works only inside a run")
    return runtime
