"""What every request model shares."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError
from pydantic.alias_generators import to_camel

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid

Id = Annotated[str, StringConstraints(min_length=1, max_length=200)]
Offset = Annotated[int, Field(ge=0, le=2**31 - 1)]
Limit = Annotated[int, Field(ge=1, le=1000)]


class Request(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", allow_inf_nan=False, defer_build=True
    )


def validate(model: type[Request], request: JsonObject) -> JsonObject:
    """The request with its values converted. What was not sent stays absent."""
    try:
        return model.model_validate(request).model_dump(by_alias=True, exclude_unset=True)
    except ValidationError as error:
        details = [
            {"path": _path(fault["loc"]), "message": fault["msg"]} for fault in error.errors()[:20]
        ]
        first = details[0]
        raise Invalid(f"{first['path']}: {first['message']}", details=details) from None


def _path(parts: tuple[int | str, ...]) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).removeprefix(".")
