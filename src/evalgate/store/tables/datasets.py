"""Datasets, and the eval sets that fan one through a flow."""

from sqlalchemy import Column, Double, Index, Integer, Text

from evalgate.store.columns import ExactText, JsonText
from evalgate.store.tables.base import owner, table

datasets = table(
    "datasets",
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("name_key", Text, nullable=False),
    Column("name", ExactText, nullable=False),
    Column("item_count", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("description", ExactText),
    Index("datasets_by_name", "account", "name_key", unique=True),
)

dataset_items = table(
    "dataset_items",
    Column("id", Text, primary_key=True),
    owner("dataset_id", "datasets.id"),
    Column("position", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    # Its input, expected value and metadata.
    Column("content", JsonText, nullable=False),
    Index("dataset_items_in_order", "dataset_id", "position", unique=True),
)

eval_sets = table(
    "eval_sets",
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    owner("dataset_id", "datasets.id"),
    # Among its dataset's sets. Servers' clocks may disagree on which is the newest.
    Column("position", Integer, nullable=False),
    Column("workflow", ExactText, nullable=False),
    Column("app", ExactText, nullable=False),
    Column("label", ExactText),
    Column("run_count", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    Index("eval_sets_in_order", "dataset_id", "position", unique=True),
)
