"""Forks a finished run: repeats it as a shadow run, with one change to one AI step."""

import asyncio
from typing import Any

from sqlalchemy import Connection

from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid
from evalgate.schema.run import Step
from evalgate.schema.text import quote
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.runs.journal import (
    calls_by_step,
    ended_ms,
    has_masked_input,
    is_masked,
    steps_in,
    stored_expectation,
)
from evalgate.service.runs.listing import RunId, find_flow_run, get_flow_run
from evalgate.service.runs.starting import Start, create_runs, launch, require_flow
from evalgate.service.runs.triggering import Name, refuse_misspelt_input, runnable
from evalgate.service.suite_runs.replies import find_run
from evalgate.service.suites.saved import invalid
from evalgate.service.vendors.duraton import RunReply
from evalgate.store import cases
from evalgate.store.journal import Entry, append_journal, read_journal
from evalgate.store.lifecycle import StoredRun
from evalgate.store.runs import UNFINISHED

_AI_STEP = "prompt"


class Fork(RunId):
    step: Name
    model: Name | None = None
    prompt: str | None = None
    params: dict[str, Any] | None = None


async def fork_run(service: Service, caller: Caller, request: Fork) -> RunReply:
    run_id = await asyncio.to_thread(_create, service, caller, request)
    await launch(service, [run_id])
    return await asyncio.to_thread(get_flow_run, service, caller, RunId(id=run_id))


def _create(service: Service, caller: Caller, request: Fork) -> str:
    with service.store.write(quota.subject(caller.account)) as connection:
        base = find_flow_run(connection, caller.account, request.id)
        journal = read_journal(connection, base.id)
        _require_forkable(base)
        if base.suite_run_id:
            _require_unmocked_flow(connection, base, base.suite_run_id, journal)
        reused = _reused(journal, _changed_step(base, steps_in(journal), request.step))
        fork = {"step": request.step, **_change(service, request)}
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
            service.models.check(change["model"])
        except ConfigError as error:
            raise invalid("model", str(error)) from None
    return change


def _require_forkable(base: StoredRun) -> None:
    if base.status in UNFINISHED:
        raise Conflict(
            f"the run {base.id} is still {base.status}. Fork it once it has finished.",
            "RUN_UNFINISHED",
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
    elif case and case.definition.get("input", {}).keys() & {"toolMocks", "checkpoint"}:
        cause = (
            f"the case {quote(name)}, whose tools are mocked, and a fork would call the real ones"
        )
    elif case is None and used_tools:
        # A run does not record whether its tools were mocked; only its case does.
        cause = (
            f"the case {quote(name)}, which its suite no longer has. Its tools may have been "
            "mocked, and a fork would call the real ones"
        )
    else:
        return
    raise Invalid(f"the run {base.id} is of {cause}. Use `evalgate run --model`.")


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
