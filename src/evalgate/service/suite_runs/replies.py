"""Builds the parts that replies about suite runs share."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal, NotRequired, TypeAlias, cast

from typing_extensions import TypedDict

from evalgate.schema.codec import Wire
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.schema.results import PROVENANCE, RunResult, Shard, Status, TargetType
from evalgate.schema.text import quote
from evalgate.service.suite_runs.decisions import DecidedCase, Decision
from evalgate.service.suite_runs.measures import Measures
from evalgate.store import suite_runs
from evalgate.store.sql import AnyConnection
from evalgate.store.suite_runs import (
    UNFINISHED,
    BlockingThreshold,
    Notes,
    Phase,
    SuiteRun,
    SuiteRunStatus,
)

RunRecord: TypeAlias = Annotated[JsonObject, Wire(RunResult)]


def find_run(connection: AnyConnection, account: str, run_id: str) -> SuiteRun:
    suite_run = suite_runs.suite_run_by_id(connection, account, run_id)
    if suite_run is None:
        raise NotFound(
            f"there is no run {quote(run_id)}. `evalgate history` lists the stored runs."
        )
    return suite_run


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


class SuiteRunScore(TypedDict):
    runId: str | None
    passed: bool
    score: float | None
    passedCases: int | None
    totalCases: int
    # The thresholds that kept it from passing, which they can although every case passed.
    blockingThresholds: NotRequired[list[BlockingThreshold]]
    # Set when an outage or an abort left too little decided for `score` to mean anything.
    inconclusive: NotRequired[bool]


def _score(suite_run: SuiteRun) -> SuiteRunScore:
    reply: SuiteRunScore = {
        "runId": suite_run.id or None,
        "passed": suite_run.status == "passed",
        "score": suite_run.score,
        "passedCases": suite_run.passed_cases,
        "totalCases": suite_run.total_cases,
    }
    if suite_run.blocking_thresholds:
        reply["blockingThresholds"] = suite_run.blocking_thresholds
    if suite_run.is_inconclusive:
        reply["inconclusive"] = True
    return reply


class SuiteRunProblem(TypedDict):
    message: str | None
    exitCode: int


class _CutShort(TypedDict, total=False):
    problem: SuiteRunProblem


class SuiteRunHeadline(SuiteRunScore, _CutShort):
    suiteId: str | None
    name: str
    targetType: TargetType
    strict: bool
    status: Literal[SuiteRunStatus, "unfinished"]
    modelOverrideUsed: bool


def headline(suite_run: SuiteRun) -> SuiteRunHeadline:
    cut_short: _CutShort = {}
    if suite_run.problem_code is not None:
        cut_short["problem"] = {"message": suite_run.problem, "exitCode": suite_run.problem_code}
    return SuiteRunHeadline(
        **_score(suite_run),
        **cut_short,
        suiteId=suite_run.suite_id or None,
        name=suite_run.name,
        targetType=suite_run.target_type,
        strict=suite_run.strict,
        status=UNFINISHED if suite_run.phase == UNFINISHED else suite_run.status,
        modelOverrideUsed=suite_run.model_override_used,
    )


class Provenance(TypedDict, total=False):
    label: str
    commit: str
    branch: str
    model: str
    invocation: str
    regradeOf: str
    variant: str
    shard: Annotated[JsonObject, Wire(Shard)]


def provenance(suite_run: SuiteRun) -> Provenance:
    fields = PROVENANCE | {"shard": "shard"}
    given = {key: value for key, name in fields.items() if (value := getattr(suite_run, name))}
    return cast(Provenance, given)


class SuiteRunSummary(SuiteRunHeadline, Provenance):
    file: str | None
    contentHash: str | None
    requireVerdicts: bool
    minScore: float
    repeats: int
    minPasses: int | None
    modelOverride: str | None
    startedAt: str
    finishedAt: str | None


def summary(suite_run: SuiteRun) -> SuiteRunSummary:
    return {
        **headline(suite_run),
        **provenance(suite_run),
        "file": suite_run.file,
        "contentHash": suite_run.content_hash,
        "requireVerdicts": suite_run.require_verdicts,
        "minScore": suite_run.min_score,
        "repeats": suite_run.repeats,
        "minPasses": suite_run.min_passes,
        "modelOverride": suite_run.model_override,
        "startedAt": timestamp(suite_run.started_at),
        "finishedAt": timestamp(suite_run.finished_at) if suite_run.finished_at else None,
    }


class MeasuredSummary(SuiteRunSummary, Measures):
    pass


class SuiteRunState(SuiteRunSummary, Notes):
    finishedCases: int


def state(suite_run: SuiteRun, notes: Notes, finished_cases: int) -> SuiteRunState:
    return {**summary(suite_run), **notes, "finishedCases": finished_cases}


class _InVariant(TypedDict, total=False):
    variant: str


class SuiteRunProgress(SuiteRunScore, _InVariant):
    """A suite run in a list: `status` says how far it has come, and `verdict` how it went."""

    status: Phase
    verdict: SuiteRunStatus | None
    startedAt: str
    completedAt: str | None


def progress(suite_run: SuiteRun) -> SuiteRunProgress:
    variant: _InVariant = {"variant": suite_run.variant} if suite_run.variant else {}
    return {
        **_score(suite_run),
        **variant,
        "status": suite_run.phase,
        "verdict": None if suite_run.is_open else suite_run.status,
        "startedAt": timestamp(suite_run.started_at),
        "completedAt": timestamp(suite_run.finished_at) if suite_run.finished_at else None,
    }


class CaseStanding(TypedDict):
    status: Status
    passed: bool
    passes: int
    repeats: int


def standing(decision: Decision, case: DecidedCase) -> CaseStanding:
    return {
        "status": case.status,
        "passed": case.status == "passed",
        "passes": case.passes,
        "repeats": decision.repeats_of(case),
    }


class CaseRuns(TypedDict):
    attempts: list[RunRecord]
    # The runs that confirm a miss, and count towards no score.
    reruns: NotRequired[list[RunRecord]]


def case_runs(records: list[JsonObject]) -> CaseRuns:
    """Split a case's records, in which reruns come last."""
    if not (records and "rerun" in records[-1]):
        return {"attempts": records}
    planned = sum("rerun" not in record for record in records)
    return {"attempts": records[:planned], "reruns": records[planned:]}


def latest_runs(
    connection: AnyConnection, account: str, suite_ids: Iterable[str]
) -> dict[str, SuiteRunProgress]:
    """Find each suite's latest suite run, by suite id. A suite that was never run is left out."""
    return {
        suite_id: progress(suite_run)
        for suite_id in suite_ids
        if (suite_run := suite_runs.latest_of_suite(connection, account, suite_id))
    }
