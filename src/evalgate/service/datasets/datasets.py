"""Creates and reads datasets: named lists of inputs, each with what is expected of it."""

from typing import Annotated, Any

from pydantic import Field
from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.request import Id, Limit, Offset, Request
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.suites.saved import invalid
from evalgate.store import datasets
from evalgate.store.datasets import Dataset, DatasetItem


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
    dataset = datasets.dataset_by_id(connection, account, id_or_name) or datasets.dataset_by_name(
        connection, account, id_or_name
    )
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
