"""The session: what all the suites of a command, a pytest process, a client or a server share."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from evalgate.definitions.catalog import Catalog
from evalgate.definitions.checkouts import CheckoutGuard
from evalgate.definitions.measures import threshold_warnings
from evalgate.definitions.replay import is_replay
from evalgate.definitions.suite import Suite, SuiteCase, graders_of
from evalgate.definitions.wire import unrunnable
from evalgate.graders.output import latency
from evalgate.llm.gateway import Models
from evalgate.llm.observing import observing_models
from evalgate.runner.misspellings import ForbiddenTools
from evalgate.runner.plan import Plan, bind_checks, check_inputs, make_runtime, repeats_for
from evalgate.runner.warnings import suite_warnings, unmetered_warnings
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.variants import variant_title
from evalgate.targets.base import ModelOptions, Otlp, Runtime, Target
from evalgate.targets.binding import type_adapter

if TYPE_CHECKING:
    from evalgate.llm.metering import AttemptMeter, Metering

# Starts the metering of some work, given the id that all of that work's parts share, if any.
StartMetering: TypeAlias = "Callable[[str | None], Metering]"


@dataclass(frozen=True)
class Session:
    """The gateway to models, the recordings and budget, and the limits. Every plan is made here."""

    models: Models = field(default_factory=Models)
    options: ModelOptions = field(default_factory=ModelOptions)
    concurrency: int = 8
    # Seconds for a case. None leaves it to the suite.
    timeout: float | None = None
    # The gate's, which all of its plans share. Without it, each plan starts its own.
    metering: "Metering | None" = None
    # Those of --record, --replay and --max-cost that are in force, for messages.
    metering_flags: str = ""
    start_metering: "StartMetering | None" = None
    # False when it only grades stored runs, and so needs no key or tool of a target.
    calls_targets: bool = True
    otlp: Otlp = field(default_factory=Otlp)

    def metered(self, work_id: str | None = None) -> "Session":
        """Return a session with its metering started, if the settings ask for any."""
        if self.metering or self.start_metering is None:
            return self
        return dataclasses.replace(self, metering=self.start_metering(work_id))

    @contextmanager
    def unrecorded(self, what: str, work_id: str | None = None) -> Iterator["AttemptMeter | None"]:
        """Budget the model calls of work that is no case, or under --replay refuse them."""
        if (metering := self.metered(work_id).metering) is None:
            yield None
            return
        with observing_models(), metering.unrecorded(what) as meter, metering.guard.everywhere():
            yield meter

    def plan(
        self,
        suite: Suite,
        entries: Sequence[SuiteCase],
        catalog: Catalog,
        *,
        stored: Collection[str] = (),
        timeout: float | None = None,
        repeats: int | None = None,
    ) -> Plan:
        """Bind and check a suite's cases, and raise whatever is wrong before any runs.

        `stored` names the cases that were written in the store. One that cannot run stops no other.
        """
        session, seconds = self.metered(), timeout or self.timeout or suite.timeout

        options = self.options
        if suite.variant:
            from evalgate.runner.variants import entries_in, options_in

            options, entries = (
                options_in(suite.variant, options),
                entries_in(suite.variant, entries),
            )
        elif options.model and session.metering and session.metering.recording_folder:
            # The model may have been recorded as one of several.
            title = variant_title(suite.name, options.model)
            session.metering.recording_folder.prefer(title, over=suite.name)

        def make_plan(chosen: Sequence[SuiteCase]) -> Plan:
            runtime = make_runtime(catalog, self.models, options, seconds, self.otlp)
            runtime.offline = bool(session.metering and session.metering.offline)
            return session._bind(suite, chosen, catalog, runtime, repeats_for(suite, repeats))

        if stored or any(map(attrgetter("problem"), entries)):
            plan = _plan_with_stored(make_plan, entries, stored)
        else:
            plan = make_plan(entries)
        plan.warnings.extend(threshold_warnings(suite, entries))
        return plan

    async def close(self) -> None:
        await self.models.close()

    def _bind(
        self,
        suite: Suite,
        entries: Sequence[SuiteCase],
        catalog: Catalog,
        runtime: Runtime,
        repeats: int,
    ) -> Plan:
        target = suite.target
        if not isinstance(target, Target):
            found = catalog.find_target(target)
            if found is None:
                raise catalog.unknown_target(target)
            target = found
        if self.calls_targets:
            target.prepare(runtime, all(is_replay(entry.case) for entry in entries))
        if receives_spans := self.calls_targets and target.otel:
            from evalgate.otel.receiver import require_port

            require_port(self.otlp.port)
        entries = bind_checks(entries, catalog)
        unused = check_inputs(suite, entries, target, runtime)
        if (variant := suite.variant) and variant.variables:
            from evalgate.runner.variants import refuse_unread

            unused = [name for name in unused if name not in variant.variables]
            if self.calls_targets:
                refuse_unread(variant, suite, entries, target)
        graders = graders_of(entries)
        for grader in graders:
            grader.prepare(runtime)
        users = {user.model: user for entry in entries if (user := entry.case.user)}
        if users and self.calls_targets:
            from evalgate.runner.simulator import check_simulator

            for user in users.values():
                check_simulator(user, runtime)
        if latency in map(type, graders) and any(is_replay(entry.case) for entry in entries):
            # Converting a mock's output imports pydantic, which must not count as a case's time.
            type_adapter(int)
        forbidden = ForbiddenTools(suite, entries, target, runtime)
        forbidden.check_declared(graders)
        warnings = suite_warnings(suite, entries, graders, target, runtime, unused)
        # A fixture such as `patch()` changes the whole process, so cases that have one take turns.
        concurrency = suite.concurrency or (1 if suite.around_case else self.concurrency)
        return Plan(
            suite,
            target,
            entries,
            runtime,
            min(self.concurrency, concurrency),
            repeats,
            warnings + unmetered_warnings(target, self.metering_flags, simulates=bool(users)),
            forbidden,
            CheckoutGuard(Path(suite.source.file).parent if suite.source else Path.cwd()),
            self.metering,
            self.metering_flags,
            receives_spans=receives_spans,
        )


def _plan_with_stored(
    make_plan: Callable[[Sequence[SuiteCase]], Plan],
    entries: Sequence[SuiteCase],
    stored: Collection[str],
) -> Plan:
    # A fault in any other case, or in the suite, is raised as if the stored ones were not there.
    make_plan([e for e in entries if not e.problem and e.case.name not in stored])
    try:
        plan = make_plan([entry for entry in entries if not entry.problem])
    except ConfigError as error:
        entries = [_tried_alone(make_plan, e) if e.case.name in stored else e for e in entries]
        runnable = [entry for entry in entries if not entry.problem]
        # Such as a judge's key that every case lacks: the set-up is at fault, not the cases.
        if not runnable and not isinstance(error, DefinitionError):
            raise
        plan = make_plan(runnable)
    bound = iter(plan.entries)
    return dataclasses.replace(plan, entries=[e if e.problem else next(bound) for e in entries])


def _tried_alone(make_plan: Callable[[Sequence[SuiteCase]], Plan], entry: SuiteCase) -> SuiteCase:
    try:
        if not entry.problem:
            make_plan([entry])
    except ConfigError as error:
        return unrunnable(entry, str(error))
    return entry
