"""`client.evals`."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any, Literal

from evalgate.client.backend import Backend, start
from evalgate.client.ensure import ensure_suite
from evalgate.client.variants import run_saved_variants
from evalgate.client.waiting import raise_problem, suite_result, wait_for_suite_run
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.suite import Suite
from evalgate.definitions.variants import Variant
from evalgate.definitions.wire import suite_from_wire
from evalgate.gate.effect import attempts_of, idle_variant
from evalgate.gate.verdict import Policy, decide_suite
from evalgate.pipeline.job import Silence
from evalgate.pipeline.settings import Settings
from evalgate.pipeline.variants import choose_variants
from evalgate.reports.json_report import suite_report
from evalgate.runner.session import StartMetering
from evalgate.runner.variants import without_effect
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
        variant: str | None = None,
    ) -> Reply:
        """Runs a suite to its end, and returns the scores.

        `suite` is ensured first, unless virtual; `suite_id` names a saved one; `definition` is
        run inline, and nothing is stored. A suite with variants runs in each, or in `variant`. The
        scores are those of the first that did not pass, and `variants` lists them all.
        """
        if [suite, suite_id, definition].count(None) != 2:
            raise ConfigError("run_suite takes exactly one of a suite, suite_id= and definition=")
        chosen = suite or definition
        virtual = virtual or definition is not None
        settings = dataclasses.replace(
            self._connection.settings,
            virtual=virtual,
            model=model_override,
            variant_models=(),
            flagged=frozenset(["model"] if model_override else ())
            | self._connection.settings.flagged - {"model"},
        )
        asked = [] if variant is None else [variant]
        policy = Policy(strict or settings.strict, settings.require_verdicts)
        if isinstance(suite, str) or suite_id is not None:
            request = given(suite_id=suite or suite_id, virtual=virtual, detail=True)
            request |= self._connection.policy(strict)
            return self._connection.run(
                lambda backend: _run_saved(backend, request, policy, settings.models, asked)
            )
        read = _as_suite(chosen)
        catalog, metering = self._catalog_for(read), self._connection.start_metering
        return self._connection.run(
            lambda backend: _run(backend, settings, policy, read, asked, catalog, metering)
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


async def _run_saved(
    backend: Backend,
    request: JsonObject,
    policy: Policy,
    models: Sequence[str],
    asked: Sequence[str],
) -> JsonObject:
    async def send(chosen: JsonObject) -> JsonObject:
        record = await wait_for_suite_run(
            backend, await start(backend, "run_eval", request | chosen)
        )
        raise_problem(record)
        return record

    replies = []
    for variant, record in await run_saved_variants(
        backend, request["suiteId"], send, models, asked, are_typed=bool(models)
    ):
        result, was_read = suite_result(record), record["modelOverrideUsed"]
        result.variant = variant.name if variant else None
        _require_effect(variant, result, was_read)
        replies.append(await _scores(backend, result, policy, was_read))
    return _together(replies)


async def _run(
    backend: Backend,
    settings: Settings,
    policy: Policy,
    suite: Suite,
    asked: Sequence[str],
    catalog: Catalog,
    start_metering: "StartMetering | None",
) -> JsonObject:
    from evalgate.pipeline.planner import Planner

    (runs,) = choose_variants([suite], settings, asked)
    planner = Planner(settings, policy, backend, "backend", start_metering)
    failures: list[EvalgateError] = []
    try:
        converged = await planner.converge(suite, catalog)
        jobs = [
            await planner.job(converged.in_variant(run), converged.entries, catalog) for run in runs
        ]
        for job in jobs:
            await job.run(Silence(), failures.append)
            if failures:
                raise failures[0]
            _require_effect(job.suite.variant, job.result, job.read_model_override)
    finally:
        await planner.close()
    return _together(
        [await _scores(backend, j.result, policy, j.read_model_override) for j in jobs]
    )


def _require_effect(variant: Variant | None, result: SuiteResult, was_read: bool) -> None:
    if fault := idle_variant(result.title, without_effect(variant), was_read, attempts_of(result)):
        raise ConfigError(fault)


def _together(replies: list[JsonObject]) -> JsonObject:
    """One reply for a suite's variants, which has passed only if they all did."""
    if "variant" not in replies[0]:
        return replies[0]
    worst = min(replies, key=lambda reply: ("failed", "undecided", "passed").index(reply["status"]))
    return worst | {"variants": replies}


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
