"""Defines the requests on saved suites, cases and targets."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from evalgate.definitions.wire import suite_from_wire
from evalgate.schema.errors import DefinitionError
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.refusals import Invalid
from evalgate.service.request import Id, Limit, Offset, Request
from evalgate.service.suites.saved import invalid


def _not_blank(name: str) -> str:
    if not name.strip():
        raise ValueError("a name cannot be blank")
    return name


Name = Annotated[str, AfterValidator(_not_blank)]
Prose = Annotated[str, Field(max_length=100_000)]
Object = dict[str, Any]


class Pull(Request):
    name: Name


class Ensure(Request):
    name: Name
    content_hash: Id | None = None
    definition: Object | None = None
    dry_run: StrictBool | None = None

    @model_validator(mode="after")
    def _says_what_is_wanted(self) -> Self:
        if self.content_hash is None and self.definition is None:
            raise invalid("contentHash", "send a contentHash to probe, or the definition")
        return self


class Parameter(Request):
    name: str
    required: StrictBool
    type: Literal["bool", "int", "float", "str", "list", "dict"] | None = None


class Parameters(Request):
    named: Annotated[list[Parameter], Field(max_length=10_000)]
    takes_rest: StrictBool
    variables: list[str] | None = None
    agent_tools: Annotated[list[str], Field(max_length=10_000)] | None = None


class EnsureSuite(Ensure):
    external: StrictBool | None = None
    parameters: Parameters | None = None
    added_cases: Literal["keep", "archive"] | None = None
    detail: StrictBool | None = None

    @model_validator(mode="after")
    def _in_stored_form(self) -> Self:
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


class ListSuites(Request):
    name: str | None = None
    flow_id: Id | None = None
    agent_id: Id | None = None
    limit: Limit | None = None
    offset: Offset | None = None


class SuiteId(Request):
    id: Id


class CaseId(SuiteId):
    case_id: Id


class ListCases(SuiteId):
    search: Annotated[str, Field(max_length=1000)] | None = None
    state: Literal["enabled", "disabled", "archived"] | None = None
    limit: Limit | None = None
    offset: Offset | None = None


class CaseFields(Request):
    input: Object | None = None
    expected: Any = None
    graders: list[Object] | None = Field(None, description="Replace the suite's; null inherits.")
    tags: list[str] | None = None
    enabled: StrictBool | None = None
    notes: Prose | None = None


class NewCase(CaseFields):
    name: Name
    origin: Literal["manual", "saved_from_run", "generated", "imported", "fpo"] | None = None


class SuiteFields(Request):
    description: Prose | None = None
    graders: list[Object] | None = None
    is_default: StrictBool | None = None
    recorded_tool_mode: Literal["next_step", "continue"] | None = None
    recorded_tool_unmatched_policy: Literal["fail", "stub"] | None = None


class CreateSuite(SuiteFields):
    name: Name
    flow_id: Id | None = None
    agent_id: Id | None = None
    cases: Annotated[list[NewCase], Field(max_length=MAX_CASES)] | None = None

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.flow_id is None) == (self.agent_id is None):
            raise invalid("flowId", "a suite needs exactly one of flowId and agentId")
        return self


class UpdateSuite(SuiteId, SuiteFields):
    name: Name | None = None
    baseline_batch_execution_id: Id | None = None

    @model_validator(mode="before")
    @classmethod
    def _keeps_its_target(cls, given: Any) -> Any:
        for key in ("flowId", "agentId", "target"):
            if key in given:
                raise invalid(key, "a suite's target is immutable; create a new suite")
        return given


class AddCases(SuiteId):
    cases: list[NewCase] = Field(min_length=1, max_length=MAX_CASES)


class UpdateCase(CaseId, CaseFields):
    name: Name | None = None


class RestoreCases(SuiteId):
    names: Annotated[list[str], Field(max_length=MAX_CASES)] | None = None


class Provenance(Request):
    label: Prose | None = None
    notes: Prose | None = None


class Deploy(Request):
    alias: Literal["live"]


class EnsureFlow(Ensure):
    """What is ensured is live at once and has no other writer, whatever the last two say."""

    expected_remote_hash: Id | None = None
    version: Provenance | None = None
    on_conflict: Literal["error", "overwrite"] | None = None
    release: Literal["none", "publish"] | None = None


class EnsureAgent(EnsureFlow):
    deploy: Deploy | None = None

    @model_validator(mode="after")
    def _released_one_way(self) -> Self:
        if self.deploy and self.release:
            raise invalid("deploy", "send either release or deploy, not both")
        return self


class ListTargets(Request):
    pass


class ExportCases(SuiteId):
    all: bool | None = None
    archived: bool | None = None
