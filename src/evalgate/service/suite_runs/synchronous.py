"""Runs a stored suite run while its request waits, and cleans up after one whose process died."""

import asyncio
import time
from contextlib import suppress

from evalgate.runner.plan import Plan
from evalgate.schema.errors import Aborted, Unavailable
from evalgate.schema.refusals import Invalid
from evalgate.schema.secrets import mask
from evalgate.service.accounts import quota
from evalgate.service.context import Service
from evalgate.service.leases import heartbeat
from evalgate.service.suite_runs.lifecycle import close, finish
from evalgate.service.suite_runs.planning import run_into_store
from evalgate.store import suite_runs
from evalgate.store.database import Store
from evalgate.store.suite_runs import SuiteRun

_POLL_SECONDS = 0.2
# A retry has someone waiting, so it gives up on a silent run sooner than the sweep does.
_SILENCE_FOR_A_RETRY = 10
_SILENCE_FOR_THE_SWEEP = 60
_CUT_SHORT = "the server failed or was stopped before the run finished. Run it again."


async def run(service: Service, suite_run: SuiteRun, plan: Plan) -> None:
    """Run the plan into the store, and close the suite run however that ends."""
    store, account, run_id = service.store, suite_run.account, suite_run.id
    with heartbeat(store, run_id):
        try:
            await run_into_store(service, account, run_id, plan)
            await asyncio.to_thread(finish, store, account, run_id)
        except Aborted as error:
            await asyncio.to_thread(finish, store, account, run_id, error)
            raise Invalid(mask(str(error))) from None
        except BaseException:
            # If the store is what failed, the sweep closes the suite run later.
            with suppress(Unavailable):
                closing = asyncio.to_thread(finish, store, account, run_id, Unavailable(_CUT_SHORT))
                await asyncio.shield(closing)
            raise


async def join(store: Store, suite_run: SuiteRun) -> bool:
    """Whether the suite run that an earlier try began has finished. If not, look for it again.

    One that was cut short, or whose process died, is dropped so that this try takes its place.
    """
    if _is_lost(suite_run):
        await asyncio.to_thread(_drop_if_lost, store, suite_run)
        return False
    if suite_run.is_open:
        await asyncio.sleep(_POLL_SECONDS)
    return not suite_run.is_open


def close_orphans(store: Store) -> None:
    """Close the synchronous suite runs whose process has died."""
    with store.read() as connection:
        orphans = suite_runs.silent_sync_runs(connection, _SILENCE_FOR_THE_SWEEP)
    for orphan in orphans:
        with store.write(orphan.id) as connection:
            if suite_runs.suite_run_by_id(connection, orphan.account, orphan.id) == orphan:
                close(connection, orphan, Unavailable(_CUT_SHORT))


def _is_lost(suite_run: SuiteRun) -> bool:
    if not suite_run.is_open:
        return suite_run.problem_code is not None
    return time.time() - suite_run.alive_at > _SILENCE_FOR_A_RETRY


def _drop_if_lost(store: Store, seen: SuiteRun) -> None:
    with store.write(seen.id) as connection:
        suite_run = suite_runs.suite_run_by_id(connection, seen.account, seen.id)
        if suite_run and _is_lost(suite_run):
            quota.release(connection, suite_run.id)
            suite_runs.delete_suite_run(connection, suite_run.id)
