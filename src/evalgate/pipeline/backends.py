"""Opens the backend that the settings name."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalgate.client.backend import Backend
from evalgate.pipeline.settings import Settings


@asynccontextmanager
async def open_backend(settings: Settings) -> AsyncIterator[Backend]:
    from evalgate.client.local import LocalBackend

    backend = LocalBackend(settings.root, settings.db)
    try:
        yield backend
    finally:
        await backend.close()
