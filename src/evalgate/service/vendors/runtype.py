"""Builds Runtype's reply shapes: a suite run's scores, and suite runs as batches of steps."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Annotated, Literal, NotRequired, TypeAlias

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.schema.codec import Wire, encode, restore
from evalgate.schema.jsonvalue import Json, JsonObject, readable
from evalgate.schema.results import Outcome, RunDetail, RunResult
from evalgate.schema.run import Step, ToolCall, known_total
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.decisions import DecidedCase, Decision, decide, read_decision
from evalgate.service.suite_runs.lifecycle import void_if_idle
from evalgate.service.suite_runs.measures import Measures
from evalgate.service.suite_runs.replies import (
    CaseRuns,
    CaseStanding,
    SuiteRunHeadline,
    SuiteRunProgress,
    SuiteRunState,
    case_runs,
    find_run,
    headline,
    progress,
    standing,
    state,
    timestamp,
)
from evalgate.service.suite_runs.requests import ListBatches, OneBatch
from evalgate.store import runs, suite_runs
from evalgate.store.cases import case_outlines
from evalgate.store.suite_runs import Criteria, Notes, SelectedCase, SuiteRun

_DEFAULT_PAGE = 50
_LARGEST_PAGE = 100
_NEVER_FINISHED = encode(RunResult(undecided="the case did not finish"))

_Records: TypeAlias = Mapping[str, list[JsonObject]]


class CaseScore(CaseStanding):
    """A case's verdict, with the run that explains it."""

    errored: bool
    error: str | None
    outputExcerpt: str
    outcomes: list[Annotated[JsonObject, Wire(Outcome)]]
    executionId: str | None
    nextStepToolCalls: list[JsonObject] | None


class ScoredCase(CaseScore):
    caseId: str | None
    name: str


class DetailedCase(SelectedCase, CaseScore, CaseRuns):
    pass


class SuiteRunScores(SuiteRunHeadline, Notes, Measures):
    cases: list[ScoredCase]


class DetailedSuiteRun(SuiteRunState, Measures):
    whyVerdicts: str | None
    cases: list[DetailedCase]


ScoredSuiteRun: TypeAlias = SuiteRunScores | DetailedSuiteRun


def stored_reply(connection: Connection, suite_run: SuiteRun, *, detail: bool) -> ScoredSuiteRun:
    """Build the reply to a request that ran a suite into the store."""
    build = _detailed_reply if detail else scores_reply
    notes = suite_runs.notes_of(connection, suite_run.id)
    decision = read_decision(connection, suite_run)
    return build(suite_run, decision, runs.run_records(connection, suite_run.id), notes)


def virtual_reply(
    suite_run: SuiteRun,
    cases: list[SelectedCase],
    criteria: Criteria,
    results: Iterable[RunResult],
    notes: Notes,
    *,
    detail: bool,
) -> ScoredSuiteRun:
    """Decide a suite run that is not stored, and build its reply, which has no ids."""
    by_case, records = defaultdict(list), defaultdict(list)
    for result in sorted(results, key=attrgetter("repeat")):
        by_case[result.case].append(result)
        record = encode(result)
        shown = runs.record_columns(record)["summary"]
        records[result.case].append(shown | {"id": None, "outcomes": record["outcomes"]})
    idle = void_if_idle(suite_run, criteria, by_case)
    decision = decide(replace(suite_run, id=""), cases, criteria, by_case)
    if idle:
        decision.closed.problem, decision.closed.problem_code = str(idle), int(idle.exit_code)
    notes = {**notes, "warnings": [*notes["warnings"], *decision.warnings]}
    build = _detailed_reply if detail else scores_reply
    return build(decision.closed, decision, records, notes)


def scores_reply(
    suite_run: SuiteRun, decision: Decision, records: _Records, notes: Notes
) -> SuiteRunScores:
    cases: list[ScoredCase] = [
        {
            "caseId": case.selected.get("caseId"),
            "name": case.name,
            **_score(decision, case, records),
        }
        for case in decision.cases()
    ]
    return {**headline(suite_run), **notes, **decision.measures, "cases": cases}


def _detailed_reply(
    suite_run: SuiteRun, decision: Decision, records: _Records, notes: Notes
) -> DetailedSuiteRun:
    cases: list[DetailedCase] = [
        {
            **case.selected,
            **_score(decision, case, records),
            **case_runs(records.get(case.name, [])),
        }
        for case in decision.cases()
    ]
    reply = state(suite_run, notes, sum(len(c["attempts"]) >= suite_run.repeats for c in cases))
    return {**reply, **decision.measures, "whyVerdicts": suite_run.why_verdicts, "cases": cases}


def _score(decision: Decision, case: DecidedCase, records: _Records) -> CaseScore:
    at = case.reasons.shown
    shown = _NEVER_FINISHED if at is None else records[case.name][at]
    return {
        **standing(decision, case),
        "errored": case.status == "errored",
        "error": shown["error"] or shown["undecided"],
        "outputExcerpt": shown["outputExcerpt"],
        "outcomes": shown["outcomes"],
        "executionId": shown.get("id"),
        "nextStepToolCalls": shown.get("nextStepToolCalls"),
    }


def name_saved_cases(
    connection: Connection, suite_run: SuiteRun, cases: list[SelectedCase]
) -> None:
    """Give an external suite run's cases their ids, which were not looked up while it ran."""
    if suite_run.mode == "external":
        saved = case_outlines(connection, suite_run.suite_id)
        for case in cases:
            if case["name"] in saved:
                case.setdefault("caseId", saved[case["name"]].id)


class Batch(SuiteRunProgress):
    id: str
    batchExecutionId: str
    evalName: str
    evalSuiteId: str
    flowId: str | None
    agentId: str | None
    totalRecords: int


def _batch(suite_run: SuiteRun) -> Batch:
    return {
        **progress(suite_run),
        "id": suite_run.id,
        "batchExecutionId": suite_run.id,
        "evalName": suite_run.name,
        "evalSuiteId": suite_run.suite_id,
        "flowId": suite_run.target_id if suite_run.target_type == "flow" else None,
        "agentId": suite_run.target_id if suite_run.target_type == "agent" else None,
        "totalRecords": suite_run.total_cases,
    }


class BatchPage(TypedDict):
    batches: list[Batch]
    count: int
    hasMore: bool
    limit: int
    offset: int


def list_batches(service: Service, caller: Caller, request: ListBatches) -> BatchPage:
    limit, offset = min(request.limit or _DEFAULT_PAGE, _LARGEST_PAGE), request.offset or 0
    found = []
    # A suite run without a saved suite is never stored.
    if request.origin != "adhoc":
        with service.store.read() as connection:
            found = suite_runs.newest_suite_runs(
                connection,
                caller.account,
                limit + 1,
                offset,
                suite_id=request.eval_suite_id,
                in_phase=request.status,
            )
    page = [_batch(suite_run) for suite_run in found[:limit]]
    more = len(found) > limit
    return {"batches": page, "count": len(page), "hasMore": more, "limit": limit, "offset": offset}


class BatchToolCall(TypedDict):
    toolExecutionId: str
    toolName: str
    status: Literal["completed", "failed"]
    executedAt: str
    executionTimeMs: int | None
    inputParameters: Json
    outputResult: Json
    errorMessage: str | None


class BatchStep(TypedDict):
    stepResultId: str
    stepId: NotRequired[str | None]
    stepName: str
    stepType: str
    recordName: str
    executedAt: str
    durationMs: int | None
    inputVariables: Json
    output: str | None
    errorMessage: str | None
    toolCalls: list[BatchToolCall]
    # Only on the entry for the run itself.
    messageHistory: NotRequired[list[JsonObject] | None]
    modelUsed: NotRequired[str | None]
    promptTokens: NotRequired[int | None]
    completionTokens: NotRequired[int | None]
    totalCost: NotRequired[float | None]


class BatchCaseError(TypedDict):
    caseId: str | None
    name: str
    error: str


class BatchResults(Batch):
    processedRecords: int
    failedRecords: int
    caseErrors: list[BatchCaseError]
    resultsByRecord: dict[str, list[BatchStep]]


def get_results(service: Service, caller: Caller, request: OneBatch) -> BatchResults:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request.id)
        cases = suite_runs.selected_cases(connection, suite_run.id)
        name_saved_cases(connection, suite_run, cases)
        records = runs.run_records(connection, suite_run.id, whole=True)
    steps: dict[str, list[BatchStep]] = {}
    errors: dict[str, BatchCaseError] = {}
    for case in cases:
        name = case["name"]
        for result in (restore(RunResult, record) for record in records[name]):
            steps.setdefault(name, []).extend(_steps(suite_run, result))
            if error := result.error or result.undecided:
                errors[name] = {"caseId": case.get("caseId"), "name": name, "error": error}
    return {
        **_batch(suite_run),
        "processedRecords": len(steps),
        "failedRecords": len(errors),
        "caseErrors": list(errors.values()),
        "resultsByRecord": steps,
    }


def _steps(suite_run: SuiteRun, result: RunResult) -> Iterable[BatchStep]:
    """List a run's steps, and last the run itself, with its output, usage and tool calls."""
    detail = result.detail or RunDetail()
    for index, step in enumerate(detail.steps):
        yield {
            "stepResultId": f"{result.id}_{index}",
            "stepId": _text(step.id),
            "stepName": step.name,
            "stepType": step.type,
            "recordName": result.case,
            "executedAt": _start_of(step, result),
            "durationMs": _rounded(step.duration_ms),
            "inputVariables": step.input,
            "output": _text(step.output),
            "errorMessage": step.error,
            "toolCalls": [],
        }
    yield {
        "stepResultId": result.id,
        "stepName": suite_run.target_name,
        "stepType": suite_run.target_type,
        "recordName": result.case,
        "executedAt": timestamp(result.started_at),
        "durationMs": _rounded(result.duration_ms),
        "inputVariables": detail.input.variables or None,
        "messageHistory": detail.input.messages or None,
        "output": detail.output,
        "errorMessage": result.error or result.undecided,
        "modelUsed": result.model,
        "promptTokens": known_total(usage.input_tokens for usage in detail.usage),
        "completionTokens": known_total(usage.output_tokens for usage in detail.usage),
        "totalCost": result.cost_usd,
        "toolCalls": [
            {
                "toolExecutionId": f"{result.id}_tool{index}",
                "toolName": call.name,
                "status": "completed" if call.error is None else "failed",
                "executedAt": _start_of(call, result),
                "executionTimeMs": _rounded(call.duration_ms),
                "inputParameters": call.args,
                "outputResult": call.output,
                "errorMessage": call.error,
            }
            for index, call in enumerate(detail.tool_calls)
        ],
    }


def _start_of(span: Step | ToolCall, result: RunResult) -> str:
    return timestamp(result.started_at + max(span.started_ms, 0) / 1000)


def _rounded(milliseconds: float | None) -> int | None:
    return None if milliseconds is None else round(milliseconds)


def _text(value: Json) -> str | None:
    return value if value is None or isinstance(value, str) else readable(value)
