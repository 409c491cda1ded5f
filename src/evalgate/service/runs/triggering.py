"""Starts runs on request, of one flow or of an event's subscribers, and cancels them."""

import asyncio
from collections.abc import Callable, Container

from sqlalchemy import Connection

from evalgate.schema.errors import DefinitionError
from evalgate.schema.events import RUN_FINISHED
from evalgate.schema.jsonvalue import Json, JsonObject, canonical, strict_json, utf8_size
from evalgate.schema.limits import MAX_CASE_BYTES, MIB
from evalgate.schema.refusals import Conflict, Invalid
from evalgate.schema.secrets import MARKER, mask, mask_json
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.runs.events import announce, fan_out
from evalgate.service.runs.listing import find_flow_run, get_flow_run
from evalgate.service.runs.starting import Start, app_of, create_runs, launch, require_flow
from evalgate.service.suites.saved import invalid
from evalgate.store import events as receipts
from evalgate.store import lifecycle
from evalgate.store.columns import name_key, new_id
from evalgate.store.runs import CANCELLED, UNFINISHED
from evalgate.targets.base import Target

# Gives the reply, and the runs that were created.
_Begin = Callable[[Connection], tuple[JsonObject, list[str]]]


async def trigger_workflow(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    def begin(connection: Connection) -> tuple[JsonObject, list[str]]:
        name = request["name"]
        flow = require_flow(service, connection, caller.account, name, request.get("app"))
        event_name = request.get("eventName") or flow.name
        origin = _labels(request) | {"eventName": event_name}
        start = Start(runnable(request.get("input"), "input"), origin=origin)
        refuse_misspelt_input(flow, start.input, "input")
        ids = create_runs(connection, caller.account, flow, [start])
        reply = {"workflow": flow.name, "app": app_of(flow), "eventName": mask(event_name)}
        return reply | {"runId": ids[0]}, ids

    return await _once(service, caller, request, ("flow", request.get("app")), begin)


async def send_event(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    if request["name"] == RUN_FINISHED:
        raise Invalid(f"the event {RUN_FINISHED} is sent only by a run that has finished.")

    def begin(connection: Connection) -> tuple[JsonObject, list[str]]:
        event_id = new_id("event")
        origin = _labels(request) | {"eventName": request["name"], "eventId": event_id}
        start = Start(runnable(request.get("data"), "data"), trigger_kind="event", origin=origin)
        started = fan_out(service, connection, caller.account, start, request.get("targetApp"))
        heard = {(each.app, each.name) for each, _ in started}
        flows = [flow for flow in service.catalog.flows() if (flow.app, flow.name) in heard]
        taken = {name for flow in flows for name in flow.parameter_names}
        for flow in flows:
            refuse_misspelt_input(flow, start.input, "data", taken)
        ids = [run_id for _, run_id in started]
        triggered = [{"workflow": f.name, "app": f.app, "runId": run_id} for f, run_id in started]
        first = ids[0] if ids else None
        return {"eventId": event_id, "runId": first, "woke": 0, "triggered": triggered}, ids

    reply = await _once(service, caller, request, ("event",), begin)
    return reply | {"eventId": None} if reply["deduped"] else reply


def runnable(given: Json, field: str) -> Json:
    """A run reads its input back from the store, where a secret would be masked."""
    value = strict_json({} if given is None else given, field)
    stored = canonical(mask_json(value))
    if utf8_size(stored) > MAX_CASE_BYTES:
        raise Invalid(f"{field}: it is past the limit of {MAX_CASE_BYTES // MIB} MiB")
    if MARKER in stored:
        raise Invalid(
            f"{field}: it holds a secret, which is stored masked and so cannot be run. "
            "Let the flow read the secret from its environment.",
            "MASKED_VALUE",
        )
    return value


def refuse_misspelt_input(
    flow: Target, given: Json, field: str, meant: Container[str] = ()
) -> None:
    """Refuse `dryrun` for `dry_run`: the flow would run on the parameter's default."""
    try:
        flow.refuse_misspelt(given if isinstance(given, dict) else {}, [], meant)
    except DefinitionError as error:
        raise invalid(field, mask(str(error))) from None


def _labels(request: JsonObject) -> JsonObject:
    return {key: request[key] for key in ("tags", "session") if request.get(key)}


async def _once(
    service: Service, caller: Caller, request: JsonObject, scope: tuple[Json, ...], begin: _Begin
) -> JsonObject:
    """A repeat of a `dedupeId` starts nothing, and is told what the first one started."""
    dedupe_id = request.get("dedupeId")
    key = dedupe_id and name_key(ascii((caller.account, scope, request["name"], dedupe_id)))

    def write() -> tuple[JsonObject, list[str]]:
        with service.store.write(quota.subject(caller.account)) as connection:
            if key and (earlier := receipts.receipt(connection, key)):
                return earlier | {"deduped": True}, []
            reply, ids = begin(connection)
            if ids:
                quota.reserve(connection, caller, ids[0])
            if key:
                receipts.insert_receipt(connection, key, reply)
        return reply | {"deduped": False}, ids

    reply, ids = await asyncio.to_thread(write)
    await launch(service, ids)
    return reply


async def cancel_run(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    def cancel() -> None:
        with service.store.write(request["id"]) as connection:
            run = find_flow_run(connection, caller.account, request["id"])
            if run.status in UNFINISHED:
                lifecycle.end_run(connection, run.id, CANCELLED)
            elif run.status != CANCELLED:
                raise Conflict(f"the run {run.id} has already {run.status}.", "RUN_FINISHED")

    await asyncio.to_thread(cancel)
    await announce(service, [request["id"]])
    return await asyncio.to_thread(get_flow_run, service, caller, request)
