"""Eval sets: a dataset fanned through a flow, as one shadow run for each item."""

import asyncio
from typing import Any

from sqlalchemy import Connection, Row

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid, NotFound
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import plural, quote
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.datasets.datasets import find_dataset
from evalgate.service.runs.scores import differences, totals_by_name
from evalgate.service.runs.starting import Start, app_of, create_runs, launch, require_flow
from evalgate.service.runs.triggering import refuse_misspelt_input
from evalgate.service.suite_runs.replies import timestamp
from evalgate.store import datasets
from evalgate.store import datasets as eval_sets
from evalgate.store.runs import CANCELLED, FAILED, SUCCEEDED, UNFINISHED

_FINISHED = (SUCCEEDED, FAILED, CANCELLED)


async def run_dataset_eval(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    set_id, run_ids = await asyncio.to_thread(_begin, service, caller, request)
    await launch(service, run_ids)
    eval_set = await asyncio.to_thread(get_eval_set, service, caller, {"id": set_id})
    return {"evalSet": eval_set, "runIds": run_ids}


def list_eval_runs(service: Service, caller: Caller, request: JsonObject) -> list[JsonObject]:
    with service.store.read() as connection:
        dataset = find_dataset(connection, caller.account, request["id"])
        rows = eval_sets.newest_first(connection, dataset.id)[request.get("offset") :]
        return [_reply(connection, row) for row in rows[: request.get("limit")]]


def get_eval_set(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        row = eval_sets.eval_set_by_id(connection, caller.account, request["id"])
        if row is None:
            raise NotFound(f"no eval set has the id {quote(request['id'])}.")
        return _reply(connection, row)


def compare_eval_sets(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """Unless named by id or label, the candidate is the newest set and the base the next."""
    with service.store.read() as connection:
        dataset = find_dataset(connection, caller.account, request["id"])
        sets = {row.id: row for row in eval_sets.newest_first(connection, dataset.id)}
        labelled = {row.label: row.id for row in reversed(sets.values()) if row.label not in sets}
        named = {side: request.get(side) for side in ("base", "candidate")}
        request = {side: labelled.get(name, name) for side, name in named.items() if name}
        base, candidate = (
            _reply(connection, sets[set_id]) for set_id in _pair(dataset.name, list(sets), request)
        )
    scores = differences(base["scores"], candidate["scores"])
    return {"base": base, "candidate": candidate, "scores": scores}


def _pair(name: str, newest_first: list[str], request: JsonObject) -> tuple[str, str]:
    for side in ("base", "candidate"):
        if request.get(side) not in (None, *newest_first):
            raise NotFound(f"the dataset {quote(name)} has no eval set {quote(request[side])}.")
    if len(newest_first) < 2:
        raise Conflict(
            f"the dataset {quote(name)} has {plural(len(newest_first), 'eval set')}, and a "
            "comparison takes two. Run it through a flow first.",
            "TOO_FEW_EVAL_SETS",
        )
    candidate = request.get("candidate") or newest_first[0]
    earlier = newest_first[newest_first.index(candidate) + 1 :]
    if not (request.get("base") or earlier):
        raise Invalid(f"no eval set is older than {candidate}. Name the base.")
    return request.get("base") or earlier[0], candidate


def _begin(service: Service, caller: Caller, request: JsonObject) -> tuple[str, list[str]]:
    """The set, its runs and its slot of the daily limit are stored together or not at all."""
    account = caller.account
    with service.store.write(quota.subject(account)) as connection:
        dataset = find_dataset(connection, account, request["id"])
        flow = require_flow(service, connection, account, request["workflow"], request.get("app"))
        items = datasets.items_of(connection, dataset.id)
        if not items:
            raise Invalid(
                f"the dataset {quote(dataset.name)} has no items, so nothing would be checked. "
                "Add some first.",
                "EMPTY_DATASET",
            )
        for item in items:
            refuse_misspelt_input(flow, item.content["input"], f"the item {item.id}")
        fields = {
            "account": account,
            "workflow": flow.name,
            "app": app_of(flow),
            "label": mask_json(request.get("label")),
            "run_count": len(items),
        }
        set_id = eval_sets.insert_eval_set(connection, dataset.id, fields).id
        quota.reserve(connection, caller, set_id)
        starts = [
            Start(
                input=item.content["input"],
                expected=item.content["expected"],
                trigger_kind="eval",
                shadow=True,
                eval_set_id=set_id,
                item_id=item.id,
            )
            for item in items
        ]
        return set_id, create_runs(connection, account, flow, starts)


def _reply(connection: Connection, row: Row[Any]) -> JsonObject:
    counts = dict.fromkeys(UNFINISHED + _FINISHED, 0) | eval_sets.status_counts(connection, row.id)
    finished = sum(counts[status] for status in _FINISHED)
    return {
        "id": row.id,
        "datasetId": row.dataset_id,
        "workflow": row.workflow,
        "app": row.app,
        "label": row.label,
        "status": "finished" if finished == row.run_count else "running",
        "runCount": row.run_count,
        "finishedCount": finished,
        "statusCounts": counts,
        "scores": totals_by_name(eval_sets.score_totals(connection, row.id)),
        "createdAt": timestamp(row.created_at),
    }
