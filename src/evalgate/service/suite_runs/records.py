"""Reads a suite run's results whole, a page at a time, so that they can be kept or graded again."""

from typing_extensions import TypedDict

from evalgate.service.context import Caller, Service
from evalgate.service.request import Id, Limit, Request
from evalgate.service.suite_runs.replies import RunRecord, find_run
from evalgate.store.records import page_of_records

_PAGE = 200


class ListRecords(Request):
    run_id: Id
    limit: Limit | None = None
    cursor: Id | None = None


class RecordPage(TypedDict):
    results: list[RunRecord]
    nextCursor: str | None


def list_records(service: Service, caller: Caller, request: ListRecords) -> RecordPage:
    """List results with their details and own scores. A page holds every run of its cases."""
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request.run_id)
        results, cursor = page_of_records(
            connection, suite_run.id, request.cursor, request.limit or _PAGE
        )
    return {"results": results, "nextCursor": cursor}
