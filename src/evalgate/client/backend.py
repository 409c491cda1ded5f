"""The operations, wherever they are performed."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from evalgate.schema.jsonvalue import Json


class Backend(Protocol):
    async def call(self, name: str, request: object) -> Json:
        """Perform one of `OPERATIONS`. What is sent must be masked already.

        A request is JSON, or an instance of its type, which a local backend does not validate.
        """

    def twin(self) -> AbstractAsyncContextManager["Backend"]:
        """The same backend, for the event loop of another thread."""

    async def close(self) -> None:
        """Close its connections."""
