"""Reads a model's reply as JSON of a given shape."""

import json
import re
from typing import Any

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonpath import place
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.text import quote, shorten
from evalgate.targets.model import UnusableReply

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def read_reply(text: str) -> Json:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        return strict_json(json.loads(fenced[1] if fenced else text), "the reply")
    except (ValueError, RecursionError):
        raise UnusableReply(f"JSON was asked for, but the model replied {quote(text)}") from None


class Shape:
    """A JSON schema, or a pydantic model."""

    def __init__(self, output: Any) -> None:
        self._model = output if hasattr(output, "model_json_schema") else None
        if self._model is None and not isinstance(output, dict):
            raise DefinitionError(
                f"output must be a JSON schema or a pydantic model; got {shorten(repr(output))}"
            )
        self.schema: JsonObject = output.model_json_schema() if self._model else output
        self._validator = None if self._model else _validator(output)

    def read(self, text: str) -> Any:
        value = read_reply(text)
        if self._validator is not None:
            if error := next(self._validator.iter_errors(value), None):
                raise _misfit(tuple(error.absolute_path), error.message, text)
            return value
        from pydantic import ValidationError

        assert self._model is not None
        try:
            return self._model.model_validate_json(json.dumps(value))
        except ValidationError as invalid:
            first = invalid.errors()[0]
            raise _misfit(first["loc"], first["msg"], text) from None


def _validator(schema: JsonObject) -> Any:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    draft = validators.validator_for(schema, default=Draft202012Validator)
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        raise DefinitionError(f"output is not a valid schema: {shorten(error.message)}") from None
    # The default registry downloads what it lacks; an empty one does not.
    return draft(schema, registry=Registry())


def _misfit(path: tuple[str | int, ...], cause: str, text: str) -> UnusableReply:
    return UnusableReply(
        f"the reply does not fit `output`: at {place(path)}, {shorten(cause)}. It was {quote(text)}"
    )
