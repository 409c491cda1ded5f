"""Waits for the runs of flows, by asking."""

import asyncio
import time
from collections.abc import Collection

from evalgate.client.backend import Backend
from evalgate.schema.errors import Unavailable
from evalgate.schema.jsonvalue import JsonObject

ENDED = ("succeeded", "failed", "cancelled")


class StillRunning(Unavailable, TimeoutError):
    """The wait is over, and the run is not."""


async def wait_for_run(
    backend: Backend,
    run_id: str,
    timeout: float | None = None,
    until: Collection[str] = (),
    interval: float = 0.15,
) -> JsonObject:
    started = time.monotonic()
    while True:
        run: JsonObject = await backend.call("get_flow_run", {"id": run_id})
        if run["status"] in ENDED or run["status"] in until:
            return run
        left = interval if timeout is None else started + timeout - time.monotonic()
        if left <= 0:
            raise StillRunning(
                f"run {run_id} is still {run['status']} after {timeout:g} s. Wait again; "
                "if it stays queued, check that a worker is running with its flow's --app."
            )
        await asyncio.sleep(min(interval, left))


async def wait_for_eval_set(backend: Backend, set_id: str, timeout: float | None) -> JsonObject:
    """The set once it has finished or, after `timeout`, as it stands."""
    started = time.monotonic()
    while True:
        latest: JsonObject = await backend.call("get_eval_set", {"id": set_id})
        waited = time.monotonic() - started
        if latest["status"] != "running" or (timeout is not None and waited >= timeout):
            return latest
        await asyncio.sleep(min(2, 0.15 + waited / 10))
