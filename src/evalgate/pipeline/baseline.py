"""Reads a stored suite run as results, and loads the baseline from a run or a report."""

import asyncio
import os
import re
from collections.abc import Collection, Iterable

from evalgate.client.results import suite_run_ids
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
from evalgate.service.operation import LAST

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


def is_stored(source: str) -> bool:
    """Whether it names a stored run, by its id or as `last`, and not a file."""
    return not os.path.lexists(source) and bool(_RUN_ID.fullmatch(source))


def load_baseline(settings: Settings, judged: Collection[str] = ()) -> Baseline:
    """Loads the baseline, or refuses it before any case has run or any model has been paid.

    `judged` are the ids of stored suite runs that it will judge, and so cannot be.
    """
    if not settings.baseline:
        raise ConfigError("--baseline is empty. Give it a JSON report, a run id or last.")
    baseline = read_baseline(settings, settings.baseline, judged)
    if clash := strictness_clash(baseline, settings.strict):
        raise ConfigError(clash)
    return baseline


def read_baseline(settings: Settings, source: str, judged: Collection[str] = ()) -> Baseline:
    if not is_stored(source):
        return baseline_from_file(source)
    # Ids sort by time.
    runs = fetch_runs(settings, source, "baseline", min(judged, default=None))
    if any(run["runId"] in judged for run in runs):
        raise ConfigError(
            f"The baseline {source} is the run that is being judged, so it would excuse every "
            "failure. Name an earlier run, or `last` for the one before it."
        )
    label = runs[0]["runId"] if len(runs) == 1 else source
    results = joined(map(as_decided, runs))
    if shard := results.shard:
        raise ConfigError(
            f"The baseline {label} is only shard {shard.index}/{shard.count} of a run. "
            "Use the report that `evalgate merge --json FILE` writes."
        )
    if any(run["finishedAt"] is None for run in runs) or not _ran_every_case(results):
        raise ConfigError(
            f"The baseline {label} is incomplete: that run is still going, or was stopped before "
            f"every case had run. {_REMEDY}"
        )
    return _baseline(label, results, runs[0]["strict"], runs[0]["requireVerdicts"])


def baseline_from_file(path: str) -> Baseline:
    from evalgate.reports.json_reader import read_report

    report = read_report(path, "baseline")
    return _baseline(path, report.results, report.strict, report.require_verdicts)


def fetch_runs(
    settings: Settings, source: str, role: str, before: str | None = None
) -> list[JsonObject]:
    """Read the suite runs that an id or `last` names. `role` names them in an error."""

    async def fetch() -> list[JsonObject]:
        async with open_backend(settings) as backend:
            ids = await suite_run_ids(backend, source, before)
            return [await backend.call("get_run", {"runId": run_id}) for run_id in ids]

    try:
        return asyncio.run(fetch())
    except NotFound as error:
        if source == LAST:
            raise ConfigError(f"The {role} {error}") from None
        raise ConfigError(
            f"The {role} {source} does not exist: it is neither a file nor a stored run. "
            "`evalgate history` lists the stored runs."
        ) from None


def joined(parts: Iterable[Results]) -> Results:
    """Put the suite runs of one invocation together again."""
    whole = Results()
    for part in parts:
        whole.suites += part.suites
        whole.problems += part.problems
        whole.shard = whole.shard or part.shard
    return whole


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
