"""Requests that run suites, and that read and review their runs."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, field_validator

from evalgate.schema.limits import MAX_CASES, MAX_GRADERS, MAX_REPEATS
from evalgate.service.requests.base import Id, Limit, Offset, Request
from evalgate.service.requests.results import Count, Record, Text

_SECONDS_A_DAY = 86_400
_MAX_CRITERIA_CHARACTERS = 100_000


class CaseSelection(Request):
    keyword: str | list[str] | None = None
    tags: list[str] | None = None
    exclude_tags: list[str] | None = None
    names: list[str] | None = None


class _NewRun(Request):
    content_hash: Id | None = None
    strict: StrictBool | None = None
    require_verdicts: StrictBool | None = None
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS)] | None = None
    file: str | None = None
    idempotency_key: Id | None = None


class _HostedRun(_NewRun):
    virtual: StrictBool | None = None
    mode: Literal["sync", "batch"] | None = None
    model_override: Id | None = None
    judge_model: Id | None = None
    target_versions: dict[str, Id] | None = None
    selection: CaseSelection | None = None
    timeout: Annotated[float, Field(gt=0, le=_SECONDS_A_DAY)] | None = None
    concurrency: Annotated[int, Field(ge=1)] | None = None
    detail: StrictBool | None = None
    agent: dict[str, str | None] | None = None

    @field_validator("agent")
    @classmethod
    def _no_selector(cls, agent: dict[str, str | None] | None) -> None:
        if agent and any(agent.values()):
            raise ValueError('pin a version with targetVersions: {"agent:NAME": CONTENT_HASH}')


class DriftedCase(Record):
    name: Text
    change: Literal["added", "edited", "disabled", "deleted"]


class Checkout(Request):
    definition: dict[str, Any]
    added_cases: Annotated[list[dict[str, Any]], Field(max_length=MAX_CASES)] | None = None
    drift: list[DriftedCase] | None = None


class InlineTarget(Request):
    type: Literal["flow", "agent"]
    definition: dict[str, Any]


class RunEval(_HostedRun):
    suite_id: Id | None = None
    definition: dict[str, Any] | None = None
    checkout: Checkout | None = None
    targets: Annotated[list[InlineTarget], Field(max_length=1000)] | None = None


class RunSuite(_HostedRun):
    id: Id


class CaseGrader(Record):
    kind: Text
    severity: Literal["gate", "soft"] = "gate"
    threshold: float | None = None


class SelectedCase(Record):
    name: Text
    fingerprint: Text = ""
    tags: list[Text] = Field(default_factory=list)
    file: Text | None = None
    line: Count | None = None
    added: StrictBool = False
    graders: Annotated[list[CaseGrader], Field(max_length=MAX_GRADERS)] | None = None


class StartRun(_NewRun):
    suite_id: Id
    min_score: Annotated[float, Field(ge=0, le=1)] | None = None
    cases: Annotated[list[SelectedCase], Field(min_length=1, max_length=MAX_CASES)] | None = None
    drift: list[DriftedCase] | None = None

    @field_validator("cases")
    @classmethod
    def _named_once(cls, cases: list[SelectedCase] | None) -> list[SelectedCase] | None:
        if cases and len({case.name for case in cases}) < len(cases):
            raise ValueError("two cases have one name")
        return cases


class OneRun(Request):
    run_id: Id


class FinishRun(OneRun):
    undecided: str | None = None


class GetRun(OneRun):
    summary: bool | None = None


class GetCaseResults(OneRun):
    case: str


class History(Request):
    suite: str | None = None
    limit: Annotated[Offset, Field(ge=1)] | None = None


class Review(Request):
    score_id: Id
    verdict: Literal["agree", "disagree"] | None


class OneBatch(Request):
    id: Id


class ListBatches(Request):
    limit: Limit | None = None
    offset: Offset | None = None
    status: Literal["queued", "processing", "unfinished", "completed", "failed"] | None = None
    origin: Literal["suite", "adhoc"] | None = None
    eval_suite_id: Id | None = None


class Decompose(Request):
    criteria: Annotated[str, Field(max_length=_MAX_CRITERIA_CHARACTERS, pattern=r"\S")]
    judge_model: Id | None = None
