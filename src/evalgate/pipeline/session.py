"""Opens the session and the backend that the settings describe."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from evalgate.client.backend import Backend
from evalgate.definitions.catalog import Catalog
from evalgate.llm.gateway import Models
from evalgate.pipeline.settings import Settings
from evalgate.runner.session import Session
from evalgate.targets.base import ModelOptions

if TYPE_CHECKING:
    from evalgate.service.context import Queue, Service


def open_session(settings: Settings, *, metered: bool = True) -> Session:
    """Open a session, before suites load: under --replay, an app may need a key on import."""
    metering, flags = None, settings.metering_flags if metered else ""
    if flags:
        from evalgate.pipeline.metering import start_metering

        metering = start_metering(settings)
    budget = metering.budget if metering else None
    return Session(
        Models(prices=settings.prices, max_retries=settings.max_retries, budget=budget),
        ModelOptions(
            settings.model, settings.judge_model, settings.judge_models, settings.store_prompts
        ),
        settings.concurrency,
        settings.timeout,
        metering,
        flags,
    )


def open_service(
    settings: Settings, catalog: Catalog, make_queue: "Callable[[Callable[[], Service]], Queue]"
) -> "Service":
    """Open the store and the session. `make_queue` is given a way to get the service."""
    from evalgate.service.context import Service
    from evalgate.store.database import Store

    service: Service = Service(
        Store(settings.root, settings.db),
        make_queue(lambda: service),
        catalog,
        open_session(settings, metered=False),
    )
    return service


def make_backend(
    settings: Settings, catalog: Catalog | None = None, api_key: str | None = None
) -> Backend:
    if settings.url:
        from evalgate.client.http import HttpBackend

        key = api_key or os.environ.get("EVALGATE_API_KEY") or os.environ.get("RUNTYPE_API_KEY")
        return HttpBackend(settings.url, key)
    from evalgate.client.local import LocalBackend
    from evalgate.service.jobs import InlineQueue

    return LocalBackend(open_service(settings, catalog or Catalog(), InlineQueue))


@asynccontextmanager
async def open_backend(
    settings: Settings, catalog: Catalog | None = None
) -> AsyncIterator[Backend]:
    backend = make_backend(settings, catalog)
    try:
        yield backend
    finally:
        await backend.close()
