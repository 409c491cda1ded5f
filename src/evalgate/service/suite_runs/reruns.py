"""Runs cases of a finished suite run again on the server, to confirm a miss."""

import asyncio
from collections.abc import Sequence
from operator import attrgetter

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.runner.plan import Plan
from evalgate.runner.reruns import rerun
from evalgate.runner.suite import Graded, Item
from evalgate.schema.codec import encode
from evalgate.schema.errors import Aborted, DefinitionError
from evalgate.schema.refusals import Conflict, Invalid
from evalgate.schema.results import RunResult
from evalgate.schema.secrets import mask
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.lifecycle import check_reruns, store_results
from evalgate.service.suite_runs.replies import RunRecord, find_run
from evalgate.service.suite_runs.requests import CaseSelection, RerunCases
from evalgate.service.suite_runs.running import Prepared, check_source, is_stored, prepare
from evalgate.store import runs, suite_runs


class Reruns(TypedDict):
    results: list[RunRecord]


async def rerun_cases(service: Service, caller: Caller, request: RerunCases) -> Reruns:
    """Run some cases again, and add those runs to the suite run if it was stored.

    A rerun that is stored already is returned, and not run.
    """
    check_source(request)
    run_id, store = request.run_id, service.store
    if is_stored(request) != (run_id is not None):
        raise DefinitionError("give it for a run that was stored, and for no other", path="runId")
    wanted = [*dict.fromkeys((each.case, each.repeat) for each in request.reruns)]
    names = [*dict.fromkeys(name for name, _ in wanted)]
    narrowed = request.model_copy(
        update={"selection": CaseSelection.model_construct(names=names), "mode": "sync"}
    )
    prepared = await asyncio.to_thread(prepare, service, caller, narrowed, run_id)
    if run_id is None:
        check_reruns(prepared.suite_run, wanted)
        async with quota.counted(store, caller, prepared.suite_run.id):
            records = [*map(encode, await _run(prepared.plan, wanted))]
        shown = (runs.record_columns(r)["summary"] | {"outcomes": r["outcomes"]} for r in records)
        return {"results": [record | {"id": None} for record in shown]}

    def left_to_run() -> list[tuple[str, int]]:
        with store.read() as connection:
            _check_same_run(connection, caller.account, prepared, wanted)
            stored = runs.stored_repeats(connection, run_id, names)
        return [each for each in wanted if each not in stored]

    def save(results: list[RunResult]) -> Reruns:
        with store.write(run_id) as connection:
            store_results(connection, find_run(connection, caller.account, run_id), results)
            found = (r for name in names for r in runs.run_records(connection, run_id, name)[name])
            return {"results": [r for r in found if (r["case"], r["repeat"]) in wanted]}

    results = await _run(prepared.plan, await asyncio.to_thread(left_to_run))
    return await asyncio.to_thread(save, results)


def _check_same_run(
    connection: Connection, account: str, prepared: Prepared, wanted: Sequence[tuple[str, int]]
) -> None:
    """Refuse to add runs of anything but the cases, target and model that the suite run had."""
    now = prepared.suite_run
    then = find_run(connection, account, now.id)
    had = {(c["name"], c["fingerprint"]) for c in suite_runs.selected_cases(connection, now.id)}
    if (
        then.mode == "external"
        or (then.suite_id, then.content_hash) != (now.suite_id, now.content_hash)
        or (then.model_override, then.variant) != (now.model_override, now.variant)
        or any((case["name"], case["fingerprint"]) not in had for case in prepared.cases)
    ):
        raise Conflict(
            f"the server did not run these cases in this way in {now.id}. Send the request that "
            "began that run, with `runId` and `reruns`."
        )
    check_reruns(then, wanted)


async def _run(plan: Plan, wanted: Sequence[tuple[str, int]]) -> list[RunResult]:
    places = {entry.case.name: index for index, entry in enumerate(plan.entries)}
    results: list[RunResult] = []

    async def keep(graded: Graded) -> None:
        results.append(graded.attempt.with_detail(graded.run))

    try:
        if items := [Item(places[name], repeat) for name, repeat in wanted]:
            await rerun(plan, iter([items]), keep)
    except Aborted as error:
        raise Invalid(mask(str(error))) from None
    return sorted(results, key=attrgetter("case", "repeat"))
