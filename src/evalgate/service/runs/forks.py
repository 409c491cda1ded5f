"""Creates a fork of a finished run, and says which runs and steps can be forked."""

import asyncio
from typing import Any

from pydantic import StrictBool
from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.schema.errors import ConfigError, DefinitionError, suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid, Refusal
from evalgate.schema.run import Step
from evalgate.schema.secrets import mask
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
    stored_fork,
)
from evalgate.service.runs.listing import RunId, find_flow_run, get_flow_run
from evalgate.service.runs.starting import Start, create_runs, launch, require_flow
from evalgate.service.runs.triggering import Name, refuse_misspelt_input, runnable
from evalgate.service.suite_runs.replies import find_run
from evalgate.service.suites.drift import is_mocked
from evalgate.service.suites.saved import invalid
from evalgate.service.vendors.duraton import RunReply
from evalgate.store import cases, suites
from evalgate.store.lifecycle import StoredRun
from evalgate.store.runs import TRACE, UNFINISHED, Entry, append_journal, read_journal
from evalgate.targets.base import Target
from evalgate.targets.journal import Fork as Change

_AI_STEP = "prompt"
_NO_MOCKS = "A fork has no mocks, so on a new call it would fail, or would call the real ones"


class ForkOptions(TypedDict):
    # The ids of the AI steps that a fork can change, and why, if there are none.
    steps: list[str]
    refusal: str | None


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


def get_fork_options(service: Service, caller: Caller, request: RunId) -> ForkOptions:
    """List the steps at which a run can be forked, or say why a fork would be refused."""
    with service.store.read() as connection:
        base = find_flow_run(connection, caller.account, request.id)
        journal = read_journal(connection, base.id)
        try:
            _require_forkable(connection, base, journal)
            steps = _forkable_steps(base, journal)
            _flow_of(service, connection, base)
        except (Refusal, DefinitionError) as refusal:
            return {"steps": [], "refusal": mask(str(refusal))}
    return {"steps": [step.id or step.name for step in steps], "refusal": None}


def _forkable_steps(base: StoredRun, journal: list[Entry]) -> list[Step]:
    """List the AI steps that started before any step with a masked result had ended."""
    calls, steps = calls_by_step(journal), steps_in(journal)
    masked = [step for step in steps if is_masked(step, calls[step.id])]
    asking = [step for step in steps if step.type == _AI_STEP]
    if not asking:
        raise Invalid(f"the run {base.id} has no AI step, which is what a fork changes.")
    if found := [s for s in asking if not any(_is_reused(each, s) for each in masked)]:
        return found
    raise _masked(f"what the step {quote(masked[0].id)} gave")


def _flow_of(service: Service, connection: Connection, base: StoredRun) -> Target:
    flow = require_flow(service, connection, base.account, base.target_name, base.app)
    # A suite's variables were checked with its graders, which may read some of them.
    if not base.suite_run_id:
        refuse_misspelt_input(flow, base.detail.input.variables, f"the input of the run {base.id}")
    return flow


def _with_earlier(
    change: JsonObject, earlier: JsonObject, changed: Step, steps: list[Step]
) -> JsonObject:
    """Keep the changes of a base that is itself a fork: merged at this step, or under `kept`."""
    fork, kept, inherited = stored_fork(change), [], stored_fork(earlier)
    for each in (*inherited.kept, inherited):
        if _ai_step(steps, each.step) is changed:
            fork = fork.over(each)
        else:
            kept.append(each)

    def wire(each: Change) -> JsonObject:
        return {k: v for k, v in vars(each).items() if v is not None and k != "kept"}

    return wire(fork) | ({"kept": [*map(wire, kept)]} if kept else {})


def _create_fork(service: Service, caller: Caller, request: Fork) -> str:
    with service.store.write(quota.subject(caller.account)) as connection:
        base = find_flow_run(connection, caller.account, request.id)
        journal = read_journal(connection, base.id)
        _require_forkable(connection, base, journal)
        changed = _changed_step(base, steps_in(journal), request.step)
        reused = _reused(journal, changed)
        fork = {"step": request.step, **_change(service, request)}
        if earlier := base.origin.get("fork"):
            fork = _with_earlier(fork, earlier, changed, steps_in(journal))
        if request.real_tools:
            fork["realTools"] = True
        flow = _flow_of(service, connection, base)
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


def _require_forkable(connection: Connection, base: StoredRun, journal: list[Entry]) -> None:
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
    if base.suite_run_id:
        _require_unmocked_flow(connection, base, base.suite_run_id, journal)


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
    if case.ensured_hash is not None:
        # One case of the repo's with no mocks settles it, and the rest need not be read.
        return False
    suite = suites.suite_by_id(connection, account, suite_id)
    return suite is not None and is_mocked(connection, suite)


def _ai_step(steps: list[Step], wanted: str) -> Step | None:
    return next((s for s in steps if s.type == _AI_STEP and wanted in (s.id, s.name)), None)


def _changed_step(base: StoredRun, steps: list[Step], wanted: str) -> Step:
    if changed := _ai_step(steps, wanted):
        return changed
    names = [step.id or step.name for step in steps if step.type == _AI_STEP]
    remedy = suggestion(wanted, names) if names else "It has no AI step."
    if any(wanted in (step.id, step.name) for step in steps):
        raise invalid("step", f"the step {quote(wanted)} of {base.id} is not an AI step. {remedy}")
    raise invalid("step", f"the run {base.id} has no step {quote(wanted)}. {remedy}")


def _reused(journal: list[Entry], changed: Step) -> list[Entry]:
    """Copy the steps that had finished when the changed one started, with their calls."""
    calls, earlier = calls_by_step(journal), set()
    for step in steps_in(journal):
        if _is_reused(step, changed):
            if is_masked(step, calls[step.id]):
                raise _masked(f"what the step {quote(step.id)} gave")
            earlier.add(step.id)
    # The base paid for them, so they bring no usage.
    return [entry._replace(usage=[], reused=True) for entry in journal if entry.step_id in earlier]


def _is_reused(step: Step, changed: Step) -> bool:
    has_ended = step.duration_ms is not None and ended_ms(step) <= changed.started_ms
    was_cut_short = step.error is not None and "failure" not in (step.memo or {})
    return has_ended and not was_cut_short and step is not changed and bool(step.id)


def _masked(subject: str) -> Invalid:
    return Invalid(
        f"{subject} holds a masked secret, which cannot be replayed as if it were the original.",
        "MASKED_VALUE",
    )
