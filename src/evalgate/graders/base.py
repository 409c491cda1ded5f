"""Defines `Grader`: a frozen dataclass whose fields are its wire form, with a `grade` method."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, dataclass_transform

from evalgate.schema.alternatives import alternatives
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.jsonvalue import Json, JsonObject, canonical, readable, sha256
from evalgate.schema.results import Evidence, JudgeVerdict, Severity
from evalgate.schema.run import Expected, Run, Usage
from evalgate.schema.text import shorten
from evalgate.targets.base import Runtime

_HASH_CHARACTERS = 10
KINDS: dict[str, type["Grader"]] = {}


class Judgement(NamedTuple):
    """A judge's answer. With no verdict, it gave no usable reply."""

    verdict: JudgeVerdict | None
    reasoning: str
    evidence: Sequence[Evidence] = ()
    model: str | None = None
    usage: Sequence[Usage] = ()
    # The verdict is `insufficient_evidence` through a fault, and not by the judge's choice.
    crashed: bool = False


class Finding(NamedTuple):
    passed: bool
    reasoning: str = ""


class Measurement(NamedTuple):
    """A metric's answer. With no value it could not tell, and `reason` says why."""

    value: float | str | None
    reason: str = ""
    usage: Sequence[Usage] = ()
    model: str | None = None
    # Whether it is a miss whatever the bounds, as when the target returned nothing.
    missed: bool = False


class Code(NamedTuple):
    """The user's function in a grader. Only its name travels, so one from the wire has no `fn`."""

    # What messages call it, such as "check".
    role: str
    name: str
    fn: Callable[..., Any] | None
    parameter: str = "run"
    # The grader's own name, which also finds the function.
    alias: str | None = None

    def supplies(self, wanted: "Code") -> bool:
        """Whether this holds the function that `wanted` names."""
        is_named = self.role == wanted.role and wanted.name in (self.name, self.alias)
        return is_named and self.fn is not None


PASSED = Finding(True)
NO_OUTPUT = "expected an output, but the target returned None. Is a `return` missing?"


def miss(reasoning: str) -> Finding:
    return Finding(False, reasoning)


@dataclass_transform(eq_default=False, frozen_default=True)
class Grader(ABC):
    """The base of graders. A subclass becomes a frozen dataclass, registered under its `kind`."""

    kind: ClassVar[str]
    # The fields, by their key on the wire.
    wire_fields: ClassVar[dict[str, dataclasses.Field[Any]]] = {}
    # The validator of each field that is declared as `Annotated[type, validator]`.
    _validators: ClassVar[list[tuple[dataclasses.Field[Any], Callable[[Any, str], object]]]]
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    # Whether it limits its own waits, as a judge does, and so is free of the suite's timeout.
    has_own_time_limit: ClassVar[bool] = False
    # Whether a metric's value may rest on the run's tool calls.
    reads_tool_calls: ClassVar[bool] = False
    # Whether its arguments may hold `one_of`.
    takes_one_of: ClassVar[bool] = False

    severity: Severity = "gate"

    def __init_subclass__(cls, *, kind: str = "", abstract: bool = False) -> None:
        dataclass(frozen=True, repr=False, eq=False, match_args=False)(cls)
        fields = dataclasses.fields(cls)
        cls.wire_fields = {camel_case(field.name): field for field in fields}
        cls._validators = [(f, v) for f in fields for v in getattr(f.type, "__metadata__", ())]
        if not abstract:
            cls.kind = kind or cls.__name__
            KINDS[cls.kind] = cls

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        if not keywords.keys() <= cls.__dataclass_fields__.keys():
            try:
                refuse_unknown_keys(keywords, cls.__dataclass_fields__)
            except DefinitionError as error:
                raise error.within(f"{cls.__name__}()") from None
        return super().__new__(cls)

    def __post_init__(self) -> None:
        values = self.__dict__
        try:
            for field, validator in self._validators:
                if (value := values[field.name]) is not field.default:
                    values[field.name] = validator(value, field.name)
            self._validate()
        except DefinitionError as error:
            raise error.within(f"{type(self).__name__}()") from None

    @classmethod
    def from_arguments(cls, given: Mapping[str, Any]) -> Self:
        """Builds the grader from its wire form, less `kind` and `severity`."""
        refuse_unknown_keys(given, [*cls.wire_fields, "severity"])
        for key, field in cls.wire_fields.items():
            if field.default is dataclasses.MISSING and key not in given:
                raise DefinitionError(f"a {cls.kind} grader needs the key {key!r}", path=key)
        return cls(**{cls.wire_fields[key].name: value for key, value in given.items()})

    @abstractmethod
    def grade(
        self, run: Run
    ) -> Finding | Measurement | Awaitable[Finding | Judgement | Measurement]:
        """Says whether the run meets this grader. Raising means that it could not tell."""

    def check_case(self, expected: Expected | None) -> None:  # noqa: B027
        """Raises DefinitionError if this grader cannot grade a case with that expected value."""

    def prepare(self, runtime: Runtime) -> None:  # noqa: B027
        """Raises ConfigError for what would stop every grading, such as a missing key."""

    @property
    def metric_name(self) -> str | None:
        """The name under which it gives a value, if it is a metric."""
        return None

    @property
    def code(self) -> Code | None:
        """The user's function that it calls, if any."""
        return None

    @property
    def members(self) -> Sequence["Grader"]:
        """The graders that it combines, if any."""
        return ()

    @property
    def calls_model(self) -> bool:
        """Whether it calls a provider's model itself, and so spends each time that it grades."""
        return False

    def bound(self, fn: Callable[..., Any]) -> Self:
        """Return a copy whose `code` has this function."""
        raise TypeError(f"{self.label} calls no function")

    @cached_property
    def wire(self) -> JsonObject:
        """The wire form. It is cached, so callers must not change it."""
        wire: JsonObject = {"kind": self.kind}
        wire.update((key, value) for key, _, value in self._arguments())
        wire.update((camel_case(method), value) for method, value in self._modifiers())
        if self.severity == "soft":
            wire["severity"] = "soft"
        return wire

    @cached_property
    def wire_text(self) -> str:
        """The wire form as it is hashed."""
        return canonical(self.wire)

    @cached_property
    def wire_hash(self) -> str:
        """A short hash, by which a baseline's grader is found again."""
        return sha256(self.wire_text)[:_HASH_CHARACTERS]

    @cached_property
    def label(self) -> str:
        """The call that builds this grader, on one line, without its severity."""
        return (
            f"{type(self).__name__}({shorten(self._arguments_source())}){self._modifiers_source()}"
        )

    def soft(self) -> Self:
        """Return a copy whose miss is a warning, unless the suite run is strict."""
        return self._copy_with(severity="soft")

    def gate(self) -> Self:
        """Return a copy whose miss fails the case."""
        return self._copy_with(severity="gate")

    def __bool__(self) -> NoReturn:
        """Refuse truth tests: `a and b` would keep only `b`, and never check `a`."""
        raise DefinitionError(
            f"{self.label} is neither true nor false, so `and`, `or` and `not` do not work on it. "
            "List graders with commas, and all must pass; write other logic as a check()."
        )

    def __repr__(self) -> str:
        return f"{self.label}.soft()" if self.severity == "soft" else self.label

    def _validate(self) -> None:  # noqa: B027
        """Check what the fields' own validators cannot, such as how two arguments combine."""

    def _store(self, **values: object) -> None:
        self.__dict__.update(values)

    def _copy_with(self, **changes: object) -> Self:
        twin = copy.copy(self)
        for cached in ("wire", "wire_text", "wire_hash", "label"):
            twin.__dict__.pop(cached, None)
        twin._store(**changes)
        return twin

    def _arguments(self) -> Iterator[tuple[str, dataclasses.Field[Any], Json]]:
        """Yield the arguments that differ from their defaults, so a default changes no hash."""
        for key, field in self.wire_fields.items():
            value = getattr(self, field.name)
            if value != field.default:
                yield key, field, value

    def _arguments_source(self) -> str:
        return ", ".join(
            (f"{field.name}=" if field.kw_only else "") + as_source(value, self.takes_one_of)
            for _, field, value in sorted(
                self._arguments(), key=lambda each: each[1].kw_only is True
            )
        )

    def _modifiers(self) -> Iterator[tuple[str, Json]]:
        """Yield each method that made this copy, such as `at_least`, with its argument."""
        return iter(())

    def _modifiers_source(self) -> str:
        return "".join(f".{method}({as_source(value)})" for method, value in self._modifiers())


class OutputGrader(Grader, abstract=True):
    """Grades the output's text. A target that returned None has none, which is a miss."""

    def grade(self, run: Run) -> Finding:
        return miss(NO_OUTPUT) if lacks_output(run) else self._grade_output(run)

    @abstractmethod
    def _grade_output(self, run: Run) -> Finding: ...


def lacks_output(run: Run) -> bool:
    """Whether the target ran to its end and returned None."""
    return run.output is None and not run.text and run.error is None


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


def snake_case(name: str) -> str:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in name)


def as_source(value: Json, is_pattern: bool = False) -> str:
    """Write a value as Python. A pattern may hold `one_of`."""
    if is_pattern and (values := alternatives(value)):
        return f"one_of({as_source(values, is_pattern)[1:-1]})"
    if isinstance(value, dict):
        items = (f"{readable(key)}: {as_source(item, is_pattern)}" for key, item in value.items())
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(as_source(item, is_pattern) for item in value) + "]"
    return readable(value) if isinstance(value, str) else repr(value)
