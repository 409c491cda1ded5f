"""Everything that can be found wrong with a suite before any case runs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from evalgate.definitions.catalog import Catalog
from evalgate.definitions.checkouts import CheckoutGuard
from evalgate.definitions.replay import check_mocks, is_replay
from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.graders.base import Grader
from evalgate.graders.custom import check
from evalgate.llm.gateway import Models
from evalgate.runner.execute import execute
from evalgate.runner.misspellings import ForbiddenTools, refuse_misspelt_variables
from evalgate.runner.warnings import suite_warnings
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.run import Run
from evalgate.schema.text import shorten
from evalgate.targets.base import ModelOptions, Runtime, Target

if TYPE_CHECKING:
    from evalgate.llm.metering import Metering


@dataclass(frozen=True)
class Plan:
    """A suite, bound and checked, with the cases to run."""

    suite: Suite
    target: Target
    entries: Sequence[SuiteCase]
    runtime: Runtime
    concurrency: int
    repeats: int
    warnings: list[str]
    forbidden: ForbiddenTools
    checkout: CheckoutGuard
    metering: "Metering | None" = None

    def review(self, entry: SuiteCase, run: Run) -> None:
        """Raise Aborted for a fault of the suite that shows only once a case has run."""
        self.checkout.check_new_imports()
        self.forbidden.check_called(entry, run)


def plan_suite(
    suite: Suite,
    entries: Sequence[SuiteCase],
    catalog: Catalog,
    models: Models,
    options: ModelOptions,
    *,
    timeout: float,
    concurrency: int,
    repeats: int | None = None,
) -> Plan:
    target = suite.target
    if not isinstance(target, Target):
        found = catalog.find_target(target)
        if found is None:
            raise catalog.unknown_target(target)
        target = found
    runtime = make_runtime(catalog, models, options, timeout)
    target.prepare(runtime, all(is_replay(entry.case) for entry in entries))
    if any(_is_unbound(grader) for entry in entries for grader in entry.graders):
        entries = [_bind_checks(entry, catalog) for entry in entries]
    unused: dict[str, None] = {}
    for entry in entries:
        case = entry.case
        try:
            check_mocks(suite, case, target, runtime)
            if case.checkpoint is None:
                refuse_misspelt_variables(suite, entry, target)
            ignored = target.check_input(case.variables, case.messages)
            # A captured case holds its input twice: as variables, and as a conversation.
            if case.checkpoint is None:
                unused.update(dict.fromkeys(ignored))
        except DefinitionError as error:
            raise error.within(f"case {shorten(case.name)!r}") from None
    graders = {id(grader): grader for entry in entries for grader in entry.graders}
    for grader in graders.values():
        grader.prepare(runtime)
    forbidden = ForbiddenTools(suite, entries, target, runtime)
    forbidden.check_declared(graders.values())
    warnings = suite_warnings(suite, entries, graders.values(), target, runtime, [*unused])
    limit = min(concurrency, suite.concurrency or concurrency)
    checkout = CheckoutGuard(Path(suite.source.file).parent if suite.source else Path.cwd())
    repeats = repeats or suite.repeats
    return Plan(suite, target, entries, runtime, limit, repeats, warnings, forbidden, checkout)


def repeats_for(suite: Suite, asked: int | None) -> int:
    if asked and asked < (suite.min_passes or 1):
        raise ConfigError(
            f"with --repeats {asked} no case could reach min_passes={suite.min_passes}. "
            "Raise the one or lower the other."
        )
    return asked or suite.repeats


def min_passes_for(min_passes: int | None, written: int, repeats: int) -> int | None:
    """Scale `min_passes` of `written` repeats up, so that more repeats ask for the same share."""
    return min_passes and max(min_passes, -(-min_passes * repeats // written))


def make_runtime(
    catalog: Catalog, models: Models, options: ModelOptions, timeout: float
) -> Runtime:
    async def run_apart(target: Target, variables: JsonObject) -> Run:
        run = Run(variables=variables)
        await execute(target, run, apart)
        return run

    apart = Runtime(models, catalog, run_apart, timeout, dataclasses.replace(options, model=None))
    return dataclasses.replace(apart, options=options)


def _is_unbound(grader: Grader) -> bool:
    return isinstance(grader, check) and grader.fn is None


def _bind_checks(entry: SuiteCase, catalog: Catalog) -> SuiteCase:
    bound = (
        catalog.bind_check(grader) if isinstance(grader, check) and grader.fn is None else grader
        for grader in entry.graders
    )
    return dataclasses.replace(entry, graders=tuple(bound))
