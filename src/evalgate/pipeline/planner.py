"""Turns suites into jobs: ensures each, reads its drift, and binds what it names."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from evalgate.client.backend import Backend
from evalgate.client.ensure import ensure_suite
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.selection import CaseFilter
from evalgate.definitions.suite import DEFAULT_TIMEOUT, Suite, SuiteCase
from evalgate.gate.verdict import Policy
from evalgate.llm.gateway import Models
from evalgate.pipeline.details import Details
from evalgate.pipeline.drift import saved_entries
from evalgate.pipeline.job import Job, archive_notice
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.models import model_options
from evalgate.pipeline.pins import ensured_here
from evalgate.pipeline.remote import RemoteJob
from evalgate.pipeline.settings import Settings
from evalgate.runner.plan import Plan, plan_suite, repeats_for
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import SuiteResult
from evalgate.targets.agent import Agent
from evalgate.targets.base import TargetName
from evalgate.targets.declared import DeclaredFlow

if TYPE_CHECKING:
    from evalgate.llm.metering import Metering


@dataclass
class Converged:
    """A suite with the cases that a run of it covers, and a result with none yet."""

    suite: Suite
    entries: Sequence[SuiteCase]
    result: SuiteResult
    content_hash: str | None = None


@dataclass
class Planner:
    settings: Settings
    policy: Policy
    models: Models
    # Asked only when needed: a virtual run of the repository's own code opens no store.
    backend: Callable[[], Backend]
    metering: "Metering | None" = None
    details: Details | None = None

    def as_written(self, suite: Suite) -> Converged:
        result = SuiteResult(suite.name, suite.target.type, [], min_score=suite.min_score)
        return Converged(suite, suite.entries, result)

    async def converge(self, suite: Suite) -> Converged:
        converged = self.as_written(suite)
        if suite.virtual or self.settings.virtual:
            return converged
        result = converged.result
        reply = await ensure_suite(self.backend(), suite)
        result.ensure, result.suite_id = reply["result"], reply["suiteId"]
        result.warnings += archive_notice(suite.name, reply)
        converged.content_hash = reply["contentHash"]
        if reply.get("drifted"):
            drift = await self.backend().call("get_drift", {"id": result.suite_id})
            # With another hash it is another branch's, and this one will converge over it.
            if drift["contentHash"] == converged.content_hash:
                result.drift = drift["drift"]
                converged.entries = saved_entries(suite, drift)
        return converged

    async def job(self, converged: Converged, wanted: CaseFilter, catalog: Catalog) -> Job:
        suite = converged.suite
        converged.result.repeats = repeats_for(suite, self.settings.repeats)
        converged.result.min_passes = suite.min_passes
        shared = (suite, converged.result, self.policy, converged.content_hash)
        if self.settings.url and isinstance(suite.target, TargetName):
            if flags := self.settings.metering_flags:
                raise ConfigError(
                    f"{flags} cannot take effect on a target that the server runs. "
                    "Give the target as an object, so that it runs here."
                )
            converged.result.warnings += await self._unsaved_edits(suite.target, catalog)
            return RemoteJob(*shared, self.backend(), self._remote_options(converged, wanted))
        entries = wanted.apply(converged.entries)
        catalog = dataclasses.replace(catalog, missed=[])
        try:
            plan = self._plan(suite, entries, catalog)
        except ConfigError:
            if not catalog.missed:
                raise
        if catalog.missed:
            saved = await self.backend().call("list_targets", {}, trusted=True)
            plan = self._plan(suite, entries, catalog.with_saved(saved["targets"]))
        converged.result.warnings += plan.warnings
        plan = dataclasses.replace(plan, metering=self.metering)
        backend = self.backend() if converged.content_hash else None
        return LocalJob(*shared, plan, backend, self.details)

    async def _unsaved_edits(self, name: TargetName, catalog: Catalog) -> list[str]:
        """The server runs what it saved or loaded, which may not be what this checkout defines."""
        here = catalog.find_target(name)
        if here is None:
            return []
        if not isinstance(here, Agent | DeclaredFlow):
            return [
                f"the server runs its own copy of the flow {name.name!r}, not the code in this "
                "checkout. To test this code, give the target as an object."
            ]
        will_run = ensured_here(self.settings).get(f"{name.type}:{name.name}")
        if will_run is None:
            saved = (await self.backend().call("list_targets", {}))["targets"]
            hashes = {(target["type"], target["name"]): target["contentHash"] for target in saved}
            will_run = hashes.get((name.type, name.name))
        notice = (
            f"the server runs the saved {name.type} {name.name!r}, which differs from the one "
            f"defined here. Run `evalgate {name.type}s ensure` first."
        )
        return [] if will_run in (None, here.stored_form()[1]) else [notice]

    def _plan(self, suite: Suite, entries: Sequence[SuiteCase], catalog: Catalog) -> Plan:
        return plan_suite(
            suite,
            entries,
            catalog,
            self.models,
            model_options(self.settings),
            timeout=self._timeout(suite) or DEFAULT_TIMEOUT,
            concurrency=self.settings.concurrency,
            repeats=self.settings.repeats,
        )

    def _timeout(self, suite: Suite) -> float | None:
        """The flag beats a suite's own timeout, which beats a project-wide setting."""
        if "timeout" in self.settings.flagged or suite.timeout == DEFAULT_TIMEOUT:
            return self.settings.timeout
        return suite.timeout

    def _remote_options(self, converged: Converged, wanted: CaseFilter) -> JsonObject:
        suite, settings = converged.suite, self.settings
        if suite.around_suite or suite.around_case:
            raise ConfigError(
                "its fixtures cannot wrap a target that the server runs. "
                "Give the target as an object, so that it runs here."
            )
        selection = {
            "keyword": wanted.keyword,
            "tags": wanted.tags,
            "excludeTags": wanted.exclude_tags,
        }
        options = {
            "selection": {key: value for key, value in selection.items() if value},
            "targetVersions": ensured_here(settings),
            "modelOverride": settings.model,
            "repeats": settings.repeats,
            "judgeModel": settings.judge_model,
            "timeout": self._timeout(suite),
            "concurrency": min(settings.concurrency, suite.concurrency or settings.concurrency),
            "file": converged.result.file,
        }
        return {key: value for key, value in options.items() if value}
