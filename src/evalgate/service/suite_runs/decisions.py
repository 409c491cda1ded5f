"""Decides a suite run's cases, and reads back how a closed one's were decided."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

from evalgate.gate.cases import CaseVerdict, attempt_status
from evalgate.gate.policy import Policy
from evalgate.gate.verdict import SuiteVerdict, decide_suite
from evalgate.schema.codec import restore
from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import CaseResult, RunResult, Status, SuiteResult, commonest_model
from evalgate.service.suite_runs.measures import Measures, blocking_thresholds
from evalgate.store import runs, suite_runs
from evalgate.store.sql import AnyConnection
from evalgate.store.suite_runs import Criteria, Reasons, SelectedCase, SuiteRun, Tally

# Enough of a hash to notice that a case was edited.
_FINGERPRINT_KEPT = 12


@dataclass(slots=True)
class DecidedCase:
    position: int
    selected: SelectedCase
    status: Status
    passes: int
    failures: int
    reasons: Reasons

    @property
    def name(self) -> str:
        return self.selected["name"]

    def is_pending(self, suite_run: SuiteRun) -> bool:
        """Whether its suite run is open, and may still decide it."""
        lacks_runs = self.status == "undecided" and len(self.reasons.statuses) < suite_run.repeats
        return lacks_runs and suite_run.is_open


@dataclass
class Decision:
    """A suite run's verdict. An open one's is what it would be if it closed now."""

    # The row with its status, score and totals.
    closed: SuiteRun
    selected: list[SelectedCase]
    tally: Tally
    # Of the cases that are no plain pass, by position.
    reasons: dict[int, Reasons]
    measures: Measures
    # What the verdict warns of. They join the suite run's own when it closes.
    warnings: Sequence[str] = ()
    # The column `charts` of `tallies`. It is large, so None until `read_charts` reads it.
    charts: JsonObject | None = None

    def cases(self) -> list[DecidedCase]:
        return list(map(self.case_at, range(len(self.selected))))

    def case_at(self, at: int) -> DecidedCase:
        tally, reasons = self.tally, self.reasons.get(at) or self._plain_pass
        counts = tally.passes[at], tally.failures[at]
        return DecidedCase(at, self.selected[at], tally.statuses[at], *counts, reasons)

    @cached_property
    def _plain_pass(self) -> Reasons:
        return Reasons(["passed"] * self.closed.repeats)

    def repeats_of(self, case: DecidedCase) -> int:
        """How many runs were planned, or were sent if those are more."""
        return max(self.closed.repeats, len(case.reasons.statuses))

    def verdict_of(self, case: DecidedCase, results: list[RunResult]) -> CaseVerdict:
        """Put a case's verdict in the gate's form, with those of its runs that have been read."""
        counts = case.passes, case.failures, self.repeats_of(case)
        result, unjudged = case_result(case.selected, results), case.reasons.unjudged
        return CaseVerdict(result, case.status, None, [], [], *counts, unjudged=unjudged)

    @property
    def policy(self) -> Policy:
        """The policy that its cases were decided under."""
        run = self.closed
        return Policy(run.strict, run.require_verdicts or run.why_verdicts is not None)

    @property
    def cost_usd(self) -> float | None:
        """The total, or None if it would leave out a price that is unknown."""
        return None if self.closed.cost_is_partial else self.closed.cost_usd

    @property
    def judge_cost_usd(self) -> float | None:
        return None if self.closed.judge_cost_is_partial else self.closed.judge_cost_usd

    @property
    def simulator_cost_usd(self) -> float | None:
        return None if self.closed.simulator_cost_is_partial else self.closed.simulator_cost_usd


def read_decision(connection: AnyConnection, suite_run: SuiteRun) -> Decision:
    """Read a closed suite run's stored verdict, or decide an open one as far as it has come."""
    selected = suite_runs.selected_cases(connection, suite_run.id)
    if suite_run.is_open:
        criteria = suite_runs.criteria_of(connection, suite_run.id)
        return decide(suite_run, selected, criteria, runs.run_results(connection, suite_run.id))
    (tally,) = suite_runs.tallies_of(connection, [suite_run.id]).values()
    reasons = suite_runs.reasons_of(connection, suite_run.id)
    return Decision(suite_run, selected, tally, reasons, stored_measures(connection, suite_run))


def read_charts(connection: AnyConnection, decision: Decision) -> JsonObject:
    if decision.charts is None:
        decision.charts = suite_runs.charts_of(connection, decision.closed.id)
    return decision.charts


def stored_measures(connection: AnyConnection, suite_run: SuiteRun) -> Measures:
    """Read a suite run's figures as they were at its close. An open one has none."""
    stored = {} if suite_run.is_open else suite_runs.measures_of(connection, suite_run.id)
    return cast(Measures, stored)


def decide(
    suite_run: SuiteRun,
    selected: list[SelectedCase],
    criteria: Criteria,
    results: Mapping[str, list[RunResult]],
) -> Decision:
    """Decide a suite run from its runs, which are by case and in the order of their repeats."""
    cases = [case_result(case, results.get(case["name"], [])) for case in selected]
    suite = suite_result(suite_run, criteria, cases)
    suite.variant = suite_run.variant
    policy = Policy(suite_run.strict, suite_run.require_verdicts)
    if suite_run.shard is None:
        verdict = decide_suite(suite, policy)
    else:
        from evalgate.gate.shard import decide_stored_shard

        verdict = decide_stored_shard(suite, (suite_run.suite_cases or 0) - len(cases), policy)
    measures = _measures(verdict)
    attempts = [attempt for case in cases for attempt in case.runs]
    # A run that never started has a time of zero.
    times = [
        attempt.duration_ms for attempt in attempts if attempt.duration_ms and not attempt.rerun
    ]
    tally = Tally(
        names=[case.name for case in cases],
        fingerprints=[case.fingerprint[-_FINGERPRINT_KEPT:] for case in cases],
        statuses=[case.status for case in verdict.cases],
        passes=[case.passes for case in verdict.cases],
        failures=[case.failures for case in verdict.cases],
    )
    closed = suite_run.changed(
        status=verdict.status,
        score=verdict.score,
        passed_cases=verdict.passed_cases,
        undecided_cases=tally.statuses.count("undecided"),
        passed_runs=sum(tally.passes),
        missed_runs=sum(tally.failures),
        why_verdicts=verdict.policy.why_verdicts,
        blocking_thresholds=blocking_thresholds(measures),
        finished_at=time.time(),
        model=suite_run.model or suite_run.model_override or commonest_model(attempts),
        latency_ms=_total([taken / len(times) for taken in times]),
        **spend_with(suite_run, attempts),
    )
    reasons = {
        at: _reasons(case, verdict.policy)
        for at, case in enumerate(verdict.cases)
        if case.warnings or not case.passes == case.repeats == suite_run.repeats
    }
    charts = _charts(verdict)
    return Decision(closed, selected, tally, reasons, measures, verdict.result.warnings, charts)


def spend_with(suite_run: SuiteRun, more: Sequence[RunResult]) -> dict[str, Any]:
    """Add runs to the columns of a suite run's spend, which are empty while it is open."""
    paid = [attempt for attempt in more if not attempt.regraded]
    simulated = [each.simulator_cost_usd for each in paid if each.simulator_model is not None]
    return {
        "cost_usd": _total([suite_run.cost_usd, *(each.cost_usd for each in paid)]),
        "cost_is_partial": suite_run.cost_is_partial
        or any(each.model is not None and each.cost_usd is None for each in paid),
        "judge_cost_usd": _total([suite_run.judge_cost_usd, *(a.judge_cost_usd for a in more)]),
        "judge_cost_is_partial": suite_run.judge_cost_is_partial
        or any(each.judge_cost_usd is None and _was_judged(each) for each in more),
        "simulator_cost_usd": _total([suite_run.simulator_cost_usd, *simulated]),
        "simulator_cost_is_partial": suite_run.simulator_cost_is_partial or None in simulated,
    }


def suite_result(suite_run: SuiteRun, criteria: Criteria, cases: list[CaseResult]) -> SuiteResult:
    suite = restore(SuiteResult, {"name": suite_run.name, **criteria})
    suite.target_type, suite.cases = suite_run.target_type, cases
    suite.min_score = suite_run.min_score
    suite.repeats, suite.min_passes = suite_run.repeats, suite_run.min_passes
    return suite


def case_result(case: SelectedCase, results: list[RunResult]) -> CaseResult:
    result = CaseResult(
        case["name"],
        case["fingerprint"],
        tuple(case.get("tags", ())),
        case.get("file"),
        case.get("line"),
    )
    for each in results:
        (result.reruns if each.rerun else result.attempts).append(each)
    result.added, result.known_failure = case.get("added", False), case.get("knownFailure")
    result.input_fingerprint = case.get("inputFingerprint")
    result.grader_keys = tuple(case.get("graderKeys", ()))
    if "measures" in case:
        result.measures = tuple(case["measures"])
    result.expected_label = case.get("expectedLabel")
    return result


def _measures(verdict: SuiteVerdict) -> Measures:
    if not (verdict.metrics or verdict.thresholds):
        return {}
    from evalgate.reports.measures import measures_report

    return cast(Measures, measures_report(verdict))


def _charts(verdict: SuiteVerdict) -> JsonObject:
    charts: JsonObject = {}
    if verdict.metrics or verdict.classification:
        from evalgate.reports.slices import case_values

        charts |= case_values(verdict)
    if verdict.result.variant is not None:
        from evalgate.gate.side_by_side import standing_of
        from evalgate.reports.side_by_side import variant_figures

        charts["variant"] = variant_figures(standing_of(verdict))
    return charts


def _reasons(case: CaseVerdict, policy: Policy) -> Reasons:
    attempts = case.result.attempts
    return Reasons(
        statuses=[attempt_status(attempt, policy) for attempt in attempts],
        shown=next((at for at, each in enumerate(attempts) if each is case.attempt), None),
        faults=[outcome.grader_index for outcome in case.faults],
        warnings=[outcome.grader_index for outcome in case.warnings],
        unjudged=case.unjudged,
        note=case.note,
    )


def _was_judged(attempt: RunResult) -> bool:
    return bool(attempt.judge_tokens) or any(outcome.usage for outcome in attempt.outcomes)


def _total(amounts: Iterable[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return total if known and math.isfinite(total := sum(known)) else None
