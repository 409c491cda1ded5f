"""Runs one regrade: matches stored suite runs with today's suites, and grades them again."""

import asyncio
import dataclasses
from collections.abc import Collection, Sequence

from evalgate.client.results import suite_run_ids
from evalgate.definitions.discovery import FoundSuite, Workspace
from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.gate.verdict import Policy
from evalgate.pipeline.invocation import Invocation
from evalgate.pipeline.job import Job, Observer
from evalgate.pipeline.local import STOPPED_AFTER, LocalJob
from evalgate.pipeline.planner import Converged, Planner
from evalgate.pipeline.regrading.job import RegradeJob
from evalgate.pipeline.selection import Selection, require_settings_apply
from evalgate.pipeline.session import open_backend
from evalgate.pipeline.settings import Settings
from evalgate.runner.session import Session
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, ExitCode, suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Problem
from evalgate.schema.secrets import mask
from evalgate.schema.text import plural, quote, shorten
from evalgate.schema.variants import variant_title
from evalgate.service.operation import LAST
from evalgate.targets.base import Runtime, Target, TargetName


def find_sources(settings: Settings, name: str) -> tuple[list[JsonObject], set[str]]:
    """Read the suite runs to regrade, and list their ids with those that led to them.

    A regrade stands for the run that it graded, which may hold what it could not use. As `last`
    it stands for that whole invocation, since a filter may have kept it to some of the suites.
    """

    async def find() -> tuple[list[JsonObject], set[str]]:
        async with open_backend(settings) as backend:
            ids = await suite_run_ids(backend, name)
            records = [await backend.call("get_run", {"runId": run_id}) for run_id in ids]
            if original := records[0].get("regradeOf"):
                sources = [{"runId": original}]
                if name == LAST:
                    sources = (await backend.call("get_last_runs", {"of": original}))["runs"]
                records = [await backend.call("get_run", {"runId": s["runId"]}) for s in sources]
        if shard := records[0].get("shard"):
            raise ConfigError(
                f"The run {name} is only shard {shard['index']}/{shard['count']} of a run, which "
                "has no verdict of its own. Regrade a run that was made without --shard."
            )
        return records, {*ids, *(record["runId"] for record in records)}

    return asyncio.run(find())


def _was_cut_short(record: JsonObject) -> bool:
    lacks_runs = any(len(case["attempts"]) < record["repeats"] for case in record["cases"])
    return lacks_runs or record["finishedAt"] is None or STOPPED_AFTER in record["warnings"]


@dataclass(frozen=True)
class _OfStoredSuites(Selection):
    """Takes its `filters` for the names of suites, as they are stored."""

    records: Collection[JsonObject] = ()

    def in_variants(self, chosen: Sequence[FoundSuite], settings: Settings) -> list[FoundSuite]:
        return [
            dataclasses.replace(found, suite=_as_stored(found.suite, record))
            for found in chosen
            for record in self.records
            if record["name"] == mask(found.suite.name)
        ]

    def suites(self, workspace: Workspace) -> list[FoundSuite]:
        by_name = {mask(found.suite.name): found for found in workspace.suites}
        for name in self.filters:
            if name not in by_name:
                raise ConfigError(
                    f"The stored run is of the suite {quote(name)}, which no suite file under "
                    f"{workspace.folder} defines, so there is nothing to grade it with. "
                    + suggestion(name, by_name)
                )
        chosen = [found for name, found in by_name.items() if name in self.filters]
        assert self.settings
        require_settings_apply(self.settings, (found.path for found in chosen))
        return chosen


def _as_stored(suite: Suite, record: JsonObject) -> Suite:
    """Find the suite in the variant of a stored run."""
    variant, model = record.get("variant"), record.get("model")
    runs = suite.in_variants(())
    runs += suite.in_variants([model], [variant]) if variant and model else []
    if found := [run for run in runs if mask(run.title) == _title(record)]:
        return found[0]
    had = f"is of the variant {quote(variant)}, which" if variant else "has no variant, and"
    has = "no longer has" if variant else "now has variants"
    raise ConfigError(
        f"The stored run {had} the suite {quote(suite.name)} {has}. Run the suite again, or "
        "regrade another run by its id in `evalgate history`."
    )


def _title(record: JsonObject) -> str:
    return variant_title(record["name"], record.get("variant"))


class _Elsewhere(Target):
    """Stands for a target that only a server has. A regrade never calls it."""

    def __init__(self, named: TargetName) -> None:
        self.type, self.name = named.type, named.name

    def intercepts(self, tool_name: str, runtime: Runtime) -> bool:
        return True

    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        return []

    def check_turns(self, variables: object, messages: object, meant: object = ()) -> list[str]:
        return []

    async def execute(self, trace: object, variables: object, messages: object) -> object:
        raise ConfigError(f"{self.name} is not defined in this checkout")


class Regrade(Invocation):
    def __init__(
        self,
        settings: Settings,
        selection: Selection,
        policy: Policy,
        observer: Observer,
        records: Collection[JsonObject],
        *,
        is_whole_invocation: bool,
    ) -> None:
        # A suite is stored from when it starts, so those that came later left no trace.
        self._may_lack_suites = is_whole_invocation and any(map(_was_cut_short, records))
        self._unreached: list[str] = []
        self._records = {_title(record): record for record in records}
        self._asked = selection
        cases = selection.keyword, selection.tags, selection.exclude_tags
        selection = _OfStoredSuites(
            [record["name"] for record in records],
            *cases,
            settings=settings,
            names=selection.names,
            records=records,
        )
        # The model was chosen when the target ran.
        super().__init__(dataclasses.replace(settings, model=None), selection, policy, observer)

    def _planner(self) -> Planner:
        planner = Planner(self._settings, self._policy, place="here")
        planner.session = dataclasses.replace(planner.session, calls_targets=False)
        return planner

    async def _converge(
        self, workspace: Workspace, planner: Planner
    ) -> dict[FoundSuite, Converged]:
        suites = await super()._converge(workspace, planner)
        others = self._not_stored([found.suite for found in suites], workspace)
        if others and self._may_lack_suites:
            self._unreached = [s.title for s in others if self._asked.cases(s.title, s.entries)]
        elif others:
            self._observer.warn(
                f"{plural(len(others), 'suite')} not in the stored run, and so not checked: "
                + shorten(", ".join(suite.title for suite in others), 400)
            )
        else:
            self._results.selected = self._asked.coverage([*suites])
        return suites

    @staticmethod
    def _not_stored(stored: Sequence[Suite], workspace: Workspace) -> list[Suite]:
        """List the suites, and the variants that they declare, of which there is no stored run."""
        ran = {(suite.name, suite.variant and suite.variant.declared) for suite in stored}
        declared = (run for found in workspace.suites for run in found.suite.in_variants(()))
        return [run for run in declared if (run.name, run.variant_name) not in ran]

    async def _job(
        self, planner: Planner, found: FoundSuite, suite: Converged, entries: Sequence[SuiteCase]
    ) -> Job:
        settings, written = self._settings, suite.suite
        record = self._records[mask(written.title)]
        repeats = settings.repeats or written.repeats
        if "repeats" not in settings.flagged:
            repeats = max(repeats, record["repeats"])
        planner.settings = dataclasses.replace(settings, repeats=repeats)
        assert planner.workspace
        catalog = planner.workspace.catalog.seen_from(found.module)
        if isinstance(written.target, TargetName) and catalog.find_target(written.target) is None:
            suite.suite = dataclasses.replace(written, target=_Elsewhere(written.target))
        job = await planner.job_for(found, suite, entries)
        assert isinstance(job, LocalJob)
        result = job.result
        # The outputs are those of the stored run's code and model.
        result.commit, result.branch = record.get("commit"), record.get("branch")
        result.model, result.regrade_of = record.get("model"), record["runId"]
        result.label = result.label or record.get("label")
        shared = (written, result, job.policy, job.content_hash, job.plan, job.backend, job.details)
        return RegradeJob(*shared, record=record, source=planner.backend())

    async def _run_jobs(
        self, workspace: Workspace, session: Session, jobs: dict[FoundSuite, Job]
    ) -> None:
        """Grade only: nothing is rerun or scored, and no recording of a target counts as unused."""
        suites = self._results.suites = [job.result for job in jobs.values()]
        self._observer.begin(sum(len(suite.cases) for suite in suites), self._policy)
        for found, job in jobs.items():
            workspace.importer.activate(found.path)
            self._observer.suite_started(job.result)
            await job.run(self._observer, self._note)
            self._observer.suite_finished(job.result)
        if self._unreached:
            message = (
                f"The stored run did not finish, and has no result of "
                f"{plural(len(self._unreached), 'suite')}: "
                f"{shorten(', '.join(self._unreached), 400)}. Finish it with "
                "`evalgate run --resume`, or regrade one suite by its id in `evalgate history`."
            )
            self._results.problems.append(Problem(message, exit_code=ExitCode.UNDECIDED))
        if session.metering:
            session.metering.guard.raise_if_refused()
