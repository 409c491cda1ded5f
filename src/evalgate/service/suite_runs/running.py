"""Runs a saved suite or an inline definition: while the request waits, or as a queued batch."""

import asyncio
import dataclasses
import time
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection

from evalgate.definitions.agent import agent_from_wire
from evalgate.definitions.fields import inside
from evalgate.definitions.flow import flow_from_wire
from evalgate.definitions.measures import ranges_of, thresholds_for
from evalgate.definitions.replay import is_replay
from evalgate.definitions.selection import CaseFilter
from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.definitions.wire import (
    added_to,
    queued_form,
    saved_suite,
    stored_case,
    suite_from_wire,
)
from evalgate.runner.plan import Plan, min_passes_for
from evalgate.runner.suite import SuiteRunner
from evalgate.runner.variants import without_effect
from evalgate.schema.errors import Aborted, DefinitionError, Unavailable, suggestion
from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.schema.refusals import Forbidden, Invalid
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.leases import heartbeat
from evalgate.service.suite_runs import batches
from evalgate.service.suite_runs.lifecycle import (
    already_begun,
    begin,
    check_hash,
    close,
    finish,
    make_suite_run,
)
from evalgate.service.suite_runs.measures import make_criteria
from evalgate.service.suite_runs.planning import (
    Overrides,
    case_records,
    check_saved_measures,
    plan_request,
    run_into_store,
)
from evalgate.service.suite_runs.replies import find_run
from evalgate.service.suite_runs.requests import CaseSelection, Checkout, RunEval, RunSuite
from evalgate.service.suites.saved import find_suite
from evalgate.service.suites.snapshots import Snapshot, saved_targets, suite_snapshot
from evalgate.service.vendors.runtype import ScoredSuiteRun, stored_reply, virtual_reply
from evalgate.store import suite_runs
from evalgate.store.cases import case_outlines
from evalgate.store.database import Store
from evalgate.store.suite_runs import Criteria, Mode, Notes, SelectedCase, SuiteRun
from evalgate.store.targets import version_by_hash
from evalgate.store.values import new_id

_POLL_SECONDS = 0.2
# A retry has someone waiting, so it gives up on a silent run sooner than the sweep does.
_SILENCE_FOR_A_RETRY = 10
_SILENCE_FOR_THE_SWEEP = 60
_CUT_SHORT = "the server failed or was stopped before the run finished. Run it again."


async def run(service: Service, suite_run: SuiteRun, plan: Plan) -> None:
    """Run the plan into the store, and close the suite run however that ends."""
    store, account, run_id = service.store, suite_run.account, suite_run.id
    with heartbeat(store, run_id):
        try:
            await run_into_store(service, account, run_id, plan)
            await asyncio.to_thread(finish, store, account, run_id)
        except Aborted as error:
            await asyncio.to_thread(finish, store, account, run_id, error)
            raise Invalid(mask(str(error))) from None
        except BaseException:
            # If the store is what failed, the sweep closes the suite run later.
            with suppress(Unavailable):
                closing = asyncio.to_thread(finish, store, account, run_id, Unavailable(_CUT_SHORT))
                await asyncio.shield(closing)
            raise


async def join(store: Store, suite_run: SuiteRun) -> bool:
    """Whether the suite run that an earlier try began has finished. If not, look for it again.

    One that was cut short, or whose process died, is dropped so that this try takes its place.
    """
    if _is_lost(suite_run):
        await asyncio.to_thread(_drop_if_lost, store, suite_run)
        return False
    if suite_run.is_open:
        await asyncio.sleep(_POLL_SECONDS)
    return not suite_run.is_open


def close_orphans(store: Store) -> None:
    """Close the synchronous suite runs whose process has died."""
    with store.read() as connection:
        orphans = suite_runs.silent_sync_runs(connection, _SILENCE_FOR_THE_SWEEP)
    for orphan in orphans:
        with store.write(orphan.id) as connection:
            if suite_runs.suite_run_by_id(connection, orphan.account, orphan.id) == orphan:
                close(connection, orphan, Unavailable(_CUT_SHORT))


def _is_lost(suite_run: SuiteRun) -> bool:
    if not suite_run.is_open:
        return suite_run.problem_code is not None
    return time.time() - suite_run.alive_at > _SILENCE_FOR_A_RETRY


def _drop_if_lost(store: Store, seen: SuiteRun) -> None:
    with store.write(seen.id) as connection:
        suite_run = suite_runs.suite_run_by_id(connection, seen.account, seen.id)
        if suite_run and _is_lost(suite_run):
            quota.release(connection, suite_run.id)
            suite_runs.delete_suite_run(connection, suite_run.id)


MAX_SYNC_CASES = 50


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    asked: Overrides
    suite_run: SuiteRun
    cases: list[SelectedCase]
    criteria: Criteria
    notes: Notes
    definition: JsonObject
    targets: list[JsonObject]


async def run_suite(
    service: Service, caller: Caller, request: RunSuite
) -> ScoredSuiteRun | batches.QueuedSuiteRun:
    """Run a saved suite."""
    return await run_eval(
        service, caller, RunEval.model_construct(suite_id=request.id, **vars(request))
    )


async def run_eval(
    service: Service, caller: Caller, request: RunEval
) -> ScoredSuiteRun | batches.QueuedSuiteRun:
    """Run a saved suite or an inline definition."""
    check_source(request)
    if not is_stored(request):
        return await _run_virtual(service, caller, request)

    def look_for_earlier() -> SuiteRun | None:
        with service.store.read() as connection:
            return _earlier(connection, caller, request)

    def reply(run_id: str) -> ScoredSuiteRun:
        with service.store.read() as connection:
            finished = find_run(connection, caller.account, run_id)
            return stored_reply(connection, finished, detail=bool(request.detail))

    while True:
        suite_run = await asyncio.to_thread(look_for_earlier)
        if suite_run is None:
            prepared = await asyncio.to_thread(prepare, service, caller, request)
            suite_run = prepared.suite_run
            if not await asyncio.to_thread(_begin, service, caller, request, prepared):
                continue
            if suite_run.mode == "sync":
                await run(service, suite_run, prepared.plan)
        elif suite_run.mode == "sync" and not await join(service.store, suite_run):
            continue
        if suite_run.mode == "batch":
            return await batches.queue(service, suite_run)
        return await asyncio.to_thread(reply, suite_run.id)


def check_source(request: RunEval) -> None:
    if (request.suite_id is None) == (request.definition is None):
        raise DefinitionError("give either suiteId or definition, and not both", path="suiteId")
    if request.checkout and request.suite_id is None:
        raise DefinitionError("a checkout is run as a saved suite: give suiteId", path="checkout")


def is_stored(request: RunEval) -> bool:
    return request.definition is None and not request.virtual


def _earlier(connection: Connection, caller: Caller, request: RunEval) -> SuiteRun | None:
    key, suite_id = request.idempotency_key, request.suite_id or ""
    return already_begun(connection, caller, key, suite_id, external=False)


def _begin(service: Service, caller: Caller, request: RunEval, prepared: Prepared) -> bool:
    """Store the suite run. False if another try of this request got there first."""
    suite_run = prepared.suite_run
    with service.store.write(quota.subject(caller.account)) as connection:
        if _earlier(connection, caller, request):
            return False
        begin(connection, caller, suite_run, prepared.cases, prepared.criteria, prepared.notes)
        if suite_run.mode == "batch":
            cases = [queued_form(entry) for entry in prepared.plan.entries]
            definition = prepared.definition | {"cases": cases}
            batches.save(connection, suite_run.id, prepared.asked, definition, prepared.targets)
    return True


def prepare(
    service: Service, caller: Caller, request: RunEval, run_id: str | None = None
) -> Prepared:
    """Plan a request. Given the id of a suite run, the plan shares that one's budget."""
    run_id = run_id or new_id("eval")
    suite_id, checkout, saved = request.suite_id, request.checkout, None
    # One transaction, so that the cases and the targets are those of one moment.
    with service.store.read() as connection:
        targets = _targets(connection, caller, request)
        if suite_id and checkout:
            suite, saved = _from_checkout(connection, caller.account, suite_id, checkout)
        elif suite_id:
            saved = suite_snapshot(connection, caller.account, suite_id)
    if saved is None:
        suite = _inline_suite(request.definition or {})
        definition: JsonObject = {
            "name": suite.name,
            "target": {suite.target.type: suite.target.name},
        }
    else:
        definition = saved.definition
        check_hash(request.content_hash, definition["name"], saved.content_hash)
        if saved.external:
            raise runs_elsewhere()
        if not definition["cases"]:
            raise _nothing_selected("the suite has no enabled case")
        if not checkout:
            suite = saved_suite(
                definition,
                saved.authored,
                is_mocked=saved.is_mocked,
                mocked_tools=saved.mocked_tools,
            )
            check_saved_measures(suite)
    entries = _select(suite, request.selection)
    mode = _mode(request, entries)
    asked = Overrides(
        request.model_override,
        request.judge_model,
        request.timeout,
        request.concurrency,
        request.repeats,
        request.variant,
    )
    authored = saved.authored if saved else ()
    plan = plan_request(service, asked, suite, entries, targets, authored, run_id)
    variant = plan.suite.variant
    suite_run = make_suite_run(
        caller,
        request,
        mask_json(definition | {"cases": []}),
        mode=mode,
        total_cases=len(entries),
        suite_id=suite_id or "",
        target_id=saved.target_id if saved else None,
        content_hash=saved.content_hash if saved else suite.content_hash,
        model_override=(variant and variant.model) or request.model_override,
    )
    suite_run.id, suite_run.min_score, suite_run.repeats = run_id, suite.min_score, plan.repeats
    suite_run.min_passes = min_passes_for(suite.min_passes, suite.repeats, plan.repeats)
    cases = case_records(entries, saved.case_ids if saved else {})
    notes: Notes = {"drift": saved.drift if saved else [], "warnings": mask_json(plan.warnings)}
    thresholds = thresholds_for(suite, entries)
    criteria = make_criteria(thresholds, ranges_of(entries), calibration=suite.calibration)
    if fault := without_effect(variant):
        criteria["withoutEffect"] = mask(fault)
    return Prepared(plan, asked, suite_run, cases, criteria, notes, definition, targets)


def _from_checkout(
    connection: Connection, account: str, suite_id: str, checkout: Checkout
) -> tuple[Suite, Snapshot]:
    """The sender's cases and settings, in place of whatever the saved suite holds by now."""
    saved = find_suite(connection, account, suite_id)
    with inside("checkout"):
        suite = _inline_suite(mask_json(checkout.definition))
        names, added = {entry.case.name for entry in suite.entries}, []
        for wire in mask_json(checkout.added_cases or []):
            if not isinstance(name := wire.get("name"), str) or name in names:
                raise DefinitionError("each case needs a name of its own", path="addedCases")
            names.add(name)
            added.append(dataclasses.replace(stored_case(wire), added=True))
    definition, digest = suite.stored_form()
    ids = {name: case.id for name, case in case_outlines(connection, saved.id).items()}
    drift = [each.model_dump() for each in checkout.drift or ()]
    authored = {entry.case.name for entry in added}
    snapshot = Snapshot(digest, False, saved.target_id, definition, ids, drift, authored)
    return dataclasses.replace(suite, entries=(*suite.entries, *added_to(suite, added))), snapshot


def _targets(connection: Connection, caller: Caller, request: RunEval) -> list[JsonObject]:
    """The saved flows and agents, with those of the request in their place. Nothing is written."""
    pins = request.target_versions
    listed: dict[tuple[str, str], JsonObject] = {
        (t["type"], t["name"]): dict(t) for t in saved_targets(connection, caller.account, pins)
    }
    for index, given in enumerate(request.targets or ()):
        kind = given.type
        with inside(f"targets[{index}].definition"):
            read = flow_from_wire if kind == "flow" else agent_from_wire
            definition, digest = read(given.definition).stored_form()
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
            raise runs_elsewhere()
        definition = definition | {"target": {k: v for k, v in target.items() if k != "external"}}
    try:
        return suite_from_wire(definition)
    except DefinitionError as error:
        raise error.within("definition", "definition") from None


def _select(suite: Suite, selection: CaseSelection | None) -> list[SuiteCase]:
    selection = selection or CaseSelection.model_construct()
    enabled = {entry.case.name for entry in suite.entries}
    for name in selection.names or ():
        if name not in enabled:
            raise Invalid(
                f"no enabled case is named {quote(name)}, so it would not be checked. "
                f"{suggestion(name, enabled)}",
                "NOTHING_SELECTED",
            )
    wanted = CaseFilter(selection.keyword, selection.tags, selection.exclude_tags, selection.names)
    if entries := list(wanted.apply(suite.entries)):
        return entries
    asked = selection.model_dump(by_alias=True, exclude_unset=True)
    raise _nothing_selected(f"no enabled case matches {quote(asked)}")


def _mode(request: RunEval, entries: list[SuiteCase]) -> Mode:
    is_large = is_stored(request) and len(entries) > MAX_SYNC_CASES
    if (request.mode or ("batch" if is_large else "sync")) == "sync":
        return "sync"
    if not is_stored(request):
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


def runs_elsewhere() -> Invalid:
    return Invalid(
        "the suite's target is external, so it runs only where its code is. Run it there with "
        "`evalgate run`, or send its results to POST /v1/eval/runs. For the server to run a "
        'saved target, give it by name: target={"flow": NAME}.',
        "EXTERNAL_TARGET",
    )


async def _run_virtual(service: Service, caller: Caller, request: RunEval) -> ScoredSuiteRun:
    prepared = await asyncio.to_thread(prepare, service, caller, request)
    suite_run = prepared.suite_run
    slot = suite_run.id
    if caller.daily_limit is not None and request.idempotency_key:
        slot = await asyncio.to_thread(content_hash, [caller.key_id, request.model_dump()])
    try:
        async with quota.counted(service.store, caller, slot):
            result = await SuiteRunner(prepared.plan).run()
    except Aborted as error:
        raise Invalid(mask(str(error))) from None
    suite_run.model_override_used = prepared.plan.used_model_override
    runs = (attempt for case in result.cases for attempt in case.attempts)
    notes, detail = prepared.notes, bool(request.detail)
    return virtual_reply(suite_run, prepared.cases, prepared.criteria, runs, notes, detail=detail)
