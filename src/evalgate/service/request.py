"""Validates a request, and defines what every request model shares.

A request's type is a `Request`, or a plain dataclass where its callers must not import pydantic.
"""

import dataclasses
import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from evalgate.schema.errors import suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid

Id = Annotated[str, StringConstraints(min_length=1, max_length=200)]
Offset = Annotated[int, Field(ge=0, le=2**31 - 1)]
Limit = Annotated[int, Field(ge=1, le=1000)]

_CONFIG = ConfigDict(alias_generator=to_camel, extra="forbid", allow_inf_nan=False)
_building = threading.Lock()


class Request(BaseModel):
    model_config = _CONFIG | ConfigDict(defer_build=True)


@functools.cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    """Build the validator of a request type."""
    # Older pydantic cannot build a model in two threads at once.
    with _building:
        if issubclass(kind, BaseModel):
            kind.model_rebuild()
            return TypeAdapter(kind)
        # Pydantic takes no config for a bare dataclass, but passes one down to it.
        return TypeAdapter(kind | None, config=_CONFIG)


def validate(kind: type, request: JsonObject) -> Any:
    try:
        return adapter(kind).validate_python(request)
    except ValidationError as error:
        details = [
            {"path": _path(fault["loc"]), "message": _message(kind, fault)}
            for fault in error.errors()[:20]
        ]
        first = details[0]
        raise Invalid(f"{first['path']}: {first['message']}", details=details) from None


@functools.cache
def wire_fields(kind: type) -> dict[str, object]:
    """Map each JSON key of a request type to its annotation."""
    if issubclass(kind, BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    return {to_camel(name): hint for name, hint in get_type_hints(kind).items()}


def _message(kind: type, fault: Mapping[str, Any]) -> str:
    if fault["type"].startswith("datetime_"):
        return "it must be an ISO 8601 time, such as 2030-01-31 or 2030-01-31T09:00:00Z"
    if fault["type"] == "dataclass_type":
        return f"Input should be a valid dictionary or instance of {fault['ctx']['class_name']}"
    if fault["type"] not in ("extra_forbidden", "unexpected_keyword_argument"):
        return str(fault["msg"]).removeprefix("Value error, ")
    *parents, key = (part for part in fault["loc"] if isinstance(part, str))
    for parent in parents:
        # A part that is no field is a dict's key, or names a member of a union.
        kind = next(_models_in(wire_fields(kind).get(parent)), kind)
    return f"unknown key. {suggestion(key, wire_fields(kind))}"


def _models_in(annotation: object) -> Iterator[type]:
    if isinstance(annotation, type) and (
        issubclass(annotation, BaseModel) or dataclasses.is_dataclass(annotation)
    ):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _path(parts: tuple[int | str, ...]) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).removeprefix(".")
