"""Defines the requests on the gate's path, as dataclasses, so that it does not import pydantic."""

from types import EllipsisType
from typing import Annotated, Literal, Self

from evalgate.definitions.wire import suite_from_wire
from evalgate.schema.codec import encode
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import DefinitionError
from evalgate.schema.fields import Check, Id, Limits, ReadAs
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid

_Type = Literal["bool", "int", "float", "str", "list", "dict"]


def not_blank(name: str) -> str:
    if not name.strip():
        raise ValueError("a name cannot be blank")
    return name


@dataclass
class Parameter:
    name: str
    required: bool
    type: Annotated[_Type | EllipsisType | None, ReadAs(_Type | None)] = ...


@dataclass
class Parameters:
    named: Annotated[list[Parameter], Limits(max_length=10_000)]
    takes_rest: bool
    variables: list[str] | None = None
    agent_tools: Annotated[list[str], Limits(max_length=10_000)] | None = None
    takes_turns: bool | None = None
    serves_mocks: bool | None = None
    flow_tools: Annotated[list[str], Limits(max_length=10_000)] | None = None
    definition_hash: Id | None = None


_AS_PARAMETERS = ReadAs(Annotated[Parameters, Check(encode)] | None)


@dataclass
class EnsureSuite:
    name: Annotated[str, Check(not_blank)]
    content_hash: Id | None = None
    definition: JsonObject | None = None
    dry_run: bool | None = None
    external: bool | None = None
    # Null clears the saved ones. Left out, they stay.
    parameters: Annotated[JsonObject | EllipsisType | None, _AS_PARAMETERS] = ...
    added_cases: Literal["keep", "archive"] | None = None
    detail: bool | None = None

    def checked(self) -> Self:
        """Validate a definition that arrived as JSON, and put it in its stored form."""
        # It imports the store, which a client of a server does not need.
        from evalgate.service.suites.saved import invalid, require_hash_or_definition

        require_hash_or_definition(self.content_hash, self.definition)
        if self.definition is None:
            return self
        definition, target = dict(self.definition), self.definition.get("target")
        if isinstance(target, dict) and "external" in target:
            definition["target"] = {key: name for key, name in target.items() if key != "external"}
            if not isinstance(target["external"], bool | None):
                raise invalid("definition.target.external", "must be true or false")
            if self.external is None:
                self.external = target["external"]
        if definition.get("name") is None:
            definition["name"] = self.name
        try:
            self.definition, _ = suite_from_wire(definition).stored_form()
        except DefinitionError as error:
            # Pydantic would take it for any ValueError, and lose its path.
            detail = {"path": error.within("", "definition").path, "message": str(error)}
            raise Invalid(str(error), details=[detail]) from None
        return self


@dataclass
class GetDrift:
    id: Id


@dataclass
class ListTargets:
    pass
