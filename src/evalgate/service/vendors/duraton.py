"""Shapes runs, steps, scores and triggers as Duraton's clients read them."""

from collections.abc import Mapping
from typing import NotRequired

from typing_extensions import TypedDict

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.results import Status
from evalgate.schema.run import Step, ToolCall
from evalgate.service.suite_runs.replies import timestamp
from evalgate.store.run_search import Kind, ListedRun
from evalgate.store.runs import CANCELLED, FAILED, RUNNING, SUCCEEDED, UNFINISHED
from evalgate.store.scores import StoredScore


class RunError(TypedDict):
    message: str
    stack: NotRequired[str | None]


class EvalSetItem(TypedDict):
    setId: str
    itemId: str | None


class ScorerState(TypedDict):
    workflow: str
    # None until the scorer's run has been created.
    runId: str | None
    status: str
    error: str | None


class UndeliveredWebhook(TypedDict):
    id: str
    url: str
    # How many rounds of tries have failed, and why the last did.
    rounds: int
    problem: str | None
    # None once it has been given up on.
    nextTryAt: str | None


class DatasetPlace(TypedDict):
    id: str
    name: str
    setLabel: str | None
    itemPosition: int
    # The runs of the same item in the eval sets before and after this one.
    previousRunId: str | None
    nextRunId: str | None


class RunReply(TypedDict):
    id: str
    workflowName: str
    app: str
    status: str
    verdict: Status | None
    kind: Kind
    triggerKind: str
    shadow: bool
    attempt: int
    errorCount: int
    error: RunError | None
    errorKind: str | None
    stepCount: int
    currentStepIndex: int
    currentStepName: str | None
    scoreCount: int
    eventName: str | None
    eventId: str | None
    session: str | None
    tags: dict[str, str] | None
    fork: JsonObject | None
    replayOf: str | None
    scoredRunId: str | None
    failingWebhooks: int
    eval: EvalSetItem | None
    suiteRunId: str | None
    case: str | None
    startedAt: str
    endedAt: str | None
    durationMs: int | None
    aiTokens: int | None
    aiCost: float | None
    input: Json
    result: Json
    messages: NotRequired[list[JsonObject]]
    truncated: NotRequired[bool]
    traceId: NotRequired[str]
    # In a list that is filtered by a score: the values of that name.
    scoreValues: NotRequired[list[bool | float | str]]
    # Not in a list.
    scorers: NotRequired[list[ScorerState]]
    undeliveredWebhooks: NotRequired[list[UndeliveredWebhook]]
    dataset: NotRequired[DatasetPlace]


class StepReply(TypedDict):
    name: str
    # A tool call's is whatever its provider gave.
    id: Json
    type: str
    isToolCall: bool
    index: int
    attempt: int
    status: str
    input: Json
    output: Json
    error: RunError | None
    ai: Json
    startedAt: str
    endedAt: str | None
    durationMs: int | None


class ScoreReply(TypedDict):
    id: str
    runId: str
    name: str
    dataType: str
    value: float | None
    stringValue: str | None
    comment: str | None
    source: str
    scorer: str | None
    step: str | None
    # The API key that gave an annotation, and its last characters.
    keyId: str | None
    keyEnding: str | None
    createdAt: str


class StartedRun(TypedDict):
    workflow: str
    app: str
    runId: str


class WorkflowTriggered(StartedRun):
    eventName: str
    deduped: bool


class EventSent(TypedDict):
    eventId: str | None
    runId: str | None
    woke: int
    triggered: list[StartedRun]
    deduped: bool


def run_reply(run: ListedRun) -> RunReply:
    result, detail, ended_at = run.result, run.result.detail, run.ended_at
    problem = result.error or result.undecided
    has_result = run.detail.output or run.status == SUCCEEDED
    reply: RunReply = {
        "id": run.id,
        "workflowName": run.target_name,
        "app": run.app,
        "status": run.status,
        "verdict": run.verdict,
        "kind": run.kind,
        "triggerKind": run.trigger_kind,
        "shadow": run.shadow,
        "attempt": run.attempt,
        "errorCount": int(run.status == FAILED),
        "error": {"message": problem, "stack": result.traceback} if problem else None,
        "errorKind": _error_kind(run) if run.status == FAILED else None,
        "stepCount": run.step_count,
        "currentStepIndex": max(run.step_count - 1, 0),
        "currentStepName": run.last_step,
        "scoreCount": run.score_count,
        "eventName": run.origin.get("eventName"),
        "eventId": run.origin.get("eventId"),
        "session": run.origin.get("session"),
        "tags": run.origin.get("tags"),
        "fork": run.origin.get("fork"),
        "replayOf": run.replay_of,
        "scoredRunId": run.scored_run_id,
        "failingWebhooks": run.failing_webhooks,
        "eval": {"setId": run.eval_set_id, "itemId": run.item_id} if run.eval_set_id else None,
        "suiteRunId": run.suite_run_id,
        "case": run.suite_run_id and result.case,
        "startedAt": timestamp(run.started_at),
        "endedAt": None if ended_at is None else timestamp(ended_at),
        "durationMs": None if ended_at is None else _whole((ended_at - run.started_at) * 1000),
        "aiTokens": result.tokens,
        "aiCost": result.cost_usd,
        "input": detail.input.variables if detail else None,
        "result": detail.returned if detail and has_result else None,
    }
    if trace_id := run.origin.get("traceId"):
        reply["traceId"] = trace_id
    if detail is None:
        reply["truncated"] = True
    elif detail.input.messages:
        reply["messages"] = detail.input.messages
    return reply


def step_reply(run: ListedRun, index: int, span: Step | ToolCall) -> StepReply:
    kind, given = (span.type, span.input) if isinstance(span, Step) else ("tool", span.args)
    started, taken = run.started_at + span.started_ms / 1000, span.duration_ms
    return {
        "name": span.name,
        "id": span.id,
        "type": kind,
        "isToolCall": isinstance(span, ToolCall),
        "index": index,
        "attempt": 1,
        "status": _step_status(run, span),
        "input": given,
        "output": span.output,
        "error": None if span.error is None else {"message": span.error},
        "ai": given if kind == "prompt" else None,
        "startedAt": timestamp(started),
        "endedAt": None if taken is None else timestamp(started + taken / 1000),
        "durationMs": None if taken is None else _whole(taken),
    }


def score_reply(score: StoredScore, key_endings: Mapping[str, str]) -> ScoreReply:
    return {
        "id": score.id,
        "runId": score.run_id,
        "name": score.name,
        "dataType": score.data_type,
        "value": score.value,
        "stringValue": score.string_value,
        "comment": score.comment,
        "source": score.source,
        "scorer": score.scorer,
        "step": score.step,
        "keyId": score.key_id,
        "keyEnding": key_endings.get(score.key_id or ""),
        "createdAt": timestamp(score.created_at),
    }


def _error_kind(run: ListedRun) -> str:
    if run.misconfigured:
        return "misconfigured"
    return "undecided" if run.result.undecided else "errored"


def _step_status(run: ListedRun, span: Step | ToolCall) -> str:
    if span.error is not None:
        return FAILED
    # A call that was only reported, or seen in a conversation, is never timed.
    if span.duration_ms is not None or isinstance(span, ToolCall):
        return SUCCEEDED
    return RUNNING if run.status in UNFINISHED else CANCELLED


def _whole(milliseconds: float) -> int:
    """Round a duration: Duraton's client drops one that is not an integer."""
    return max(0, round(milliseconds))
