"""Lists the runs of targets, and reads one with its steps."""

import base64
import json
import math
from datetime import UTC
from typing import Any

from sqlalchemy import Connection, Row

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suites.saved import invalid
from evalgate.service.vendors.duraton import run_reply, step_reply
from evalgate.store import run_search as run_reads
from evalgate.store.run_search import NUMERIC_SORTS, Place, find_runs
from evalgate.store.suite_runs import suite_run_by_id

_DEFAULT_LIMIT = 50
# A page of runs that are each at the limit on size would not fit in memory.
_MAX_LISTED_CHARACTERS = 64 * 1024


def list_runs(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    filters = _filters(request)
    sort, direction = filters.get("sort", "started"), filters.get("dir", "desc")
    limit = filters.get("limit", _DEFAULT_LIMIT)
    after = _read_cursor(filters["cursor"], sort, direction) if filters.get("cursor") else None
    with service.store.read() as connection:
        places = find_runs(
            connection,
            caller.account,
            filters,
            sort=sort,
            descending=direction == "desc",
            after=after,
            limit=limit + 1,
        )
        ids = [place.id for place in places[:limit]]
        runs = run_reads.runs_by_id(connection, ids, _MAX_LISTED_CHARACTERS)
    cursor = _cursor(sort, direction, places[limit - 1]) if len(places) > limit else None
    return {"runs": [run_reply(run) for run in runs], "nextCursor": cursor}


def get_flow_run(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        return run_reply(find_flow_run(connection, caller.account, request["id"]))


def list_steps(service: Service, caller: Caller, request: JsonObject) -> list[JsonObject]:
    with service.store.read() as connection:
        return step_replies(connection, find_flow_run(connection, caller.account, request["id"]))


def get_journal(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        run = find_flow_run(connection, caller.account, request["id"])
        journal = run_reads.steps_of(connection, run.id)
    return {
        "steps": [row.detail for row in journal if not row.is_tool_call],
        "toolCalls": [row.detail for row in journal if row.is_tool_call],
        "expected": run.detail.get("expected"),
    }


def find_flow_run(connection: Connection, account: str, run_id: str) -> Row[Any]:
    run = run_reads.run_by_id(connection, account, run_id)
    if run is None and suite_run_by_id(connection, account, run_id):
        raise NotFound(
            f"{run_id} is a suite's run, which `evalgate show` reads. "
            f"`evalgate runs list --suite-run {run_id}` shows the ids of its cases' runs."
        )
    if run is None:
        raise NotFound(f"no run has the id {quote(run_id)}. `evalgate runs list` shows the ids.")
    return run


def step_replies(connection: Connection, run: Row[Any]) -> list[JsonObject]:
    steps = run_reads.steps_of(connection, run.id)
    return [step_reply(run, index, step) for index, step in enumerate(steps)]


def _filters(request: JsonObject) -> JsonObject:
    filters = {key: value for key, value in request.items() if value is not None}
    for bound in ("minScore", "maxScore"):
        if bound in filters and "scoreName" not in filters:
            raise invalid(bound, "name the score that it bounds, with scoreName")
    if filters.get("minScore", -math.inf) > filters.get("maxScore", math.inf):
        raise invalid("minScore", "it is above maxScore, so no run could match")
    if since := filters.get("since"):
        filters["since"] = (since if since.tzinfo else since.replace(tzinfo=UTC)).timestamp()
    return filters


def _cursor(sort: str, direction: str, place: Place) -> str:
    return base64.urlsafe_b64encode(json.dumps([sort, direction, *place]).encode()).decode()


def _read_cursor(cursor: str, sort: str, direction: str) -> Place:
    try:
        *order, key, run_id = json.loads(base64.urlsafe_b64decode(cursor))
        is_key = isinstance(key, float) if sort in NUMERIC_SORTS else _is_storable(key)
        if order == [sort, direction] and is_key and _is_storable(run_id):
            return Place(key, run_id)
    except (ValueError, TypeError, RecursionError):
        pass
    raise invalid("cursor", "no page gave it for this sort and dir. Start again without one")


def _is_storable(text: Json) -> bool:
    """Raises `ValueError` for a lone surrogate."""
    return isinstance(text, str) and b"\0" not in text.encode()
