"""Records a suite run whose cases run elsewhere, and checks its results against their graders."""

import time
from collections import defaultdict
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Connection

from evalgate.schema.errors import suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid, NotFound
from evalgate.schema.scores import ASSERTION_KIND
from evalgate.schema.secrets import mask
from evalgate.schema.text import plural, quote
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.lifecycle import (
    already_begun,
    begin,
    check_hash,
    close,
    make_suite_run,
    store_results,
)
from evalgate.service.suite_runs.replies import find_run, summary
from evalgate.service.suites.saved import find_suite, full_case, invalid, suite_graders
from evalgate.store import runs, suite_runs, suites
from evalgate.store.cases import all_cases
from evalgate.store.suite_runs import Notes, SelectedCase, SuiteRun

# Small enough that other writers never wait long.
_RESULTS_PER_TRANSACTION = 500


def start_run(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """The run keeps the cases it is given, whatever is ensured afterwards."""
    # Only a read transaction sees the hash and the cases of one moment.
    with service.store.read() as connection:
        if earlier := already_begun(
            connection, caller, request.get("idempotencyKey"), request["suiteId"], external=True
        ):
            return {"runId": earlier.id}
        suite = suites.suite_by_id(connection, caller.account, request["suiteId"])
        if suite is None:
            raise NotFound(f"there is no suite {quote(request['suiteId'])}. Ensure it again.")
        check_hash(request.get("contentHash"), suite.name, suite.content_hash)
        cases: list[Any] = request.get("cases") or _enabled_cases(connection, caller, suite.id)
        suite_run = make_suite_run(
            caller,
            SimpleNamespace(
                strict=request.get("strict"),
                require_verdicts=request.get("requireVerdicts"),
                repeats=request.get("repeats"),
                file=request.get("file"),
                idempotency_key=request.get("idempotencyKey"),
            ),
            suite.definition,
            mode="external",
            total_cases=len(cases),
            suite_id=suite.id,
            target_id=suite.target_id,
            content_hash=suite.content_hash,
        )
        graders = group_graders(connection, suite_run, cases)
    cases = [{key: value for key, value in case.items() if key != "graders"} for case in cases]
    if request.get("minScore") is not None:
        suite_run.min_score = request["minScore"]
    notes: Notes = {"drift": request.get("drift") or [], "warnings": []}
    with service.store.write(quota.subject(caller.account)) as connection:
        if earlier := already_begun(
            connection, caller, request.get("idempotencyKey"), request["suiteId"], external=True
        ):
            return {"runId": earlier.id}
        begin(connection, caller, suite_run, cases, notes)
        suite_runs.require_graders(connection, suite_run.id, graders)
    return {"runId": suite_run.id}


def add_results(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """Any call shows that the run's client is alive, so one with no results is a heartbeat."""
    run_id, results = request["runId"], request["results"]
    if results:
        with service.store.read() as connection:
            suite_run = _find_external(connection, caller, run_id)
            graders = suite_runs.required_graders(connection, run_id)
        check_results(suite_run, graders, results)
    for start in range(0, len(results) or 1, _RESULTS_PER_TRANSACTION):
        with service.store.write(run_id) as connection:
            suite_run = _find_external(connection, caller, run_id)
            store_results(connection, suite_run, results[start : start + _RESULTS_PER_TRANSACTION])
            suite_runs.update_suite_run(connection, run_id, alive_at=time.time())
    return {"runId": run_id, "received": len(results)}


def finish_run(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    run_id = request["runId"]
    with service.store.write(run_id) as connection:
        suite_run = _find_external(connection, caller, run_id)
        if request.get("undecided") and suite_run.is_open:
            runs.mark_undecided(connection, run_id, mask(request["undecided"]))
        return summary(close(connection, suite_run))


def _find_external(connection: Connection, caller: Caller, run_id: str) -> SuiteRun:
    suite_run = find_run(connection, caller.account, run_id)
    if suite_run.mode != "external":
        raise Conflict(
            f"the server runs the cases of {run_id} itself. "
            "Begin a run of your own with POST /v1/eval/runs."
        )
    return suite_run


def _enabled_cases(connection: Connection, caller: Caller, suite_id: str) -> list[SelectedCase]:
    from evalgate.definitions.wire import saved_suite
    from evalgate.service.suite_runs.planning import case_records
    from evalgate.service.suites.snapshots import suite_snapshot

    snapshot = suite_snapshot(connection, caller.account, suite_id)
    if not snapshot.definition["cases"]:
        raise Invalid(
            "the suite has no enabled case, so nothing would be checked", "NOTHING_SELECTED"
        )
    return case_records(saved_suite(snapshot.definition).entries, snapshot.case_ids)


_JUDGE, _SCORED = "ai", "scored"
_FIELDS = ("kind", "severity", "threshold")


def group_graders(
    connection: Connection, suite_run: SuiteRun, cases: list[JsonObject]
) -> list[JsonObject]:
    """Each list of graders once, with its cases. A case that gives none has the saved case's."""
    saved: Mapping[str, list[JsonObject]] = {}
    if any(case.get("graders") is None for case in cases):
        shared = suite_graders(find_suite(connection, suite_run.account, suite_run.suite_id))
        rows = all_cases(connection, suite_run.suite_id)
        saved = {row.name: full_case(row, shared)["expect"] for row in rows}
    groups = defaultdict(list)
    for at, case in enumerate(cases):
        name, graders = case["name"], case.get("graders")
        if graders is None and (graders := saved.get(name)) is None:
            raise invalid(
                f"cases[{at}].name",
                f"the suite has no case {quote(name)}. {suggestion(name, saved)} "
                "Ensure the suite again, or give the case's `graders`.",
            )
        key = tuple((g["kind"], g.get("severity") or "gate", g.get("threshold")) for g in graders)
        groups[key].append(name)
    return [
        {"graders": [dict(zip(_FIELDS, each, strict=True)) for each in graders], "cases": names}
        for graders, names in groups.items()
    ]


def check_results(suite_run: SuiteRun, groups: list[JsonObject], results: list[JsonObject]) -> None:
    """Also gives an outcome with no severity its grader's. A stray case is found at the close."""
    by_case = {name: group["graders"] for group in groups for name in group["cases"]}
    for at, result in enumerate(results):
        if suite_run.min_passes and result["repeat"] >= suite_run.repeats:
            raise invalid(
                f"results[{at}].repeat",
                f"the run has {plural(suite_run.repeats, 'repeat')}, numbered from 0. "
                "A further one would be another chance to reach minPasses.",
            )
        if (graders := by_case.get(result["case"])) is not None:
            _check_outcomes(f"results[{at}].outcomes", result, graders)
        for outcome in result["outcomes"]:
            outcome["severity"] = outcome["severity"] or "gate"


def _check_outcomes(path: str, result: JsonObject, graders: list[JsonObject]) -> None:
    answered = set()
    for at, outcome in enumerate(result["outcomes"]):
        index = outcome["graderIndex"]
        if index >= len(graders) and outcome["kind"] == ASSERTION_KIND:
            # Only a soft `scored` grader of its name makes an assertion soft.
            may_be_soft = any((g["kind"], g["severity"]) == (_SCORED, "soft") for g in graders)
            severity = (may_be_soft and outcome["severity"]) or "gate"
            grader = {"kind": ASSERTION_KIND, "severity": severity, "threshold": None}
        elif index >= len(graders) or outcome["kind"] != graders[index]["kind"]:
            raise invalid(
                f"{path}[{at}].{'kind' if index < len(graders) else 'graderIndex'}",
                f"the case {quote(result['case'])} has no {quote(outcome['kind'])} grader at "
                f"graderIndex {index}. {_listed(graders)}",
            )
        else:
            grader = graders[index]
            answered.add(index)
        if fault := _softening(outcome, grader):
            raise invalid(f"{path}[{at}].{fault[0]}", fault[1])
        outcome["severity"] = outcome["severity"] or grader["severity"]
    if len(answered) < len(graders) and result["error"] is None and result["undecided"] is None:
        missing = min(set(range(len(graders))) - answered)
        raise invalid(
            path,
            f"the case {quote(result['case'])} has no outcome for graderIndex {missing}. "
            f"{_listed(graders)} Send one for each, or say why not in `error` or `undecided`.",
        )


def _softening(outcome: JsonObject, grader: JsonObject) -> tuple[str, str] | None:
    """The field by which a miss would not count, and what is wrong with it."""
    verdict = outcome.get("verdict")
    if outcome["severity"] == "soft" and grader["severity"] == "gate":
        return "severity", "the case's grader is a gate, so its outcome cannot be soft"
    if verdict == "insufficient_evidence" and grader["kind"] != _JUDGE:
        return "verdict", "only a judge can abstain. Send `crashed` if the check could not tell."
    # A judge whose threshold is 1 accepts either verdict.
    if verdict == "fail" and outcome["passed"] and grader["threshold"] != 1:
        return "passed", 'it cannot be true when the verdict is "fail"'
    return None


def _listed(graders: list[JsonObject]) -> str:
    return f"Its graders, from index 0, are {quote([each['kind'] for each in graders], 400)}."
