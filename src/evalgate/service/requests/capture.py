"""Requests that turn a stored run into a case."""

from typing import Annotated, Any

from pydantic import Field

from evalgate.service.requests.base import Id, Request
from evalgate.service.requests.suites import Name, Object, Prose


class Preview(Request):
    execution_id: Id


class Capture(Preview):
    id: Id
    fork_message_index: Annotated[int, Field(ge=0, strict=True)] | None = None
    name: Name | None = None
    notes: Prose | None = None
    expected: Any = None
    graders: list[Object] | None = Field(None, description="Replace the suite's; null inherits.")
