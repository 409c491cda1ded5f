"""Queries datasets, their items and their eval sets."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, case, func, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import equals, name_key, new_id
from evalgate.store.tables.datasets import dataset_items, datasets, eval_sets
from evalgate.store.tables.runs import runs, scores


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


def insert_eval_set(connection: Connection, dataset_id: str, fields: JsonObject) -> Row[Any]:
    earlier = select(func.count()).where(eval_sets.c.dataset_id == dataset_id)
    row = fields | {
        "id": new_id("evalset"),
        "dataset_id": dataset_id,
        "position": connection.execute(earlier).scalar_one(),
        "created_at": time.time(),
    }
    return connection.execute(eval_sets.insert().returning(eval_sets), row).one()


def eval_set_by_id(connection: Connection, account: str, set_id: str) -> Row[Any] | None:
    query = select(eval_sets).where(eval_sets.c.account == account, equals(eval_sets.c.id, set_id))
    return connection.execute(query).first()


def newest_first(connection: Connection, dataset_id: str) -> Sequence[Row[Any]]:
    query = select(eval_sets).where(eval_sets.c.dataset_id == dataset_id)
    return connection.execute(query.order_by(eval_sets.c.position.desc())).all()


def status_counts(connection: Connection, set_id: str) -> dict[str, int]:
    query = select(runs.c.status, func.count()).where(runs.c.eval_set_id == set_id)
    return {row[0]: row[1] for row in connection.execute(query.group_by(runs.c.status))}


def score_totals(connection: Connection, set_id: str) -> Sequence[Row[Any]]:
    """For each name and category: how many scores, how many have a value, and their sum."""
    category = case((scores.c.data_type == "categorical", scores.c.string_value))
    scored = (
        select(scores.c.name, category.label("category"), scores.c.value)
        .join_from(runs, scores, scores.c.run_id == runs.c.id)
        .where(runs.c.eval_set_id == set_id)
        .subquery()
    )
    totals = select(
        scored.c.name, scored.c.category, func.count(), func.count(scored.c.value)
    ).add_columns(func.sum(scored.c.value))
    return connection.execute(totals.group_by(scored.c.name, scored.c.category)).all()
