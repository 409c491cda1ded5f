"""Reads stored suite runs back: listed, whole, a page of their cases, or one case in full."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NotRequired, TypeAlias, cast, get_args

from typing_extensions import TypedDict

from evalgate.gate.cases import attempt_status
from evalgate.gate.statistics import pass_hat_k, wilson_interval
from evalgate.reports.dialogue import in_turn, outcome_title
from evalgate.reports.distributions import HistogramBin
from evalgate.reports.slices import histograms, mislabelled
from evalgate.schema.broken_turns import broken_turn
from evalgate.schema.codec import restore
from evalgate.schema.refusals import Invalid, NotFound
from evalgate.schema.results import RunResult, Status
from evalgate.schema.text import quote, shorten
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.decisions import (
    DecidedCase,
    Decision,
    read_decision,
    stored_measures,
)
from evalgate.service.suite_runs.measures import Measures
from evalgate.service.suite_runs.replies import (
    CaseRuns,
    CaseStanding,
    RunRecord,
    SuiteRunState,
    SuiteRunSummary,
    case_runs,
    find_run,
    standing,
    state,
    summary,
)
from evalgate.service.suite_runs.requests import (
    CaseGroup,
    GetCaseResults,
    GetRun,
    GetRunCase,
    History,
    ListRunCases,
)
from evalgate.service.suite_runs.reviews import add_reviews
from evalgate.service.suite_runs.slices import Slice, read_values, slice_of
from evalgate.store import runs, suite_runs
from evalgate.store.suite_runs import SelectedCase, SuiteRun

_MAX_REASON = 500
_PAGE = 50


class SuiteRunHistory(TypedDict):
    runs: list[SuiteRunSummary]


def history(service: Service, caller: Caller, request: History) -> SuiteRunHistory:
    with service.store.read() as connection:
        newest = suite_runs.newest_suite_runs(
            connection, caller.account, request.limit or 20, suite_name=request.suite
        )
    return {"runs": [summary(suite_run) for suite_run in newest]}


class RecordedCase(SelectedCase, CaseStanding, CaseRuns):
    pass


class MeasuredSuiteRun(SuiteRunState, Measures):
    pass


class SuiteRunRecord(MeasuredSuiteRun):
    # Why it was decided as if verdicts were required, when they were not asked for.
    whyVerdicts: str | None
    cases: list[RecordedCase]


def get_run(service: Service, caller: Caller, request: GetRun) -> SuiteRunRecord | MeasuredSuiteRun:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request.run_id)
        notes = suite_runs.notes_of(connection, suite_run.id)
        if request.summary:
            counted = runs.count_finished_cases(connection, suite_run.id, suite_run.repeats)
            so_far = state(suite_run, notes, min(counted, suite_run.total_cases))
            return MeasuredSuiteRun(**so_far, **stored_measures(connection, suite_run))
        decision = read_decision(connection, suite_run)
        records = runs.run_records(connection, suite_run.id)
    cases: list[RecordedCase] = [
        {**case.selected, **standing(decision, case), **case_runs(records[case.name])}
        for case in decision.cases()
    ]
    reply = state(suite_run, notes, sum(len(c["attempts"]) >= suite_run.repeats for c in cases))
    return SuiteRunRecord(
        **reply, **decision.measures, whyVerdicts=suite_run.why_verdicts, cases=cases
    )


class CaseResults(TypedDict):
    results: list[RunRecord]


def get_case_results(service: Service, caller: Caller, request: GetCaseResults) -> CaseResults:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request.run_id)
        records = runs.run_records(connection, suite_run.id, request.case, whole=True)
    return {"results": records[request.case]}


# A case is pending while an open suite run may still decide it.
_ShownStatus: TypeAlias = Literal[Status, "pending"]


class CaseReason(TypedDict):
    label: str
    reasoning: str


class SuiteRunCase(TypedDict):
    name: str
    position: int
    tags: list[str]
    knownFailure: str | None
    status: _ShownStatus
    flaky: bool
    passes: int
    repeats: int
    # Of the runs that a command made to confirm a miss against its baseline.
    rerunStatuses: list[Status]
    # The rest is of the run that explains the status.
    repeat: int | None
    error: str | None
    faults: list[CaseReason]
    warnings: list[CaseReason]
    outputExcerpt: str | None
    durationMs: float | None
    costUsd: float | None


def case_reply(
    suite_run: SuiteRun, decision: Decision, case: DecidedCase, results: list[RunResult]
) -> SuiteRunCase:
    reasons, status = case.reasons, _shown_status(suite_run, case)
    shown = None if reasons.shown is None else results[reasons.shown]
    problem = "the case did not finish" if status == "undecided" else None
    if shown:
        problem = shown.error or shown.undecided
        problem = in_turn(broken_turn(shown), problem) if problem else reasons.note

    def explained(indexes: Sequence[int]) -> list[CaseReason]:
        return [
            {
                "label": shorten(outcome_title(o), _MAX_REASON),
                "reasoning": shorten(o.reasoning, _MAX_REASON),
            }
            for o in (shown.outcomes if shown else ())
            if o.grader_index in indexes
        ]

    return {
        "name": case.name,
        "position": case.position,
        "tags": case.selected.get("tags", []),
        "knownFailure": case.selected.get("knownFailure"),
        "status": status,
        "flaky": bool(case.passes and case.failures),
        "passes": case.passes,
        "repeats": decision.repeats_of(case),
        "rerunStatuses": [attempt_status(each, decision.policy) for each in results if each.rerun],
        "repeat": shown.repeat if shown else None,
        "error": problem and shorten(problem, _MAX_REASON),
        "faults": explained(reasons.faults),
        "warnings": explained(reasons.warnings),
        "outputExcerpt": shown.output_excerpt if shown else None,
        "durationMs": shown.duration_ms if shown else None,
        "costUsd": shown.cost_usd if shown else None,
    }


class ListedCase(SuiteRunCase):
    # Its value of a slice's `metric`, or the label that its run gave: in a slice, or if wrong.
    value: NotRequired[float | str]
    expectedLabel: NotRequired[str]


class SuiteRunCasePage(MeasuredSuiteRun):
    distributions: dict[str, list[HistogramBin]]
    # How many variants of its suite ran together, if several did.
    variantCount: int
    interval: list[float]
    passHatK: list[float]
    tags: dict[str, int]
    meanDurationMs: float | None
    costUsd: float | None
    judgeCostUsd: float | None
    simulatorCostUsd: float | None
    previousRunId: str | None
    counts: dict[CaseGroup, int]
    total: int
    cases: list[ListedCase]


def list_run_cases(service: Service, caller: Caller, request: ListRunCases) -> SuiteRunCasePage:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request.run_id)
        decision = read_decision(connection, suite_run)
        every = cases = decision.cases()
        values = read_values(connection, decision)
        if (within := slice_of(values, request)) is not None:
            cases = [every[at] for at in within]
        if request.tag:
            cases = [case for case in cases if request.tag in case.selected.get("tags", ())]
        if words := (request.search or "").casefold():
            with_misses = [every[at].name for at in decision.reasons]
            found = runs.cases_that_mention(connection, suite_run.id, words, with_misses)
            cases = [case for case in cases if case.name in found or words in _labels(case)]
        groups = _grouped(suite_run, cases)
        if within is None and (within := {**mislabelled(values.get("cells", {}))}):
            groups["passed"].sort(key=lambda case: case.position not in within)
        if request.status:
            cases = groups[request.status]
        elif request.metric is None:
            cases = list({c.position: c for group in groups.values() for c in group}.values())
        shown = cases[request.offset or 0 :][: request.limit or _PAGE]
        results = runs.run_results(connection, suite_run.id, [case.name for case in shown])
        passed, repeats = decision.closed.passed_cases or 0, suite_run.repeats
        pending = sum(_shown_status(suite_run, every[at]) == "pending" for at in decision.reasons)
        tags = Counter(tag for c in decision.selected for tag in dict.fromkeys(c.get("tags", ())))
        return {
            **state(suite_run, suite_runs.notes_of(connection, suite_run.id), len(every) - pending),
            **decision.measures,
            "passedCases": passed,
            "interval": list(wilson_interval(passed, len(every))),
            "passHatK": pass_hat_k(decision.tally.passes, repeats) if repeats > 1 else [],
            "tags": dict(tags.most_common()),
            "meanDurationMs": decision.closed.latency_ms,
            "costUsd": decision.cost_usd,
            "judgeCostUsd": decision.judge_cost_usd,
            "simulatorCostUsd": decision.simulator_cost_usd,
            "previousRunId": suite_runs.previous_run_id(connection, suite_run),
            "counts": {name: len(group) for name, group in groups.items()},
            "total": len(cases),
            "cases": [
                _listed(suite_run, decision, c, results[c.name], within or {}) for c in shown
            ],
            "distributions": histograms(values),
            "variantCount": len(suite_runs.variants_beside(connection, suite_run)),
        }


def _listed(
    suite_run: SuiteRun,
    decision: Decision,
    case: DecidedCase,
    results: list[RunResult],
    within: Slice,
) -> ListedCase:
    listed = cast(ListedCase, case_reply(suite_run, decision, case, results))
    if case.position in within:
        at, listed["value"] = within[case.position]
        if at is not None:
            listed["expectedLabel"] = case.selected["expectedLabel"]
        # A miss is explained by its own run, which may be another repeat.
        if at is not None and case.status == "passed":
            listed["repeat"] = results[at].repeat
            listed["outputExcerpt"] = results[at].output_excerpt
    return listed


class SuiteRunCaseDetail(SuiteRunCase):
    file: str | None
    line: int | None
    run: SuiteRunSummary
    results: list[RunRecord]
    reruns: list[RunRecord]


def get_run_case(service: Service, caller: Caller, request: GetRunCase) -> SuiteRunCaseDetail:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request.run_id)
        decision = read_decision(connection, suite_run)
        case = decision.case_at(_position(decision.tally.names, request))
        records = runs.run_records(connection, suite_run.id, case.name, whole=True)[case.name]
        add_reviews(connection, suite_run.id, records)
    split = case_runs(records)
    statuses = zip(split["attempts"], case.reasons.statuses, strict=True)
    return {
        **case_reply(suite_run, decision, case, [restore(RunResult, each) for each in records]),
        "file": case.selected.get("file"),
        "line": case.selected.get("line"),
        "run": summary(suite_run),
        "results": [record | {"status": status} for record, status in statuses],
        "reruns": [
            record | {"status": attempt_status(restore(RunResult, record), decision.policy)}
            for record in split.get("reruns", [])
        ],
    }


def _position(names: list[str], request: GetRunCase) -> int:
    name, position = request.name, request.position
    if (name is None) == (position is None):
        raise Invalid("give either the case's name or its position")
    if name in names:
        return names.index(name)
    if position is not None and position < len(names):
        return position
    sought = f"at position {position}" if name is None else quote(name)
    raise NotFound(f"the run {request.run_id} has no case {sought}")


def _shown_status(suite_run: SuiteRun, case: DecidedCase) -> _ShownStatus:
    return "pending" if case.is_pending(suite_run) else case.status


def _labels(case: DecidedCase) -> str:
    return "\n".join((case.name, *case.selected.get("tags", ()))).casefold()


def _grouped(suite_run: SuiteRun, cases: list[DecidedCase]) -> dict[CaseGroup, list[DecidedCase]]:
    """Group cases by status. A case may also be in the groups `flaky` and `warning`."""
    groups: dict[CaseGroup, list[DecidedCase]] = {name: [] for name in get_args(CaseGroup)}
    for case in cases:
        groups[_shown_status(suite_run, case)].append(case)
        if case.passes and case.failures:
            groups["flaky"].append(case)
        if case.reasons.warnings:
            groups["warning"].append(case)
    return groups
