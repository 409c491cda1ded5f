"""A grader is one frozen dataclass: its fields are its wire form, and `grade` is its rule."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Severity
from evalgate.schema.run import Expected, Run


class Finding(NamedTuple):
    passed: bool
    reasoning: str = ""


@dataclass(frozen=True)
class Grader(ABC):
    kind: ClassVar[str]
    severity: Severity = field(default="gate", kw_only=True)

    @abstractmethod
    def grade(self, run: Run) -> Finding | Awaitable[Finding]:
        """Says whether the run meets this grader. Raising means that it could not tell."""

    def check_case(self, expected: Expected | None) -> None:
        """Raises DefinitionError if this grader cannot grade a case with that expected value."""

    @property
    def wire(self) -> JsonObject:
        raise NotImplementedError

    @property
    def label(self) -> str:
        raise NotImplementedError

    def soft(self) -> Self:
        raise NotImplementedError

    def gate(self) -> Self:
        raise NotImplementedError
