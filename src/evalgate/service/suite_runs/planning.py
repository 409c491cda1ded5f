"""Plans a suite that a request names, and runs it into the store."""

import asyncio
import dataclasses
import time
from collections.abc import Collection, Mapping, Sequence

from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.definitions.wire import holds_masked_secret
from evalgate.runner.plan import Plan, plan_suite, repeats_for
from evalgate.runner.stored import plan_with_stored
from evalgate.runner.suite import Graded, run_plan
from evalgate.schema.codec import result_record
from evalgate.schema.errors import DefinitionError, EvalgateError, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.context import Service
from evalgate.service.suite_runs.lifecycle import store_results
from evalgate.service.suite_runs.replies import find_run
from evalgate.store import suite_runs

# The fields of a request that `plan_request` reads.
PLANNED_FROM = ("modelOverride", "judgeModel", "timeout", "concurrency", "repeats")


def plan_request(
    service: Service,
    request: JsonObject,
    suite: Suite,
    entries: Sequence[SuiteCase],
    targets: list[JsonObject],
    stored: Collection[str] = (),
) -> Plan:
    """Plan a run. `stored` names the cases that are errored by themselves if they cannot run."""
    for entry in entries:
        if not entry.problem and holds_masked_secret(entry.wire):
            raise Invalid(
                f"the case {quote(entry.case.name)} holds a masked secret, which cannot be run "
                "as if it were the original. Keep secrets out of cases.",
                "MASKED_VALUE",
            )
    options = dataclasses.replace(
        service.options,
        model=request.get("modelOverride") or service.options.model,
        judge_model=request.get("judgeModel") or service.options.judge_model,
    )

    def make_plan(chosen: Sequence[SuiteCase]) -> Plan:
        return plan_suite(
            suite,
            chosen,
            service.catalog.for_requests().with_saved(targets),
            service.models,
            options,
            timeout=request.get("timeout") or service.timeout or suite.timeout,
            concurrency=min(request.get("concurrency") or service.concurrency, service.concurrency),
            repeats=repeats_for(suite, request.get("repeats")),
        )

    try:
        return plan_with_stored(make_plan, entries, stored)
    except (DefinitionError, Unavailable):
        raise
    except EvalgateError as error:
        raise Invalid(mask(str(error))) from None


def case_records(entries: Sequence[SuiteCase], case_ids: Mapping[str, str]) -> list[JsonObject]:
    return [
        {
            "caseId": case_ids.get(entry.case.name),
            "name": mask(entry.case.name),
            "fingerprint": entry.fingerprint,
            "tags": mask_json(list(entry.case.tags)),
            **({"added": True} if entry.added else {}),
        }
        for entry in entries
    ]


def plan_notes(plan: Plan, drift: list[JsonObject]) -> JsonObject:
    return {"drift": drift, "warnings": mask_json(plan.warnings)}


async def run_into_store(service: Service, account: str, run_id: str, plan: Plan) -> None:
    """A case's lane moves on once it is stored. Those that finish meanwhile share one write."""
    waiting: list[JsonObject] = []
    writing = asyncio.Lock()

    def write(results: list[JsonObject]) -> None:
        with service.store.write(run_id) as connection:
            suite_run = find_run(connection, account, run_id)
            store_results(connection, suite_run, results)
            used = suite_run["model_override_used"] or override_was_used(plan)
            suite_runs.update_suite_run(
                connection, run_id, alive_at=time.time(), model_override_used=used
            )

    async def on_graded(graded: Graded) -> None:
        waiting.append(result_record(graded.run, graded.attempt, graded.repeat))
        async with writing:
            if results := waiting.copy():
                waiting.clear()
                await asyncio.to_thread(write, results)

    await run_plan(plan, on_graded)


def override_was_used(plan: Plan) -> bool:
    return plan.runtime.options.model is not None and plan.runtime.override_was_read
