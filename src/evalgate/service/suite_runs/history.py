"""Reads stored suite runs back."""

from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import find_run, stored_record, summary
from evalgate.store import runs, suite_runs


def history(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        newest = suite_runs.newest_suite_runs(
            connection, caller.account, request.get("limit") or 20, suite_name=request.get("suite")
        )
    return {"runs": [summary(suite_run) for suite_run in newest]}


def get_run(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    run_id = request["runId"]
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, run_id)
        if not request.get("summary"):
            return stored_record(connection, suite_run)
        counted = runs.count_finished_cases(connection, run_id, suite_run.repeats)
        finished = min(counted, suite_run.total_cases)
        notes = suite_runs.notes_of(connection, run_id)
    return summary(suite_run) | notes | {"finishedCases": finished}


def get_case_results(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        find_run(connection, caller.account, request["runId"])
        results = runs.whole_runs(connection, request["runId"], request["case"])
    return {"results": list(results.values())}
