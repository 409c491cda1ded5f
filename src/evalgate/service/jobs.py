"""Performs queued jobs by name. A job may be performed again, so each is idempotent."""

import asyncio
import importlib
from collections.abc import Callable
from types import ModuleType

from evalgate.schema.errors import Aborted, ConfigError, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.context import Service

# Each is `async (service, payload)`, in the module of `evalgate.service` that is named, which also
# has `check_requirements(service, payload)`. The names are stored with queued work.
_JOBS = {
    "run_chunk": "suite_runs.batches",
    "run_many": "runs.executing",
    "run_one": "runs.executing",
    "deliver": "runs.delivery",
}
# These do one thing and mostly wait, so a worker takes many of them at once.
LIGHT_JOBS = ("run_one", "deliver")


async def perform(service: Service, job: str, payload: JsonObject) -> None:
    work = getattr(_module_of(job), job)
    if job != "deliver":
        await work(service, payload)
        return
    # A run's webhooks are as offline as the run. One that is refused stays in the outbox.
    try:
        with service.session.unrecorded("a webhook"):
            await work(service, payload)
    except Aborted:
        if service.queue.inline:
            raise


def missing_requirement(service: Service, job: str, payload: JsonObject) -> ConfigError | None:
    """Find what this process lacks for the job, such as its flow. Nothing is run or written."""
    try:
        _module_of(job).check_requirements(service, payload)
    except ConfigError as error:
        return error
    except Unavailable:
        raise
    except Exception:
        # The job meets the same fault, and ends its run with it.
        return None
    return None


def _module_of(job: str) -> ModuleType:
    return importlib.import_module(f"evalgate.service.{_JOBS[job]}")


async def enqueue_unfinished(service: Service) -> None:
    """Queue all pending work in the store, in case its process died before queueing it."""
    from evalgate.service.runs import delivery, events, starting
    from evalgate.service.suite_runs import batches, running
    from evalgate.service.traces import assembling

    await batches.enqueue_pending(service)
    await starting.enqueue_pending(service)
    await delivery.enqueue_pending(service)
    await asyncio.to_thread(assembling.settle_due, service)
    await events.announce_pending(service)
    await asyncio.to_thread(running.close_orphans, service.store)


class InlineQueue:
    """Performs each job at once, in this process."""

    inline = True

    def __init__(self, service: Callable[[], Service]) -> None:
        self._service = service

    async def enqueue(self, job: str, key: str, payload: JsonObject) -> None:
        await perform(self._service(), job, payload)
