"""Runs a saved suite or an inline definition: at once, or as a queued batch."""

import asyncio
import dataclasses
from dataclasses import dataclass

from sqlalchemy import Connection

from evalgate.definitions.agent import agent_from_wire
from evalgate.definitions.fields import inside
from evalgate.definitions.flow import flow_from_wire
from evalgate.definitions.replay import is_replay
from evalgate.definitions.selection import CaseFilter
from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.definitions.wire import queued_form, saved_suite, stored_case, suite_from_wire
from evalgate.runner.plan import Plan, min_passes_for
from evalgate.runner.suite import Graded, run_plan
from evalgate.schema.codec import attempt_record
from evalgate.schema.errors import Aborted, DefinitionError, suggestion
from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.schema.refusals import Forbidden, Invalid
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs import batches
from evalgate.service.suite_runs import synchronous as sync_runs
from evalgate.service.suite_runs.lifecycle import (
    begin,
    closing_columns,
    earlier_try,
    new_suite_run,
    require_hash,
)
from evalgate.service.suite_runs.planning import (
    case_records,
    override_was_used,
    plan_notes,
    plan_request,
)
from evalgate.service.suite_runs.replies import full_record, scored, with_cases
from evalgate.service.suites.saved import find_suite
from evalgate.service.suites.snapshots import Snapshot, saved_targets, suite_snapshot
from evalgate.store.cases import case_outlines
from evalgate.store.targets import version_by_hash

MAX_SYNC_CASES = 50


@dataclass(frozen=True)
class _Prepared:
    plan: Plan
    suite_run: JsonObject
    cases: list[JsonObject]
    notes: JsonObject
    definition: JsonObject
    targets: list[JsonObject]


async def run_suite(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    return await run_eval(service, caller, request | {"suiteId": request["id"]})


async def run_eval(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    if (request.get("suiteId") is None) == (request.get("definition") is None):
        raise DefinitionError("give either suiteId or definition, and not both", path="suiteId")
    if request.get("checkout") and request.get("suiteId") is None:
        raise DefinitionError("a checkout is run as a saved suite: give suiteId", path="checkout")
    if not _is_stored(request):
        return await _run_virtual(service, caller, request)
    while True:
        suite_run = await asyncio.to_thread(_earlier, service, caller, request)
        if suite_run is None:
            prepared = await asyncio.to_thread(_prepare, service, caller, request)
            suite_run = prepared.suite_run
            if not await asyncio.to_thread(_begin, service, caller, request, prepared):
                continue
            if suite_run["mode"] == "sync":
                return await sync_runs.run(service, suite_run, prepared.plan, request)
        if suite_run["mode"] == "batch":
            return await batches.queue(service, suite_run)
        if reply := await sync_runs.join(service, suite_run, request):
            return reply


def _is_stored(request: JsonObject) -> bool:
    return request.get("definition") is None and not request.get("virtual")


def _earlier(service: Service, caller: Caller, request: JsonObject) -> JsonObject | None:
    with service.store.read() as connection:
        return earlier_try(connection, caller, request, external=False)


def _begin(service: Service, caller: Caller, request: JsonObject, prepared: _Prepared) -> bool:
    """False if another try of this request got there first."""
    suite_run = prepared.suite_run
    with service.store.write(quota.subject(caller.account)) as connection:
        if earlier_try(connection, caller, request, external=False):
            return False
        begin(connection, caller, suite_run, prepared.cases, prepared.notes)
        if suite_run["mode"] == "batch":
            cases = [queued_form(entry) for entry in prepared.plan.entries]
            definition = prepared.definition | {"cases": cases}
            batches.save(connection, suite_run["id"], request, definition, prepared.targets)
    return True


def _prepare(service: Service, caller: Caller, request: JsonObject) -> _Prepared:
    # One transaction, so that the cases and the targets are those of one moment.
    with service.store.read() as connection:
        targets = _targets(connection, caller, request)
        suite_id, checkout, saved = request.get("suiteId"), request.get("checkout"), None
        if suite_id and checkout:
            suite, saved = _from_checkout(connection, caller.account, suite_id, checkout)
        elif suite_id:
            saved = suite_snapshot(connection, caller.account, suite_id)
    if saved is None:
        suite = _inline_suite(request["definition"])
        definition: JsonObject = {
            "name": suite.name,
            "target": {suite.target.type: suite.target.name},
        }
    else:
        definition = saved.definition
        require_hash(request, definition["name"], saved.content_hash)
        if saved.external:
            raise _runs_elsewhere()
        if not definition["cases"]:
            raise _nothing_selected("the suite has no enabled case")
        if not checkout:
            suite = saved_suite(definition, saved.authored)
    entries = _select(suite, request.get("selection") or {})
    mode = _mode(request, suite, entries)
    plan = plan_request(service, request, suite, entries, targets, saved.authored if saved else ())
    suite_run = new_suite_run(
        caller,
        request,
        mask_json(definition | {"cases": []}),
        mode=mode,
        min_score=suite.min_score,
        repeats=plan.repeats,
        min_passes=min_passes_for(suite.min_passes, suite.repeats, plan.repeats),
        total_cases=len(entries),
        suite_id=suite_id,
        target_id=saved.target_id if saved else None,
        content_hash=saved.content_hash if saved else suite.content_hash,
    )
    cases = case_records(entries, saved.case_ids if saved else {})
    notes = plan_notes(plan, saved.drift if saved else [])
    return _Prepared(plan, suite_run, cases, notes, definition, targets)


def _from_checkout(
    connection: Connection, account: str, suite_id: str, checkout: JsonObject
) -> tuple[Suite, Snapshot]:
    """The sender's cases and settings, in place of whatever the saved suite holds by now."""
    saved = find_suite(connection, account, suite_id)
    with inside("checkout"):
        suite = _inline_suite(mask_json(checkout["definition"]))
        names, added = {entry.case.name for entry in suite.entries}, []
        for wire in mask_json(checkout.get("addedCases") or []):
            if not isinstance(name := wire.get("name"), str) or name in names:
                raise DefinitionError("each case needs a name of its own", path="addedCases")
            names.add(name)
            added.append(dataclasses.replace(stored_case(wire), added=True))
    definition, digest = suite.stored_form()
    ids = {name: case.id for name, case in case_outlines(connection, saved.id).items()}
    drift, authored = checkout.get("drift") or [], {entry.case.name for entry in added}
    snapshot = Snapshot(digest, False, saved.target_id, definition, ids, drift, authored)
    return dataclasses.replace(suite, entries=(*suite.entries, *added)), snapshot


def _targets(connection: Connection, caller: Caller, request: JsonObject) -> list[JsonObject]:
    """The saved flows and agents, with those of the request in their place. Nothing is written."""
    pins = request.get("targetVersions") or {}
    listed = {(t["type"], t["name"]): t for t in saved_targets(connection, caller.account, pins)}
    for index, given in enumerate(request.get("targets") or ()):
        kind = given["type"]
        with inside(f"targets[{index}].definition"):
            read = flow_from_wire if kind == "flow" else agent_from_wire
            definition, digest = read(given["definition"]).stored_form()
        name = definition["name"]
        saved = listed.get((kind, name), {"type": kind, "id": None, "name": name})
        known = saved["id"] and version_by_hash(connection, saved["id"], digest)
        # A new definition can spend the server's keys and call its tools, as an ensured one can.
        if not known and not caller.has_any(["FLOWS:WRITE"]):
            raise Forbidden(
                f"this key lacks the scope FLOWS:WRITE, which the server needs to run a version of "
                f"the {kind} {quote(name)} that was never ensured. Use a key that has it, or give "
                "the pipeline the provider keys and tools to run it there.",
                "MISSING_SCOPE",
            )
        # An agent's hash leaves out part of its definition, so a known one is run as it was saved.
        if known and not caller.has_any(["FLOWS:WRITE"]):
            definition = known.definition
        listed[kind, name] = saved | {"contentHash": digest, "definition": definition}
    return list(listed.values())


def _inline_suite(definition: JsonObject) -> Suite:
    target = definition.get("target")
    if isinstance(target, dict) and "external" in target:
        if target["external"]:
            raise _runs_elsewhere()
        definition = definition | {"target": {k: v for k, v in target.items() if k != "external"}}
    try:
        return suite_from_wire(definition)
    except DefinitionError as error:
        raise error.within("definition", "definition") from None


def _select(suite: Suite, selection: JsonObject) -> list[SuiteCase]:
    enabled = {entry.case.name for entry in suite.entries}
    for name in selection.get("names") or ():
        if name not in enabled:
            raise Invalid(
                f"no enabled case is named {quote(name)}, so it would not be checked. "
                f"{suggestion(name, enabled)}",
                "NOTHING_SELECTED",
            )
    wanted = CaseFilter(*map(selection.get, ("keyword", "tags", "excludeTags", "names")))
    if entries := list(wanted.apply(suite.entries)):
        return entries
    raise _nothing_selected(f"no enabled case matches {quote(selection)}")


def _mode(request: JsonObject, suite: Suite, entries: list[SuiteCase]) -> str:
    is_large = _is_stored(request) and len(entries) > MAX_SYNC_CASES
    if (request.get("mode") or ("batch" if is_large else "sync")) == "sync":
        return "sync"
    if not _is_stored(request):
        raise DefinitionError(
            "a batch is always stored, so it takes a saved suite and cannot be virtual", path="mode"
        )
    for entry in entries:
        if is_replay(entry.case):
            raise Invalid(
                f"the case {quote(entry.case.name)} is a replay, which a batch cannot run. "
                'Send "mode": "sync", or move the replays to a suite of their own.',
                "REPLAY_MODE_CASES_UNSUPPORTED_ON_BATCH",
            )
    return "batch"


def _nothing_selected(cause: str) -> Invalid:
    return Invalid(f"{cause}, so nothing would be checked", "NOTHING_SELECTED")


def _runs_elsewhere() -> Invalid:
    return Invalid(
        "the suite's target is external, so it runs only where its code is. Run it there with "
        "`evalgate run`, or send its results to POST /v1/eval/runs. For the server to run a "
        'saved target, give it by name: target={"flow": NAME}.',
        "EXTERNAL_TARGET",
    )


async def _run_virtual(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    prepared = await asyncio.to_thread(_prepare, service, caller, request)
    slot = prepared.suite_run["id"]
    if caller.daily_limit is not None and request.get("idempotencyKey"):
        slot = await asyncio.to_thread(content_hash, [caller.key_id, request])
    results: list[JsonObject] = []

    async def on_graded(graded: Graded) -> None:
        results.append({"case": mask(graded.run.case_name), **attempt_record(graded.attempt)})

    try:
        async with quota.counted(service.store, caller, slot):
            await run_plan(prepared.plan, on_graded)
    except Aborted as error:
        raise Invalid(mask(str(error))) from None
    used = override_was_used(prepared.plan)
    suite_run = prepared.suite_run | {"id": None, "model_override_used": used}
    suite_run |= closing_columns(with_cases(suite_run, prepared.cases, results))
    # Nothing was stored, so there is no execution to name.
    unnamed = (result | {"id": None} for result in results)
    record = full_record(suite_run, prepared.cases, unnamed, prepared.notes)
    return scored(record, detail=bool(request.get("detail")))
