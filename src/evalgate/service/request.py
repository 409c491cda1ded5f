"""Validates a request, and defines what every request model shares.

A request's type is a `Request`, or a plain dataclass where its callers must not import pydantic.
"""

import threading
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError
from pydantic.alias_generators import to_camel

from evalgate.schema.codec import decode
from evalgate.schema.errors import suggestion
from evalgate.schema.fields import json_fields
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid

Id = Annotated[str, StringConstraints(min_length=1, max_length=200)]
Offset = Annotated[int, Field(ge=0, le=2**31 - 1)]
Limit = Annotated[int, Field(ge=1, le=1000)]

_building = threading.Lock()


class Request(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", allow_inf_nan=False, defer_build=True
    )


def validate(model: type, request: JsonObject) -> Any:
    """Read a request as its type, or raise `Invalid` with the path of each fault."""
    if not issubclass(model, Request):
        return decode(model, request)
    # A model is built on first use, which older pydantic cannot do in two threads at once.
    with _building:
        model.model_rebuild()
    try:
        return model.model_validate(request)
    except ValidationError as error:
        details = [
            {"path": _path(fault["loc"]), "message": _message(model, fault)}
            for fault in error.errors()[:20]
        ]
        first = details[0]
        raise Invalid(f"{first['path']}: {first['message']}", details=details) from None


def takes_key(model: Any, key: str) -> bool:
    if issubclass(model, Request):
        return key in _fields(model)
    return any(field.key == key for field in json_fields(model))


def _message(model: type[Request], fault: Mapping[str, Any]) -> str:
    if fault["type"].startswith("datetime_"):
        return "it must be an ISO 8601 time, such as 2030-01-31 or 2030-01-31T09:00:00Z"
    if fault["type"] != "extra_forbidden":
        return str(fault["msg"]).removeprefix("Value error, ")
    *parents, key = (part for part in fault["loc"] if isinstance(part, str))
    for parent in parents:
        model = next(_models_in(_fields(model)[parent]))
    return f"unknown key. {suggestion(key, _fields(model))}"


def _fields(model: type[Request]) -> dict[str, object]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _models_in(annotation: object) -> Iterator[type[Request]]:
    if isinstance(annotation, type) and issubclass(annotation, Request):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _path(parts: tuple[int | str, ...]) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).removeprefix(".")
