"""Defines the requests on saved suites, cases and targets."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator
from typing_extensions import TypedDict

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_CASES
from evalgate.service.request import Id, Limit, Offset, Request
from evalgate.service.suites.plain_requests import not_blank
from evalgate.service.suites.saved import invalid, require_hash_or_definition

Name = Annotated[str, AfterValidator(not_blank)]
Prose = Annotated[str, Field(max_length=100_000)]


class Pull(Request):
    name: Name


class OffsetPage(TypedDict):
    count: int
    total: int
    limit: int
    offset: int


class Paged(Request):
    limit: Limit | None = None
    offset: Offset | None = None

    @property
    def window(self) -> tuple[int, int]:
        return self.limit or 50, self.offset or 0

    def page(self, count: int, total: int) -> OffsetPage:
        return {"count": count, "total": total, "limit": self.window[0], "offset": self.window[1]}


class ListSuites(Paged):
    name: str | None = None
    flow_id: Id | None = None
    agent_id: Id | None = None


class SuiteId(Request):
    id: Id


class CaseId(SuiteId):
    case_id: Id


class ListCases(Paged, SuiteId):
    search: Annotated[str, Field(max_length=1000)] | None = None
    state: Literal["enabled", "disabled", "archived"] | None = None


class Graded(Request):
    graders: list[JsonObject] | None = Field(
        None, description="Replace the suite's; null inherits."
    )
    extra_graders: list[JsonObject] | None = Field(
        None, description="The case's own, which follow the suite's."
    )

    @model_validator(mode="after")
    def _has_one_list(self) -> Self:
        if self.graders is not None and self.extra_graders is not None:
            raise invalid("extraGraders", "send either graders or extraGraders, not both")
        return self


class EditedCase(Graded):
    name: Name | None = None
    input: JsonObject | None = None
    expected: Any = None
    tags: list[str] | None = None
    known_failure: str | None = None
    enabled: StrictBool | None = None
    notes: Prose | None = None


class NewCase(EditedCase):
    name: Name
    origin: Literal["manual", "saved_from_run", "generated", "imported", "fpo"] | None = None


class SuiteFields(Request):
    name: Name | None = None
    description: Prose | None = None
    graders: list[JsonObject] | None = None
    thresholds: list[JsonObject] | None = None
    is_default: StrictBool | None = None
    recorded_tool_mode: Literal["next_step", "continue"] | None = None
    recorded_tool_unmatched_policy: Literal["fail", "stub", "call"] | None = None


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


class UpdateCase(EditedCase, CaseId):
    if_updated_at: Id | None = Field(
        None, description="The case's updatedAt when it was read. If it has changed since, 409."
    )


class RestoreCases(SuiteId):
    names: Annotated[list[str], Field(max_length=MAX_CASES)] | None = None
    ids: Annotated[list[Id], Field(max_length=MAX_CASES)] | None = Field(
        None, description="Of archived versions, which need not be the newest of their names."
    )


class ExportCases(SuiteId):
    all: bool | None = None
    archived: bool | None = None


class Provenance(Request):
    label: Prose | None = None
    notes: Prose | None = None


class Deploy(Request):
    alias: Literal["live"]


class EnsureFlow(Pull):
    """What is ensured is live at once and has no other writer, whatever the last two say."""

    content_hash: Id | None = None
    definition: JsonObject | None = None
    dry_run: StrictBool | None = None
    expected_remote_hash: Id | None = None
    version: Provenance | None = None
    on_conflict: Literal["error", "overwrite"] | None = None
    release: Literal["none", "publish"] | None = None

    @model_validator(mode="after")
    def _says_what_is_wanted(self) -> Self:
        require_hash_or_definition(self.content_hash, self.definition)
        return self


class EnsureAgent(EnsureFlow):
    deploy: Deploy | None = None

    @model_validator(mode="after")
    def _released_one_way(self) -> Self:
        if self.deploy and self.release:
            raise invalid("deploy", "send either release or deploy, not both")
        return self
