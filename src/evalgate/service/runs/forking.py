"""Runs a finished run again as a shadow, with one change to one AI step."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row

from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid
from evalgate.schema.text import quote
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.runs.journal import ended_ms, has_masked_input, is_masked, stored_expectation
from evalgate.service.runs.listing import find_flow_run, get_flow_run
from evalgate.service.runs.starting import Start, create_runs, launch, require_flow
from evalgate.service.runs.triggering import refuse_misspelt_input, runnable
from evalgate.service.suite_runs.replies import find_run
from evalgate.service.suites.saved import invalid
from evalgate.store import cases, lifecycle
from evalgate.store import run_search as run_reads
from evalgate.store.runs import UNFINISHED

_AI_STEP = "prompt"


async def fork_run(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    run_id = await asyncio.to_thread(_create, service, caller, request)
    await launch(service, [run_id])
    return await asyncio.to_thread(get_flow_run, service, caller, {"id": run_id})


def _create(service: Service, caller: Caller, request: JsonObject) -> str:
    with service.store.write(quota.subject(caller.account)) as connection:
        base = find_flow_run(connection, caller.account, request["id"])
        journal = run_reads.steps_of(connection, base.id)
        _require_forkable(base)
        if base.suite_run_id:
            _require_unmocked_flow(connection, base, journal)
        reused = _reused(journal, _changed_step(base, journal, request["step"]))
        fork = {"step": request["step"], **_change(service, request)}
        flow = require_flow(service, connection, caller.account, base.target_name, base.app)
        start = Start(
            base.detail["input"].get("variables", {}),
            stored_expectation(base),
            trigger_kind=base.trigger_kind,
            shadow=True,
            depth=base.depth,
            replay_of=base.id,
            messages=base.detail["input"].get("messages", ()),
            origin=base.origin | {"fork": fork},
        )
        # A suite's variables were checked with its graders, which may read some of them.
        if not base.suite_run_id:
            refuse_misspelt_input(flow, start.input, f"the input of the run {base.id}")
        (run_id,) = create_runs(connection, caller.account, flow, [start])
        lifecycle.append_journal(connection, [row | {"run_id": run_id} for row in reused])
        quota.reserve(connection, caller, run_id)
    return run_id


def _change(service: Service, request: JsonObject) -> JsonObject:
    change = {
        field: runnable(request[field], field)
        for field in ("model", "prompt", "params")
        if request.get(field) not in (None, {})
    }
    if not change:
        raise invalid("model", "a fork needs a change: give a model, a prompt or params")
    if "model" in change:
        try:
            service.models.check(change["model"])
        except ConfigError as error:
            raise invalid("model", str(error)) from None
    return change


def _require_forkable(base: Row[Any]) -> None:
    if base.status in UNFINISHED:
        raise Conflict(
            f"the run {base.id} is still {base.status}. Fork it once it has finished.",
            "RUN_UNFINISHED",
        )
    if has_masked_input(base):
        raise _masked(f"the input of the run {base.id}")


def _require_unmocked_flow(
    connection: Connection, base: Row[Any], journal: Sequence[Row[Any]]
) -> None:
    suite_run, name = find_run(connection, base.account, base.suite_run_id), base.summary["case"]
    case = cases.case_named(connection, suite_run["suite_id"], name)
    used_tools = any(row.is_tool_call for row in journal) or base.summary.get("nextStepToolCalls")
    if suite_run["target_type"] == "agent":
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


def _changed_step(base: Row[Any], journal: Sequence[Row[Any]], wanted: str) -> JsonObject:
    steps: list[JsonObject] = [row.detail for row in journal if not row.is_tool_call]
    named = [step for step in steps if wanted in (step["id"], step["name"])]
    ai_steps = [step for step in steps if step["type"] == _AI_STEP]
    if changed := next((step for step in named if step["type"] == _AI_STEP), None):
        return changed
    names = [step["id"] or step["name"] for step in ai_steps]
    remedy = suggestion(wanted, names) if names else "It has no AI step."
    if named:
        raise invalid("step", f"the step {quote(wanted)} of {base.id} is not an AI step. {remedy}")
    raise invalid("step", f"the run {base.id} has no step {quote(wanted)}. {remedy}")


def _reused(journal: Sequence[Row[Any]], changed: JsonObject) -> list[JsonObject]:
    """The steps that had finished when the changed one started, with their calls."""
    calls = defaultdict(list)
    for row in journal:
        if row.is_tool_call:
            calls[row.detail.get("step")].append(row.detail)
    earlier = set()
    for step in (row.detail for row in journal if not row.is_tool_call):
        has_ended = step["durationMs"] is not None and ended_ms(step) <= changed["startedMs"]
        was_cut_short = step["error"] is not None and "failure" not in (step.get("memo") or {})
        if has_ended and not was_cut_short and step is not changed and step["id"]:
            if is_masked(step, calls[step["id"]]):
                raise _masked(f"what the step {quote(step['id'])} gave")
            earlier.add(step["id"])
    # The base paid for them, so they bring no usage.
    return [
        row._asdict() | {"detail": row.detail | {"usage": [], "reused": True}}
        for row in journal
        if row.detail.get("step" if row.is_tool_call else "id") in earlier
    ]


def _masked(subject: str) -> Invalid:
    return Invalid(
        f"{subject} holds a masked secret, which cannot be replayed as if it were the original.",
        "MASKED_VALUE",
    )
