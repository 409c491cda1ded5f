"""Everything that can be found wrong with a suite before any case runs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from evalgate.definitions.catalog import Catalog
from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.graders.base import Grader
from evalgate.graders.custom import check
from evalgate.schema.errors import DefinitionError
from evalgate.schema.text import shorten
from evalgate.targets.base import Target


@dataclass(frozen=True)
class Plan:
    """A suite, bound and checked, with the cases to run."""

    suite: Suite
    target: Target
    entries: Sequence[SuiteCase]
    timeout: float
    concurrency: int
    warnings: list[str]


def plan_suite(
    suite: Suite,
    entries: Sequence[SuiteCase],
    catalog: Catalog,
    *,
    near: ModuleType | None = None,
    timeout: float,
    concurrency: int,
) -> Plan:
    target = suite.target
    if not isinstance(target, Target):
        found = catalog.find_target(target, near)
        if found is None:
            raise catalog.unknown_target(target)
        target = found
    unused: dict[str, None] = {}
    for entry in entries:
        case = entry.case
        try:
            unused.update(dict.fromkeys(target.check_input(case.variables, case.messages)))
        except DefinitionError as error:
            raise error.within(f"case {shorten(case.name)!r}") from None
    names = shorten(", ".join(map(repr, unused)))
    warnings = (
        [f"{target.name} has no parameter for {names}, so it never sees that"] if unused else []
    )
    bound = [_bind_checks(entry, catalog, near) for entry in entries]
    limit = min(concurrency, suite.concurrency or concurrency)
    return Plan(suite, target, bound, timeout, limit, warnings)


def _bind_checks(entry: SuiteCase, catalog: Catalog, near: ModuleType | None) -> SuiteCase:
    if not any(type(grader) is check and grader.fn is None for grader in entry.graders):
        return entry

    def bind(grader: Grader) -> Grader:
        return (
            catalog.bind_check(grader, near)
            if type(grader) is check and grader.fn is None
            else grader
        )

    return dataclasses.replace(entry, graders=tuple(map(bind, entry.graders)))
