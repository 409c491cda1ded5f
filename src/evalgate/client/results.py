"""Finds stored suite runs by an id or by `last`, and reads their results whole."""

from collections.abc import AsyncIterator

from evalgate.client.backend import Backend
from evalgate.schema.codec import restore
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.schema.results import RunResult
from evalgate.service.operation import LAST


async def suite_run_ids(backend: Backend, name: str, before: str | None = None) -> list[str]:
    """List the id, or for `last` those of the newest invocation, or of the one `before` a run."""
    if name != LAST:
        return [name]
    request: JsonObject = {"before": before} if before else {}
    if found := (await backend.call("get_last_runs", request))["runs"]:
        return [suite_run["runId"] for suite_run in found]
    raise NotFound(
        f"`last` names nothing: no {'earlier ' if before else ''}run is stored. "
        "`evalgate run` stores runs, unless it is --virtual."
    )


async def whole_results(backend: Backend, run_id: str) -> AsyncIterator[list[RunResult]]:
    """Yield pages of results with their details. Each holds every run of its cases, in order."""
    request = {"runId": run_id}
    while True:
        page = await backend.call("list_records", request)
        yield [restore(RunResult, record) for record in page["results"]]
        if page["nextCursor"] is None:
            return
        request = request | {"cursor": page["nextCursor"]}
