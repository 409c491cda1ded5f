"""Defines `Backend`, the operations wherever they are performed, and starts runs on it."""

import asyncio
import os
import random
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Conflict, Invalid


class Backend(Protocol):
    async def call(self, name: str, request: object) -> Json:
        """Perform one of `OPERATIONS`. What is sent must be masked already.

        A request is JSON, or an instance of its type, which a local backend does not validate.
        """

    def twin(self) -> AbstractAsyncContextManager["Backend"]:
        """The same backend, for the event loop of another thread."""

    async def close(self) -> None:
        """Close its connections."""


Send = Callable[[JsonObject], Awaitable[JsonObject]]

SUITE_CHANGED = "SUITE_CHANGED"
_MAX_RACES = 25


def new_key() -> str:
    """Make an idempotency key, with which a request that is sent again is still one suite run."""
    return os.urandom(16).hex()


def run_key() -> JsonObject:
    return {"idempotencyKey": new_key()}


async def start(backend: Backend, operation: str, request: JsonObject) -> JsonObject:
    """Begin a suite run. One that cannot be queued runs at once, since the caller waits anyway."""
    try:
        reply: JsonObject = await backend.call(operation, request | run_key())
    except Invalid as refusal:
        if refusal.code != "REPLAY_MODE_CASES_UNSUPPORTED_ON_BATCH" or "mode" in request:
            raise
        reply = await backend.call(operation, request | {"mode": "sync"} | run_key())
    return reply


async def send_for_own_suite(
    send: Send, ensured: JsonObject, ensure_again: Callable[[], Awaitable[JsonObject]]
) -> JsonObject:
    """Gives `send` the saved suite's id and hash, anew each time another branch got in between."""
    races = 0
    while True:
        try:
            return await send({key: ensured[key] for key in ("suiteId", "contentHash")})
        except Conflict as conflict:
            if conflict.code != SUITE_CHANGED or races + 1 == _MAX_RACES:
                raise
        await asyncio.sleep(random.uniform(0, 0.05 * races))
        ensured = await ensure_again()
        races += 1
