"""Runs a case once as its suite would, and stores neither the case nor the run."""

import asyncio

from typing_extensions import TypedDict

from evalgate.definitions.turns import flat_graders
from evalgate.definitions.wire import saved_suite
from evalgate.gate.cases import attempt_status
from evalgate.gate.policy import Policy
from evalgate.runner.plan import Plan
from evalgate.runner.suite import Graded, SuiteRunner
from evalgate.schema.codec import encode
from evalgate.schema.errors import Aborted
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid
from evalgate.schema.results import RunResult
from evalgate.schema.secrets import mask
from evalgate.service.accounts import quota
from evalgate.service.authoring.requests import TryCase
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.planning import Overrides, plan_request
from evalgate.service.suite_runs.running import runs_elsewhere
from evalgate.service.suites.cases import check_gradable, check_runnable, read_cases
from evalgate.service.suites.drift import is_mocked, mocked_tools
from evalgate.service.suites.saved import full_case, invalid, open_suite, suite_graders
from evalgate.service.suites.snapshots import saved_targets
from evalgate.store.values import new_id

# One run of one case has nothing for these to count.
_OF_MANY_RUNS = ("thresholds", "repeats", "minPasses")


class TriedCase(TypedDict):
    status: str
    # The suite's first, if it has variants.
    variant: str | None
    run: JsonObject


async def try_case(service: Service, caller: Caller, request: TryCase) -> TriedCase:
    """Run and grade a case that is not saved."""
    slot = new_id("slot")
    plan = await asyncio.to_thread(_plan, service, caller, request, slot)
    finished: list[RunResult] = []

    async def keep(graded: Graded) -> None:
        finished.append(graded.attempt.with_detail(graded.run))

    try:
        async with quota.counted(service.store, caller, slot):
            await SuiteRunner(plan, on_graded=keep).run()
    except Aborted as error:
        raise Invalid(mask(str(error))) from None
    run = finished[0] if finished else RunResult(undecided="the case did not finish")
    status = attempt_status(run, Policy())
    return {"status": status, "variant": plan.suite.variant_name, "run": encode(run)}


def _plan(service: Service, caller: Caller, request: TryCase, run_id: str) -> Plan:
    (draft,) = read_cases([request.case])
    draft.enabled = True
    with open_suite(service, caller, request.id) as (connection, suite):
        if suite.external:
            raise runs_elsewhere()
        check_gradable([draft], suite_graders(suite), "case.expected")
        check_runnable(service, connection, suite, [draft], "case")
        mocked, held = is_mocked(connection, suite), mocked_tools(connection, suite)
        targets = [dict(target) for target in saved_targets(connection, caller.account)]
    case = full_case(draft, suite_graders(suite))
    if not flat_graders(case):
        raise invalid("case.graders", "a case with no grader never passes; give it one")
    settings = {key: value for key, value in suite.definition.items() if key not in _OF_MANY_RUNS}
    alone = saved_suite(
        settings | {"cases": [case]}, [case["name"]], is_mocked=mocked, mocked_tools=held
    )
    asked = Overrides(repeats=1, variant=next(iter(settings.get("variants", ())), None))
    return plan_request(service, asked, alone, alone.entries, targets, run_id=run_id)
