"""Puts off the error for an unset `${NAME}` until its suite is run."""

from collections.abc import Container
from typing import NoReturn

from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.targets.base import Runtime, Target
from evalgate.tracing.trace import Trace


class UnsetVariable(Exception):
    """An environment variable has no value and no default. The argument is its name."""


class UnsetTarget(Target):
    """Stands for a service whose request cannot be made, so that other suites can still run."""

    is_remote = True
    serves_mocks = False

    def __init__(self, name: str, variable: str, place: str) -> None:
        self.name = name
        self._message = (
            f"the environment variable {variable} is not set ({place}). Set it, put it in .env, "
            f"or give a default: ${{{variable}:-default}}."
        )

    def prepare(self, runtime: Runtime, replay: bool) -> NoReturn:
        raise ConfigError(self._message)

    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        return []

    def check_turns(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> list[str]:
        return []

    async def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> object:
        raise ConfigError(self._message)
