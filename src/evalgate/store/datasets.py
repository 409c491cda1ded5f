"""Queries on datasets and their items."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import name_key, new_id
from evalgate.store.matching import equals
from evalgate.store.tables.datasets import dataset_items, datasets


def dataset_by_id(connection: Connection, account: str, dataset_id: str) -> Row[Any] | None:
    query = select(datasets).where(datasets.c.account == account, equals(datasets.c.id, dataset_id))
    return connection.execute(query).first()


def dataset_by_name(connection: Connection, account: str, name: str) -> Row[Any] | None:
    named = datasets.c.name_key == name_key(name)
    return connection.execute(select(datasets).where(datasets.c.account == account, named)).first()


def all_datasets(connection: Connection, account: str) -> Sequence[Row[Any]]:
    query = select(datasets).where(datasets.c.account == account)
    return connection.execute(query.order_by(datasets.c.created_at.desc(), datasets.c.id)).all()


def insert_dataset(
    connection: Connection, account: str, name: str, description: str | None
) -> Row[Any]:
    row = {
        "id": new_id("dataset"),
        "account": account,
        "name_key": name_key(name),
        "name": name,
        "item_count": 0,
        "created_at": time.time(),
        "description": description,
    }
    return connection.execute(datasets.insert().returning(datasets), row).one()


def append_items(connection: Connection, dataset: Row[Any], contents: list[JsonObject]) -> None:
    shared = {"dataset_id": dataset.id, "created_at": time.time()}
    rows = [
        shared | {"id": new_id("item"), "position": position, "content": content}
        for position, content in enumerate(contents, dataset.item_count)
    ]
    connection.execute(dataset_items.insert(), rows)
    grown = datasets.update().values(item_count=dataset.item_count + len(rows))
    connection.execute(grown.where(datasets.c.id == dataset.id))


def items_of(
    connection: Connection, dataset_id: str, first: int = 0, limit: int | None = None
) -> Sequence[Row[Any]]:
    query = select(dataset_items).where(
        dataset_items.c.dataset_id == dataset_id, dataset_items.c.position >= first
    )
    return connection.execute(query.order_by(dataset_items.c.position).limit(limit)).all()
