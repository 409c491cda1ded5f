"""A stored suite run's cases: a page of them, failures first, or one in full."""

from collections import Counter

from sqlalchemy import Connection

from evalgate.gate.statistics import pass_hat_k, wilson_interval
from evalgate.gate.verdict import attempt_status
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.records import attempt_from_record
from evalgate.schema.refusals import Invalid, NotFound
from evalgate.schema.run import known_total
from evalgate.schema.text import quote
from evalgate.service.case_verdicts import (
    ListedCase,
    case_reply,
    listed_case,
    listed_cases,
    policy_of,
    read_attempts,
)
from evalgate.service.context import Caller, Service
from evalgate.service.run_records import find_run, summary
from evalgate.service.scores import add_reviews
from evalgate.store import grades, runs, suite_runs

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
            cases = _matching(connection, suite_run["id"], cases, search.casefold())
        # A tally does not say which cases have a warning.
        doubtful = grades.cases_that_may_warn(connection, suite_run["id"])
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
            **suite_runs.notes_of(connection, suite_run["id"]),
            **_totals(every, suite_run["repeats"]),
            **_spending(connection, suite_run, every),
            "previousRunId": suite_runs.finished_before(connection, suite_run),
            "counts": {name: len(group) for name, group in groups.items()},
            "total": len(cases),
            "cases": [case_reply(case) for case in shown],
        }


def get_run_case(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request["runId"])
        selected = suite_runs.selected_cases(connection, suite_run["id"])
        position = _position(selected, request)
        case = selected[position]
        results = runs.whole_runs(connection, suite_run["id"], case["name"])
        add_reviews(connection, suite_run["id"], results)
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


def _position(selected: list[JsonObject], request: JsonObject) -> int:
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


def _spending(connection: Connection, suite_run: JsonObject, cases: list[ListedCase]) -> JsonObject:
    if suite_run["status"] != suite_runs.RUNNING:
        return {
            "meanDurationMs": suite_run["latency_ms"],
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
