"""Validates JSON against a dataclass, with pydantic. `codec` imports it on first use."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from types import UnionType
from typing import Annotated, Any, NotRequired, Union, get_args, get_origin

import pydantic
from pydantic_core import InitErrorDetails, PydanticCustomError
from typing_extensions import TypedDict

from evalgate.schema.errors import suggestion
from evalgate.schema.fields import Check, Limits, ReadAs, RequestLimits, json_fields
from evalgate.schema.jsonvalue import Json

_REQUEST = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
_OUTPUT = pydantic.ConfigDict(strict=True, allow_inf_nan=False)


@cache
def adapter(cls: type, request: bool) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(wire_type(cls, request))


def wire_type(hint: Any, request: bool) -> Any:
    """The type that pydantic validates in place of `hint`, and that yields a `hint`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        inner, *marks = arguments
        marks = [mark for mark in marks if request or not isinstance(mark, Check | RequestLimits)]
        inner = next((mark.hint for mark in marks if isinstance(mark, ReadAs)), inner)
        limits = [pydantic.Field(**mark.keywords) for mark in marks if isinstance(mark, Limits)]
        checks = [_after(mark.function) for mark in marks if isinstance(mark, Check)]
        inner = wire_type(inner, request)
        return Annotated[inner, *limits, *checks] if limits or checks else inner
    if origin in (Union, UnionType):
        return reduce(operator.or_, (wire_type(each, request) for each in arguments))
    if origin in (Sequence, tuple):
        return Annotated[list.__class_getitem__(wire_type(arguments[0], request)), _after(tuple)]
    if origin in (list, dict):
        return origin[*(wire_type(each, request) for each in arguments)]
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _object_type(hint, request)
    return pydantic.StrictBool if hint is bool else hint


def _after(function: Callable[[Any], object]) -> pydantic.AfterValidator:
    # Pydantic would pass its context to a function that has a second parameter.
    return pydantic.AfterValidator(lambda value: function(value))


@cache
def _object_type(cls: Any, request: bool) -> Any:
    names, hints, drops_null, defaults = {}, {}, set(), {}
    for name, key, hint, has_default, request_default, absent, _ in json_fields(cls):
        names[key], hints[key] = name, wire_type(hint, request)
        given = request_default if request else None
        if given.make if given else has_default:
            if absent is None:
                drops_null.add(key)
            hints[key] = NotRequired[hints[key]]
        if given and given.make:
            defaults[name] = given.make

    def read(given: Json, validate: Callable[[Json], Json]) -> object:
        if isinstance(given, dict):
            given = {k: v for k, v in given.items() if v is not None or k not in drops_null}
        try:
            values = {names[key]: value for key, value in validate(given).items()}
        except pydantic.ValidationError as error:
            raise _with_suggestions(error, list(names)) from None
        values.update((name, make()) for name, make in defaults.items() if name not in values)
        instance = getattr(cls, "from_fields", cls)(**values)
        return instance.checked() if request and hasattr(cls, "checked") else instance

    shape = TypedDict(cls.__name__ + ("" if request else "Record"), hints)  # type: ignore[misc]
    configured = pydantic.with_config(_REQUEST if request else _OUTPUT)(shape)
    return Annotated[configured, pydantic.WrapValidator(read)]


def _with_suggestions(error: pydantic.ValidationError, keys: list[str]) -> Exception:
    faults: list[InitErrorDetails] = []
    for fault in error.errors(include_url=False)[:20]:
        kind, message = fault["type"], fault["msg"].removeprefix("Value error, ")
        if kind == "extra_forbidden":
            kind, message = "unknown_key", f"unknown key. {suggestion(str(fault['loc'][0]), keys)}"
        cause = PydanticCustomError(kind, "{message}", {"message": message})
        faults.append({"type": cause, "loc": fault["loc"], "input": None})
    return pydantic.ValidationError.from_exception_data(error.title, faults)
