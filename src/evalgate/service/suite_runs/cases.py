"""Lists a stored suite run's cases with their verdicts, or reads one in full."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import cast

from sqlalchemy import Connection

from evalgate.gate.statistics import pass_hat_k, wilson_interval
from evalgate.gate.verdict import CaseVerdict, Policy, attempt_status, decide_case, policy_for
from evalgate.schema.codec import attempt_from_record
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid, NotFound
from evalgate.schema.results import CaseResult, Outcome, RunResult, Status
from evalgate.schema.run import known_total
from evalgate.schema.text import quote, shorten
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import find_run, summary
from evalgate.service.suite_runs.reviews import add_reviews
from evalgate.store import grades, runs, suite_runs
from evalgate.store.suite_runs import SelectedCase, SuiteRun
from evalgate.store.tallies import tallies_of

_MAX_REASON = 500


@dataclass(slots=True)
class ListedCase:
    position: int
    verdict: CaseVerdict
    # The verdict's, or "pending" while the run may still decide it.
    status: str
    # The repeat that each attempt is. One that never finished leaves a gap.
    repeats: list[int]
    # Until its attempts are read, the verdict has only what the run's tally says.
    is_read: bool = True

    @property
    def telling(self) -> tuple[int, RunResult] | None:
        """The repeat that explains the status, if it finished."""
        pairs = zip(self.repeats, self.verdict.result.attempts, strict=True)
        return next((pair for pair in pairs if pair[1] is self.verdict.attempt), None)


def listed_cases(
    connection: Connection, suite_run: SuiteRun, wanted: Callable[[str], bool] = lambda _: True
) -> list[ListedCase]:
    """In the order they were defined. Those of a finished run are unread: see `read_attempts`."""
    run_id, repeats = suite_run.id, suite_run.repeats
    selected = suite_runs.selected_cases(connection, run_id)
    if suite_run.is_open:
        attempts = _attempts(grades.deciding_summaries(connection, run_id))
        policy = _policy(suite_run, selected, attempts)
        return [
            listed_case(suite_run, policy, position, case, attempts[case["name"]])
            for position, case in enumerate(selected)
            if wanted(case["name"])
        ]
    tally = tallies_of(connection, [run_id])[run_id]
    statuses = cast("list[Status]", tally.statuses)
    cases = []
    rows = zip(selected, statuses, tally.passes, tally.failures, strict=True)
    for position, (case, status, passes, failures) in enumerate(rows):
        if wanted(case["name"]):
            verdict = CaseVerdict(_result(case), status, None, [], [], passes, failures, repeats)
            cases.append(ListedCase(position, verdict, status, [], is_read=False))
    return cases


def read_attempts(connection: Connection, suite_run: SuiteRun, cases: Iterable[ListedCase]) -> None:
    """Fills in the unread cases' attempts, which lack the outcomes that are plain passes."""
    unread = {case.verdict.result.name: case for case in cases if not case.is_read}
    if not unread:
        return
    attempts = _attempts(grades.deciding_summaries(connection, suite_run.id, unread))
    policy = policy_of(connection, suite_run)
    for name, case in unread.items():
        case.repeats, case.verdict = _decide(suite_run, policy, case.verdict.result, attempts[name])
        case.is_read = True


def policy_of(connection: Connection, suite_run: SuiteRun) -> Policy:
    """The policy that decides the run's cases, which depends on how often its judges abstained."""
    run_id = suite_run.id
    if suite_run.require_verdicts or not grades.has_abstention(connection, run_id):
        return Policy.of_stored(summary(suite_run))
    attempts = _attempts(grades.deciding_summaries(connection, run_id))
    return _policy(suite_run, suite_runs.selected_cases(connection, run_id), attempts)


def listed_case(
    suite_run: SuiteRun,
    policy: Policy,
    position: int,
    case: SelectedCase,
    attempts: list[tuple[int, RunResult]],
) -> ListedCase:
    repeats, verdict = _decide(suite_run, policy, _result(case), attempts)
    owed = suite_run.is_open and len(attempts) < verdict.repeats
    status = "pending" if owed and verdict.status == "undecided" else verdict.status
    return ListedCase(position, verdict, status, repeats)


def case_reply(case: ListedCase) -> JsonObject:
    verdict, attempt = case.verdict, case.verdict.attempt
    problem = attempt and (attempt.error or attempt.undecided or verdict.note)
    if attempt is None and case.status == "undecided":
        problem = "the case did not finish"
    return {
        "name": verdict.result.name,
        "position": case.position,
        "tags": list(verdict.result.tags),
        "status": case.status,
        "flaky": verdict.flaky,
        "passes": verdict.passes,
        "repeats": verdict.repeats,
        "repeat": case.telling and case.telling[0],
        "error": problem and shorten(problem, _MAX_REASON),
        "faults": [_reason(outcome) for outcome in verdict.faults],
        "warnings": [_reason(outcome) for outcome in verdict.warnings],
        "outputExcerpt": attempt and attempt.output_excerpt,
        "durationMs": attempt and attempt.duration_ms,
        "costUsd": attempt and attempt.cost_usd,
    }


def _policy(
    suite_run: SuiteRun,
    selected: list[SelectedCase],
    attempts: dict[str, list[tuple[int, RunResult]]],
) -> Policy:
    cases = [_result(case) for case in selected]
    for case in cases:
        case.attempts = [attempt for _, attempt in attempts.get(case.name, ())]
    return policy_for(cases, Policy.of_stored(summary(suite_run)))


def _result(case: SelectedCase) -> CaseResult:
    tags = tuple(case.get("tags", ()))
    return CaseResult(case["name"], case["fingerprint"], tags, added=case.get("added", False))


def _attempts(records: Iterable[JsonObject]) -> dict[str, list[tuple[int, RunResult]]]:
    attempts = defaultdict(list)
    for record in records:
        attempts[record["case"]].append((record["repeat"], attempt_from_record(record)))
    return attempts


def _decide(
    suite_run: SuiteRun, policy: Policy, result: CaseResult, attempts: list[tuple[int, RunResult]]
) -> tuple[list[int], CaseVerdict]:
    ordered = sorted(attempts, key=itemgetter(0))
    result.attempts = [attempt for _, attempt in ordered]
    verdict = decide_case(result, policy, suite_run.repeats, suite_run.min_passes)
    return [repeat for repeat, _ in ordered], verdict


def _reason(outcome: Outcome) -> JsonObject:
    return {
        "label": shorten(outcome.label, _MAX_REASON),
        "reasoning": shorten(outcome.reasoning, _MAX_REASON),
    }


_PAGE = 50
# In the order of the list.
_GROUPS = ("failed", "errored", "undecided", "flaky", "warning", "passed", "pending")


def list_run_cases(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request["runId"])
        every = cases = listed_cases(connection, suite_run)
        if tag := request.get("tag"):
            cases = [case for case in cases if tag in case.verdict.result.tags]
        if search := request.get("search"):
            cases = _matching(connection, suite_run.id, cases, search.casefold())
        # A tally does not say which cases have a warning.
        doubtful = grades.cases_that_may_warn(connection, suite_run.id)
        read_attempts(
            connection, suite_run, (case for case in cases if case.verdict.result.name in doubtful)
        )
        groups = _grouped(cases)
        if status := request.get("status"):
            cases = groups[status]
        else:
            cases = list({c.position: c for group in groups.values() for c in group}.values())
        start = request.get("offset") or 0
        shown = cases[start : start + (request.get("limit") or _PAGE)]
        read_attempts(connection, suite_run, shown)
        return {
            **summary(suite_run),
            **suite_runs.notes_of(connection, suite_run.id),
            **_totals(every, suite_run.repeats),
            **_spending(connection, suite_run, every),
            "previousRunId": suite_runs.finished_before(connection, suite_run),
            "counts": {name: len(group) for name, group in groups.items()},
            "total": len(cases),
            "cases": [case_reply(case) for case in shown],
        }


def get_run_case(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request["runId"])
        selected = suite_runs.selected_cases(connection, suite_run.id)
        position = _position(selected, request)
        case = selected[position]
        results = runs.whole_runs(connection, suite_run.id, case["name"])
        add_reviews(connection, suite_run.id, results)
        policy = policy_of(connection, suite_run)
    run, attempts = summary(suite_run), []
    for result in results.values():
        attempt = attempt_from_record(result)
        result["status"] = attempt_status(attempt, policy)
        attempts.append((result["repeat"], attempt))
    return {
        **case_reply(listed_case(suite_run, policy, position, case, attempts)),
        "file": case.get("file"),
        "line": case.get("line"),
        "run": run,
        "results": list(results.values()),
    }


def _position(selected: list[SelectedCase], request: JsonObject) -> int:
    name, wanted = request.get("name"), request.get("position")
    if (name is None) == (wanted is None):
        raise Invalid("give either the case's name or its position")
    for position, case in enumerate(selected):
        if case["name"] == name or position == wanted:
            return position
    sought = f"at position {wanted}" if name is None else quote(name)
    raise NotFound(f"the run {request['runId']} has no case {sought}")


def _matching(
    connection: Connection, run_id: str, cases: list[ListedCase], search: str
) -> list[ListedCase]:
    found = grades.cases_that_mention(connection, run_id, search)
    return [
        case
        for case in cases
        if (result := case.verdict.result).name in found
        or search in "\n".join((result.name, *result.tags)).casefold()
    ]


def _grouped(cases: list[ListedCase]) -> dict[str, list[ListedCase]]:
    """A case is in the group of its status, and may be flaky or have a warning too."""
    groups: dict[str, list[ListedCase]] = {name: [] for name in _GROUPS}
    for case in cases:
        groups[case.status].append(case)
        if case.verdict.flaky:
            groups["flaky"].append(case)
        if case.verdict.warnings:
            groups["warning"].append(case)
    return groups


def _totals(cases: list[ListedCase], repeats: int) -> JsonObject:
    statuses = Counter(case.status for case in cases)
    tags = Counter(tag for case in cases for tag in dict.fromkeys(case.verdict.result.tags))
    return {
        "passedCases": statuses["passed"],
        "finishedCases": len(cases) - statuses["pending"],
        "interval": list(wilson_interval(statuses["passed"], len(cases))),
        "passHatK": pass_hat_k((c.verdict.passes for c in cases), repeats) if repeats > 1 else [],
        "tags": dict(tags.most_common()),
    }


def _spending(connection: Connection, suite_run: SuiteRun, cases: list[ListedCase]) -> JsonObject:
    if not suite_run.is_open:
        return {
            "meanDurationMs": suite_run.latency_ms,
            "costUsd": grades.whole_cost(connection, suite_run, "cost_usd"),
            "judgeCostUsd": grades.whole_cost(connection, suite_run, "judge_cost_usd"),
        }
    attempts = [attempt for case in cases for attempt in case.verdict.result.attempts]
    timed = [attempt.duration_ms for attempt in attempts if attempt.undecided is None]
    return {
        "meanDurationMs": sum(timed) / len(timed) if timed else None,
        "costUsd": known_total(a.cost_usd for a in attempts if a.model or a.cost_usd),
        "judgeCostUsd": known_total(a.judge_cost_usd for a in attempts if a.judge_tokens),
    }
