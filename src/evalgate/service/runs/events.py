"""Starts the flows that subscribe to an event, the finished event of every run among them."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from evalgate.schema.events import RUN_FINISHED
from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.context import Service
from evalgate.service.peers import Subscriber, foreseen_trigger, scorers, subscribers
from evalgate.service.runs.starting import Start, create_runs, launch
from evalgate.store import events
from evalgate.store.lifecycle import Origin, StoredRun
from evalgate.store.rows import read_in_thread
from evalgate.store.runs import SUCCEEDED
from evalgate.store.values import name_key, new_id

MAX_CHAIN_DEPTH = 5

_ANNOUNCING = "finished events"
# Few enough that other writers never wait long, and that their outputs fit in memory.
_RUNS_PER_TRANSACTION = 200


def fan_out(
    service: Service, connection: Connection, account: str, start: Start, app: str | None = None
) -> list[tuple[Subscriber, str]]:
    """Create a run of each subscriber to the event that `start` describes."""
    return [
        (flow, create_runs(connection, account, flow, [start])[0])
        for flow in subscribers(service, connection)
        if app in (None, flow.app) and _matches(flow, start)
    ]


def register_scorers(service: Service) -> None:
    """Record since when each scorer has been deployed, if this process has loaded any code."""
    if service.catalog.modules:
        keys = set(map(_key, scorers(service)))
        with service.store.write(_ANNOUNCING) as connection:
            events.set_subscribers(connection, keys)


async def announce(service: Service, ids: Sequence[str]) -> list[str]:
    """Start the scorers of those runs that have finished, unless another process has."""
    started = []
    if flows := await asyncio.to_thread(scorers, service):
        for first in range(0, len(ids), _RUNS_PER_TRANSACTION):
            batch = ids[first : first + _RUNS_PER_TRANSACTION]
            started += await _announce(service, flows, batch, {})
    return started


async def announce_suite_run(service: Service, suite_run_id: str) -> list[str]:
    ids = await read_in_thread(service.store, events.unannounced_of_suite_run, suite_run_id)
    return await announce(service, ids)


async def announce_pending(service: Service) -> None:
    """Start the scorers of every run that ended since they were deployed, whoever stored it."""
    flows = await asyncio.to_thread(scorers, service)

    def pending() -> tuple[list[str], dict[str, float]]:
        with service.store.read() as connection:
            since = events.subscribed_since(connection)
        if any(_key(flow) not in since for flow in flows):
            # A process with older code has started since this one did.
            with service.store.write(_ANNOUNCING) as connection:
                events.set_subscribers(connection, {*since, *map(_key, flows)})
            return [], since
        with service.store.read() as connection:
            earliest = min(since[_key(flow)] for flow in flows)
            ids = events.unannounced_since(connection, earliest, _RUNS_PER_TRANSACTION)
        return ids, since

    while flows:
        ids, since = await asyncio.to_thread(pending)
        if not ids:
            return
        await _announce(service, flows, ids, since)


async def _announce(
    service: Service, flows: list[Subscriber], ids: Sequence[str], since: dict[str, float]
) -> list[str]:
    def start_scorers() -> list[str]:
        starts: dict[tuple[str, Subscriber], list[Start]] = defaultdict(list)
        started = []
        with service.store.write(_ANNOUNCING) as connection:
            for run in events.take_unannounced(connection, ids):
                start, ended = _finished_event(run), run.unannounced_since or 0
                for flow in flows:
                    if ended >= since.get(_key(flow), 0) and _matches(flow, start):
                        starts[run.account, flow].append(start)
            for (account, flow), each in starts.items():
                started += create_runs(connection, account, flow, each)
        return started

    started = await asyncio.to_thread(start_scorers)
    await launch(service, started)
    return started


def deployed_scorers(service: Service, connection: Connection) -> dict[Subscriber, float]:
    """Map the scorers that any worker has loaded to the time since when they hear of runs."""
    since = events.subscribed_since(connection)
    if not since:
        return {}
    known = subscribers(replace(service, shares_work=True), connection, foreseen_trigger)
    return {flow: since[_key(flow)] for flow in known if _key(flow) in since}


def unstarted_scorers(run: StoredRun, deployed: Mapping[Subscriber, float]) -> list[Subscriber]:
    """List the scorers that a finished run has yet to start."""
    if run.unannounced_since is None or not deployed:
        return []
    start, ended = _finished_event(run), run.unannounced_since
    return [flow for flow, since in deployed.items() if ended >= since and _matches(flow, start)]


def _finished_event(run: StoredRun) -> Start:
    data: JsonObject = {
        "runId": run.id,
        "workflow": run.target_name,
        "app": run.app,
        "status": run.status,
    }
    if run.status == SUCCEEDED:
        # A trace need not hold its output, and null would be graded as an answer.
        if "output" not in run.detail.unknown:
            data["output"] = run.detail.returned
    else:
        data["error"] = {"message": run.result.error or run.result.undecided or run.status}
    origin = Origin(eventName=RUN_FINISHED, eventId=new_id("event"))
    return Start(
        data,
        trigger_kind="event",
        shadow=run.shadow,
        depth=run.depth + 1,
        scored_run_id=run.id,
        origin=origin,
    )


def _matches(flow: Subscriber, start: Start) -> bool:
    event = {"name": start.origin["eventName"], "data": start.input}
    return start.depth <= MAX_CHAIN_DEPTH and any(each.matches(event) for each in flow.triggers)


def _key(flow: Subscriber) -> str:
    return name_key(ascii((flow.app, flow.name)))
