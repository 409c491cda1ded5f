"""Defines the requests for capture, coverage, criteria and proposals."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.request import Id, Request
from evalgate.service.suites.requests import (
    EditedCase,
    Graded,
    Name,
    NewCase,
    Paged,
    Prose,
    SuiteId,
)
from evalgate.service.suites.saved import invalid


class Preview(Request):
    execution_id: Id


class Capture(SuiteId, Preview, Graded):
    fork_message_index: Annotated[int, Field(ge=0, strict=True)] | None = None
    name: Name | None = None
    notes: Prose | None = None
    expected: Any = None
    mode: Literal["next_step", "continue", "input"] | None = Field(
        None, description="How the case replays. By default it follows from the graders."
    )
    turn_graders: dict[int, list[JsonObject]] | None = Field(
        None, description="Graders to add to a conversation's turns, by turn number from 1."
    )


class TryCase(SuiteId):
    case: NewCase


class GetCoverage(SuiteId):
    cached: bool | None = None
    judge_model: Id | None = None


class Decompose(Request):
    criteria: Annotated[str, Field(max_length=100_000, pattern=r"\S")]
    judge_model: Id | None = None


_Wording = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]


class Gap(Request):
    tool_name: _Wording | None = None
    instruction: _Wording | None = None

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.tool_name is None) == (self.instruction is None):
            raise invalid("gap", "give exactly one of toolName and instruction")
        return self


class Generate(SuiteId):
    count: Annotated[int, Field(ge=1, le=50, strict=True)] | None = None
    hint: Annotated[str, Field(max_length=2000)] | None = None
    gap: Gap | None = None


class ListProposals(Paged, SuiteId):
    status: Literal["proposed", "accepted", "edited_accepted", "rejected"] | None = None


class ProposalId(SuiteId):
    proposal_id: Id


class Accept(ProposalId):
    case: EditedCase | None = Field(None, description="What is not given stays as proposed.")
