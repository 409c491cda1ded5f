"""Queries datasets, their items and their eval sets."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, case, func, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import equals
from evalgate.store.rows import fetch_all, fetch_one, select_fields
from evalgate.store.runs import FAILED
from evalgate.store.tables.datasets import dataset_items, datasets, eval_sets
from evalgate.store.tables.runs import runs, scores
from evalgate.store.values import name_key, new_id


class Dataset(NamedTuple):
    id: str
    name: str
    description: str | None
    item_count: int
    created_at: float


class DatasetItem(NamedTuple):
    id: str
    dataset_id: str
    position: int
    # Its "input", "expected" and "metadata".
    content: JsonObject
    created_at: float


class EvalSet(NamedTuple):
    id: str
    dataset_id: str
    workflow: str
    app: str
    label: str | None
    run_count: int
    created_at: float


class ItemRun(NamedTuple):
    id: str
    item_id: str
    status: str
    # Only of a run that failed.
    summary: JsonObject | None


class ItemScore(NamedTuple):
    run_id: str
    name: str
    data_type: str
    value: float | None
    string_value: str | None
    source: str


_DATASETS = select_fields(Dataset, datasets)
_EVAL_SETS = select_fields(EvalSet, eval_sets)


def dataset_by_id(connection: Connection, account: str, dataset_id: str) -> Dataset | None:
    query = _DATASETS.where(datasets.c.account == account, equals(datasets.c.id, dataset_id))
    return fetch_one(connection, Dataset, query)


def dataset_by_name(connection: Connection, account: str, name: str) -> Dataset | None:
    query = _DATASETS.filter_by(account=account, name_key=name_key(name))
    return fetch_one(connection, Dataset, query)


def all_datasets(connection: Connection, account: str) -> list[Dataset]:
    query = _DATASETS.order_by(datasets.c.created_at.desc(), datasets.c.id)
    return fetch_all(connection, Dataset, query.filter_by(account=account))


def insert_dataset(
    connection: Connection, account: str, name: str, description: str | None
) -> Dataset:
    dataset = Dataset(new_id("dataset"), name, description, 0, time.time())
    keys = {"account": account, "name_key": name_key(name)}
    connection.execute(datasets.insert(), dataset._asdict() | keys)
    return dataset


def append_items(
    connection: Connection, dataset: Dataset, contents: list[JsonObject]
) -> list[DatasetItem]:
    now = time.time()
    items = [
        DatasetItem(new_id("item"), dataset.id, position, content, now)
        for position, content in enumerate(contents, dataset.item_count)
    ]
    connection.execute(dataset_items.insert(), [item._asdict() for item in items])
    grown = datasets.update().values(item_count=dataset.item_count + len(items))
    connection.execute(grown.where(datasets.c.id == dataset.id))
    return items


def items_of(
    connection: Connection, dataset_id: str, first: int = 0, limit: int | None = None
) -> list[DatasetItem]:
    query = select_fields(DatasetItem, dataset_items).where(
        dataset_items.c.dataset_id == dataset_id, dataset_items.c.position >= first
    )
    return fetch_all(connection, DatasetItem, query.order_by(dataset_items.c.position).limit(limit))


def items_by_id(connection: Connection, ids: Sequence[str]) -> dict[str, DatasetItem]:
    query = select_fields(DatasetItem, dataset_items).where(dataset_items.c.id.in_(ids))
    return {item.id: item for item in fetch_all(connection, DatasetItem, query)}


def item_ids(connection: Connection, dataset_id: str, count: int) -> list[str]:
    """List the ids of a dataset's first items, in order."""
    query = select(dataset_items.c.id).filter_by(dataset_id=dataset_id)
    return list(connection.scalars(query.order_by(dataset_items.c.position).limit(count)))


def insert_eval_set(connection: Connection, account: str, eval_set: EvalSet) -> None:
    earlier = select(func.coalesce(func.max(eval_sets.c.position) + 1, 0)).where(
        eval_sets.c.dataset_id == eval_set.dataset_id
    )
    keys = {"account": account, "position": connection.scalar(earlier)}
    connection.execute(eval_sets.insert(), eval_set._asdict() | keys)


def eval_set_by_id(connection: Connection, account: str, set_id: str) -> EvalSet | None:
    query = _EVAL_SETS.where(eval_sets.c.account == account, equals(eval_sets.c.id, set_id))
    return fetch_one(connection, EvalSet, query)


def eval_sets_of(connection: Connection, dataset_id: str) -> list[EvalSet]:
    """List a dataset's eval sets, newest first."""
    query = _EVAL_SETS.filter_by(dataset_id=dataset_id).order_by(eval_sets.c.position.desc())
    return fetch_all(connection, EvalSet, query)


def status_counts(connection: Connection, set_id: str) -> dict[str, int]:
    query = select(runs.c.status, func.count()).where(runs.c.eval_set_id == set_id)
    return {row[0]: row[1] for row in connection.execute(query.group_by(runs.c.status))}


def item_runs(connection: Connection, set_id: str) -> list[ItemRun]:
    summary = case((runs.c.status == FAILED, runs.c.summary))
    query = select(runs.c.id, runs.c.item_id, runs.c.status, summary).filter_by(eval_set_id=set_id)
    return fetch_all(connection, ItemRun, query)


def item_scores(connection: Connection, set_id: str) -> list[ItemScore]:
    query = select_fields(ItemScore, scores).join_from(runs, scores)
    return fetch_all(connection, ItemScore, query.where(runs.c.eval_set_id == set_id))


def run_of_item(connection: Connection, set_id: str, item_id: str) -> str | None:
    query = select(runs.c.id).filter_by(eval_set_id=set_id, item_id=item_id)
    found: str | None = connection.scalar(query.limit(1))
    return found
