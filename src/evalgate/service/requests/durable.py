"""Requests that start and stop the runs of flows."""

from typing import Annotated, Any

from pydantic import StringConstraints

from evalgate.service.requests.base import Id, Request

Name = Annotated[str, StringConstraints(min_length=1, max_length=1000)]


class _Start(Request):
    dedupe_id: Name | None = None
    tags: dict[Name, Name] | None = None


class Trigger(_Start):
    app: Name | None = None
    name: Name
    input: Any = None
    event_name: Name | None = None


class SendEvent(_Start):
    name: Name
    data: Any = None
    # The sender's app, which narrows nothing.
    app: Name | None = None
    target_app: Name | None = None
    session: Name | None = None


class Cancel(Request):
    id: Id


class Fork(Request):
    id: Id
    step: Name
    model: Name | None = None
    prompt: str | None = None
    params: dict[str, Any] | None = None
