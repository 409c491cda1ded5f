"""Defines the requests on suite runs."""

import time
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, field_validator, model_validator

from evalgate.schema.jsonvalue import Json, strict_json
from evalgate.schema.limits import MAX_CASES, MAX_GRADERS, MAX_REPEATS
from evalgate.schema.run import new_run_id
from evalgate.schema.scores import make_score
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import shorten_middle
from evalgate.service.request import Id, Limit, Offset, Request

_YEAR_9000 = 221_845_392_000
_EXCERPT_LENGTH = 500


def _storable(value: object) -> Json:
    return mask_json(strict_json(value, "it"))


Value = Annotated[Any, AfterValidator(_storable)]
Text = Annotated[str, AfterValidator(mask_json)]
Count = Annotated[int, Field(ge=0, le=2**31 - 1)]
Amount = Annotated[float, Field(ge=0, le=1e12)]
Milliseconds = Annotated[float, Field(ge=-1e12, le=1e12)]


class Record(Request):
    """Stored as it is validated, so what was left out or null is given its default."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}

    @model_validator(mode="after")
    def _with_defaults(self) -> Self:
        self.model_fields_set.update(type(self).model_fields)
        return self


class Usage(Record):
    model: Text
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cost_usd: Amount | None = None


class Evidence(Record):
    kind: Literal["message", "tool_call"]
    index: Count
    description: Text = ""


class Outcome(Record):
    # Failed assertions are numbered on from the case's graders.
    grader_index: Annotated[int, Field(ge=0, lt=2 * MAX_GRADERS)]
    kind: Text
    passed: StrictBool
    label: Text = ""
    # By default, its grader's.
    severity: Literal["gate", "soft"] | None = None
    reasoning: Text = ""
    crashed: StrictBool = False
    verdict: Literal["pass", "fail", "insufficient_evidence"] | None = None
    score: Amount | None = None
    evidence: list[Evidence] = Field(default_factory=list)
    model: Text | None = None
    usage: list[Usage] = Field(default_factory=list)


class _Span(Record):
    name: Text
    position: Count = 0
    output: Value = None
    error: Text | None = None
    started_ms: Milliseconds = 0.0
    duration_ms: Milliseconds | None = None


class Step(_Span):
    id: Text | None = None
    type: Text = "code"
    input: Value = None
    memo: Annotated[dict[str, Any], AfterValidator(_storable)] | None = None


class ToolCall(_Span):
    id: Value = None
    args: Value = None
    step: Text | None = None


class NextStepCall(Record):
    name: Text
    input: Value = None


class Score(Record):
    name: Text
    value: float | None = None
    string_value: Text | None = None
    data_type: Text | None = None
    comment: Text | None = None
    source: Literal["code", "llm-judge"] = "code"
    run_id: Id | None = None
    step: Text | None = None

    @model_validator(mode="after")
    def _of_its_type(self) -> Self:
        self.data_type = make_score(
            self.name,
            self.value,
            string_value=self.string_value,
            data_type=self.data_type,
            comment=self.comment,
            source=self.source,
        ).data_type
        return self


class Input(Request):
    variables: Annotated[dict[str, Any], AfterValidator(_storable)] | None = None
    messages: Annotated[list[dict[str, Any]], AfterValidator(_storable)] | None = None


class Result(Record):
    id: Annotated[str, Field(pattern=r"^run_[0-9a-f]{25}$")] = Field(default_factory=new_run_id)
    app: Text | None = None
    case: Text
    repeat: Count = 0
    # Calling `Input` would build it outside the lock of `request_model`.
    input: Input = Field(default_factory=Input.model_construct)
    expected: Annotated[dict[str, Any], AfterValidator(_storable)] | None = None
    output: Text = ""
    output_is_json: StrictBool = False
    context: list[Text] = Field(default_factory=list)
    has_trace: StrictBool = False
    steps: list[Step] = Field(default_factory=list)
    tool_calls: list[ToolCall] = Field(default_factory=list)
    next_step_tool_calls: list[NextStepCall] | None = None
    usage: list[Usage] = Field(default_factory=list)
    scores: list[Score] = Field(default_factory=list)
    started_at: Annotated[float, Field(ge=0, le=_YEAR_9000)] = Field(default_factory=time.time)
    outcomes: list[Outcome] = Field(default_factory=list)
    output_excerpt: Text = ""
    error: Text | None = None
    undecided: Text | None = None
    traceback: Text = ""
    printed: Text = ""
    duration_ms: Milliseconds = 0.0
    model: Text | None = None
    tokens: Count | None = None
    cost_usd: Amount | None = None
    judge_tokens: Count | None = None
    judge_cost_usd: Amount | None = None

    @field_validator("outcomes")
    @classmethod
    def _one_for_each_grader(cls, outcomes: list[Outcome]) -> list[Outcome]:
        if len({outcome.grader_index for outcome in outcomes}) < len(outcomes):
            raise ValueError("two outcomes have one graderIndex")
        return outcomes

    @model_validator(mode="after")
    def _with_excerpt(self) -> Self:
        self.output_excerpt = self.output_excerpt or shorten_middle(self.output, _EXCERPT_LENGTH)
        return self


class AddResults(Request):
    run_id: Id
    results: list[Result]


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


_Status = Literal["failed", "errored", "undecided", "pending", "flaky", "warning", "passed"]
_Change = Literal["regressed", "fixed", "edited", "added", "removed", "undecided", "unchanged"]


class ListRunCases(OneRun):
    status: _Status | None = None
    tag: str | None = None
    search: str | None = None
    offset: Offset | None = None
    limit: Limit | None = None


class GetRunCase(OneRun):
    name: str | None = None
    position: Offset | None = None


class CompareSuiteRuns(OneRun):
    base: Id
    change: _Change | None = None
    offset: Offset | None = None
    # Each comes with two whole outputs.
    limit: Annotated[int, Field(ge=1, le=100)] | None = None


class PageOfSuite(Request):
    id: Id
    limit: Limit | None = None
    offset: Offset | None = None
