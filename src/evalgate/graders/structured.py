"""Graders of an output that should be JSON."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, Field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

from evalgate.graders import arguments
from evalgate.graders.arguments import Flag, Text
from evalgate.graders.base import PASSED, Finding, OutputGrader, miss
from evalgate.graders.extraction import extract_json
from evalgate.graders.reading import NotJson, read_json
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonpath import (
    JsonPath,
    NoSuchField,
    first_difference,
    parse_path,
    place,
    value_at,
)
from evalgate.schema.jsonvalue import Json, canonical
from evalgate.schema.run import Run
from evalgate.schema.text import quote

if TYPE_CHECKING:
    from evalgate.graders.schemas import Schema


class JsonGrader(OutputGrader, abstract=True):
    """Grades the output parsed as JSON, or with `extract` the one JSON value in it."""

    _: KW_ONLY
    extract: Flag = False

    def _grade_output(self, run: Run) -> Finding:
        try:
            value = extract_json(run.text) if self.extract else read_json(run.text)
        except NotJson as error:
            return miss(str(error) if self.extract else f"{error}{_extract_hint(run.text)}")
        return self._grade_value(value)

    def _arguments(self) -> Iterator[tuple[str, Field[Any], Json]]:
        # An inherited field comes first, and a keyword cannot in the label's call.
        return iter(sorted(super()._arguments(), key=lambda each: each[0] == "extract"))

    @abstractmethod
    def _grade_value(self, value: Json) -> Finding: ...


def _extract_hint(text: str) -> str:
    try:
        extract_json(text)
    except NotJson:
        return ""
    return ". If your app digs the JSON out of such a reply, pass extract=True"


class valid_json(JsonGrader):
    """Passes when the whole output is JSON, or with `extract` when it holds one JSON value."""

    def _grade_value(self, value: Json) -> Finding:
        return PASSED


class json_field(JsonGrader):
    """Passes when the output is JSON and has the field, with the value `equals` if that is given.

    With `exists=False`, passes when the output is JSON and lacks the field.
    """

    path: Text
    _: KW_ONLY
    equals: Annotated[Json, arguments.json_value] = ...
    exists: Flag = True

    def _validate(self) -> None:
        parse_path(self.path)
        if self.equals is not ... and not self.exists:
            raise DefinitionError(
                "a field cannot both equal a value and not exist; drop one", path="exists"
            )

    @cached_property
    def _parts(self) -> JsonPath:
        return parse_path(self.path)

    def _grade_value(self, value: Json) -> Finding:
        try:
            found = value_at(value, self._parts)
        except NoSuchField as error:
            if not self.exists:
                return PASSED
            wanted = "exist" if self.equals is ... else f"be {quote(self.equals)}"
            return miss(f"expected {place(self._parts)} to {wanted}, but {error}")
        if not self.exists:
            return miss(f"expected no {place(self._parts)}, but it is {quote(found)}")
        if self.equals is ...:
            return PASSED
        difference = first_difference(self.equals, found, self._parts)
        return miss(difference) if difference else PASSED


class json_schema(JsonGrader):
    """Passes when the output is JSON that fits a JSON Schema, or a pydantic model's schema."""

    schema: dict[str, Any] | type

    def _validate(self) -> None:
        given: Any = self.schema
        if isinstance(given, type) and hasattr(given, "model_json_schema"):
            given = _model_schema(given)
        if not isinstance(given, dict):
            raise arguments.refusal("schema", "a dict or a pydantic model class", given)
        self._store(schema=arguments.json_value(given, "schema"))
        self._compiled()

    def _compiled(self) -> "Schema":
        from evalgate.graders.schemas import compile_schema

        return compile_schema(self._canonical)

    @cached_property
    def _canonical(self) -> str:
        return canonical(self.schema)

    def _grade_value(self, value: Json) -> Finding:
        violation = self._compiled().violation(value)
        return (
            miss(f"expected the output to fit the schema, but {violation}") if violation else PASSED
        )


def _model_schema(model: Any) -> object:
    from pydantic import PydanticUserError

    try:
        return model.model_json_schema()
    except PydanticUserError as error:
        raise DefinitionError(
            f"{model.__name__} has no JSON schema: {error.message}", path="schema"
        ) from None


class contains_json(OutputGrader):
    """Passes when the output holds a JSON object, and with `schema` one that fits it.

    With `lenient`, so does an object with comments, unquoted text or no closing brace.
    """

    schema: dict[str, Any] | type | None = None
    _: KW_ONLY
    lenient: Flag = False

    def _validate(self) -> None:
        if self.schema is not None:
            self._store(schema=self._fits.schema)

    @cached_property
    def _fits(self) -> json_schema:
        return json_schema(self.schema or {})

    def _grade_output(self, run: Run) -> Finding:
        from evalgate.graders.embedded import embedded_objects

        finding = miss("expected a JSON object in the output, but it holds none")
        for value in embedded_objects(run.text, lenient=self.lenient):
            if self.schema is None or (finding := self._fits._grade_value(value)).passed:
                return PASSED
        return finding
