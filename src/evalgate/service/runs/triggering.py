"""Starts runs on request: of a flow, of an event's subscribers, or as a fork. Cancels them."""

import asyncio
from collections.abc import Callable, Container
from typing import Annotated, Any, TypeVar

from pydantic import StrictBool, StringConstraints
from sqlalchemy import Connection

from evalgate.schema.errors import ConfigError, DefinitionError, suggestion
from evalgate.schema.events import RUN_FINISHED
from evalgate.schema.jsonvalue import Json, JsonObject, canonical, strict_json, utf8_size
from evalgate.schema.limits import MAX_CASE_BYTES, MIB
from evalgate.schema.refusals import Conflict, Invalid
from evalgate.schema.run import Step
from evalgate.schema.secrets import MARKER, mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.request import Request
from evalgate.service.runs.events import announce, fan_out
from evalgate.service.runs.journal import (
    calls_by_step,
    ended_ms,
    has_masked_input,
    is_masked,
    steps_in,
    stored_expectation,
)
from evalgate.service.runs.listing import RunId, find_flow_run, get_flow_run
from evalgate.service.runs.starting import Start, app_of, create_runs, launch, require_flow
from evalgate.service.suite_runs.replies import find_run
from evalgate.service.suites.drift import is_mocked
from evalgate.service.suites.saved import invalid
from evalgate.service.vendors.duraton import EventSent, RunReply, StartedRun, WorkflowTriggered
from evalgate.store import cases, events, lifecycle, suites
from evalgate.store.columns import name_key, new_id
from evalgate.store.lifecycle import Origin, StoredRun
from evalgate.store.rows import write_in_thread
from evalgate.store.runs import CANCELLED, TRACE, UNFINISHED, Entry, append_journal, read_journal
from evalgate.targets.base import Target

_AI_STEP = "prompt"
_NO_MOCKS = "A fork has no mocks, so on a new call it would fail, or would call the real ones"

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


class Fork(RunId):
    step: Name
    model: Name | None = None
    prompt: str | None = None
    params: dict[str, Any] | None = None
    real_tools: StrictBool | None = None


async def fork_run(service: Service, caller: Caller, request: Fork) -> RunReply:
    """Repeat a finished run as a shadow run, with one change to one AI step.

    A tool call that the base made gets the base's result. Any other fails the fork, or with
    `realTools` really runs. Events and webhooks are held back; models and other code really run.
    """
    run_id = await asyncio.to_thread(_create_fork, service, caller, request)
    await launch(service, [run_id])
    return await asyncio.to_thread(get_flow_run, service, caller, RunId(id=run_id))


def _create_fork(service: Service, caller: Caller, request: Fork) -> str:
    with service.store.write(quota.subject(caller.account)) as connection:
        base = find_flow_run(connection, caller.account, request.id)
        journal = read_journal(connection, base.id)
        _require_forkable(base)
        if base.suite_run_id:
            _require_unmocked_flow(connection, base, base.suite_run_id, journal)
        reused = _reused(journal, _changed_step(base, steps_in(journal), request.step))
        fork = {"step": request.step, **_change(service, request)}
        if request.real_tools:
            fork["realTools"] = True
        flow = require_flow(service, connection, caller.account, base.target_name, base.app)
        start = Start(
            base.detail.input.variables,
            stored_expectation(base),
            trigger_kind=base.trigger_kind,
            shadow=True,
            depth=base.depth,
            replay_of=base.id,
            messages=base.detail.input.messages,
            origin=base.origin | {"fork": fork},
        )
        # A suite's variables were checked with its graders, which may read some of them.
        if not base.suite_run_id:
            refuse_misspelt_input(flow, start.input, f"the input of the run {base.id}")
        (run_id,) = create_runs(connection, caller.account, flow, [start])
        append_journal(connection, run_id, reused)
        quota.reserve(connection, caller, run_id)
    return run_id


def _change(service: Service, request: Fork) -> JsonObject:
    given = {"model": request.model, "prompt": request.prompt, "params": request.params}
    change = {key: runnable(value, key) for key, value in given.items() if value not in (None, {})}
    if not change:
        raise invalid("model", "a fork needs a change: give a model, a prompt or params")
    if "model" in change:
        try:
            service.session.models.check(change["model"])
        except ConfigError as error:
            raise invalid("model", str(error)) from None
    return change


def _require_forkable(base: StoredRun) -> None:
    if base.status in UNFINISHED:
        raise Conflict(
            f"the run {base.id} is still {base.status}. Fork it once it has finished.",
            "RUN_UNFINISHED",
        )
    if base.trigger_kind == TRACE:
        raise Invalid(
            f"the run {base.id} is a trace of a service that runs elsewhere, so it cannot be "
            "forked. Make it a case with `evalgate suites capture`."
        )
    if base.detail.turns:
        raise Invalid(
            f"the run {base.id} is a conversation, whose later turns depend on each reply, so it "
            "cannot be forked at a step. Use `evalgate run --model`."
        )
    if has_masked_input(base):
        raise _masked(f"the input of the run {base.id}")


def _require_unmocked_flow(
    connection: Connection, base: StoredRun, suite_run_id: str, journal: list[Entry]
) -> None:
    suite_run, name = find_run(connection, base.account, suite_run_id), base.result.case
    case = cases.case_named(connection, suite_run.suite_id, name)
    used_tools = calls_by_step(journal) or base.detail.next_step_tool_calls
    if suite_run.target_type == "agent":
        cause = f"the agent {quote(base.target_name)}, and only a flow's run can be forked"
    elif case and _is_a_replay(connection, base.account, suite_run.suite_id, case):
        cause = f"the case {quote(name)}, whose tools are mocked. {_NO_MOCKS}"
    elif case is None and used_tools:
        # A run does not record whether its tools were mocked; only its case does.
        cause = (
            f"the case {quote(name)}, which its suite no longer has. Its tools may have been "
            f"mocked. {_NO_MOCKS}"
        )
    else:
        return
    raise Invalid(f"the run {base.id} is of {cause}. Use `evalgate run --model`.")


def _is_a_replay(connection: Connection, account: str, suite_id: str, case: cases.CaseRow) -> bool:
    if case.definition.get("input", {}).keys() & {"toolMocks", "checkpoint"}:
        return True
    suite = suites.suite_by_id(connection, account, suite_id)
    return suite is not None and is_mocked(connection, suite)


def _changed_step(base: StoredRun, steps: list[Step], wanted: str) -> Step:
    named = [step for step in steps if wanted in (step.id, step.name)]
    if changed := next((step for step in named if step.type == _AI_STEP), None):
        return changed
    names = [step.id or step.name for step in steps if step.type == _AI_STEP]
    remedy = suggestion(wanted, names) if names else "It has no AI step."
    if named:
        raise invalid("step", f"the step {quote(wanted)} of {base.id} is not an AI step. {remedy}")
    raise invalid("step", f"the run {base.id} has no step {quote(wanted)}. {remedy}")


def _reused(journal: list[Entry], changed: Step) -> list[Entry]:
    """Copy the steps that had finished when the changed one started, with their calls."""
    calls, earlier = calls_by_step(journal), set()
    for step in steps_in(journal):
        has_ended = step.duration_ms is not None and ended_ms(step) <= changed.started_ms
        was_cut_short = step.error is not None and "failure" not in (step.memo or {})
        if has_ended and not was_cut_short and step is not changed and step.id:
            if is_masked(step, calls[step.id]):
                raise _masked(f"what the step {quote(step.id)} gave")
            earlier.add(step.id)
    # The base paid for them, so they bring no usage.
    return [entry._replace(usage=[], reused=True) for entry in journal if entry.step_id in earlier]


def _masked(subject: str) -> Invalid:
    return Invalid(
        f"{subject} holds a masked secret, which cannot be replayed as if it were the original.",
        "MASKED_VALUE",
    )
