"""The operations, wherever they are performed."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from evalgate.schema.jsonvalue import Json, JsonObject


class Backend(Protocol):
    async def call(self, name: str, request: JsonObject, *, trusted: bool = False) -> Json:
        """Performs one of `OPERATIONS`. What is sent must be masked already.

        `trusted` lets a backend in this process skip checking what evalgate itself has built.
        """

    def twin(self) -> AbstractAsyncContextManager["Backend"]:
        """The same backend, for the event loop of another thread."""

    async def close(self) -> None:
        """Lets go of connections."""
