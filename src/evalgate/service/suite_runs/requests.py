"""Defines the requests on suite runs."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, Field, StrictBool, field_validator

from evalgate.schema.codec import Wire
from evalgate.schema.limits import MAX_CASES, MAX_REPEATS
from evalgate.schema.results import Shard
from evalgate.schema.secrets import mask_json
from evalgate.service.request import Id, Limit, Offset, Request
from evalgate.store.reviews import HumanVerdict
from evalgate.store.suite_runs import Phase

_SECONDS_A_DAY = 86_400


class CaseSelection(Request):
    keyword: str | list[str] | None = None
    tags: list[str] | None = None
    exclude_tags: list[str] | None = None
    names: list[str] | None = None


class _HostedRun(Request):
    content_hash: Id | None = None
    strict: StrictBool | None = None
    require_verdicts: StrictBool | None = None
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS)] | None = None
    file: str | None = None
    idempotency_key: Id | None = None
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
    label: str | None = None
    commit: str | None = None
    branch: str | None = None
    model: str | None = None
    invocation: Id | None = None
    regrade_of: Id | None = None
    variant: str | None = None
    shard: Annotated[Shard, Wire(Shard, request=True)] | None = None

    @field_validator("agent")
    @classmethod
    def _no_selector(cls, agent: dict[str, str | None] | None) -> None:
        if agent and any(agent.values()):
            raise ValueError('pin a version with targetVersions: {"agent:NAME": CONTENT_HASH}')


class DriftedCase(Request):
    name: Annotated[str, AfterValidator(mask_json)]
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


class Rerun(Request):
    case: str
    repeat: Offset


class RerunCases(RunEval):
    """The request that began a suite run, and the runs to add to it."""

    run_id: Id | None = None
    reruns: Annotated[list[Rerun], Field(min_length=1, max_length=1000)]


class RunSuite(_HostedRun):
    id: Id


class OneRun(Request):
    run_id: Id


class GetRun(OneRun):
    summary: bool | None = None


class GetCaseResults(OneRun):
    case: str


class History(Request):
    suite: str | None = None
    limit: Annotated[Offset, Field(ge=1)] | None = None


class Review(Request):
    score_id: Id
    verdict: HumanVerdict | None


class OneBatch(Request):
    id: Id


class ListBatches(Request):
    limit: Limit | None = None
    offset: Offset | None = None
    status: Phase | None = None
    origin: Literal["suite", "adhoc"] | None = None
    eval_suite_id: Id | None = None


# Each in the order of its list.
CaseGroup: TypeAlias = Literal[
    "failed", "errored", "undecided", "flaky", "warning", "passed", "pending"
]
CaseChange: TypeAlias = Literal[
    "regressed", "worse", "fixed", "better", "edited", "added", "removed", "undecided", "unchanged"
]


class ListRunCases(OneRun):
    status: CaseGroup | None = None
    tag: str | None = None
    search: str | None = None
    # The cases whose value of a metric is within inclusive bounds, the least first.
    metric: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    # Those of a confusion matrix's cell. Without `predicted`, given a label that no case expects.
    expected: str | None = None
    predicted: str | None = None
    # Those with any wrong label.
    mislabelled: bool | None = None
    offset: Offset | None = None
    limit: Limit | None = None


class GetRunCase(OneRun):
    name: str | None = None
    position: Offset | None = None


class CompareSuiteRuns(OneRun):
    base: Id
    change: CaseChange | None = None
    offset: Offset | None = None
    # Each comes with two whole outputs.
    limit: Annotated[int, Field(ge=1, le=100)] | None = None


class PageOfSuite(Request):
    id: Id
    # By default that of the suite's `latestRun`. Empty text stands for the runs with none.
    variant: str | None = None
    branch: str | None = None
    limit: Limit | None = None
    offset: Offset | None = None


class GetTrend(PageOfSuite):
    # Keeps to the closed runs of every case, if there are any.
    full: bool | None = None
