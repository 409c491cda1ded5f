"""The verdict on each case of a stored suite run, and a case as a list shows it."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter

from sqlalchemy import Connection

from evalgate.gate.verdict import CaseVerdict, Policy, decide_case
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.records import attempt_from_record
from evalgate.schema.results import Attempt, CaseResult, Outcome
from evalgate.schema.text import shorten
from evalgate.service.run_records import summary
from evalgate.store import grades, suite_runs

_MAX_REASON = 500
# In attempts. A smaller run is quick to read again, and a larger one would hold too much memory.
_SIZES_KEPT = range(1000, 30_001)


@dataclass(slots=True)
class ListedCase:
    position: int
    verdict: CaseVerdict
    # The verdict's, or "pending" while the run may still decide it.
    status: str
    # The repeat that each attempt is. One that never finished leaves a gap.
    repeats: list[int]

    @property
    def telling(self) -> tuple[int, Attempt] | None:
        """The repeat that explains the status, if it finished."""
        pairs = zip(self.repeats, self.verdict.result.attempts, strict=True)
        return next((pair for pair in pairs if pair[1] is self.verdict.attempt), None)


def listed_cases(connection: Connection, suite_run: JsonObject) -> list[ListedCase]:
    """In the order they were defined. The attempts lack the outcomes that are plain passes.

    A finished run never changes, so the last few are kept for their next page: change nothing.
    """
    size = suite_run["total_cases"] * suite_run["repeats"]
    if suite_run["status"] == suite_runs.RUNNING or size not in _SIZES_KEPT:
        return _read_cases(connection, suite_run)
    kept = _kept_cases(suite_run["id"])
    if not kept:
        kept[:] = _read_cases(connection, suite_run)
    return kept


@lru_cache(maxsize=4)
def _kept_cases(run_id: str) -> list[ListedCase]:
    return []


def _read_cases(connection: Connection, suite_run: JsonObject) -> list[ListedCase]:
    attempts = defaultdict(list)
    for record in grades.deciding_summaries(connection, suite_run["id"]):
        attempts[record["case"]].append((record["repeat"], attempt_from_record(record)))
    policy = Policy.of_stored(summary(suite_run))
    return [
        listed_case(suite_run, policy, position, case, attempts[case["name"]])
        for position, case in enumerate(suite_runs.selected_cases(connection, suite_run["id"]))
    ]


def listed_case(
    suite_run: JsonObject,
    policy: Policy,
    position: int,
    case: JsonObject,
    attempts: list[tuple[int, Attempt]],
) -> ListedCase:
    result = CaseResult(case["name"], case["fingerprint"], tuple(case.get("tags", ())))
    repeats = []
    for repeat, attempt in sorted(attempts, key=itemgetter(0)):
        repeats.append(repeat)
        result.attempts.append(attempt)
    verdict = decide_case(result, policy, suite_run["repeats"], suite_run["min_passes"])
    owed = suite_run["status"] == suite_runs.RUNNING and len(attempts) < verdict.repeats
    status = "pending" if owed and verdict.status == "undecided" else verdict.status
    return ListedCase(position, verdict, status, repeats)


def case_reply(case: ListedCase) -> JsonObject:
    verdict, attempt = case.verdict, case.verdict.attempt
    problem = attempt and (attempt.error or attempt.undecided)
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


def _reason(outcome: Outcome) -> JsonObject:
    return {
        "label": shorten(outcome.label, _MAX_REASON),
        "reasoning": shorten(outcome.reasoning, _MAX_REASON),
    }
