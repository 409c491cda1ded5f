"""Defines the requests on datasets and their eval sets."""

from typing import Annotated, Any

from pydantic import Field

from evalgate.schema.limits import MAX_CASES
from evalgate.service.request import Id, Limit, Offset, Request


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


class RunEval(OneDataset):
    workflow: Annotated[str, Field(min_length=1)]
    app: str | None = None
    label: Annotated[str, Field(max_length=200)] | None = None


class OneEvalSet(Request):
    id: Id


class CompareEvalSets(OneDataset):
    base: Id | None = None
    candidate: Id | None = None
