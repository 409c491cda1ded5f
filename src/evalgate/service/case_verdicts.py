"""The verdict on each case of a stored suite run, and a case as a list shows it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import cast

from sqlalchemy import Connection

from evalgate.gate.verdict import CaseVerdict, Policy, decide_case, policy_for
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.records import attempt_from_record
from evalgate.schema.results import Attempt, CaseResult, Outcome, Status
from evalgate.schema.text import shorten
from evalgate.service.run_records import summary
from evalgate.store import grades, suite_runs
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
    def telling(self) -> tuple[int, Attempt] | None:
        """The repeat that explains the status, if it finished."""
        pairs = zip(self.repeats, self.verdict.result.attempts, strict=True)
        return next((pair for pair in pairs if pair[1] is self.verdict.attempt), None)


def listed_cases(
    connection: Connection, suite_run: JsonObject, wanted: Callable[[str], bool] = lambda _: True
) -> list[ListedCase]:
    """In the order they were defined. Those of a finished run are unread: see `read_attempts`."""
    run_id, repeats = suite_run["id"], suite_run["repeats"]
    selected = suite_runs.selected_cases(connection, run_id)
    if suite_run["status"] == suite_runs.RUNNING:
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


def read_attempts(
    connection: Connection, suite_run: JsonObject, cases: Iterable[ListedCase]
) -> None:
    """Fills in the unread cases' attempts, which lack the outcomes that are plain passes."""
    unread = {case.verdict.result.name: case for case in cases if not case.is_read}
    if not unread:
        return
    attempts = _attempts(grades.deciding_summaries(connection, suite_run["id"], unread))
    policy = policy_of(connection, suite_run)
    for name, case in unread.items():
        case.repeats, case.verdict = _decide(suite_run, policy, case.verdict.result, attempts[name])
        case.is_read = True


def policy_of(connection: Connection, suite_run: JsonObject) -> Policy:
    """The policy that decides the run's cases, which depends on how often its judges abstained."""
    run_id = suite_run["id"]
    if suite_run["require_verdicts"] or not grades.has_abstention(connection, run_id):
        return Policy.of_stored(summary(suite_run))
    attempts = _attempts(grades.deciding_summaries(connection, run_id))
    return _policy(suite_run, suite_runs.selected_cases(connection, run_id), attempts)


def listed_case(
    suite_run: JsonObject,
    policy: Policy,
    position: int,
    case: JsonObject,
    attempts: list[tuple[int, Attempt]],
) -> ListedCase:
    repeats, verdict = _decide(suite_run, policy, _result(case), attempts)
    owed = suite_run["status"] == suite_runs.RUNNING and len(attempts) < verdict.repeats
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
    suite_run: JsonObject,
    selected: list[JsonObject],
    attempts: dict[str, list[tuple[int, Attempt]]],
) -> Policy:
    cases = [_result(case) for case in selected]
    for case in cases:
        case.attempts = [attempt for _, attempt in attempts.get(case.name, ())]
    return policy_for(cases, Policy.of_stored(summary(suite_run)))


def _result(case: JsonObject) -> CaseResult:
    tags = tuple(case.get("tags", ()))
    return CaseResult(case["name"], case["fingerprint"], tags, added=case.get("added", False))


def _attempts(records: Iterable[JsonObject]) -> dict[str, list[tuple[int, Attempt]]]:
    attempts = defaultdict(list)
    for record in records:
        attempts[record["case"]].append((record["repeat"], attempt_from_record(record)))
    return attempts


def _decide(
    suite_run: JsonObject, policy: Policy, result: CaseResult, attempts: list[tuple[int, Attempt]]
) -> tuple[list[int], CaseVerdict]:
    ordered = sorted(attempts, key=itemgetter(0))
    result.attempts = [attempt for _, attempt in ordered]
    verdict = decide_case(result, policy, suite_run["repeats"], suite_run["min_passes"])
    return [repeat for repeat, _ in ordered], verdict


def _reason(outcome: Outcome) -> JsonObject:
    return {
        "label": shorten(outcome.label, _MAX_REASON),
        "reasoning": shorten(outcome.reasoning, _MAX_REASON),
    }
