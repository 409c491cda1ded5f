"""The operations, on a database that this process opens itself."""

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.service.context import Caller, Service
from evalgate.service.dispatch import perform


class LocalBackend:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def call(self, name: str, request: JsonObject, *, trusted: bool = False) -> Json:
        return await perform(self._service, Caller(), name, request, trusted=trusted)

    async def close(self) -> None:
        await self._service.models.close()
        self._service.store.close()
