"""Converts records to and from the JSON in which they are stored and sent."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from evalgate.schema.fields import json_fields
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Invalid
from evalgate.schema.results import Evidence, Outcome, RunDetail, RunResult
from evalgate.schema.run import Step, ToolCall, TurnRecord, Usage
from evalgate.schema.scores import Score
from evalgate.schema.secrets import mask, mask_json

T = TypeVar("T")


def encode(instance: object) -> JsonObject:
    """Any dataclass as JSON. One with no writer below leaves out the fields that are None."""
    if write := _WRITERS.get(type(instance)):
        return write(instance)
    cls: type = type(instance)
    values = ((field, getattr(instance, field.name)) for field in json_fields(cls))
    return {
        field.key: _encoded(value)
        for field, value in values
        if value is not field.absent and (not field.when_set or value)
    }


def _encoded(value: object) -> Json:
    if isinstance(value, list | tuple):
        return [_encoded(item) for item in value]
    if isinstance(value, dict) and any(isinstance(item, tuple) for item in value.values()):
        return {key: _encoded(item) for key, item in value.items()}
    return encode(value) if dataclasses.is_dataclass(value) else value


def decode(cls: type[T], given: Json, *, request: bool = True) -> T:
    """Validates JSON from outside as a dataclass, or raises `Invalid`. Imports pydantic.

    A request may have no unknown key. What evalgate wrote, such as a report, may, and its types
    must be exact. In both, null stands for a field's default.
    """
    from pydantic import ValidationError

    from evalgate.schema.validation import adapter

    kind: type = cls
    try:
        instance: T = adapter(kind, request).validate_python(given)
    except ValidationError as error:
        details = [
            {"path": _path(fault["loc"]), "message": fault["msg"].removeprefix("Value error, ")}
            for fault in error.errors()
        ]
        raise Invalid(": ".join(filter(None, details[0].values())), details=details) from None
    return instance


def _path(parts: tuple[int | str, ...]) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).removeprefix(".")


class Wire:
    """Gives pydantic a dataclass's JSON form, as in `Annotated[JsonObject, Wire(RunResult)]`."""

    def __init__(self, cls: type, *, request: bool = False) -> None:
        self.cls, self.request = cls, request

    def __get_pydantic_core_schema__(self, _: object, handler: Any) -> Any:
        from evalgate.schema.validation import wire_type

        return handler.generate_schema(wire_type(self.cls, self.request))


def restore(cls: type[T], stored: JsonObject) -> T:
    """Reads JSON from our own store as a dataclass, with no validation and no pydantic."""
    kind: type = cls
    instance: T = _object_reader(kind)(stored)
    return instance


@cache
def _object_reader(cls: Any) -> Callable[[JsonObject], Any]:
    build = getattr(cls, "from_fields", cls)
    fields = json_fields(cls)
    names = {field.key: field.name for field in fields}
    nulls: JsonObject = {field.name: None for field in fields if not field.has_default}
    readers = {field.key: reader for field in fields if (reader := _reader(field.hint))}

    def read(stored: JsonObject) -> object:
        values = nulls.copy()
        for key, value in stored.items():
            if value is not None and key in names:
                values[names[key]] = readers[key](value) if key in readers else value
        return build(**values)

    return read


def _reader(hint: Any) -> Callable[[Json], Any] | None:
    """The function that restores a value of this type, or None if JSON holds it as it is."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Annotated, Union, UnionType):
        return _reader(arguments[0])
    if origin in (list, tuple, Sequence):
        collect, item = list if origin is list else tuple, _reader(arguments[0])
        return collect if item is None else lambda items: collect(map(item, items))
    if origin is dict and (each := _reader(arguments[1])):
        return lambda entries: {key: each(value) for key, value in entries.items()}
    return (
        _object_reader(hint) if isinstance(hint, type) and dataclasses.is_dataclass(hint) else None
    )


def run_record(result: RunResult, outcomes: list[JsonObject] | None = None) -> JsonObject:
    """Write a result. `outcomes` are its own, if those have been written already."""
    record = summary_record(result, outcomes)
    record["id"], record["case"] = result.id, result.case
    record["repeat"], record["startedAt"] = result.repeat, result.started_at
    if not result.id:
        del record["id"]
    if result.detail:
        record.update(detail_record(result.detail))
    return record


def summary_record(result: RunResult, outcomes: list[JsonObject] | None = None) -> JsonObject:
    record: JsonObject = {
        "outcomes": [*map(outcome_record, result.outcomes)] if outcomes is None else outcomes,
        "outputExcerpt": result.output_excerpt,
        "error": result.error,
        "undecided": result.undecided,
        "traceback": result.traceback,
        "printed": result.printed,
        "durationMs": result.duration_ms,
        "model": result.model,
        "tokens": result.tokens,
        "costUsd": result.cost_usd,
        "judgeTokens": result.judge_tokens,
        "judgeCostUsd": result.judge_cost_usd,
    }
    if result.replayed_calls:
        record["replayedCalls"] = result.replayed_calls
    if result.values:
        record["values"] = result.values
    if result.path:
        record["path"] = list(result.path)
    if result.rerun:
        record["rerun"] = True
    if result.regraded:
        record["regraded"] = True
    if result.simulator_model is not None or result.simulator_tokens or result.simulator_cost_usd:
        record["simulatorModel"] = result.simulator_model
        record["simulatorTokens"] = result.simulator_tokens
        record["simulatorCostUsd"] = result.simulator_cost_usd
    if result.dialogue:
        record["dialogue"] = [*map(encode, result.dialogue)]
    return record


def detail_record(detail: RunDetail) -> JsonObject:
    given = {"variables": mask_json(detail.input.variables)} if detail.input.variables else {}
    if detail.input.messages:
        given["messages"] = mask_json(detail.input.messages)
    asked = detail.next_step_tool_calls
    record: JsonObject = {
        "app": detail.app and mask(detail.app),
        "input": given,
        "expected": mask_json(detail.expected),
        "output": mask(detail.output),
        "outputIsJson": detail.output_is_json,
        "context": [*map(mask, detail.context)] if detail.context else [],
        "hasTrace": detail.has_trace,
        "steps": [*map(step_record, detail.steps)] if detail.steps else [],
        "toolCalls": [*map(call_record, detail.tool_calls)] if detail.tool_calls else [],
        "nextStepToolCalls": asked
        and [{"name": mask(c.name), "input": mask_json(c.input)} for c in asked],
        "scores": [*map(score_record, detail.scores)] if detail.scores else [],
        "usage": [*map(usage_record, detail.usage)] if detail.usage else [],
    }
    if detail.transcript:
        record["transcript"] = mask_json(detail.transcript)
    if detail.assertions:
        record["assertions"] = [
            {
                "name": mask(each.name),
                "fault": mask_json(each.fault),
                "step": mask_json(each.step),
                "isTheScore": each.is_the_score,
            }
            for each in detail.assertions
        ]
    if detail.missed_calls:
        record["missedCalls"] = mask_json(detail.missed_calls)
    if detail.unknown:
        record["unknown"] = mask_json(detail.unknown)
    if detail.context_ids is not None:
        record["contextIds"] = [*map(mask, detail.context_ids)]
    if detail.prompts:
        record["prompts"] = mask_json(detail.prompts)
    if detail.fixture_calls:
        record["fixtureCalls"] = detail.fixture_calls
    if detail.output_type:
        record["outputType"] = mask(detail.output_type)
    if detail.turns:
        record["turns"] = [*map(turn_record, detail.turns)]
    if detail.session_id:
        record["sessionId"] = detail.session_id
    if detail.simulator_usage:
        record["simulatorUsage"] = [*map(usage_record, detail.simulator_usage)]
    return record


def turn_record(turn: TurnRecord) -> JsonObject:
    """Write a turn without the lists that are empty. An empty ranking is one, and stays."""
    fields = ((field.key, getattr(turn, field.name)) for field in json_fields(TurnRecord))
    return {
        key: mask_json(value)
        for key, value in fields
        if value is not None and (value not in ([], {}) or key == "contextIds")
    }


def outcome_record(outcome: Outcome) -> JsonObject:
    record: JsonObject = {
        "graderIndex": outcome.grader_index,
        "kind": outcome.kind,
        "label": outcome.label,
        "severity": outcome.severity,
        "passed": outcome.passed,
        "reasoning": outcome.reasoning,
        "crashed": outcome.crashed,
    }
    if outcome.name is not None:
        record["name"], record["value"] = outcome.name, outcome.value
    if outcome.turn is not None:
        record["turn"] = outcome.turn
    if outcome.criteria_hash is not None:
        record["criteriaHash"] = outcome.criteria_hash
    if (
        outcome.verdict
        or outcome.usage
        or outcome.evidence
        or outcome.model is not None
        or outcome.sent_score is not None
    ):
        record.update(
            verdict=outcome.verdict,
            score=outcome.score,
            evidence=[*map(evidence_record, outcome.evidence)],
            model=outcome.model,
            usage=[*map(usage_record, outcome.usage)],
        )
    return record


def evidence_record(cited: Evidence) -> JsonObject:
    return {"kind": cited.kind, "index": cited.index, "description": mask(cited.description)}


def step_record(step: Step) -> JsonObject:
    return {
        "type": mask(step.type),
        "input": mask_json(step.input),
        "memo": mask_json(step.memo),
        **_span_record(step),
        **({} if step.parent is None else {"parent": mask(step.parent)}),
    }


def call_record(call: ToolCall) -> JsonObject:
    return {"args": mask_json(call.args), "step": mask_json(call.step), **_span_record(call)}


def score_record(score: Score) -> JsonObject:
    return {
        "name": mask(score.name),
        "value": score.value,
        "stringValue": mask_json(score.string_value),
        "dataType": score.data_type,
        "comment": mask_json(score.comment),
        "source": score.source,
        "runId": score.run_id,
        "step": mask_json(score.step),
    }


def usage_record(usage: Usage) -> JsonObject:
    return {
        "model": mask(usage.model),
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "costUsd": usage.cost_usd,
    }


def _span_record(span: Step | ToolCall) -> JsonObject:
    return {
        "name": mask(span.name),
        "id": mask_json(span.id),
        "position": span.position,
        "output": mask_json(span.output),
        "error": mask_json(span.error),
        "startedMs": span.started_ms,
        "durationMs": span.duration_ms,
    }


_WRITERS: dict[type, Callable[[Any], JsonObject]] = {
    RunResult: run_record,
    RunDetail: detail_record,
    Outcome: outcome_record,
    Step: step_record,
    ToolCall: call_record,
    Score: score_record,
    TurnRecord: turn_record,
    Usage: usage_record,
}
