"""Defines `Backend`, the operations wherever they are performed, and helpers on it."""

import asyncio
import os
import random
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Conflict, Invalid, NotFound
from evalgate.schema.text import quote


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
_PAGE = 100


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


async def all_pages(backend: Backend, noun: str, request: JsonObject) -> list[JsonObject]:
    """Collect the items of every page of the operation `list_<noun>`."""
    items: list[JsonObject] = []
    while True:
        page = await backend.call(f"list_{noun}", request | {"offset": len(items)})
        items += page[noun]
        if not page[noun] or len(items) >= page["total"]:
            return items


async def all_suites(backend: Backend) -> list[JsonObject]:
    return await all_pages(backend, "suites", {"limit": _PAGE})


async def suite_id_of(backend: Backend, wanted: str) -> str:
    return _id_among(await all_suites(backend), wanted, "saved suite")


async def dataset_id_of(backend: Backend, wanted: str) -> str:
    return _id_among(await backend.call("list_datasets", {}), wanted, "dataset")


async def case_address(backend: Backend, suite: str, case: str) -> JsonObject:
    """Resolve a suite and a case to the path parameters of the case's routes."""
    suite_id = await suite_id_of(backend, suite)
    cases = (await backend.call("get_suite", {"id": suite_id}))["cases"]
    return {"id": suite_id, "caseId": _id_among(cases, case, f"case of {quote(suite)}")}


async def target_id_of(backend: Backend, kind: str, wanted: str) -> str:
    targets = (await backend.call("list_targets", {}))["targets"]
    try:
        return _id_among([t for t in targets if t["type"] == kind], wanted, f"saved {kind}")
    except NotFound as error:
        raise NotFound(f"{error} `evalgate {kind}s ensure` saves them.") from None


def _id_among(items: list[JsonObject], wanted: str, noun: str) -> str:
    for key in ("id", "name"):
        ids: list[str] = [item["id"] for item in items if item[key] == wanted]
        if len(ids) > 1:
            raise ConfigError(
                f"more than one {noun} is named {quote(wanted)}. Give its id: {', '.join(ids[:20])}"
            )
        if ids:
            return ids[0]
    hint = suggestion(wanted, [item["name"] for item in items])
    raise NotFound(f"no {noun} has the name or id {quote(wanted)}. {hint}")
