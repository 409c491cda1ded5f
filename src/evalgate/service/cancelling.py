"""Cancels a run. Whoever is executing it notices within a second, and writes nothing more."""

import asyncio

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict
from evalgate.service.context import Caller, Service
from evalgate.service.events import announce
from evalgate.service.flow_runs import find_flow_run, get_flow_run
from evalgate.store import lifecycle
from evalgate.store.runs import CANCELLED, UNFINISHED


async def cancel_run(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    def cancel() -> None:
        with service.store.write(request["id"]) as connection:
            run = find_flow_run(connection, caller.account, request["id"])
            if run.status in UNFINISHED:
                lifecycle.end_run(connection, run.id, CANCELLED)
            elif run.status != CANCELLED:
                raise Conflict(f"the run {run.id} has already {run.status}.", "RUN_FINISHED")

    await asyncio.to_thread(cancel)
    await announce(service, [request["id"]])
    return await asyncio.to_thread(get_flow_run, service, caller, request)
