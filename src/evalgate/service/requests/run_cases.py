"""Requests that read a suite run a page, or a case, at a time."""

from typing import Annotated, Literal

from pydantic import Field

from evalgate.service.requests.base import Id, Limit, Offset
from evalgate.service.requests.runs import OneRun

_Status = Literal["failed", "errored", "undecided", "pending", "flaky", "warning", "passed"]
_Change = Literal["regressed", "fixed", "edited", "added", "removed", "undecided", "unchanged"]


class ListRunCases(OneRun):
    status: _Status | None = None
    tag: str | None = None
    search: str | None = None
    offset: Offset | None = None
    limit: Limit | None = None


class GetRunCase(OneRun):
    name: str | None = None
    position: Offset | None = None


class CompareSuiteRuns(OneRun):
    base: Id
    change: _Change | None = None
    offset: Offset | None = None
    # Each comes with two whole outputs.
    limit: Annotated[int, Field(ge=1, le=100)] | None = None
