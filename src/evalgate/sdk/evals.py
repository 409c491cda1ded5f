"""`client.evals`."""

import dataclasses
import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any, Literal

from evalgate.client.backend import Backend, start
from evalgate.client.ensure import ensure_suite
from evalgate.client.waiting import raise_problem, suite_result, wait_for_suite_run
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.suite import Suite
from evalgate.definitions.wire import suite_from_wire
from evalgate.gate.verdict import Policy, decide_suite
from evalgate.pipeline.job import Silence
from evalgate.pipeline.settings import Settings
from evalgate.reports.json_report import suite_report
from evalgate.runner.session import StartMetering
from evalgate.schema.errors import ConfigError, EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import SuiteResult
from evalgate.schema.secrets import mask_json
from evalgate.sdk.connection import Connection, Reply, given
from evalgate.sdk.suites import Suites
from evalgate.targets.base import Target
from evalgate.targets.tools.tool import tool_of


class Evals:
    def __init__(self, connection: Connection, catalog: Catalog) -> None:
        self._catalog = catalog
        self._connection = connection
        self.suites = Suites(connection)

    def ensure(
        self, suite: Suite | Mapping[str, Any], *, dry_run: bool = False, replace_all: bool = False
    ) -> Reply:
        """Make the saved suite match. The cases added to it stay, unless `replace_all`."""
        read = _as_suite(suite)
        if read.virtual:
            raise ConfigError(f"the suite {read.name!r} is virtual, so it is never saved")
        catalog = self._catalog_for(read)
        return self._connection.run(
            lambda backend: ensure_suite(
                backend, read, catalog, dry_run=dry_run, replace_all=replace_all
            )
        )

    def pull(self, name: str) -> Reply:
        """The saved suite's definition, with its hash."""
        return self._connection.call("pull_suite", given(name=name))

    def run_suite(
        self,
        suite: Suite | Mapping[str, Any] | str | None = None,
        *,
        suite_id: str | None = None,
        definition: Suite | Mapping[str, Any] | None = None,
        strict: bool = False,
        virtual: bool = False,
        model_override: str | None = None,
    ) -> Reply:
        """Runs a suite to its end, and returns the scores.

        `suite` is ensured first, unless virtual; `suite_id` names a saved one; `definition` is
        run inline, and nothing is stored.
        """
        if [suite, suite_id, definition].count(None) != 2:
            raise ConfigError("run_suite takes exactly one of a suite, suite_id= and definition=")
        chosen = suite or definition
        virtual = virtual or definition is not None
        settings = dataclasses.replace(
            self._connection.settings, virtual=virtual, model=model_override
        )
        policy = Policy(strict or settings.strict, settings.require_verdicts)
        if isinstance(suite, str) or suite_id is not None:
            request = given(suite_id=suite or suite_id, virtual=virtual, detail=True)
            request |= self._connection.policy(strict) | given(model_override=model_override)
            return self._connection.run(lambda backend: _run_saved(backend, request, policy))
        read = _as_suite(chosen)
        catalog, metering = self._catalog_for(read), self._connection.start_metering
        return self._connection.run(
            lambda backend: _run(backend, settings, policy, read, catalog, metering)
        )

    def get_run_scores(self, run_id: str) -> Reply:
        """A stored run's outcomes, each with the `score_id` that `review_score` takes."""
        return self._connection.call("get_scores", {"runId": run_id})

    def review_score(self, score_id: str, verdict: Literal["agree", "disagree"] | None) -> Reply:
        """Says whether a judge was right. None clears an earlier review."""
        return self._connection.call("review_score", {"scoreId": score_id, "verdict": verdict})

    def decompose_criteria(self, criteria: str) -> Reply:
        """Splits a judge's criteria into single checks."""
        return self._connection.call("decompose_criteria", mask_json(given(criteria=criteria)))

    def _catalog_for(self, suite: Suite) -> Catalog:
        """This program's versions: those that it ensured, the suite's module's, and the apps'."""
        ensured = dict(self._connection.ensured)
        own = ModuleType("program")
        own.__file__ = suite.source.file if suite.source else None
        members = [
            value
            for value in _members_of(own.__file__)
            if (type(value) is FunctionType and tool_of(value))
            or (issubclass(type(value), Target) and (value.type, value.name) not in ensured)
        ]
        vars(own).update({str(n): each for n, each in enumerate([*ensured.values(), *members])})
        return Catalog([*self._catalog.modules, own], near=own)


async def _run_saved(backend: Backend, request: JsonObject, policy: Policy) -> JsonObject:
    record = await wait_for_suite_run(backend, await start(backend, "run_eval", request))
    raise_problem(record)
    return await _scores(backend, suite_result(record), policy, record["modelOverrideUsed"])


async def _run(
    backend: Backend,
    settings: Settings,
    policy: Policy,
    suite: Suite,
    catalog: Catalog,
    start_metering: "StartMetering | None",
) -> JsonObject:
    from evalgate.pipeline.planner import Planner

    planner = Planner(settings, policy, backend, "backend", start_metering)
    failures: list[EvalgateError] = []
    try:
        converged = await planner.converge(suite, catalog)
        job = await planner.job(converged, converged.entries, catalog)
        await job.run(Silence(), failures.append)
    finally:
        await planner.close()
    if failures:
        raise failures[0]
    return await _scores(backend, job.result, policy, job.read_model_override)


async def _scores(
    backend: Backend, result: SuiteResult, policy: Policy, override_used: bool
) -> JsonObject:
    """The suite as a JSON report has it, with the ids that the store gave, or None for them."""
    report = suite_report(decide_suite(result, policy), policy)
    scores = result.run_id and await backend.call("get_scores", {"runId": result.run_id})
    stored = {case["name"]: case for case in scores["cases"]} if scores else {}
    for case in report["cases"]:
        saved = stored.get(case["name"], {})
        case.update({key: saved.get(key) for key in ("caseId", "executionId", "nextStepToolCalls")})
        outcomes = {outcome["graderIndex"]: outcome for outcome in saved.get("outcomes", ())}
        for outcome in case["outcomes"]:
            review = outcomes.get(outcome["graderIndex"], {})
            outcome.update({key: review.get(key) for key in ("scoreId", "humanVerdict")})
            if outcome["verdict"]:
                outcome.setdefault("usage", [])
    return report | {"strict": policy.strict, "modelOverrideUsed": override_used}


def _members_of(file: str | None) -> list[Any]:
    # Read from the dict, since a lazy module would load itself when asked for an attribute.
    spaces = (vars(m) for m in list(sys.modules.values()) if type(m) is ModuleType)
    return [v for space in spaces if file and space.get("__file__") == file for v in space.values()]


def _as_suite(suite: Any) -> Suite:
    return suite if isinstance(suite, Suite) else suite_from_wire(suite)
