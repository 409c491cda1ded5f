"""Compares two stored suite runs, pairing their cases as the gate does with a baseline."""

from collections.abc import Collection
from dataclasses import replace
from typing import get_args

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.gate.cases import CaseVerdict, decide_case
from evalgate.gate.comparison import Comparison, Pair, compare_cases, least_p_of
from evalgate.gate.explain import comparison_sentence
from evalgate.gate.policy import ADDED_SHARE, Policy
from evalgate.gate.regression import weigh
from evalgate.schema.results import CaseResult, RunResult
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.decisions import case_result, read_decision
from evalgate.service.suite_runs.history import SuiteRunCase, case_reply
from evalgate.service.suite_runs.replies import MeasuredSummary, find_run, summary
from evalgate.service.suite_runs.requests import CaseChange, CompareSuiteRuns
from evalgate.store import runs
from evalgate.store.suite_runs import SuiteRun

_PAGE = 20
_PASSES_ONLY = (
    "This tests only the passes. To test the metrics, use `evalgate run --baseline` with "
    "`--regression significant`."
)


class ComparedCaseSide(SuiteRunCase):
    output: str | None


class ComparedCase(TypedDict):
    name: str
    change: CaseChange
    base: ComparedCaseSide | None
    head: ComparedCaseSide | None


class SuiteRunDifferences(TypedDict):
    regressed: list[str]
    fixed: list[str]
    edited: list[str]
    added: list[str]
    removed: list[str]
    worse: int
    better: int
    pValue: float
    # Before and after.
    costUsd: list[float] | None
    meanDurationMs: list[float] | None


class SuiteRunComparison(TypedDict):
    base: MeasuredSummary
    head: MeasuredSummary
    comparison: SuiteRunDifferences
    explanation: str | None
    sharedCases: int
    counts: dict[CaseChange, int]
    total: int
    cases: list[ComparedCase]


class _Side:
    """One of the two suite runs. A case's runs are read only when they are needed."""

    def __init__(self, connection: Connection, suite_run: SuiteRun) -> None:
        self._connection, self.suite_run = connection, suite_run
        self.decision = read_decision(connection, suite_run)
        self.cases = dict(zip(self.decision.tally.names, self.decision.cases(), strict=True))
        self._results: dict[str, list[RunResult]] = {}

    def read(self, names: Collection[str]) -> None:
        if unread := {name for name in names if name in self.cases} - self._results.keys():
            self._results |= runs.run_results(self._connection, self.suite_run.id, unread)

    def verdict(self, name: str) -> CaseVerdict:
        """The stored verdict in the gate's form, with the case's runs if they have been read."""
        case = self.cases[name]
        result = case_result(case.selected, self._results.get(name, []))
        counts = case.passes, case.failures, self.decision.repeats_of(case)
        unjudged = case.reasons.unjudged
        return CaseVerdict(result, case.status, None, [], [], *counts, unjudged=unjudged)

    def decide(self, case: CaseResult) -> CaseVerdict:
        """Decide a case afresh, as is needed when only some of its graders are compared."""
        run = self.suite_run
        policy = Policy(run.strict, run.require_verdicts or run.why_verdicts is not None)
        return decide_case(case, policy, run.repeats, run.min_passes)

    def spending(self, names: set[str]) -> tuple[float | None, float]:
        """Compute the USD to run the named cases once, and their mean milliseconds.

        They are usually nearly all, so the others are read and taken off the totals.
        """
        self.read(others := self.cases.keys() - names)
        attempts = [attempt for name in others for attempt in self._results.get(name, ())]
        cost, repeats = self.decision.cost_usd, self.suite_run.repeats
        if cost is not None:
            cost = max(cost - sum(each.cost_usd or 0.0 for each in attempts), 0.0) / repeats
        mean = self.decision.closed.latency_ms or 0.0
        excess = sum(each.duration_ms - mean for each in attempts if each.duration_ms)
        return cost, max(mean - excess / (len(names) * repeats), 0.0)

    def reply(self, name: str) -> ComparedCaseSide | None:
        if (case := self.cases.get(name)) is None:
            return None
        results, at = self._results.get(name, []), case.reasons.shown
        output = None if at is None else runs.whole_output(self._connection, results[at].id)
        return {**case_reply(self.suite_run, self.decision, case, results), "output": output}


def compare_suite_runs(
    service: Service, caller: Caller, request: CompareSuiteRuns
) -> SuiteRunComparison:
    with service.store.read() as connection:
        base, head = (
            _Side(connection, find_run(connection, caller.account, suite_run_id))
            for suite_run_id in (request.base, request.run_id)
        )
        steady = _steady(base, head)
        found = _compare(base, head, steady)
        changes = _changes(found, head, steady)
        wanted = [request.change] if request.change else [c for c in changes if c != "unchanged"]
        listed = [(change, name) for change in wanted for name in changes[change]]
        shown = listed[request.offset or 0 :][: request.limit or _PAGE]
        for side in (base, head):
            side.read([name for _, name in shown])
        return {
            "base": {**summary(base.suite_run), **base.decision.measures},
            "head": {**summary(head.suite_run), **head.decision.measures},
            "comparison": {
                "regressed": found.regressed,
                "fixed": found.fixed,
                "edited": found.edited,
                "added": found.added,
                "removed": found.removed,
                "worse": found.worse,
                "better": found.better,
                "pValue": found.p_value,
                "costUsd": list(found.cost) if found.cost else None,
                "meanDurationMs": list(found.latency) if found.latency else None,
            },
            "explanation": _explanation(found, has_metrics="metrics" in head.decision.measures),
            "sharedCases": len(found.before) + len(steady),
            "counts": {change: len(names) for change, names in changes.items()},
            "total": len(listed),
            "cases": [
                {"name": name, "change": change, "base": base.reply(name), "head": head.reply(name)}
                for change, name in shown
            ],
        }


def _steady(base: _Side, head: _Side) -> set[str]:
    """Find the unedited cases that passed every repeat on both sides. They are usually most."""
    before, after = (
        {
            (name, case.selected["fingerprint"])
            for name, case in side.cases.items()
            if case.status == "passed" and case.passes == side.suite_run.repeats
        }
        for side in (base, head)
    )
    return {name for name, _ in before & after}


def _compare(base: _Side, head: _Side, steady: set[str]) -> Comparison:
    """Apply the gate's rules. Steady cases change no finding, and join only for the counts."""
    repeated = base.suite_run.repeats > 1 or head.suite_run.repeats > 1
    # Only its runs show how a case missed, and whether a judge abstained on it.
    needed = [
        name
        for name in (base.cases.keys() & head.cases.keys()) - steady
        if repeated
        or base.cases[name].selected["fingerprint"] != head.cases[name].selected["fingerprint"]
        or head.cases[name].reasons.unjudged
        or (base.cases[name].failures and head.cases[name].failures)
    ]
    base.read(needed)
    head.read(needed)
    before, after = ([s.verdict(n) for n in s.cases if n not in steady] for s in (base, head))
    # The page sets the cases side by side under one name, so a renamed one is new here.
    found = compare_cases(
        after, before, (base.decide, head.decide), lambda _: True, lambda _: False
    )
    policy = Policy(head.suite_run.strict, head.suite_run.require_verdicts)
    weigh([found], [policy], policy)
    found.cost = found.latency = None
    if decided := steady.union(p.after.result.name for p in found.pairs if _is_decided(p)):
        (old_cost, old_time), (new_cost, new_time) = base.spending(decided), head.spending(decided)
        found.latency = old_time, new_time
        if old_cost is not None and new_cost is not None:
            found.cost = old_cost, new_cost
    found.pairs += [Pair(base.verdict(name), head.verdict(name)) for name in steady]
    return found


def _is_decided(pair: Pair) -> bool:
    return all(case.passes + case.failures == case.repeats for case in pair)


def _changes(found: Comparison, head: _Side, steady: set[str]) -> dict[CaseChange, list[str]]:
    gated = [found.regressed, found.fixed, found.edited, found.added, found.removed]
    changed = {name for names in gated for name in names}
    rest = [name for name in head.cases if name not in changed]
    undecided = [
        name
        for name in rest
        if name not in steady
        and "undecided" in (found.before[name].status, head.cases[name].status)
    ]
    changed.update(undecided)
    unchanged = [name for name in rest if name not in changed]
    return dict(zip(get_args(CaseChange), [*gated, undecided, unchanged], strict=True))


def _explanation(comparison: Comparison, *, has_metrics: bool) -> str | None:
    """Say whether the change may be chance, as the rule `significant` would for one suite."""
    if not comparison.pairs:
        return None
    policy = Policy(regression="significant")
    # A suite with no tags and no repeats has this much of alpha.
    level = policy.alpha * (1 - ADDED_SHARE)
    significant = comparison.p_value < level
    tested = replace(comparison, rule="significant", tested_suites=1, significant=significant)
    tested.level, tested.too_small = level, least_p_of(comparison.pairs) >= level
    sentence = comparison_sentence(tested, policy)
    return f"{sentence} {_PASSES_ONLY}" if has_metrics else sentence
