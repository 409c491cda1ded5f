"""Defines the requests on runs."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, StrictFloat, StringConstraints

from evalgate.service.request import Id, Limit, Request
from evalgate.store.run_search import Status, TriggerKind

Name = Annotated[str, StringConstraints(min_length=1, max_length=1000)]


class ListRuns(Request):
    workflow: str | None = None
    app: str | None = None
    status: Status | None = None
    run_type: TriggerKind | None = None
    event_id: Id | None = None
    session: Id | None = None
    replay_of: Id | None = None
    eval_set_id: Id | None = None
    suite_run_id: Id | None = None
    shadow: bool | None = None
    score_name: str | None = None
    min_score: float | None = None
    max_score: float | None = None
    since: datetime | None = None
    q: Annotated[str, Field(max_length=1000)] | None = None
    deep: bool | None = None
    sort: Literal["started", "workflow", "status", "app", "duration"] | None = None
    dir: Literal["asc", "desc"] | None = None
    limit: Limit | None = None
    cursor: Annotated[str, Field(max_length=4000)] | None = None


class OneRun(Request):
    id: Id


class ScoreRun(OneRun):
    name: str
    value: StrictBool | StrictFloat | None = None
    string_value: str | None = None
    data_type: Literal["numeric", "boolean", "categorical"] | None = None
    comment: str | None = None
    source: Literal["human", "code", "llm-judge"] | None = None
    step: str | None = None
    run_id: Id | None = None


class CompareRuns(OneRun):
    candidate: Id = Field(alias="with")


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


class Fork(OneRun):
    step: Name
    model: Name | None = None
    prompt: str | None = None
    params: dict[str, Any] | None = None
