"""Binds variables to a function's parameters by name, converted to their annotations."""

import dataclasses
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import suppress
from types import CodeType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from evalgate.schema.errors import DefinitionError, EvalgateError, suggestion
from evalgate.schema.jsonvalue import Json, JsonObject, copy_json
from evalgate.schema.session_ids import new_session_id
from evalgate.schema.spelling import near_miss
from evalgate.schema.text import quote, shorten
from evalgate.tracing.trace import describe_exception
from evalgate.tracing.workers import without_partial

if TYPE_CHECKING:
    from pydantic import TypeAdapter

    from evalgate.targets.base import TurnInput

_ANY_MESSAGE = "Hello"
_EMPTY = inspect.Parameter.empty
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Binder:
    def __init__(self, fn: Callable[..., Any], name: str, *, skip: int = 0) -> None:
        try:
            signature = inspect.signature(fn)
        except (TypeError, ValueError):
            raise DefinitionError(
                f"the parameters of {name} cannot be read; wrap it in a function"
            ) from None
        parameters = list(signature.parameters.values())[skip:]
        self._returns = signature.return_annotation
        self._fn = fn
        self._name = name
        self.parameters = {p.name: p for p in parameters if p.kind not in _VARIADIC}
        self.takes_rest = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._positional = {p.name for p in parameters if p.kind is p.POSITIONAL_ONLY}
        self._adapters: dict[str, TypeAdapter[Any] | None] = {}

    def unused(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        names = [] if self.takes_rest else [n for n in variables if n not in self.parameters]
        return [*names, "messages"] if messages and "messages" not in self.parameters else names

    def refuse_misspelt(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str]
    ) -> None:
        """Refuse a near miss of a parameter, or of a field of one, that is left unfilled."""
        given = [*variables, "messages"] if messages else variables
        spare = [name for name in given if name not in self.parameters and name not in meant]
        if spare:
            # Through **kwargs or ctx.event, the code may read a name that is no parameter.
            reads = names_in_code(without_partial(self._fn))
            if not (self.takes_rest or "event" in reads):
                reads = frozenset()
            unfilled = [name for name in self.parameters if name not in given]
            refuse_near_misses([n for n in spare if n not in reads], unfilled, self._name)
        for name, value in variables.items():
            if name in self.parameters and isinstance(value, dict | list):
                try:
                    converted = self._convert(name, copy_json(value))
                except DefinitionError:  # Binding reports it.
                    continue
                _refuse_misspelt_fields(value, converted, meant)

    def bind(
        self, variables: JsonObject, messages: list[JsonObject] | None = None
    ) -> tuple[list[Any], dict[str, Any]]:
        args: list[Any] = []
        kwargs = dict(variables) if self.takes_rest else {}
        for name, parameter in self.parameters.items():
            if name == "messages" and messages:
                value: Any = messages
            elif name in variables:
                value = self._convert(name, variables[name])
            elif not is_required(parameter):
                value = parameter.default
                if _is_field(value):
                    value = value.get_default(call_default_factory=True, validated_data={})
                elif name not in self._positional:
                    continue
            elif name == "messages" and messages is not None:
                value = messages
            else:
                raise self._missing(name, variables)
            if name in self._positional:
                args.append(value)
                kwargs.pop(name, None)
            else:
                kwargs[name] = value
        return args, kwargs

    def check_turns(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str]
    ) -> list[str]:
        """Refuse a function that could not take a turn. List the input that it never sees."""
        if "message" not in self.parameters and "messages" not in self.parameters:
            takes = shorten(", ".join(self.parameters)) or "none by name"
            raise DefinitionError(
                f"{self._name} could not receive a turn. Give it a parameter named message, for "
                f"this turn, or messages, for all so far; it takes {takes}.",
                path="input.turns",
            )
        if "messages" in variables and "messages" in self.parameters:
            raise DefinitionError(
                f"{self._name} gets the conversation as 'messages', so that cannot be a variable "
                "too. Give earlier history as the case's messages=, or rename the variable.",
                path="input.variables.messages",
            )
        given = copy_json(variables) | self._named(_ANY_MESSAGE, new_session_id())
        history = [*messages, {"role": "user", "content": _ANY_MESSAGE}]
        self.refuse_misspelt(given, history if "messages" in self.parameters else [], meant)
        self.bind(given, history)
        return self.unused(variables, messages)

    def bind_turn(self, turn: "TurnInput") -> tuple[list[Any], dict[str, Any]]:
        return self.bind(turn.variables | self._named(turn.message, turn.session_id), turn.messages)

    def _named(self, message: str, session_id: str) -> JsonObject:
        given = {"message": message, "session_id": session_id}
        return {name: value for name, value in given.items() if name in self.parameters}

    @functools.cached_property
    def annotations(self) -> dict[str, Any]:
        """Resolve each annotation by itself, so that an unresolvable one spoils no other.

        The return annotation is under "return".
        """
        fn = inspect.unwrap(without_partial(self._fn))
        module = sys.modules.get(getattr(fn, "__module__", ""))
        scope = getattr(fn, "__globals__", None) or getattr(module, "__dict__", {})
        resolved: dict[str, Any] = {}
        hints = {name: parameter.annotation for name, parameter in self.parameters.items()}
        for name, hint in (hints | {"return": self._returns}).items():
            with suppress(Exception):
                one = SimpleNamespace(__annotations__={name: hint})
                # With locals of its own, typing does not reuse another module's "Item".
                resolved |= typing.get_type_hints(one, scope, {}, include_extras=True)
        return {name: hint for name, hint in resolved.items() if hint not in (_EMPTY, Any, object)}

    def _convert(self, name: str, value: Json) -> Any:
        annotation = self.annotations.get(name)
        if annotation is None or annotation is type(value):
            return value
        if name not in self._adapters:
            self._adapters[name] = type_adapter(annotation)
        adapter = self._adapters[name]
        if adapter is None:
            return value
        try:
            return _validated(adapter, value)
        except EvalgateError:
            raise
        except Exception as error:  # Pydantic lets through what a validator of the user's raises.
            raise DefinitionError(
                f"{name} is {quote(value)}, but {self._name} takes "
                f"{inspect.formatannotation(annotation)} ({_conversion_error(error)}). "
                "Change the value or the annotation.",
                path=f"input.variables.{name}",
            ) from None

    def _missing(self, name: str, variables: JsonObject) -> DefinitionError:
        spare = [given for given in variables if given not in self.parameters]
        remedy = f"Add {quote(name)} to the variables or input, or give the parameter a default."
        if spare:
            wanted = suggestion(spare[0], self.parameters)
            remedy += f" It has {spare[0]!r}, which nothing takes. {wanted}"
        return DefinitionError(
            f"{self._name} needs {name!r}, which is not given. {remedy}", path="input.variables"
        )


def refuse_near_misses(spare: Iterable[str], unfilled: Collection[str], subject: str) -> None:
    for name in spare:
        if nearest := near_miss(name, unfilled):
            raise DefinitionError(
                f"{subject} takes no {name!r}, and would run without {nearest!r}. "
                f"Did you mean {nearest!r}? If not, give {nearest!r} too, or rename {name!r}.",
                path=f"input.variables.{name}",
            )


def _refuse_misspelt_fields(given: Json, converted: Any, meant: Container[str]) -> None:
    """Refuse a near miss of a field, which a model or dataclass would silently drop."""
    kind = type(converted)
    parts: Iterable[tuple[Json, Any]] = ()
    if isinstance(given, list) and isinstance(converted, list | tuple):
        parts = zip(given, converted, strict=False)
    elif isinstance(given, dict) and isinstance(converted, dict):
        parts = ((item, converted.get(key)) for key, item in given.items())
    elif isinstance(given, dict):
        if hasattr(kind, "model_fields_set"):
            fields = {_key_of(name, field): name for name, field in kind.model_fields.items()}
            filled = converted.model_fields_set
        elif dataclasses.is_dataclass(kind):
            fields, filled = {f.name: f.name for f in dataclasses.fields(kind)}, given
        else:
            return
        spare = [key for key in given if key not in fields and key not in meant]
        unfilled = [key for key, name in fields.items() if name not in filled]
        refuse_near_misses(spare, unfilled, kind.__name__)
        parts = ((given[k], getattr(converted, fields[k], None)) for k in given if k in fields)
    for item, value in parts:
        _refuse_misspelt_fields(item, value, meant)


def _key_of(name: str, field: Any) -> str:
    return field.validation_alias if isinstance(field.validation_alias, str) else name


def names_in_code(fn: Callable[..., Any]) -> frozenset[str]:
    """Collect the string constants and attribute names in a function's body."""
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return _names_in(code) if isinstance(code, CodeType) else frozenset()


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> frozenset[str]:
    def texts(constant: object) -> Iterator[str]:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, tuple | frozenset):
            for item in constant:
                yield from texts(item)

    return frozenset((*code.co_names, *texts(code.co_consts)))


def is_required(parameter: inspect.Parameter) -> bool:
    default = parameter.default
    return bool(default.is_required()) if _is_field(default) else default is _EMPTY


def _is_field(default: object) -> bool:
    """Detect `n: int = Field(3)`, where a plain call would pass the Field and not its default."""
    fields = sys.modules.get("pydantic.fields")
    return isinstance(default, getattr(fields, "FieldInfo", ()))


def _validated(adapter: "TypeAdapter[Any]", value: Json) -> Any:
    from pydantic import ValidationError

    try:
        return adapter.validate_python(value)
    except ValidationError:
        # A spreadsheet cell is text: it may spell a list or an object, or be left empty.
        if isinstance(value, str):
            with suppress(ValidationError):
                return adapter.validate_json(value.strip() or "null")
        raise


def _conversion_error(error: Exception) -> str:
    from pydantic import ValidationError

    if not isinstance(error, ValidationError):
        return f"converting it raised {shorten(describe_exception(error))}"
    first = error.errors()[0]
    return "".join(f"{part}: " for part in first["loc"]) + first["msg"]


def type_adapter(annotation: Any) -> "TypeAdapter[Any] | None":
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter

    # Models and dataclasses bring their own configuration, and refuse another.
    for config in (ConfigDict(coerce_numbers_to_str=True), None):
        with suppress(PydanticUserError):
            return TypeAdapter(annotation, config=config)
    return None
