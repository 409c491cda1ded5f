"""Manages datasets and their eval sets.

A dataset is a named list of inputs, each with what is expected of it. An eval set is a dataset
sent through a flow, one shadow run for each item.
"""

import asyncio
import time
from typing import Annotated, Any, Literal

from pydantic import Field
from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.refusals import Conflict, Invalid, NotFound
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import plural, quote
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.datasets.items import (
    Change,
    ItemPair,
    compare_items,
    count_changes,
    item_pairs,
)
from evalgate.service.request import Id, Limit, Offset, Request
from evalgate.service.runs.related import count_awaiting_scores
from evalgate.service.runs.scores import ScoreDifference, ScoreSummary, differences, totals_by_name
from evalgate.service.runs.starting import Start, app_of, create_runs, launch, require_flow
from evalgate.service.runs.triggering import refuse_misspelt_input
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.suites.saved import invalid
from evalgate.store import datasets, events
from evalgate.store.datasets import Dataset, DatasetItem, EvalSet
from evalgate.store.runs import CANCELLED, FAILED, SUCCEEDED, UNFINISHED
from evalgate.store.scores import score_totals
from evalgate.store.values import new_id
from evalgate.targets.base import Target
from evalgate.targets.unasked import Unasked

_FINISHED = (SUCCEEDED, FAILED, CANCELLED)
_COMPARED_ITEMS = 50


class CreateDataset(Request):
    name: Annotated[Id, Field(pattern=r"\S")]
    description: Annotated[str, Field(max_length=10_000)] | None = None


class OneDataset(Request):
    id: Id


class Item(Request):
    input: Any
    expected: Any = None
    metadata: Any = None


class AddItem(Item, OneDataset):
    pass


class AddItems(OneDataset):
    items: Annotated[list[Item], Field(min_length=1, max_length=MAX_CASES)]


class Listing(OneDataset):
    limit: Limit | None = Field(None, description="Without it, all are listed.")
    offset: Offset | None = None


class ListItems(Listing):
    # Duraton's client may ask for archived items too. Nothing here archives one.
    archived: bool | None = None


class DatasetReply(TypedDict):
    id: str
    name: str
    description: str | None
    itemCount: int
    createdAt: str


class DatasetItemReply(TypedDict):
    id: str
    datasetId: str
    input: Json
    expected: Json
    metadata: Json
    archived: bool
    createdAt: str


class ItemsAdded(TypedDict):
    datasetId: str
    added: int
    itemCount: int


def create_dataset(service: Service, caller: Caller, request: CreateDataset) -> DatasetReply:
    name, description = mask(request.name), mask_json(request.description)
    with service.store.write(_lock(caller)) as connection:
        if taken := datasets.dataset_by_name(connection, caller.account, name):
            raise Conflict(
                f"a dataset is already named {quote(name)}, with the id {taken.id}. "
                "Add items to it, or choose another name.",
                "DATASET_EXISTS",
            )
        return _dataset(datasets.insert_dataset(connection, caller.account, name, description))


def list_datasets(service: Service, caller: Caller, request: Request) -> list[DatasetReply]:
    with service.store.read() as connection:
        return [_dataset(row) for row in datasets.all_datasets(connection, caller.account)]


def get_dataset(service: Service, caller: Caller, request: OneDataset) -> DatasetReply:
    with service.store.read() as connection:
        return _dataset(find_dataset(connection, caller.account, request.id))


def add_dataset_item(service: Service, caller: Caller, request: AddItem) -> DatasetItemReply:
    return _item(_append(service, caller, request.id, [_content(request, "input")])[0])


def add_dataset_items(service: Service, caller: Caller, request: AddItems) -> ItemsAdded:
    """Add all of the items, or none."""
    contents = [_content(item, f"items[{at}]") for at, item in enumerate(request.items)]
    last = _append(service, caller, request.id, contents)[-1]
    return {"datasetId": last.dataset_id, "added": len(contents), "itemCount": last.position + 1}


def list_dataset_items(
    service: Service, caller: Caller, request: ListItems
) -> list[DatasetItemReply]:
    with service.store.read() as connection:
        dataset = find_dataset(connection, caller.account, request.id)
        items = datasets.items_of(connection, dataset.id, request.offset or 0, request.limit)
    return [_item(item) for item in items]


def find_dataset(connection: Connection, account: str, id_or_name: str) -> Dataset:
    where = connection, account, id_or_name
    dataset = datasets.dataset_by_id(*where) or datasets.dataset_by_name(*where)
    if dataset is None:
        raise NotFound(
            f"no dataset has the id or name {quote(id_or_name)}. "
            "`evalgate datasets list` shows them."
        )
    return dataset


def _lock(caller: Caller) -> str:
    return f"datasets {caller.account}"


def _append(
    service: Service, caller: Caller, id_or_name: str, contents: list[JsonObject]
) -> list[DatasetItem]:
    with service.store.write(_lock(caller)) as connection:
        dataset = find_dataset(connection, caller.account, id_or_name)
        if dataset.item_count + len(contents) > MAX_CASES:
            raise invalid(
                "items",
                f"the dataset {quote(dataset.name)} would be past the limit of {MAX_CASES:,} "
                "items. Put the rest in another.",
            )
        return datasets.append_items(connection, dataset, contents)


def _content(item: Item, path: str) -> JsonObject:
    given = {"input": item.input, "expected": item.expected, "metadata": item.metadata}
    try:
        content: JsonObject = mask_json(strict_json(given, "the item"))
    except DefinitionError as error:
        raise invalid(path, str(error)) from None
    return content


def _dataset(row: Dataset) -> DatasetReply:
    return {
        "id": row.id,
        "name": row.name,
        "description": row.description,
        "itemCount": row.item_count,
        "createdAt": timestamp(row.created_at),
    }


def _item(row: DatasetItem) -> DatasetItemReply:
    return {
        "id": row.id,
        "datasetId": row.dataset_id,
        "input": row.content["input"],
        "expected": row.content["expected"],
        "metadata": row.content["metadata"],
        "archived": False,
        "createdAt": timestamp(row.created_at),
    }


class RunDatasetEval(OneDataset):
    workflow: Annotated[str, Field(min_length=1)]
    app: str | None = None
    label: Annotated[str, Field(max_length=200)] | None = None


class OneEvalSet(Request):
    id: Id


class CompareEvalSets(OneDataset):
    base: Id | None = None
    candidate: Id | None = None
    score: str | None = Field(None, description="Compare the items by this score alone.")
    change: Change | None = Field(None, description="Without it, all but the same are listed.")
    limit: Limit | None = None
    offset: Offset | None = None


class EvalSetReply(TypedDict):
    id: str
    datasetId: str
    workflow: str
    app: str
    label: str | None
    status: Literal["running", "finished"]
    runCount: int
    finishedCount: int
    statusCounts: dict[str, int]
    # Runs that a deferred scorer has yet to score, and those on which one failed.
    awaitingScores: int
    failedScorings: int
    scores: list[ScoreSummary]
    createdAt: str


class EvalSetStarted(TypedDict):
    evalSet: EvalSetReply
    runIds: list[str]


class EvalSetComparison(TypedDict):
    base: EvalSetReply
    candidate: EvalSetReply
    scores: list[ScoreDifference]
    # The scores by which an item is worse or better.
    decidedBy: list[str]
    itemCounts: dict[str, int]
    # A page of the items, and how many there are on all pages.
    items: list[ItemPair]
    itemTotal: int


async def run_dataset_eval(
    service: Service, caller: Caller, request: RunDatasetEval
) -> EvalSetStarted:
    set_id, run_ids = await asyncio.to_thread(_create_set, service, caller, request)
    await launch(service, run_ids)
    eval_set = await asyncio.to_thread(get_eval_set, service, caller, OneEvalSet(id=set_id))
    return {"evalSet": eval_set, "runIds": run_ids}


def list_eval_runs(service: Service, caller: Caller, request: Listing) -> list[EvalSetReply]:
    with service.store.read() as connection:
        dataset = find_dataset(connection, caller.account, request.id)
        rows = datasets.eval_sets_of(connection, dataset.id)[request.offset :]
        return [_eval_set(service, connection, row) for row in rows[: request.limit]]


def get_eval_set(service: Service, caller: Caller, request: OneEvalSet) -> EvalSetReply:
    with service.store.read() as connection:
        row = datasets.eval_set_by_id(connection, caller.account, request.id)
        if row is None:
            raise NotFound(f"no eval set has the id {quote(request.id)}.")
        return _eval_set(service, connection, row)


def compare_eval_sets(
    service: Service, caller: Caller, request: CompareEvalSets
) -> EvalSetComparison:
    """Compare two sets named by id or label: by default, the newest and the one before it."""
    with service.store.read() as connection:
        dataset = find_dataset(connection, caller.account, request.id)
        pair = _pair(dataset.name, datasets.eval_sets_of(connection, dataset.id), request)
        base, candidate = (_eval_set(service, connection, row) for row in pair)
        scores = differences(base["scores"], candidate["scores"])
        names = [score["name"] for score in scores]
        if request.score is not None and request.score not in names:
            remedy = suggestion(request.score, names) if names else "They have none."
            raise invalid("score", f"neither set has the score {quote(request.score)}. {remedy}")
        compared, deciding = compare_items(connection, *pair, request.score)
        wanted = request.change
        listed = [i for i in compared if (i.change == wanted if wanted else i.change != "same")]
        page = listed[request.offset :][: request.limit or _COMPARED_ITEMS]
        return {
            "base": base,
            "candidate": candidate,
            "scores": scores,
            "decidedBy": deciding,
            "itemCounts": count_changes(compared),
            "items": item_pairs(connection, page),
            "itemTotal": len(listed),
        }


def _pair(name: str, sets: list[EvalSet], request: CompareEvalSets) -> tuple[EvalSet, EvalSet]:
    # An id wins over a label, and a newer set's label over an older one's.
    named = {row.label: row for row in reversed(sets)} | {row.id: row for row in sets}
    for wanted in (request.base, request.candidate):
        if wanted and wanted not in named:
            raise NotFound(f"the dataset {quote(name)} has no eval set {quote(wanted)}.")
    if len(sets) < 2:
        raise Conflict(
            f"the dataset {quote(name)} has {plural(len(sets), 'eval set')}, and a "
            "comparison takes two. Run it through a flow first.",
            "TOO_FEW_EVAL_SETS",
        )
    candidate = named[request.candidate] if request.candidate else sets[0]
    if request.base:
        return named[request.base], candidate
    if candidate is sets[-1]:
        raise Invalid(f"no eval set is older than {candidate.id}. Name the base.")
    return sets[sets.index(candidate) + 1], candidate


def _create_set(service: Service, caller: Caller, request: RunDatasetEval) -> tuple[str, list[str]]:
    """Store the set, its runs and its slot of the daily limit in one transaction."""
    account = caller.account
    with service.store.write(quota.subject(account)) as connection:
        dataset = find_dataset(connection, account, request.id)
        flow = require_flow(service, connection, account, request.workflow, request.app)
        items = datasets.items_of(connection, dataset.id)
        if not items:
            raise Invalid(
                f"the dataset {quote(dataset.name)} has no items, so nothing would be checked. "
                "Add some first.",
                "EMPTY_DATASET",
            )
        for item in items:
            refuse_misspelt_input(flow, item.content["input"], f"the item {item.id}")
            _refuse_answers(flow, item)
        set_id, label = new_id("evalset"), mask_json(request.label)
        row = EvalSet(set_id, dataset.id, flow.name, app_of(flow), label, len(items), time.time())
        datasets.insert_eval_set(connection, account, row)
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


def _refuse_answers(flow: Target, item: DatasetItem) -> None:
    """Refuse an item whose input holds an answer that the flow would pass on to a model."""
    given = item.content["input"]
    try:
        if isinstance(given, dict):
            flow.refuse_unasked(given, [], Unasked(given, are_columns=False))
    except DefinitionError as error:
        raise invalid(f"the item {item.id}", mask(str(error))) from None


def _eval_set(service: Service, connection: Connection, row: EvalSet) -> EvalSetReply:
    counts = dict.fromkeys(UNFINISHED + _FINISHED, 0) | datasets.status_counts(connection, row.id)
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
        "awaitingScores": count_awaiting_scores(service, connection, row.id),
        "failedScorings": events.count_scored(connection, row.id, "failed"),
        "scores": totals_by_name(score_totals(connection, "eval_set_id", row.id)),
        "createdAt": timestamp(row.created_at),
    }
