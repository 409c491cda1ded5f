"""Runs one suite for a program, which wants a reply and no console."""

import dataclasses

from evalgate.client.backend import Backend
from evalgate.client.running import start
from evalgate.client.waiting import finished
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.selection import CaseFilter
from evalgate.definitions.suite import Suite
from evalgate.gate.verdict import Policy, decide_suite
from evalgate.pipeline.job import Silence
from evalgate.pipeline.models import open_metering, open_models
from evalgate.pipeline.planner import Planner
from evalgate.pipeline.remote import RemoteJob
from evalgate.pipeline.settings import Settings
from evalgate.reports.json_report import suite_report
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import CaseResult
from evalgate.targets.base import TargetName


async def run_for_program(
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
    models = open_models(settings, metering)
    planner = Planner(settings, policy, models, lambda: backend, metering, prefers_backend=True)
    failures: list[EvalgateError] = []
    try:
        converged = await planner.converge(suite, catalog)
        converged.result.cases = [
            CaseResult(entry.case.name, entry.fingerprint, entry.case.tags, added=entry.added)
            for entry in converged.entries
        ]
        job = await planner.job(converged, CaseFilter(), catalog)
        if isinstance(job, RemoteJob):
            return await finished(backend, await start(backend, "run_eval", job.request))
        await job.run(Silence(), failures.append)
    finally:
        await planner.models.close()
    if failures:
        raise failures[0]
    report = suite_report(decide_suite(job.result, policy), policy)
    report["strict"] = strict
    if isinstance(suite.target, TargetName) and job.result.run_id:
        # With the ids that the reply has when the backend runs the target.
        scores = await backend.call("get_scores", {"runId": job.result.run_id})
        pairs = zip(report["cases"], scores["cases"], strict=True)
        report["cases"] = [case | stored for case, stored in pairs]
    return report | {"modelOverrideUsed": bool(model) and job.read_model_override}
