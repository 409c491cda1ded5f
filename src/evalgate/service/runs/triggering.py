"""Starts runs on request, of a flow or of an event's subscribers, and cancels them."""

import asyncio
from collections.abc import Callable, Container
from typing import Annotated, Any, TypeVar

from pydantic import StringConstraints
from sqlalchemy import Connection

from evalgate.schema.errors import DefinitionError
from evalgate.schema.events import RUN_FINISHED
from evalgate.schema.jsonvalue import Json, canonical, strict_json, utf8_size
from evalgate.schema.limits import MAX_CASE_BYTES, MIB
from evalgate.schema.refusals import Conflict, Invalid
from evalgate.schema.secrets import MARKER, mask, mask_json
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.request import Request
from evalgate.service.runs.events import announce, fan_out
from evalgate.service.runs.listing import RunId, find_flow_run, get_flow_run
from evalgate.service.runs.starting import Start, app_of, create_runs, launch, require_flow
from evalgate.service.suites.saved import invalid
from evalgate.service.vendors.duraton import EventSent, RunReply, StartedRun, WorkflowTriggered
from evalgate.store import events, lifecycle
from evalgate.store.lifecycle import Origin
from evalgate.store.rows import write_in_thread
from evalgate.store.runs import CANCELLED, UNFINISHED
from evalgate.store.values import name_key, new_id
from evalgate.targets.base import Target

Name = Annotated[str, StringConstraints(min_length=1, max_length=1000)]
Reply = TypeVar("Reply", WorkflowTriggered, EventSent)


class _Start(Request):
    dedupe_id: Name | None = None
    tags: dict[Name, Name] | None = None


class Trigger(_Start):
    app: Name | None = None
    name: Name
    input: Any = None
    event_name: Name | None = None


class SendEvent(_Start):
    name: Name
    data: Any = None
    # The sender's app, which narrows nothing.
    app: Name | None = None
    target_app: Name | None = None
    session: Name | None = None


async def trigger_workflow(service: Service, caller: Caller, request: Trigger) -> WorkflowTriggered:
    def begin(connection: Connection) -> tuple[WorkflowTriggered, list[str]]:
        flow = require_flow(service, connection, caller.account, request.name, request.app)
        event_name = request.event_name or flow.name
        origin = Origin(tags=request.tags) if request.tags else Origin()
        origin["eventName"] = event_name
        start = Start(runnable(request.input, "input"), origin=origin)
        refuse_misspelt_input(flow, start.input, "input")
        ids = create_runs(connection, caller.account, flow, [start])
        return {
            "workflow": flow.name,
            "app": app_of(flow),
            "eventName": mask(event_name),
            "runId": ids[0],
            "deduped": False,
        }, ids

    return await _start_once(service, caller, request, ("flow", request.app), begin)


async def send_event(service: Service, caller: Caller, request: SendEvent) -> EventSent:
    if request.name == RUN_FINISHED:
        raise Invalid(f"the event {RUN_FINISHED} is sent only by a run that has finished.")

    def begin(connection: Connection) -> tuple[EventSent, list[str]]:
        origin = Origin(tags=request.tags) if request.tags else Origin()
        if request.session:
            origin["session"] = request.session
        origin.update({"eventName": request.name, "eventId": new_id("event")})
        start = Start(runnable(request.data, "data"), trigger_kind="event", origin=origin)
        started = fan_out(service, connection, caller.account, start, request.target_app)
        matched = {(each.app, each.name) for each, _ in started}
        flows = [flow for flow in service.catalog.flows() if (flow.app, flow.name) in matched]
        taken = {name for flow in flows for name in flow.parameter_names}
        for flow in flows:
            refuse_misspelt_input(flow, start.input, "data", taken)
        ids = [run_id for _, run_id in started]
        return {
            "eventId": origin["eventId"],
            "runId": ids[0] if ids else None,
            "woke": 0,
            "triggered": [StartedRun(workflow=f.name, app=f.app, runId=run) for f, run in started],
            "deduped": False,
        }, ids

    reply = await _start_once(service, caller, request, ("event",), begin)
    if reply["deduped"]:
        reply["eventId"] = None
    return reply


async def cancel_run(service: Service, caller: Caller, request: RunId) -> RunReply:
    def cancel(connection: Connection) -> None:
        run = find_flow_run(connection, caller.account, request.id)
        if run.status in UNFINISHED:
            lifecycle.end_run(connection, run.id, CANCELLED)
        elif run.status != CANCELLED:
            raise Conflict(f"the run {run.id} has already {run.status}.", "RUN_FINISHED")

    await write_in_thread(service.store, request.id, cancel)
    await announce(service, [request.id])
    return await asyncio.to_thread(get_flow_run, service, caller, request)


def runnable(given: Json, field: str) -> Json:
    """Check that an input can be stored and read back to run: a secret would come back masked."""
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


async def _start_once(
    service: Service,
    caller: Caller,
    request: Trigger | SendEvent,
    scope: tuple[str | None, ...],
    begin: Callable[[Connection], tuple[Reply, list[str]]],
) -> Reply:
    """Launch the runs that `begin` creates. A repeated `dedupeId` only gets the first reply."""
    dedupe_id = request.dedupe_id
    key = dedupe_id and name_key(ascii((caller.account, scope, request.name, dedupe_id)))

    def write(connection: Connection) -> tuple[Reply, list[str]]:
        if key and (earlier := events.receipt(connection, key)):
            return earlier | {"deduped": True}, []
        reply, ids = begin(connection)
        if ids:
            quota.reserve(connection, caller, ids[0])
        if key:
            kept = {name: value for name, value in reply.items() if name != "deduped"}
            events.insert_receipt(connection, key, kept)
        return reply, ids

    reply, ids = await write_in_thread(service.store, quota.subject(caller.account), write)
    await launch(service, ids)
    return reply
