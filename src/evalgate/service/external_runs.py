"""Records a suite run whose cases are run elsewhere. Each call may be sent again."""

import time

from sqlalchemy import Connection

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid, NotFound
from evalgate.schema.secrets import mask
from evalgate.schema.text import quote
from evalgate.service import quota
from evalgate.service.context import Caller, Service
from evalgate.service.external_checks import check_results, group_graders
from evalgate.service.run_records import find_run, summary
from evalgate.service.suite_runs import (
    begin,
    close,
    earlier_try,
    new_suite_run,
    require_hash,
    store_results,
)
from evalgate.store import runs, suite_runs, suites
from evalgate.store.suite_runs import RUNNING

# Small enough that other writers never wait long.
_RESULTS_PER_TRANSACTION = 500


def start_run(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """The run keeps the cases it is given, whatever is ensured afterwards."""
    # Only a read transaction sees the hash and the cases of one moment.
    with service.store.read() as connection:
        if earlier := earlier_try(connection, caller, request, external=True):
            return {"runId": earlier["id"]}
        suite = suites.suite_by_id(connection, caller.account, request["suiteId"])
        if suite is None:
            raise NotFound(f"there is no suite {quote(request['suiteId'])}. Ensure it again.")
        require_hash(request, suite.name, suite.content_hash)
        cases = request.get("cases") or _enabled_cases(connection, caller, suite.id)
        suite_run = new_suite_run(
            caller,
            request,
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
        suite_run["min_score"] = request["minScore"]
    notes = {"drift": request.get("drift") or [], "warnings": []}
    with service.store.write(quota.subject(caller.account)) as connection:
        if earlier := earlier_try(connection, caller, request, external=True):
            return {"runId": earlier["id"]}
        begin(connection, caller, suite_run, cases, notes)
        suite_runs.require_graders(connection, suite_run["id"], graders)
    return {"runId": suite_run["id"]}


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
        if request.get("undecided") and suite_run["status"] == RUNNING:
            runs.mark_undecided(connection, run_id, mask(request["undecided"]))
        return summary(close(connection, suite_run))


def _find_external(connection: Connection, caller: Caller, run_id: str) -> JsonObject:
    suite_run = find_run(connection, caller.account, run_id)
    if suite_run["mode"] != "external":
        raise Conflict(
            f"the server runs the cases of {run_id} itself. "
            "Begin a run of your own with POST /v1/eval/runs."
        )
    return suite_run


def _enabled_cases(connection: Connection, caller: Caller, suite_id: str) -> list[JsonObject]:
    from evalgate.definitions.wire import saved_suite
    from evalgate.service.planning import case_records
    from evalgate.service.snapshots import suite_snapshot

    snapshot = suite_snapshot(connection, caller.account, suite_id)
    if not snapshot.definition["cases"]:
        raise Invalid(
            "the suite has no enabled case, so nothing would be checked", "NOTHING_SELECTED"
        )
    return case_records(saved_suite(snapshot.definition).entries, snapshot.case_ids)
