"""Datasets: named lists of inputs, each with what is expected of it."""

from typing import Any

from sqlalchemy import Connection, Row

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject, strict_json
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.suites.saved import invalid
from evalgate.store import datasets


def create_dataset(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    name, description = mask(request["name"]), mask_json(request.get("description"))
    with service.store.write(_lock(caller)) as connection:
        if taken := datasets.dataset_by_name(connection, caller.account, name):
            raise Conflict(
                f"a dataset is already named {quote(name)}, with the id {taken.id}. "
                "Add items to it, or choose another name.",
                "DATASET_EXISTS",
            )
        return _dataset(datasets.insert_dataset(connection, caller.account, name, description))


def list_datasets(service: Service, caller: Caller, request: JsonObject) -> list[JsonObject]:
    with service.store.read() as connection:
        return [_dataset(row) for row in datasets.all_datasets(connection, caller.account)]


def get_dataset(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        return _dataset(find_dataset(connection, caller.account, request["id"]))


def add_dataset_item(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    content = _content(request, "input")
    with service.store.write(_lock(caller)) as connection:
        dataset = _append(connection, caller, request["id"], [content])
        return _item(datasets.items_of(connection, dataset.id, dataset.item_count)[0])


def add_dataset_items(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """All of them or none."""
    contents = [_content(item, f"items[{at}]") for at, item in enumerate(request["items"])]
    with service.store.write(_lock(caller)) as connection:
        dataset = _append(connection, caller, request["id"], contents)
    added = len(contents)
    return {"datasetId": dataset.id, "added": added, "itemCount": dataset.item_count + added}


def list_dataset_items(service: Service, caller: Caller, request: JsonObject) -> list[JsonObject]:
    with service.store.read() as connection:
        dataset = find_dataset(connection, caller.account, request["id"])
        first, limit = request.get("offset") or 0, request.get("limit")
        return [_item(row) for row in datasets.items_of(connection, dataset.id, first, limit)]


def find_dataset(connection: Connection, account: str, id_or_name: str) -> Row[Any]:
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
    connection: Connection, caller: Caller, id_or_name: str, contents: list[JsonObject]
) -> Row[Any]:
    """Gives the dataset as it was before."""
    dataset = find_dataset(connection, caller.account, id_or_name)
    if dataset.item_count + len(contents) > MAX_CASES:
        raise invalid(
            "items",
            f"the dataset {quote(dataset.name)} would be past the limit of {MAX_CASES:,} items. "
            "Put the rest in another.",
        )
    datasets.append_items(connection, dataset, contents)
    return dataset


def _content(item: JsonObject, path: str) -> JsonObject:
    given = {key: item.get(key) for key in ("input", "expected", "metadata")}
    try:
        content: JsonObject = mask_json(strict_json(given, "the item"))
    except DefinitionError as error:
        raise invalid(path, str(error)) from None
    return content


def _dataset(row: Row[Any]) -> JsonObject:
    return {
        "id": row.id,
        "name": row.name,
        "description": row.description,
        "itemCount": row.item_count,
        "createdAt": timestamp(row.created_at),
    }


def _item(row: Row[Any]) -> JsonObject:
    return {
        "id": row.id,
        "datasetId": row.dataset_id,
        **row.content,
        "archived": False,
        "createdAt": timestamp(row.created_at),
    }
