"""Reads a JSON report back into results, so that they can be judged again."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from evalgate.gate.verdict import CaseVerdict, Policy, decide_case, policy_for
from evalgate.reports.json_report import FORMAT
from evalgate.reports.json_shape import (
    AttemptShape,
    CaseShape,
    OutcomeShape,
    ReportShape,
    SuiteShape,
)
from evalgate.schema.errors import ConfigError, ExitCode
from evalgate.schema.jsonpath import format_path
from evalgate.schema.results import (
    CaseResult,
    Evidence,
    Outcome,
    Problem,
    Results,
    RunResult,
    SuiteResult,
)
from evalgate.schema.run import Usage
from evalgate.schema.text import quote

_REMEDY = "Use a file written by a finished `evalgate run --json FILE`."
_UNLISTED_PASS = Outcome(0, "unknown", "a grader that the report does not list", "gate", True)


@dataclass(frozen=True, slots=True)
class Report:
    results: Results
    # None when the report does not say, and its cases do not show it.
    strict: bool | None
    require_verdicts: bool


class _Unusable(Exception):
    """The message continues a sentence whose subject is the file."""


def read_report(path: str, role: str) -> Report:
    """`role` is what errors call the file, such as "baseline"."""
    try:
        return _report(_parse(Path(path)))
    except _Unusable as cause:
        raise ConfigError(f"The {role} {path} {cause}") from None


def _parse(path: Path) -> ReportShape:
    try:
        data = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise _Unusable(f"does not exist. {_REMEDY}") from None
    except OSError as error:
        raise _Unusable(f"cannot be read: {error.strerror}. {_REMEDY}") from None
    except (ValueError, RecursionError) as error:
        raise _Unusable(f"is truncated, or is not valid JSON: {error}. {_REMEDY}") from None
    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise _Unusable(f'is not an evalgate report: it has no "format" number. {_REMEDY}')
    if version > FORMAT:
        raise _Unusable(
            f"has the newer format {version}, and this evalgate reads format {FORMAT}. "
            "Upgrade evalgate, or write the report again with this version."
        )
    if data.get("incomplete"):
        raise _Unusable(f"is incomplete: its run is still going, or was killed. {_REMEDY}")
    try:
        return ReportShape.model_validate(data)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        fault = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise _Unusable(
            f"is not a valid evalgate report: {format_path(first['loc'])}: {fault}. {_REMEDY}"
        ) from None


def _report(shape: ReportShape) -> Report:
    code = ExitCode(shape.exit_code)
    if code in (ExitCode.INTERRUPTED, ExitCode.TERMINATED):
        raise _Unusable(f"is incomplete: its run was interrupted. {_REMEDY}")
    _refuse_twins([suite.name for suite in shape.suites], "suites")
    strict = _shown_strictness(shape) if shape.strict is None else shape.strict
    policy = Policy(bool(strict), shape.require_verdicts)
    results = Results(
        [_suite(suite, policy) for suite in shape.suites],
        _problems(shape, code),
        duration_ms=shape.duration_ms,
    )
    if shape.narrowed:
        # The filters are not known here, so only what that run found missing counts as removed.
        gone = {(s.name, n) for s in shape.suites if s.comparison for n in s.comparison.removed}
        results.selected = lambda suite, case, _: (suite, case) in gone
    return Report(results, strict, shape.require_verdicts)


def _problems(shape: ReportShape, code: ExitCode) -> list[Problem]:
    kind = code if code == ExitCode.MISCONFIGURED else ExitCode.UNDECIDED
    # What is gone depends on the baseline, so it is found afresh.
    if errors := [error for error in shape.errors if not error.removal]:
        return [Problem(error.message, error.file, kind) for error in errors]
    cases = (case for suite in shape.suites for case in suite.cases)
    if code == ExitCode.MISCONFIGURED or (code == kind and not any(map(_is_unsettled, cases))):
        return [Problem(f"The run ended with exit code {code.value}.", None, kind)]
    return []


def _is_unsettled(case: CaseShape) -> bool:
    """Whether anything in the case could have left its run undecided."""
    return case.status != "passed" or case.passes not in (None, case.repeats)


def _shown_strictness(shape: ReportShape) -> bool | None:
    """A case whose only misses are soft fails exactly under --strict."""
    for case in (case for suite in shape.suites for case in suite.cases):
        missed = {
            outcome.severity
            for outcome in case.outcomes
            if not outcome.passed and outcome.verdict != "insufficient_evidence"
        }
        if missed == {"soft"} and case.status in ("passed", "failed"):
            return case.status == "failed"
    return None


def _refuse_twins(names: list[str], things: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise _Unusable(f"has {count} {things} named {quote(name)}. {_REMEDY}")


def _suite(shape: SuiteShape, policy: Policy) -> SuiteResult:
    if shape.total_cases not in (None, len(shape.cases)):
        raise _Unusable(
            f"is truncated or edited: the suite {quote(shape.name)} counts "
            f"{shape.total_cases:,} cases and lists {len(shape.cases):,}. {_REMEDY}"
        )
    _refuse_twins([case.name for case in shape.cases], f"cases of {quote(shape.name)}")
    suite = SuiteResult(
        name=shape.name,
        target_type=shape.target_type,
        cases=[_case(case) for case in shape.cases],
        file=shape.file,
        min_score=shape.min_score,
        suite_id=shape.suite_id,
        run_id=shape.run_id,
        ensure=shape.ensure,
        drift=[item.model_dump() for item in shape.drift or ()],
        warnings=shape.warnings or [],
        repeats=max((case.repeats for case in shape.cases), default=1),
        min_passes=_min_passes(shape),
    )
    # Released reports let every abstention pass.
    readings = (policy_for(suite.cases, policy), policy)
    for said, case in zip(shape.cases, suite.cases, strict=True):
        found = (decide_case(case, each, suite.repeats, suite.min_passes) for each in readings)
        if not any(_agrees(said, verdict) for verdict in found):
            raise _Unusable(
                f"contradicts itself: the status, passes and outcomes of {quote(said.name)} in "
                f"{quote(shape.name)} disagree. {_REMEDY}"
            )
    return suite


def _agrees(said: CaseShape, found: CaseVerdict) -> bool:
    stated = (said.status, said.passed, said.passes)
    derived = (found.status, found.status == "passed", found.passes)
    return all(one in (None, other) for one, other in zip(stated, derived, strict=True))


def _min_passes(shape: SuiteShape) -> int | None:
    """As stated, or else the fewest passes that were enough for a case."""
    if "min_passes" in shape.model_fields_set:
        return shape.min_passes
    return min((c.passes for c in shape.cases if c.status == "passed" and c.passes), default=None)


def _case(shape: CaseShape) -> CaseResult:
    case = CaseResult(
        shape.name, shape.fingerprint, tuple(shape.tags or ()), shape.file, shape.line
    )
    case.attempts, case.added = _attempts(shape), shape.added
    return case


def _attempts(case: CaseShape) -> list[RunResult]:
    """Without `attempts`, the one that the case shows stands for all of its kind."""
    if case.attempts is not None:
        return [_attempt(attempt) for attempt in case.attempts]
    shown = _attempt(case)
    shown.error = (case.error or "") if case.status == "errored" else None
    shown.undecided = case.error if case.status == "failed" else None
    if case.status == "undecided":
        shown.undecided = case.error or ""
    if case.repeats == 1:
        return [shown]
    # A case's spending is the total of its attempts.
    shown.tokens = shown.tokens and shown.tokens // case.repeats
    shown.cost_usd = shown.cost_usd and shown.cost_usd / case.repeats
    if case.status == "passed":
        passes = min(case.passes or case.repeats, case.repeats)
        return [shown] * passes + [replace(shown, outcomes=[])] * (case.repeats - passes)
    passes = min(case.passes or 0, case.repeats)
    passing = replace(shown, outcomes=[_UNLISTED_PASS], error=None, undecided=None)
    return [shown] * (case.repeats - passes) + [passing] * passes


def _attempt(shape: AttemptShape) -> RunResult:
    outcomes = [_outcome(outcome, shape.status == "undecided") for outcome in shape.outcomes]
    return RunResult(
        outcomes=outcomes or ([_UNLISTED_PASS] if shape.status == "passed" else []),
        output_excerpt=shape.output_excerpt or "",
        error=shape.error,
        undecided=shape.undecided,
        duration_ms=shape.duration_ms or 0.0,
        model=shape.model,
        tokens=shape.tokens,
        cost_usd=shape.cost_usd,
        judge_tokens=shape.judge_tokens,
        judge_cost_usd=shape.judge_cost_usd,
    )


def _outcome(shape: OutcomeShape, in_undecided_run: bool) -> Outcome:
    crashed = shape.crashed
    if crashed is None:
        # A grader that had missed would have decided the run.
        crashed = in_undecided_run and not shape.passed and shape.verdict is None
    return Outcome(
        grader_index=shape.grader_index,
        kind=shape.kind,
        label=shape.label or shape.kind,
        severity=shape.severity,
        passed=shape.passed,
        reasoning=shape.reasoning or "",
        crashed=crashed,
        verdict=shape.verdict,
        evidence=[Evidence(e.kind, e.index, e.description) for e in shape.evidence or ()],
        model=shape.model,
        usage=[
            Usage(u.model, u.input_tokens, u.output_tokens, u.cost_usd) for u in shape.usage or ()
        ],
    )
