"""A run, a step and a score in the shapes that replies give them."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Row

from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.parsing import stored_output
from evalgate.service.suite_runs.replies import timestamp
from evalgate.store.runs import CANCELLED, FAILED, RUNNING, SUCCEEDED, UNFINISHED


def run_reply(run: Row[Any]) -> JsonObject:
    """`run` is a row from `store.run_reads`."""
    summary, ended_at = run.summary, run.ended_at
    problem = summary.get("error") or summary.get("undecided")
    reply = {
        "id": run.id,
        "workflowName": run.target_name,
        "app": run.app,
        "status": run.status,
        "triggerKind": run.trigger_kind,
        "shadow": run.shadow,
        "attempt": run.attempt,
        "errorCount": int(run.status == FAILED),
        "error": {"message": problem, "stack": summary.get("traceback")} if problem else None,
        "errorKind": _error_kind(summary) if run.status == FAILED else None,
        "stepCount": run.step_count,
        "currentStepIndex": max(run.step_count - 1, 0),
        "currentStepName": run.last_step,
        "scoreCount": run.score_count,
        **{key: run.origin.get(key) for key in ("eventName", "eventId", "session", "tags", "fork")},
        "replayOf": run.replay_of,
        "eval": run.eval_set_id and {"setId": run.eval_set_id, "itemId": run.item_id},
        "suiteRunId": run.suite_run_id,
        "case": run.suite_run_id and summary["case"],
        "startedAt": timestamp(run.started_at),
        "endedAt": None if ended_at is None else timestamp(ended_at),
        "durationMs": None if ended_at is None else _whole((ended_at - run.started_at) * 1000),
        "aiTokens": summary.get("tokens"),
        "aiCost": summary.get("costUsd"),
    }
    if run.detail is None:
        return reply | {"input": None, "result": None, "truncated": True}
    given = run.detail.get("input") or {}
    has_result = run.detail["output"] or run.status == SUCCEEDED
    result = stored_output(run.detail) if has_result else None
    reply |= {"input": given.get("variables", {}), "result": result}
    return reply | ({"messages": given["messages"]} if given.get("messages") else {})


def step_reply(run: Row[Any], index: int, step: Row[Any]) -> JsonObject:
    span = step.detail
    kind = "tool" if step.is_tool_call else span["type"]
    given = span.get("args" if step.is_tool_call else "input")
    started = run.started_at + (span["startedMs"] or 0) / 1000
    taken = span["durationMs"]
    return {
        "name": step.name,
        "id": span["id"],
        "type": kind,
        "isToolCall": step.is_tool_call,
        "index": index,
        "attempt": 1,
        "status": _step_status(run, step),
        "input": given,
        "output": span["output"],
        "error": None if span["error"] is None else {"message": span["error"]},
        "ai": given if kind == "prompt" else None,
        "startedAt": timestamp(started),
        "endedAt": None if taken is None else timestamp(started + taken / 1000),
        "durationMs": None if taken is None else _whole(taken),
    }


def score_reply(score: Mapping[Any, Any]) -> JsonObject:
    return {
        "id": score["id"],
        "runId": score["run_id"],
        "name": score["name"],
        "dataType": score["data_type"],
        "value": score["value"],
        "stringValue": score["string_value"],
        "comment": score["comment"],
        "source": score["source"],
        "scorer": score["scorer"],
        "step": score["step"],
        "createdAt": timestamp(score["created_at"]),
    }


def _error_kind(summary: JsonObject) -> str:
    if summary.get("misconfigured"):
        return "misconfigured"
    return "undecided" if summary.get("undecided") else "errored"


def _step_status(run: Row[Any], step: Row[Any]) -> str:
    if step.detail["error"] is not None:
        return FAILED
    # A call that was only reported, or seen in a conversation, is never timed.
    if step.detail["durationMs"] is not None or step.is_tool_call:
        return SUCCEEDED
    return RUNNING if run.status in UNFINISHED else CANCELLED


def _whole(milliseconds: float) -> int:
    """The vendor's client drops a duration that is not an integer."""
    return max(0, round(milliseconds))
