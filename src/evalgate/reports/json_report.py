"""The JSON report: the whole verdict, for scripts."""

import dataclasses
import re
from collections.abc import Iterator

from evalgate.gate.explain import comparison_sentence
from evalgate.gate.regression import Removal
from evalgate.gate.verdict import (
    CaseVerdict,
    Comparison,
    Policy,
    SuiteVerdict,
    Verdict,
    attempt_status,
)
from evalgate.reports.divergence import divergence_of
from evalgate.reports.failure import interruption, reason
from evalgate.reports.measures import changes_report, measures_report
from evalgate.reports.spend import spend_fields
from evalgate.reports.summary import SHARD_NOTE
from evalgate.schema.codec import encode, outcome_record
from evalgate.schema.jsonvalue import Json, JsonObject, readable
from evalgate.schema.results import Outcome, Problem, RunResult, SuiteResult, commonest_model
from evalgate.schema.secrets import mask, mask_json

FORMAT = 1

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_CASES_PER_CHUNK = 200
_NO_ATTEMPT = RunResult()
# The keys that every outcome has in a report, in their order.
_OUTCOME = dict.fromkeys(
    ("graderIndex", "kind", "label", "passed", "crashed", "severity", "reasoning")
) | dict.fromkeys(("verdict", "score", "evidence", "model"))


def render_json(verdict: Verdict) -> bytes:
    return b"".join(json_chunks(verdict))


def json_chunks(verdict: Verdict) -> Iterator[bytes]:
    """Write the report a few cases at a time, since the whole can take hundreds of megabytes."""
    yield _opened(_run_report(verdict), "suites")
    for at, suite in enumerate(verdict.suites):
        yield (b", " if at else b"") + _opened(_suite_facts(suite, verdict.policy), "cases")
        for start in range(0, len(suite.cases), _CASES_PER_CHUNK):
            cases = _cases(suite, suite.cases[start : start + _CASES_PER_CHUNK])
            yield (b", " if start else b"") + _encoded(cases)[1:-1]
        yield b"]}"
    yield b"]}\n"


def _opened(fields: JsonObject, key: str) -> bytes:
    """Write an object as far as the opening bracket of a list, which is its last field."""
    return _encoded(fields | {key: []}).removesuffix(b"]}")


def _encoded(value: Json) -> bytes:
    text = readable(value)
    try:
        return text.encode()
    except UnicodeEncodeError:
        # Many parsers refuse a lone surrogate even when it is escaped, so it is spelled as text.
        return _SURROGATE.sub(lambda found: rf"\\u{ord(found[0]):04x}", text).encode()


def _run_report(verdict: Verdict) -> JsonObject:
    errors = [_error(problem) for problem in verdict.problems]
    if verdict.interrupted is not None:
        errors.append({"file": None, "message": f"The run was {interruption(verdict.interrupted)}"})
    return {
        "format": FORMAT,
        "exitCode": int(verdict.exit_code),
        "strict": verdict.policy.strict,
        "requireVerdicts": verdict.policy.require_verdicts,
        "narrowed": verdict.narrowed,
        **_shard(verdict),
        "replayed": any(suite.result.replayed_calls for suite in verdict.suites),
        "baseline": _baseline(verdict),
        "abstainedCases": verdict.abstained_cases,
        **spend_fields(case for suite in verdict.suites for case in suite.result.cases),
        "durationMs": _milliseconds(verdict.duration_ms),
        "errors": errors,
        **_side_by_side(verdict),
    }


def _side_by_side(verdict: Verdict) -> JsonObject:
    if not any(suite.result.variant for suite in verdict.suites):
        return {}
    from evalgate.reports.side_by_side import variants_report

    return {"sideBySide": found} if (found := variants_report(verdict)) else {}


def _shard(verdict: Verdict) -> JsonObject:
    if verdict.shard is None:
        return {}
    report = {"shard": encode(verdict.shard) | {"note": SHARD_NOTE}}
    return report | {"split": mask_json(encode(verdict.split))} if verdict.split else report


def _error(problem: Problem) -> JsonObject:
    error = {"file": _masked(problem.file), "message": mask(problem.message)}
    return error | {"removal": True} if isinstance(problem, Removal) else error


def suite_report(suite: SuiteVerdict, policy: Policy) -> JsonObject:
    return _suite_facts(suite, policy) | {"cases": _cases(suite, suite.cases)}


def _suite_facts(suite: SuiteVerdict, policy: Policy) -> JsonObject:
    result = suite.result
    report = {
        "name": mask(result.name),
        "file": _masked(result.file),
        "suiteId": result.suite_id,
        "runId": result.run_id,
        "ensure": result.ensure,
        **_provenance(result),
        "targetType": result.target_type,
        "status": suite.status,
        "score": suite.score,
        "minScore": result.min_score,
        "passed": suite.passed,
        "totalCases": suite.total_cases,
        "passedCases": suite.passed_cases,
        "interval": suite.interval,
        "repeats": result.repeats,
        "minPasses": result.min_passes,
        "tagScores": {
            mask(tag): {"score": passed / total, "passedCases": passed, "totalCases": total}
            for tag, (passed, total) in suite.tag_scores.items()
        },
        **spend_fields(result.cases),
        "replayed": result.replayed_calls > 0,
        "replayedCalls": result.replayed_calls,
        "drift": mask_json(result.drift),
        "warnings": mask_json(result.warnings),
    }
    if pass_hat_k := suite.pass_hat_k:
        report["passHatK"] = pass_hat_k
    report |= measures_report(suite)
    if suite.comparison is not None:
        report["comparison"] = _comparison(suite.comparison, policy)
    return report


def _cases(suite: SuiteVerdict, cases: list[CaseVerdict]) -> list[JsonObject]:
    outcomes = _Outcomes()
    reports = [_case(suite, case, outcomes) for case in cases]
    if suite.cases_elsewhere is not None:
        for case, written in zip(cases, reports, strict=True):
            _add_for_merge(case, written)
    return reports


def _add_for_merge(case: CaseVerdict, written: JsonObject) -> None:
    """Add to a shard's case what only the other reports show, so that the merge can write them."""
    listed = written.get("attempts", [written]) + written.get("reruns", [])
    for run, record in zip(case.result.runs, listed, strict=True):
        extra = {
            "traceback": mask(run.traceback),
            "printed": mask(run.printed),
            "replayedCalls": run.replayed_calls,
        }
        record.update({key: value for key, value in extra.items() if value})


def _provenance(result: SuiteResult) -> JsonObject:
    found = {key: value for key, value in result.provenance.items() if key != "invocation"}
    model = result.model or commonest_model(run for case in result.cases for run in case.runs)
    return found | {"model": mask(model)} if model else found


def _baseline(verdict: Verdict) -> JsonObject | None:
    policy = verdict.policy
    if policy.baseline is None:
        return None
    return {
        "source": mask(policy.baseline.label),
        "regression": policy.regression,
        "alpha": policy.alpha,
        "removedSuites": mask_json(verdict.removed_suites),
    }


def _comparison(comparison: Comparison, policy: Policy) -> JsonObject:
    report = {
        "regressed": mask_json(comparison.regressed),
        "fixed": mask_json(comparison.fixed),
        "added": mask_json(comparison.added),
        "edited": mask_json(comparison.edited),
        "removed": mask_json(comparison.removed),
        "pairedCases": len(comparison.pairs),
        "pValue": comparison.p_value,
        "adjustedPValue": comparison.adjusted_p_value,
        "alpha": comparison.level,
        "broken": mask_json(comparison.broken),
        "reruns": comparison.reruns,
        "repeatsNeeded": comparison.repeats_needed,
        "findings": [mask_json(dataclasses.asdict(each)) for each in comparison.findings],
        "rule": comparison.rule,
        "tooSmall": comparison.too_small,
        "costUsd": _before_and_after(comparison.cost),
        "latencyMs": _before_and_after(comparison.latency),
        "summary": comparison_sentence(comparison, policy),
    }
    return report | {"metrics": changes_report(comparison)} if comparison.metrics else report


def _before_and_after(change: tuple[float, float] | None) -> JsonObject | None:
    return None if change is None else {"before": change[0], "after": change[1]}


class _Outcomes:
    """Renders each outcome once: the cases of a suite share one object for each plain pass."""

    def __init__(self) -> None:
        self._by_id: dict[int, JsonObject] = {}

    def of(self, attempt: RunResult) -> list[JsonObject]:
        known = self._by_id
        return [known.get(id(o)) or known.setdefault(id(o), _outcome(o)) for o in attempt.outcomes]


def _case(suite: SuiteVerdict, case: CaseVerdict, outcomes: _Outcomes) -> JsonObject:
    result, policy = case.result, suite.policy
    attempt = case.attempt or _NO_ATTEMPT
    broke = case.status in ("errored", "undecided")
    report = {
        "name": mask(result.name),
        "file": _masked(result.file),
        "line": result.line,
        "tags": [mask(tag) for tag in result.tags],
        "status": case.status,
        "passed": case.status == "passed",
        "errored": case.status == "errored",
        "error": _masked(_error_of(case) if broke else attempt.undecided),
        "outputExcerpt": mask(attempt.output_excerpt),
        "fingerprint": result.fingerprint,
        "durationMs": _milliseconds(attempt.duration_ms),
        "model": _masked(attempt.model),
        **spend_fields([result]),
        "replayed": any(each.replayed_calls for each in result.runs),
        "passes": case.passes,
        "repeats": case.repeats,
        "flaky": case.flaky,
        "blocking": case.blocking,
        "excuse": _masked(case.excuse),
        "note": case.note,
        "outcomes": outcomes.of(attempt),
    }
    if result.input_fingerprint:
        report["inputFingerprint"] = result.input_fingerprint
    if result.grader_keys:
        report["graderKeys"] = list(result.grader_keys)
    if result.known_failure:
        report["knownFailure"] = mask(result.known_failure)
    if attempt.path:
        report["path"] = [*map(mask, attempt.path)]
    if attempt.dialogue:
        report["dialogue"] = _dialogue(attempt)
    if attempt.simulator_model:
        report["simulatorModel"] = mask(attempt.simulator_model)
    if divergence := divergence_of(suite, case):
        report["divergence"] = mask_json(divergence._asdict())
    if result.reruns:
        report["reruns"] = [_attempt(each, policy, outcomes) for each in result.reruns]
    if result.added:
        report["added"] = True
    if result.measures:
        report["measures"] = [*map(mask, result.measures)]
    if result.expected_label is not None:
        report["expectedLabel"] = mask(result.expected_label)
    if attempt.values:
        report["values"] = _values(attempt)
    # Otherwise the fields above say all that is needed to judge the case again.
    if case.repeats > 1 or case.status == "undecided" or result.reruns or attempt.regraded:
        report["attempts"] = [_attempt(each, policy, outcomes) for each in result.attempts]
    return report


def _error_of(case: CaseVerdict) -> str:
    """Give the target's error as it is, since a baseline's errors are compared by their kind."""
    return (case.attempt and case.attempt.error) or reason(case)


def _attempt(attempt: RunResult, policy: Policy, outcomes: _Outcomes) -> JsonObject:
    report: JsonObject = {
        "status": attempt_status(attempt, policy),
        "error": _masked(attempt.error),
        "undecided": _masked(attempt.undecided),
        "outputExcerpt": mask(attempt.output_excerpt),
        "durationMs": _milliseconds(attempt.duration_ms),
        "model": _masked(attempt.model),
        "tokens": attempt.tokens,
        "costUsd": attempt.cost_usd,
        "judgeTokens": attempt.judge_tokens,
        "judgeCostUsd": attempt.judge_cost_usd,
        "outcomes": outcomes.of(attempt),
    }
    if attempt.path:
        report["path"] = [*map(mask, attempt.path)]
    if attempt.dialogue:
        report["dialogue"] = _dialogue(attempt)
    if attempt.simulator_model:
        report["simulatorModel"] = mask(attempt.simulator_model)
        report["simulatorTokens"] = attempt.simulator_tokens
        report["simulatorCostUsd"] = attempt.simulator_cost_usd
    if attempt.regraded:
        report["regraded"] = True
    return report | {"values": _values(attempt)} if attempt.values else report


def _dialogue(attempt: RunResult) -> list[JsonObject]:
    return [mask_json(encode(e) | {"reply": e.reply}) for e in attempt.dialogue]


def _values(attempt: RunResult) -> JsonObject:
    return {mask(name): value for name, value in attempt.values.items()}


def _outcome(outcome: Outcome) -> JsonObject:
    """The stored form, masked again in case a secret was learnt since."""
    report = _OUTCOME | outcome_record(outcome)
    report.update({key: _masked(report[key]) for key in ("label", "reasoning", "model")})
    if outcome.name is not None:
        report["name"] = mask(outcome.name)
    if isinstance(outcome.value, str):
        report["value"] = mask(outcome.value)
    report["passed"] = outcome.passed and not outcome.crashed
    if not outcome.verdict:
        report["evidence"] = None
    if not outcome.usage:
        report.pop("usage", None)
    return report


def _masked(text: str | None) -> str | None:
    return text and mask(text)


def _milliseconds(duration: float) -> float:
    return round(duration, 3) if duration > 0 else 0
