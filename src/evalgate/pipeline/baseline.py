"""Reads a stored suite run as results, and loads the baseline from a run or a report."""

import asyncio
import os
import re

from evalgate.client.waiting import suite_result
from evalgate.gate.regression import strictness_clash
from evalgate.gate.verdict import Baseline
from evalgate.pipeline.session import open_backend
from evalgate.pipeline.settings import Settings
from evalgate.schema.codec import restore
from evalgate.schema.errors import ConfigError, ExitCode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.schema.results import Problem, Results, Shard, StoredVerdict
from evalgate.schema.text import shorten

# No dot and no slash, which nearly every path has.
_RUN_ID = re.compile(r"[A-Za-z0-9_-]{1,100}")
_REMEDY = "Use a run that finished."


def results_of(record: JsonObject) -> Results:
    """The suite run with whatever cut it short, so that its finished cases never pass alone."""
    results = Results([suite_result(record)])
    if shard := record.get("shard"):
        results.shard = restore(Shard, shard)
    if problem := record.get("problem"):
        results.problems.append(Problem(problem["message"], None, ExitCode(problem["exitCode"])))
    return results


def as_decided(record: JsonObject) -> Results:
    """The same, with the verdict that it was given when it closed. For looking back only."""
    results = results_of(record)
    if record["finishedAt"] is not None:
        statuses = [case["status"] for case in record["cases"]]
        pairs = zip(record.get("thresholds", ()), record.get("thresholdDetails", ()), strict=True)
        thresholds = [(t["value"], t["status"], d["blocking"], d["reason"]) for t, d in pairs]
        verdict = StoredVerdict(record["status"], statuses, record.get("whyVerdicts"), thresholds)
        results.suites[0].stored_verdict = verdict
    return results


def load_baseline(settings: Settings) -> Baseline:
    """Loads the baseline, or refuses it before any case has run or any model has been paid."""
    source = settings.baseline
    if not source:
        raise ConfigError("--baseline is empty. Give it a JSON report or a run id.")
    if os.path.lexists(source) or not _RUN_ID.fullmatch(source):
        baseline = baseline_from_file(source)
    else:
        baseline = _from_stored_run(source, asyncio.run(_fetch(settings, source)))
    if clash := strictness_clash(baseline, settings.strict):
        raise ConfigError(clash)
    return baseline


def baseline_from_file(path: str) -> Baseline:
    from evalgate.reports.json_reader import read_report

    report = read_report(path, "baseline")
    return _baseline(path, report.results, report.strict, report.require_verdicts)


async def _fetch(settings: Settings, run_id: str) -> JsonObject:
    try:
        async with open_backend(settings) as backend:
            return dict(await backend.call("get_run", {"runId": run_id}))
    except NotFound:
        raise ConfigError(
            f"The baseline {run_id} does not exist: it is neither a file nor a stored run. "
            "`evalgate history` lists the stored runs."
        ) from None


def _from_stored_run(run_id: str, run: JsonObject) -> Baseline:
    results = as_decided(run)
    if run["finishedAt"] is None or not _ran_every_case(results):
        raise ConfigError(
            f"The baseline {run_id} is incomplete: that run is still going, or was stopped before "
            f"every case had run. {_REMEDY}"
        )
    return _baseline(run_id, results, run["strict"], run["requireVerdicts"])


def _baseline(label: str, results: Results, strict: bool, verdicts: bool) -> Baseline:
    for problem in results.problems:
        if problem.exit_code == ExitCode.MISCONFIGURED:
            fault = "is from a misconfigured run"
        elif not results.suites or not _ran_every_case(results):
            fault = "is incomplete"
        else:
            continue
        raise ConfigError(
            f"The baseline {label} {fault}. {_REMEDY} Its error: {shorten(problem.message, 500)}"
        )
    if not any(suite.cases for suite in results.suites):
        raise ConfigError(f"The baseline {label} holds no case, so it shares none with this run.")
    return Baseline(results.suites, strict, label, verdicts)


def _ran_every_case(results: Results) -> bool:
    return all(len(c.attempts) >= suite.repeats for suite in results.suites for c in suite.cases)
