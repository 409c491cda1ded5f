"""What a tool's signature says to a model, and what it asks of a mock. pydantic loads on use."""

import dataclasses
import inspect
import typing
from collections.abc import Callable
from typing import Any

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject, strict_json
from evalgate.targets.binding import Binder
from evalgate.targets.calling import without_partial


def description_of(fn: Callable[..., Any]) -> str:
    return inspect.getdoc(without_partial(fn)) or ""


def parameters_schema(binder: Binder, name: str) -> JsonObject:
    from pydantic import PydanticUserError, TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    # A model passes every argument by name, and only resolved annotations can be described.
    hints = {key: binder.annotations.get(key, Any) for key in binder.parameters}
    by_name: Any = lambda: None  # noqa: E731
    by_name.__annotations__ = hints
    by_name.__signature__ = inspect.Signature(
        [p.replace(kind=p.KEYWORD_ONLY, annotation=hints[k]) for k, p in binder.parameters.items()]
    )
    try:
        schema = TypeAdapter(by_name).json_schema(schema_generator=Untitled)
    except PydanticUserError as error:
        raise DefinitionError(
            f"the parameters of the tool {name!r} cannot be described to a model "
            f"({error.message.partition('. ')[0]}). Annotate them with JSON types, dataclasses "
            "or pydantic models."
        ) from None
    schema.pop("additionalProperties", None)
    described: JsonObject = strict_json(schema, f"the schema of the tool {name!r}")
    return described


def holds_records(annotation: Any) -> bool:
    """Whether values of this type have attributes, which plain JSON would lack."""
    return (
        dataclasses.is_dataclass(annotation)
        or hasattr(annotation, "model_validate")
        or any(map(holds_records, typing.get_args(annotation)))
    )
