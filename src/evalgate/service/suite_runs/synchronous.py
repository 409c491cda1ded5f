"""Stored runs that their request waits for, and what becomes of one whose process dies."""

import asyncio
import time
from contextlib import suppress

from evalgate.runner.plan import Plan
from evalgate.schema.errors import Aborted, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid
from evalgate.schema.secrets import mask
from evalgate.service.accounts import quota
from evalgate.service.context import Service
from evalgate.service.leases import beating
from evalgate.service.suite_runs.lifecycle import close, finish
from evalgate.service.suite_runs.planning import run_into_store
from evalgate.service.suite_runs.replies import find_run, scored, stored_record
from evalgate.store import suite_runs
from evalgate.store.database import Store
from evalgate.store.suite_runs import RUNNING

_POLL_SECONDS = 0.2
# A retry has someone waiting, so it gives up on a silent run sooner than the sweep does.
_SILENCE_FOR_A_RETRY = 10
_SILENCE_FOR_THE_SWEEP = 60
_CUT_SHORT = "the server failed or was stopped before the run finished. Run it again."


async def run(
    service: Service, suite_run: JsonObject, plan: Plan, request: JsonObject
) -> JsonObject:
    store, account, run_id = service.store, suite_run["account"], suite_run["id"]
    with beating(store, run_id):
        try:
            await run_into_store(service, account, run_id, plan)
            await asyncio.to_thread(finish, store, account, run_id)
        except Aborted as error:
            await asyncio.to_thread(finish, store, account, run_id, error)
            raise Invalid(mask(str(error))) from None
        except BaseException:
            # If the store is what failed, the sweep closes the run later.
            with suppress(Unavailable):
                closing = asyncio.to_thread(finish, store, account, run_id, Unavailable(_CUT_SHORT))
                await asyncio.shield(closing)
            raise
    return await asyncio.to_thread(_reply, store, suite_run, request)


async def join(service: Service, suite_run: JsonObject, request: JsonObject) -> JsonObject | None:
    """The reply of a run that an earlier try began, or None if it is to be looked for again.

    One that was cut short, or whose process died, is dropped so that this try takes its place.
    """
    if _is_lost(suite_run):
        await asyncio.to_thread(_drop_if_lost, service.store, suite_run)
    elif suite_run["status"] == RUNNING:
        await asyncio.sleep(_POLL_SECONDS)
    else:
        return await asyncio.to_thread(_reply, service.store, suite_run, request)
    return None


def close_orphans(store: Store) -> None:
    with store.read() as connection:
        orphans = suite_runs.silent_sync_runs(connection, _SILENCE_FOR_THE_SWEEP)
    for orphan in orphans:
        with store.write(orphan["id"]) as connection:
            if suite_runs.suite_run_by_id(connection, orphan["account"], orphan["id"]) == orphan:
                close(connection, orphan, Unavailable(_CUT_SHORT))


def _is_lost(suite_run: JsonObject) -> bool:
    if suite_run["status"] != RUNNING:
        return suite_run["problem_code"] is not None
    return bool(time.time() - suite_run["alive_at"] > _SILENCE_FOR_A_RETRY)


def _drop_if_lost(store: Store, seen: JsonObject) -> None:
    with store.write(seen["id"]) as connection:
        suite_run = suite_runs.suite_run_by_id(connection, seen["account"], seen["id"])
        if suite_run and _is_lost(suite_run):
            quota.release(connection, suite_run["id"])
            suite_runs.delete_suite_run(connection, suite_run["id"])


def _reply(store: Store, suite_run: JsonObject, request: JsonObject) -> JsonObject:
    with store.read() as connection:
        finished = find_run(connection, suite_run["account"], suite_run["id"])
        record = stored_record(connection, finished)
    return scored(record, detail=bool(request.get("detail")))
