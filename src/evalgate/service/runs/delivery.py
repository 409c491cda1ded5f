"""Delivers the outbox: an event exactly once, and a webhook until it is accepted."""

import asyncio
import functools
import json
import logging
import ssl
import time

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.schema.secrets import MARKER, mask, mask_json
from evalgate.schema.text import shorten
from evalgate.service.context import Service
from evalgate.service.peers import subscribers
from evalgate.service.runs.events import fan_out
from evalgate.service.runs.starting import Start, launch
from evalgate.store import events
from evalgate.store.events import Delivery
from evalgate.store.lifecycle import Origin, StoredRun
from evalgate.store.rows import read_in_thread, write_in_thread
from evalgate.store.values import new_id
from evalgate.targets.journal import Effect

_TIMEOUT_SECONDS = 10
# A job tries once after each of these pauses. Further rounds are ever further apart.
_PAUSES = (0, 0.25, 1)
_FIRST_GAP_SECONDS = 2
_MAX_GAP_SECONDS = 3600
_MAX_ROUNDS = 20
# By then whoever stored a delivery has queued it, or has died.
_LAUNCH_SECONDS = 5

_log = logging.getLogger(__name__)


def new_delivery(run: StoredRun, effect: Effect) -> Delivery:
    """Make a side effect's outbox row. A webhook with a secret is never due: the row is masked."""
    destination, data = mask(effect.destination), mask_json(effect.data)
    is_masked = effect.kind == "webhook" and MARKER in json.dumps([destination, data])
    return Delivery(
        new_id("delivery"),
        run.account,
        run.id,
        run.depth,
        effect.kind,
        destination,
        data,
        due_at=None if is_masked else time.time() + _LAUNCH_SECONDS,
        problem="it holds a secret, so only its own run could send it" if is_masked else None,
    )


async def send_from_memory(service: Service, row: Delivery, effect: Effect) -> None:
    if problem := await _post(row._replace(destination=effect.destination, data=effect.data)):
        _log.warning("The webhook %s of %s was given up on: %s", row.id, row.run_id, problem)
        note = functools.partial(
            events.update_delivery, attempts=1, problem=f"{problem}; {row.problem}"
        )
        await write_in_thread(service.store, row.id, note, row.id)
    else:
        await write_in_thread(service.store, row.id, events.delete_delivery, row.id)


async def enqueue_delivery(service: Service, delivery_id: str, attempts: int = 0) -> None:
    payload = {"id": delivery_id, "attempts": attempts}
    await service.queue.enqueue("deliver", f"{delivery_id}-{attempts}", payload)


async def enqueue_pending(service: Service, run_id: str | None = None) -> None:
    """Queue what one run has left untried, or else all that is due."""
    pending = await read_in_thread(service.store, events.pending_deliveries, run_id)
    for delivery_id, attempts in pending.items():
        await enqueue_delivery(service, delivery_id, attempts)


async def deliver(service: Service, payload: JsonObject) -> None:
    delivery = await read_in_thread(service.store, events.delivery_by_id, payload["id"])
    if delivery is None or delivery.attempts != payload["attempts"]:
        return
    if delivery.kind == "event":
        await launch(service, await asyncio.to_thread(_emit, service, delivery))
    elif problem := await _post(delivery):
        await asyncio.to_thread(_postpone, service, delivery, problem)
    else:
        await write_in_thread(service.store, delivery.id, events.delete_delivery, delivery.id)


def check_requirements(service: Service, payload: JsonObject) -> None:
    """Refuse an event in a process that knows of no subscriber: it is delivered only once."""
    if service.catalog.modules:
        return
    with service.store.read() as connection:
        delivery = events.delivery_by_id(connection, payload["id"])
        if delivery and delivery.kind == "event" and not subscribers(service, connection):
            raise NotFound("no flow with a trigger is loaded")


def _emit(service: Service, delivery: Delivery) -> list[str]:
    origin = Origin(eventName=delivery.destination, eventId=delivery.id)
    data = {} if delivery.data is None else delivery.data
    start = Start(data, trigger_kind="event", depth=delivery.depth + 1, origin=origin)
    with service.store.write(delivery.id) as connection:
        if not events.delete_delivery(connection, delivery.id):
            return []
        return [run_id for _, run_id in fan_out(service, connection, delivery.account, start)]


async def _post(webhook: Delivery) -> str | None:
    """Post a webhook. Returns None once it is accepted, or else why it was not."""
    import httpx

    headers = {
        "Content-Type": "application/json",
        "Idempotency-Key": webhook.id,
        "X-Evalgate-Delivery-Id": webhook.id,
        "X-Evalgate-Run-Id": webhook.run_id,
    }
    url, content = webhook.destination, json.dumps(webhook.data)
    for pause in _PAUSES:
        await asyncio.sleep(pause)
        try:
            async with (
                asyncio.timeout(_TIMEOUT_SECONDS),
                httpx.AsyncClient(verify=_tls(), timeout=None) as client,
                client.stream("POST", url, content=content, headers=headers) as reply,
            ):
                if reply.is_success:
                    return None
                problem = f"it answered {reply.status_code}"
        except Exception as error:
            # The address is the flow's, and httpx has no one error for all that is wrong with one.
            problem = shorten(mask(f"{type(error).__name__}: {error}"))
    return problem


@functools.cache
def _tls() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()


def _postpone(service: Service, delivery: Delivery, problem: str) -> None:
    rounds = delivery.attempts + 1
    gap = min(_MAX_GAP_SECONDS, _FIRST_GAP_SECONDS * 2**delivery.attempts)
    due_at = time.time() + gap if rounds < _MAX_ROUNDS else None
    with service.store.write(delivery.id) as connection:
        events.update_delivery(
            connection, delivery.id, attempts=rounds, due_at=due_at, problem=problem
        )
    fate = "stays in the outbox" if due_at else "was given up on"
    _log.warning("The webhook %s of %s %s: %s", delivery.id, delivery.run_id, fate, problem)
