"""Runs one suite in this process for a program, which wants a reply and no console."""

import dataclasses

from evalgate.client.backend import Backend
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.selection import CaseFilter
from evalgate.definitions.suite import Suite
from evalgate.gate.verdict import Policy, decide_suite
from evalgate.pipeline.job import Silence
from evalgate.pipeline.models import open_metering, open_models
from evalgate.pipeline.planner import Planner
from evalgate.pipeline.settings import Settings
from evalgate.reports.json_report import suite_report
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import CaseResult


async def run_suite_here(
    backend: Backend,
    settings: Settings,
    catalog: Catalog,
    suite: Suite,
    *,
    strict: bool = False,
    virtual: bool = False,
    model: str | None = None,
) -> JsonObject:
    settings = dataclasses.replace(settings, virtual=virtual, model=model)
    policy = Policy(strict=strict, require_verdicts=settings.require_verdicts)
    metering = open_metering(settings)
    planner = Planner(settings, policy, open_models(settings, metering), lambda: backend, metering)
    failures: list[EvalgateError] = []
    try:
        converged = await planner.converge(suite)
        converged.result.cases = [
            CaseResult(entry.case.name, entry.fingerprint, entry.case.tags)
            for entry in converged.entries
        ]
        job = await planner.job(converged, CaseFilter(), catalog)
        await job.run(Silence(), failures.append)
    finally:
        await planner.models.close()
    if failures:
        raise failures[0]
    report = suite_report(decide_suite(job.result, policy), policy)
    return report | {"modelOverrideUsed": bool(model) and job.read_model_override}
