"""The JSON report: the whole verdict, for scripts."""

import re

from evalgate.gate.statistics import wilson_interval
from evalgate.gate.verdict import CaseVerdict, Policy, SuiteVerdict, Verdict, attempt_status
from evalgate.reports.failure import interruption, reason
from evalgate.reports.spend import spend_fields
from evalgate.schema.jsonvalue import JsonObject, readable
from evalgate.schema.records import evidence_records
from evalgate.schema.results import Attempt, Outcome
from evalgate.schema.secrets import mask, mask_json

FORMAT = 1

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NO_ATTEMPT = Attempt()


def render_json(verdict: Verdict) -> bytes:
    errors = [
        {"file": _masked(problem.file), "message": mask(problem.message)}
        for problem in verdict.problems
    ]
    if verdict.interrupted is not None:
        errors.append({"file": None, "message": f"The run was {interruption(verdict.interrupted)}"})
    report = {
        "format": FORMAT,
        "exitCode": int(verdict.exit_code),
        "strict": verdict.policy.strict,
        "requireVerdicts": verdict.policy.require_verdicts,
        "abstainedCases": verdict.abstained_cases,
        **spend_fields(case for suite in verdict.suites for case in suite.result.cases),
        "durationMs": _milliseconds(verdict.duration_ms),
        "errors": errors,
        "suites": [suite_report(suite, verdict.policy) for suite in verdict.suites],
    }
    # Many parsers refuse a lone surrogate even when it is escaped, so it is spelled out as text.
    text = _SURROGATE.sub(lambda found: rf"\\u{ord(found[0]):04x}", readable(report))
    return f"{text}\n".encode()


def suite_report(suite: SuiteVerdict, policy: Policy) -> JsonObject:
    result = suite.result
    return {
        "name": mask(result.name),
        "file": _masked(result.file),
        "suiteId": result.suite_id,
        "runId": result.run_id,
        "ensure": result.ensure,
        "targetType": result.target_type,
        "status": suite.status,
        "score": suite.score,
        "minScore": result.min_score,
        "passed": suite.passed,
        "totalCases": suite.total_cases,
        "passedCases": suite.passed_cases,
        "interval": wilson_interval(suite.passed_cases, suite.total_cases),
        **spend_fields(result.cases),
        "drift": mask_json(result.drift),
        "warnings": mask_json(result.warnings),
        "cases": [_case(case, policy) for case in suite.cases],
    }


def _case(case: CaseVerdict, policy: Policy) -> JsonObject:
    result = case.result
    attempt = case.attempt or _NO_ATTEMPT
    broke = case.status in ("errored", "undecided")
    return {
        "name": mask(result.name),
        "file": _masked(result.file),
        "line": result.line,
        "tags": [mask(tag) for tag in result.tags],
        "status": case.status,
        "passed": case.status == "passed",
        "errored": case.status == "errored",
        "error": _masked(reason(case) if broke else attempt.undecided),
        "outputExcerpt": mask(attempt.output_excerpt),
        "fingerprint": result.fingerprint,
        "durationMs": _milliseconds(attempt.duration_ms),
        "model": _masked(attempt.model),
        **spend_fields([result]),
        "passes": sum(attempt_status(each, policy) == "passed" for each in result.attempts),
        "repeats": max(len(result.attempts), 1),
        "outcomes": [_outcome(outcome) for outcome in attempt.outcomes],
    }


def _outcome(outcome: Outcome) -> JsonObject:
    return {
        "graderIndex": outcome.grader_index,
        "kind": outcome.kind,
        "label": mask(outcome.label),
        "passed": outcome.passed and not outcome.crashed,
        "crashed": outcome.crashed,
        "severity": outcome.severity,
        "reasoning": mask(outcome.reasoning),
        "verdict": outcome.verdict,
        "score": outcome.score,
        "evidence": evidence_records(outcome) if outcome.verdict else None,
        "model": _masked(outcome.model),
    }


def _masked(text: str | None) -> str | None:
    return text and mask(text)


def _milliseconds(duration: float) -> float:
    return round(duration, 3) if duration > 0 else 0
