"""Turns suites into jobs: ensures each, locates its cases, and binds what it names."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from evalgate.client.backend import Backend
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.discovery import FoundSuite, Workspace
from evalgate.definitions.suite import DEFAULT_TIMEOUT, Suite, SuiteCase
from evalgate.definitions.wire import added_to, stored_case
from evalgate.gate.verdict import Policy
from evalgate.graders.base import Code
from evalgate.pipeline.checkout import Sources, Supplied
from evalgate.pipeline.details import Details
from evalgate.pipeline.job import Job, RemoteJob, archive_notice
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.provenance import commit_and_branch
from evalgate.pipeline.session import make_backend, open_session
from evalgate.pipeline.settings import Settings
from evalgate.runner.plan import (
    Plan,
    blank_case,
    blank_cases,
    min_passes_for,
    note_measures,
    repeats_for,
)
from evalgate.runner.session import StartMetering
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import JsonObject, canonical
from evalgate.schema.results import CaseResult, SuiteResult
from evalgate.schema.secrets import mask, mask_json
from evalgate.targets.base import DefinedTarget, TargetName
from evalgate.tracing import debugging

_FEW_SUITES = 10
_NAME_KEY = re.compile(r"""["']name["']\s*:\s*(["'])(.*?)\1""")
_AS_WRITTEN = (
    "the repository's cases ran as they are written: disabling, editing or deleting one in the "
    "store affects only runs by id"
)


def worth_batching(settings: Settings, stored_suites: int) -> bool:
    return stored_suites > _FEW_SUITES and not (settings.virtual or settings.url)


def blank_results(
    workspace: Workspace, found: FoundSuite, entries: Sequence[SuiteCase]
) -> list[CaseResult]:
    relative = functools.cache(workspace.relative)
    defined = found.suite.source
    start = (defined.line if defined and defined.file == str(found.path) else None) or 1

    @functools.cache
    def dict_case_lines() -> dict[str, int]:
        """Find the lines of cases written as dicts, by their names, from the suite's line on."""
        numbered = list(enumerate(found.path.read_text("utf-8", "replace").split("\n"), 1))
        nearest_last = reversed(numbered[start - 1 :] + numbered[: start - 1])
        return {m[2]: number for number, line in nearest_last for m in _NAME_KEY.finditer(line)}

    results = []
    for entry in entries:
        case = entry.case
        if case.source is None:
            file, line = found.file, dict_case_lines().get(case.name, start)
        else:
            file, line = relative(case.source.file), case.source.line or 1
        results.append(blank_case(entry, file, line))
    return results


def added_entries(suite: Suite, wires: list[JsonObject]) -> list[SuiteCase]:
    """Read the added cases. Their graders are the checkout's objects, where it has them."""
    if not wires:
        return []
    own = {mask(entry.case.name) for entry in suite.entries}
    count, shared = len(suite.graders), canonical(mask_json([g.wire for g in suite.graders]))
    named = _named_code(suite)
    entries = []
    for wire in (wire for wire in wires if wire["name"] not in own):
        if canonical(wire["expect"][:count]) == shared:
            entry = stored_case(wire | {"expect": wire["expect"][count:]}, suite.graders)
        else:
            entry = stored_case(wire)
        entries.append(_bound(entry, suite, named))
    return added_to(suite, entries)


def _named_code(suite: Suite) -> dict[tuple[str, str], Code]:
    """Map each role and name that stands for one function in the suite's graders to it."""
    found: dict[tuple[str, str], dict[int, Code]] = {}
    for entry in suite.entries:
        for grader in entry.graders:
            if (code := grader.code) and code.fn is not None:
                for name in (code.name, code.alias or code.name):
                    found.setdefault((code.role, name), {})[id(code.fn)] = code
    return {name: next(iter(each.values())) for name, each in found.items() if len(each) == 1}


def _bound(entry: SuiteCase, suite: Suite, named: dict[tuple[str, str], Code]) -> SuiteCase:
    # In order, since every lambda has the same name.
    shared = [code for grader in suite.graders if (code := grader.code)]
    graders = []
    for grader in entry.graders:
        if (code := grader.code) and code.fn is None:
            twin = next((k for k in shared if k.supplies(code)), named.get((code.role, code.name)))
            shared = [k for k in shared if k is not twin]
            if twin is not None and twin.fn is not None:
                grader = grader.bound(twin.fn)
        graders.append(grader)
    return dataclasses.replace(entry, graders=tuple(graders), added=True)


@dataclass
class Converged:
    """A suite with the cases that a run of it covers, and a result with none yet."""

    suite: Suite
    entries: Sequence[SuiteCase]
    result: SuiteResult
    content_hash: str | None = None

    def in_variant(self, suite: Suite) -> "Converged":
        """Make a copy for the same suite in one of its variants."""
        if (variant := suite.variant) is None:
            return self
        result = dataclasses.replace(self.result, warnings=[*self.result.warnings])
        result.variant, result.model = variant.name, variant.model or result.model
        return dataclasses.replace(self, suite=suite, result=result)


class Planner:
    """Owns the session, and a backend unless it is given one. `close` closes what it owns.

    With `place` "here", every target runs in this process. With "backend", a named target runs
    there whenever that needs none of the checkout's code.
    """

    def __init__(
        self,
        settings: Settings,
        policy: Policy,
        backend: Backend | None = None,
        place: Literal["here", "backend"] | None = None,
        start_metering: "StartMetering | None" = None,
    ) -> None:
        self.settings, self.policy, self._place = settings, policy, place
        self.session = open_session(settings, start_metering)
        self.details: Details | None = None
        # Where to look for a name that no loaded module defines.
        self.workspace: Workspace | None = None
        self._backend, self._owns_backend = backend, backend is None
        # The replies of suites that were ensured ahead of `converge`.
        self._unchanged: dict[Suite, JsonObject] = {}
        self._invocation, self._head = os.urandom(12).hex(), commit_and_branch(settings.root)

    def backend(self) -> Backend:
        """Open the backend on first use: a virtual run of the checkout's code opens no store."""
        self._backend = self._backend or make_backend(self.settings)
        return self._backend

    async def close(self) -> None:
        try:
            await self.session.close()
        finally:
            if self._backend and self._owns_backend:
                await self._backend.close()

    def as_written(self, suite: Suite) -> Converged:
        result = SuiteResult(suite.name, suite.target.type, [], min_score=suite.min_score)
        result.label, result.model = self.settings.label or None, self.settings.model
        result.invocation, (result.commit, result.branch) = self._invocation, self._head
        return Converged(suite, suite.entries, result)

    async def look_ahead(self, found: Iterable[FoundSuite], catalog: Catalog) -> None:
        """Find at once which of many suites are saved as they are, so that `converge` is quick."""
        stored = [each for each in found if not each.suite.virtual]
        if worth_batching(self.settings, len(stored)):
            from evalgate.pipeline.batching import find_unchanged

            suites = [(each.suite, catalog.seen_from(each.module)) for each in stored]
            self._unchanged = await find_unchanged(self.backend(), suites)

    async def converge(self, suite: Suite, catalog: Catalog | None = None) -> Converged:
        """Ensure the suite. Its run covers the checkout's cases, and those added in the store."""
        converged = self.as_written(suite)
        if suite.virtual or self.settings.virtual:
            return converged
        result = converged.result
        from evalgate.client.ensure import ensure_suite

        reply = self._unchanged.pop(suite, None) or await ensure_suite(
            self.backend(), suite, catalog, detail=True
        )
        result.ensure, result.suite_id = reply["result"], reply["suiteId"]
        result.warnings += archive_notice(suite.name, reply)
        result.drift = reply.get("drift", [])
        converged.content_hash = reply["contentHash"]
        converged.entries = (*suite.entries, *added_entries(suite, reply.get("addedCases", [])))
        return converged

    async def job_for(
        self, found: FoundSuite, converged: Converged, entries: Sequence[SuiteCase]
    ) -> Job:
        """Plan some cases of a discovered suite, whose results say where each is written."""
        assert self.workspace
        self.workspace.importer.activate(found.path)
        converged.result.file = found.file
        converged.result.cases = blank_results(self.workspace, found, entries)
        return await self.job(converged, entries, self.workspace.catalog.seen_from(found.module))

    async def job(
        self, converged: Converged, entries: Sequence[SuiteCase], catalog: Catalog
    ) -> Job:
        suite, result = converged.suite, converged.result
        result.cases = result.cases or blank_cases(entries)
        note_measures(result, suite, entries, self.workspace.relative if self.workspace else None)
        result.repeats = repeats_for(suite, self.settings.repeats)
        result.min_passes = min_passes_for(suite.min_passes, suite.repeats, result.repeats)
        drifted = {item["name"] for item in result.drift}
        if drifted and any(not e.added and mask(e.case.name) in drifted for e in entries):
            result.warnings.append(_AS_WRITTEN)
        if self._place != "here" and isinstance(suite.target, TargetName):
            if self.settings.url and self.settings.deployed:
                return self._remote_job(converged, entries, ())
            if self.settings.url or self._place == "backend":
                return await self._named_job(converged, suite.target, entries, catalog)
        return await self._local_job(converged, entries, catalog)

    async def _named_job(
        self, converged: Converged, name: TargetName, entries: Sequence[SuiteCase], catalog: Catalog
    ) -> Job:
        """Run the checkout's version: here if it can be, else by sending it to the server."""
        suite = converged.suite
        supplied = Supplied(catalog, await self._saved_targets(), self._sources)
        has_target = supplied.add_target(name)
        own_code = supplied.add_cases(entries)
        catalog = supplied.catalog.with_saved(supplied.saved)
        needs_this_process = self.settings.metering_flags or suite.around_suite or suite.around_case
        if has_target and (needs_this_process or debugging.active):
            return await self._local_job(converged, entries, catalog)
        if own_code:
            try:
                return await self._local_job(converged, entries, catalog)
            except ConfigError as error:
                if isinstance(error, DefinitionError) or not self.settings.url:
                    raise
                raise ConfigError(
                    f"{own_code} is this checkout's code, so the suite runs here, where: "
                    f"{error} To grade the server's copies instead, pass --deployed."
                ) from None
        wanted_here = supplied.code or (has_target and self._place != "backend")
        if wanted_here and self._can_run_here(suite, entries, catalog):
            return await self._local_job(converged, entries, catalog)
        return self._remote_job(converged, entries, supplied.definitions.values())

    def _can_run_here(self, suite: Suite, entries: Sequence[SuiteCase], catalog: Catalog) -> bool:
        """Whether this process has the provider keys, tools and flows that the suite needs."""
        try:
            self._plan(suite, [entry for entry in entries if not entry.problem], catalog)
        except ConfigError as error:
            return isinstance(error, DefinitionError)
        return True

    async def _local_job(
        self, converged: Converged, entries: Sequence[SuiteCase], catalog: Catalog
    ) -> LocalJob:
        suite, added = converged.suite, {entry.case.name for entry in entries if entry.added}
        missed: list[TargetName] = []
        try:
            plan = self._plan(suite, entries, dataclasses.replace(catalog, missed=missed), added)
        except ConfigError:
            if not missed:
                raise
        if missed:
            catalog = await self._with_saved(catalog, suite, entries)
            plan = self._plan(suite, entries, catalog, added)
        converged.result.warnings += plan.warnings
        backend = self.backend() if converged.content_hash else None
        shared = (suite, converged.result, self.policy, converged.content_hash)
        return LocalJob(*shared, plan, backend, self.details)

    async def _with_saved(
        self, catalog: Catalog, suite: Suite, entries: Sequence[SuiteCase]
    ) -> Catalog:
        """Add the saved flows and agents, behind any version of them that the checkout has."""
        saved = await self._saved_targets()
        if any(target["definition"] for target in saved):
            supplied, target = Supplied(catalog, saved, self._sources), suite.target
            held = None if isinstance(target, TargetName) else target
            supplied.add_target(TargetName(target.type, target.name), held)
            supplied.add_cases(entries)
            catalog = supplied.catalog
        return catalog.with_saved(saved)

    async def _saved_targets(self) -> list[JsonObject]:
        from evalgate.service.suites.plain_requests import ListTargets

        reply = await self.backend().call("list_targets", ListTargets())
        return list(reply["targets"])

    @functools.cached_property
    def _sources(self) -> Sources | None:
        settings = self.settings
        if self._place == "here":
            settings = dataclasses.replace(settings, url=None)
        return Sources(settings, self.workspace) if self.workspace else None

    def _plan(
        self,
        suite: Suite,
        entries: Sequence[SuiteCase],
        catalog: Catalog,
        stored: Collection[str] = (),
    ) -> Plan:
        timeout, repeats = self._timeout(suite), self.settings.repeats
        return self.session.plan(
            suite, entries, catalog, stored=stored, timeout=timeout, repeats=repeats
        )

    def _timeout(self, suite: Suite) -> float | None:
        """Choose a case's timeout: the flag, else the suite's own, else the project's setting."""
        if debugging.active:
            return math.inf
        if "timeout" in self.settings.flagged or suite.timeout == DEFAULT_TIMEOUT:
            return self.settings.timeout
        return suite.timeout

    def _remote_job(
        self, converged: Converged, entries: Sequence[SuiteCase], targets: Iterable[DefinedTarget]
    ) -> RemoteJob:
        suite, result, settings = converged.suite, converged.result, self.settings
        remedy = (
            "Define the target in this checkout, and leave out --deployed, so that it runs here."
        )
        if settings.url and (flags := settings.metering_flags):
            raise ConfigError(
                f"{flags} cannot take effect on a target that the server runs. {remedy}"
            )
        if debugging.active:
            raise ConfigError(f"--pdb cannot stop in a target that the server runs. {remedy}")
        if suite.around_suite or suite.around_case:
            raise ConfigError(f"its fixtures cannot wrap a target that the server runs. {remedy}")
        is_filtered = len(entries) < len(converged.entries)
        options = {
            "selection": is_filtered and {"names": [mask(entry.case.name) for entry in entries]},
            "targets": [{"type": t.type, "definition": t.stored_form()[0]} for t in targets],
            "strict": self.policy.strict,
            "requireVerdicts": self.policy.require_verdicts,
            "modelOverride": result.model,
            "repeats": settings.repeats,
            "judgeModel": settings.judge_model,
            "timeout": self._timeout(suite),
            "concurrency": min(settings.concurrency, suite.concurrency or settings.concurrency),
            "file": result.file,
        }
        request: JsonObject = {key: value for key, value in options.items() if value}
        definition = suite.stored_form()[0]
        if converged.content_hash is None:
            request["definition"] = definition
        else:
            added = mask_json([entry.wire for entry in entries if entry.added])
            checkout = {"definition": definition, "addedCases": added, "drift": result.drift}
            request |= {"suiteId": result.suite_id, "checkout": checkout}
        return RemoteJob(
            suite, result, self.policy, converged.content_hash, self.backend(), request
        )
