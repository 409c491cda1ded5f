"""Runs in the JSON form in which they are stored and sent, and the way back from it."""

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import CaseResult, Evidence, Outcome, RunResult, SuiteResult
from evalgate.schema.run import Run, Step, ToolCall, Usage
from evalgate.schema.scores import Score
from evalgate.schema.secrets import mask, mask_json


def result_record(run: Run, attempt: RunResult, repeat: int = 0) -> JsonObject:
    """All that is kept of one graded run, masked. `attempt` is masked already."""
    given = {"variables": run.variables, "messages": run.messages}
    return {
        "id": run.id,
        "app": run.app and mask(run.app),
        "case": mask(run.case_name),
        "repeat": repeat,
        "input": {key: mask_json(value) for key, value in given.items() if value},
        "expected": run.expectation and mask_json(run.expectation.to_wire()),
        "output": mask(run.text),
        "outputIsJson": not isinstance(run.output, str),
        "context": [mask(passage) for passage in run.context],
        "hasTrace": run.has_trace,
        "steps": [step_record(step) for step in run.steps],
        "toolCalls": [call_record(call) for call in run.tool_calls],
        "nextStepToolCalls": run.next_step_calls
        and [{"name": mask(c.name), "input": mask_json(c.args)} for c in run.next_step_calls],
        "scores": [score_record(score) for score in run.scores],
        "usage": [usage_record(usage) for usage in run.usage],
        "startedAt": run.started_at,
        **attempt_record(attempt),
    }


def attempt_record(attempt: RunResult) -> JsonObject:
    return {
        "outcomes": [_outcome_record(outcome) for outcome in attempt.outcomes],
        "outputExcerpt": attempt.output_excerpt,
        "error": attempt.error,
        "undecided": attempt.undecided,
        "traceback": attempt.traceback,
        "printed": attempt.printed,
        "durationMs": attempt.duration_ms,
        "model": attempt.model,
        "tokens": attempt.tokens,
        "costUsd": attempt.cost_usd,
        "judgeTokens": attempt.judge_tokens,
        "judgeCostUsd": attempt.judge_cost_usd,
    }


def attempt_from_record(record: JsonObject) -> RunResult:
    return RunResult(
        outcomes=[_outcome_from_record(outcome) for outcome in record["outcomes"]],
        output_excerpt=record["outputExcerpt"],
        error=record["error"],
        undecided=record["undecided"],
        traceback=record["traceback"],
        printed=record["printed"],
        duration_ms=record["durationMs"],
        model=record["model"],
        tokens=record["tokens"],
        cost_usd=record["costUsd"],
        judge_tokens=record["judgeTokens"],
        judge_cost_usd=record["judgeCostUsd"],
    )


def suite_from_record(record: JsonObject) -> SuiteResult:
    """A stored suite run, as the verdict and the reports take it."""
    return SuiteResult(
        name=record["name"],
        target_type=record["targetType"],
        file=record["file"],
        min_score=record["minScore"],
        repeats=record["repeats"],
        min_passes=record["minPasses"],
        suite_id=record["suiteId"],
        run_id=record["runId"],
        drift=list(record.get("drift", ())),
        warnings=list(record.get("warnings", ())),
        cases=[
            CaseResult(
                name=case["name"],
                fingerprint=case["fingerprint"],
                tags=tuple(case.get("tags", ())),
                file=case.get("file"),
                line=case.get("line"),
                attempts=[attempt_from_record(attempt) for attempt in case["attempts"]],
                added=case.get("added", False),
            )
            for case in record["cases"]
        ],
    )


def evidence_records(outcome: Outcome) -> list[JsonObject]:
    return [
        {"kind": cited.kind, "index": cited.index, "description": mask(cited.description)}
        for cited in outcome.evidence
    ]


def step_record(step: Step) -> JsonObject:
    return {
        "type": mask(step.type),
        "input": mask_json(step.input),
        "memo": mask_json(step.memo),
        **_span_record(step),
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


def usage_from_record(record: JsonObject) -> Usage:
    return Usage(record["model"], record["inputTokens"], record["outputTokens"], record["costUsd"])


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


def _outcome_record(outcome: Outcome) -> JsonObject:
    record: JsonObject = {
        "graderIndex": outcome.grader_index,
        "kind": outcome.kind,
        "label": outcome.label,
        "severity": outcome.severity,
        "passed": outcome.passed,
        "reasoning": outcome.reasoning,
        "crashed": outcome.crashed,
    }
    if outcome.verdict or outcome.usage:
        record.update(
            verdict=outcome.verdict,
            score=outcome.score,
            evidence=evidence_records(outcome),
            model=outcome.model,
            usage=[usage_record(usage) for usage in outcome.usage],
        )
    return record


def _outcome_from_record(record: JsonObject) -> Outcome:
    outcome = Outcome(
        grader_index=record["graderIndex"],
        kind=record["kind"],
        label=record["label"] or record["kind"],
        severity=record["severity"],
        passed=record["passed"],
        reasoning=record["reasoning"],
        crashed=record["crashed"],
        verdict=record.get("verdict"),
        model=record.get("model"),
    )
    if evidence := record.get("evidence"):
        outcome.evidence = tuple(Evidence(**cited) for cited in evidence)
    if usage := record.get("usage"):
        outcome.usage = tuple(map(usage_from_record, usage))
    return outcome
