"""Compares two stored suite runs, pairing their cases as the gate does with a baseline."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.gate.cases import CaseVerdict, decide_case
from evalgate.gate.changes import compare_metrics
from evalgate.gate.comparison import (
    Comparison,
    FindingStatus,
    Pair,
    compare_cases,
    least_p_of,
    own_pairs,
)
from evalgate.gate.explain import comparison_sentence
from evalgate.gate.findings import loosened_thresholds
from evalgate.gate.policy import Policy
from evalgate.gate.regression import weigh
from evalgate.gate.thresholds import Measures
from evalgate.reports.measures import changes_report
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import CaseResult, RunResult, SuiteResult
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.decisions import read_decision, suite_result
from evalgate.service.suite_runs.history import SuiteRunCase, case_reply
from evalgate.service.suite_runs.moves import ValueMove, value_moves
from evalgate.service.suite_runs.remembering import Remembered
from evalgate.service.suite_runs.replies import MeasuredSummary, find_run, summary
from evalgate.service.suite_runs.requests import CaseChange, CompareSuiteRuns
from evalgate.store import runs
from evalgate.store.suite_runs import SuiteRun, criteria_of

_PAGE = 20
_REMEMBERED = 16


class ComparedCaseSide(SuiteRunCase):
    output: str | None
    # Whether the output is only the last reply of several.
    conversation: bool
    failures: int


class ComparedCase(TypedDict):
    name: str
    change: CaseChange
    base: ComparedCaseSide | None
    head: ComparedCaseSide | None
    # Of a case that is `worse` or `better`: its verdict is the same, and these values are not.
    moves: list[ValueMove]


class ComparisonFinding(TypedDict):
    status: FindingStatus
    sentence: str


class SuiteRunDifferences(TypedDict):
    # Every case that passes less often or has a new miss, and every other that passes more often.
    regressed: list[str]
    fixed: list[str]
    edited: list[str]
    added: list[str]
    removed: list[str]
    worse: int
    better: int
    pValue: float
    # Each metric's paired change, as in a JSON report.
    metrics: JsonObject
    findings: list[ComparisonFinding]
    # Before and after, over the paired cases. The cost is that of running each once.
    costUsd: list[float] | None
    meanDurationMs: list[float] | None


class ComparedSuiteRun(MeasuredSummary):
    filtered: bool
    # Of every case and repeat.
    costUsd: float | None


class SuiteRunComparison(TypedDict):
    base: ComparedSuiteRun
    head: ComparedSuiteRun
    comparison: SuiteRunDifferences
    explanation: str | None
    sharedCases: int
    pairedCases: int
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

    def version(self) -> tuple[str, int]:
        """Identify a closed suite run's results, which only reruns can add to."""
        return self.suite_run.id, runs.count_runs(self._connection, self.suite_run.id)

    def read(self, names: Collection[str]) -> None:
        if unread := {name for name in names if name in self.cases} - self._results.keys():
            self._results |= runs.run_results(self._connection, self.suite_run.id, unread)

    def verdict(self, name: str) -> CaseVerdict:
        """The stored verdict in the gate's form, with the case's runs if they have been read."""
        return self.decision.verdict_of(self.cases[name], self._results.get(name, []))

    def decide(self, case: CaseResult) -> CaseVerdict:
        """Decide a case afresh, as is needed when only some of its graders are compared."""
        run = self.suite_run
        return decide_case(case, self.decision.policy, run.repeats, run.min_passes)

    def spending(self, names: set[str]) -> tuple[float | None, float]:
        """Compute the USD to run the named cases once, and their mean milliseconds.

        They are usually nearly all, so the others are read and taken off the totals.
        """
        self.read(others := self.cases.keys() - names)
        attempts = [attempt for name in others for attempt in self._results.get(name, ())]
        reruns = [run for name in names for run in self._results.get(name, ()) if run.rerun]
        cost, repeats = self.decision.cost_usd, self.suite_run.repeats
        if cost is not None:
            cost = max(cost - sum(each.cost_usd or 0.0 for each in attempts + reruns), 0) / repeats
        mean = self.decision.closed.latency_ms or 0.0
        excess = sum(
            each.duration_ms - mean for each in attempts if each.duration_ms and not each.rerun
        )
        return cost, max(mean - excess / (len(names) * repeats), 0.0)

    def reply(self, name: str) -> ComparedCaseSide | None:
        if (case := self.cases.get(name)) is None:
            return None
        results, at = self._results.get(name, []), case.reasons.shown
        detail = {} if at is None else runs.run_detail(self._connection, results[at].id)
        listed = case_reply(self.suite_run, self.decision, case, results)
        return {
            **listed,
            "output": detail.get("output"),
            "conversation": len(detail.get("turns", ())) > 1,
            "failures": case.failures,
        }

    def suite(self, cases: list[CaseVerdict]) -> SuiteResult:
        criteria = criteria_of(self._connection, self.suite_run.id)
        return suite_result(self.suite_run, criteria, [case.result for case in cases])

    def summary(self) -> ComparedSuiteRun:
        return {
            **summary(self.suite_run),
            **self.decision.measures,
            "filtered": self.suite_run.is_filtered,
            "costUsd": self.decision.cost_usd,
        }


def compare_suite_runs(
    service: Service, caller: Caller, request: CompareSuiteRuns
) -> SuiteRunComparison:
    with service.store.read() as connection:
        base, head = (
            _Side(connection, find_run(connection, caller.account, suite_run_id))
            for suite_run_id in (request.base, request.run_id)
        )
        found = _remembered(connection, base, head)
        changes = found.changes
        wanted = [request.change] if request.change else [c for c in changes if c != "unchanged"]
        listed = [(change, name) for change in wanted for name in changes[change]]
        shown = listed[request.offset or 0 :][: request.limit or _PAGE]
        for side in (base, head):
            side.read([name for _, name in shown])
        return {
            "base": base.summary(),
            "head": head.summary(),
            "comparison": deepcopy(found.differences),
            "explanation": found.explanation,
            "sharedCases": found.shared,
            "pairedCases": found.paired,
            "counts": {change: len(names) for change, names in changes.items()},
            "total": len(listed),
            "cases": [
                {
                    "name": name,
                    "change": change,
                    "base": base.reply(name),
                    "head": head.reply(name),
                    "moves": deepcopy(found.moves.get(name, [])),
                }
                for change, name in shown
            ],
        }


class _Found(NamedTuple):
    """What every page of one comparison shares."""

    differences: SuiteRunDifferences
    explanation: str | None
    shared: int
    paired: int
    changes: dict[CaseChange, list[str]]
    moves: dict[str, list[ValueMove]]


_comparisons = Remembered[_Found](_REMEMBERED)


def _remembered(connection: Connection, base: _Side, head: _Side) -> _Found:
    """Compare two closed suite runs once, since testing their metrics reads every result."""
    if base.suite_run.is_open or head.suite_run.is_open:
        return _find(connection, base, head)
    versions = base.version(), head.version()
    return _comparisons.get(versions, lambda: _find(connection, base, head))


def _find(connection: Connection, base: _Side, head: _Side) -> _Found:
    steady = _steady(base, head)
    found = _compare(base, head, steady)
    differences: SuiteRunDifferences = {
        "regressed": found.regressed,
        "fixed": found.fixed,
        "edited": found.edited,
        "added": found.added,
        "removed": found.removed,
        "worse": found.worse,
        "better": found.better,
        "pValue": found.p_value,
        "metrics": changes_report(found),
        "findings": [{"status": f.status, "sentence": f.sentence} for f in found.findings],
        "costUsd": list(found.cost) if found.cost else None,
        "meanDurationMs": list(found.latency) if found.latency else None,
    }
    counts = len(found.before), len(found.pairs)
    changes = _changes(found, head, steady)
    moves = value_moves(connection, base.decision, head.decision, changes["unchanged"])
    for name in sorted(moves, key=lambda name: -abs(moves[name][0]["gain"])):
        changes["worse" if moves[name][0]["gain"] < 0 else "better"].append(name)
    changes["unchanged"] = [name for name in changes["unchanged"] if name not in moves]
    return _Found(differences, _explanation(found), *counts, changes, moves)


def _steady(base: _Side, head: _Side) -> set[str]:
    """Find the unedited cases that passed every repeat on both sides. They are usually most.

    With metrics there are none, since a case's value can move while it passes.
    """
    if "metrics" in head.decision.measures:
        return set()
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
    """Apply the gate's rule `significant`, and also list what `any` would call regressed.

    A steady case counts in the tests, but its runs are never read.
    """
    is_measured = "metrics" in head.decision.measures
    repeated = base.suite_run.repeats > 1 or head.suite_run.repeats > 1
    # Only its runs show how a case missed, and whether a judge abstained on it.
    needed = [
        name
        for name in (base.cases.keys() & head.cases.keys()) - steady
        if repeated
        or is_measured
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
    by_any = replace(
        found, pairs=[*found.pairs], regressed=[], fixed=[], fallen={}, may_have_fallen=set()
    )
    weigh([by_any], [policy], policy)
    found.cost = found.latency = None
    if decided := steady.union(p.after.result.name for p in found.pairs if _is_decided(p)):
        (old_cost, old_time), (new_cost, new_time) = base.spending(decided), head.spending(decided)
        found.latency = old_time, new_time
        if old_cost is not None and new_cost is not None:
            found.cost = old_cost, new_cost
    for name in filter(steady.__contains__, head.cases):
        now = head.verdict(name)
        # With equal repeats, the tests read the same of both sides.
        found.before[name] = now if now.repeats == base.suite_run.repeats else base.verdict(name)
        found.pairs.append(Pair(found.before[name], now))
    found.baseline_sizes.update(base.cases[n].selected.get("added", False) for n in steady)
    found.least_p_value = least_p_of(own_pairs(found.pairs))
    found.branch = base.suite_run.branch

    policy, suite = replace(policy, regression="significant"), head.suite(after)
    found.findings = loosened_thresholds(base.suite(before).thresholds, suite.thresholds)
    if is_measured:
        compare_metrics(found, Measures(suite, after), policy)
    weigh([found], [policy], policy)
    # A suite too small to test is listed by `any`, which passes over a change in a pass rate.
    regressed = {*found.regressed, *found.slipped, *by_any.regressed}
    improved = {pair.after.result.name for pair in by_any.pairs if _has_improved(pair, found)}
    fixed = improved.union(found.fixed) - regressed
    found.regressed, found.fixed = ([n for n in head.cases if n in s] for s in (regressed, fixed))
    return found


def _has_improved(pair: Pair, found: Comparison) -> bool:
    is_plain = not (pair.after.unjudged or pair.after.result.name in found.regraded)
    return pair.at_worst > 0 and is_plain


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
    return {
        "regressed": found.regressed,
        "worse": [],
        "fixed": found.fixed,
        "better": [],
        "edited": found.edited,
        "added": found.added,
        "removed": found.removed,
        "undecided": undecided,
        "unchanged": [name for name in rest if name not in changed],
    }


def _explanation(comparison: Comparison) -> str | None:
    """Say whether the change may be chance, as the rule `significant` does for one suite."""
    if not (comparison.pairs or comparison.metrics):
        return None
    # Advice on telling a broken case from a flaky one is noise when no case got worse.
    needed = comparison.repeats_needed if comparison.worse else None
    told = replace(comparison, repeats_needed=needed)
    return comparison_sentence(told, Policy(regression="significant"))
