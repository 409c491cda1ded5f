"""Opens the service of a long-lived process, with its durable queue."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from evalgate.definitions.catalog import Catalog
from evalgate.pipeline.session import metering_starter, open_service
from evalgate.pipeline.settings import Settings
from evalgate.runner.guards import DefaultExecutor
from evalgate.schema.errors import Unavailable
from evalgate.service import jobs
from evalgate.service.context import Service
from evalgate.service.runs import events
from evalgate.worker.queue import DurableQueue

_SWEEP_SECONDS = 3
# Fewer than the store has connections. Python's default, six on two cores, would let a few
# writers that wait for a lock hold up every reader.
_THREADS = 24

_log = logging.getLogger(__name__)


@asynccontextmanager
async def hosted_service(
    settings: Settings, catalog: Catalog, *, works: bool
) -> AsyncIterator[Service]:
    """Open the service. Unless it `works`, the process queues jobs and leaves them to others."""
    asyncio.get_running_loop().set_default_executor(DefaultExecutor(_THREADS))
    queue = DurableQueue(lambda: service)
    start_metering = metering_starter(settings, serving=True)
    service: Service = open_service(settings, catalog, lambda _: queue, start_metering)
    service.shares_work = True
    await asyncio.to_thread(events.register_scorers, service)
    await asyncio.to_thread(queue.start, works=works)
    sweeping = asyncio.create_task(_sweep(service))
    try:
        yield service
    finally:
        sweeping.cancel()
        await queue.stop()
        await service.session.models.close()
        service.store.close()


async def _sweep(service: Service) -> None:
    while True:
        try:
            with suppress(Unavailable):
                await jobs.enqueue_unfinished(service)
        except Exception:
            _log.exception("Unfinished runs could not be queued.")
        await asyncio.sleep(_SWEEP_SECONDS)
