"""Long work, which a queue performs. A job may be performed again, so each is idempotent."""

import asyncio
import importlib
from collections.abc import Callable

from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.context import Service

# Each is `async (service, payload)`, in the module of `evalgate.service` that is named.
_JOBS = {
    "run_chunk": "batches",
    "run_many": "executing",
    "run_one": "executing",
    "deliver": "delivery",
}
# These do one thing and mostly wait, so a worker takes many of them at once.
LIGHT_JOBS = ("run_one", "deliver")


async def perform(service: Service, job: str, payload: JsonObject) -> None:
    await getattr(importlib.import_module(f"evalgate.service.{_JOBS[job]}"), job)(service, payload)


async def enqueue_unfinished(service: Service) -> None:
    """Queues again whatever the store says is owed, in case its process died before queueing it."""
    from evalgate.service import batches, delivery, events, starting, sync_runs

    await batches.enqueue_owed(service)
    await starting.enqueue_owed(service)
    await delivery.enqueue_owed(service)
    await events.announce_owed(service)
    await asyncio.to_thread(sync_runs.close_orphans, service.store)


class InlineQueue:
    """Does each job at once, in this process."""

    def __init__(self, service: Callable[[], Service]) -> None:
        self._service = service

    async def enqueue(self, job: str, key: str, payload: JsonObject) -> None:
        await perform(self._service(), job, payload)
