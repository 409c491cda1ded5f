"""Gives `last` its meaning in every request that reads or builds on a stored run."""

from typing import Literal

from sqlalchemy import Connection, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.service.context import Caller, Service
from evalgate.service.operation import LAST
from evalgate.service.operations import OPERATIONS
from evalgate.store import suite_runs, suites
from evalgate.store.tables.runs import runs
from evalgate.store.values import name_key

_Kind = Literal["suite run", "run"]
_KEYS: dict[str, dict[str, _Kind]] = {
    "compare_suite_runs": {"base": "suite run"},
    "get_results": {"id": "suite run"},
    "update_suite": {"baselineBatchExecutionId": "suite run"},
    "list_runs": {"suiteRunId": "suite run", "replayOf": "run"},
    "compare_runs": {"with": "run"},
    "score_run": {"runId": "run"},
    "preview_capture": {"executionId": "run"},
    "draft_capture": {"executionId": "run"},
    "capture_case": {"executionId": "run"},
}


def with_last_resolved(
    service: Service, caller: Caller, name: str, request: JsonObject
) -> JsonObject:
    """Replace `last` by an id. In a request on a suite, it is the newest run of that suite."""
    operation, kinds = OPERATIONS[name], dict(_KEYS.get(name, {}))
    if "{runId}" in operation.path and operation.method == "GET":
        kinds["runId"] = "suite run"
    if operation.path.startswith("/v1/runs/{id}"):
        kinds["id"] = "run"
    wanted = [key for key in kinds if request.get(key) == LAST]
    if not wanted:
        return request
    resolved, account = dict(request), caller.account
    suite_id = str(request.get("id")) if "/suites/{id}" in operation.path else None
    with service.store.read() as connection:
        # The base comes last, since it depends on what it is compared with.
        for key in sorted(wanted, key=lambda key: key == "base"):
            if kinds[key] == "run":
                found = _newest_run(connection, account, suite_id)
            elif key == "base":
                head = suite_runs.suite_run_by_id(connection, account, str(resolved.get("runId")))
                found = suite_runs.previous_run_id(connection, head) if head else None
            else:
                newest = suite_runs.newest_suite_runs(connection, account, 1, suite_id=suite_id)
                found = newest[0].id if newest else None
            if found is None:
                raise NotFound(
                    f"`last` names nothing: no {'earlier ' * (key == 'base')}{kinds[key]} is "
                    "stored. `evalgate run` stores runs, unless it is --virtual."
                )
            resolved[key] = found
    return resolved


def _newest_run(connection: Connection, account: str, suite_id: str | None) -> str | None:
    query = select(runs.c.id).filter_by(account=account)
    if suite := suite_id and suites.suite_by_id(connection, account, suite_id):
        (target_name,) = suite.definition["target"].values()
        query = query.filter_by(name_key=name_key(target_name))
    found: str | None = connection.scalar(
        query.order_by(runs.c.started_at.desc(), runs.c.id.desc()).limit(1)
    )
    return found
