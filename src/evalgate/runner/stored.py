"""Plans a suite so that a stored case which cannot run stops no other case."""

import dataclasses
from collections.abc import Callable, Collection, Sequence

from evalgate.definitions.suite import SuiteCase
from evalgate.definitions.wire import unrunnable
from evalgate.runner.plan import Plan
from evalgate.schema.errors import ConfigError, DefinitionError


def plan_with_stored(
    make_plan: Callable[[Sequence[SuiteCase]], Plan],
    entries: Sequence[SuiteCase],
    stored: Collection[str],
) -> Plan:
    """Plan `entries`, of which `stored` names those that were written in the store.

    A fault in any other case, or in the suite, is raised as if those were not there.
    """
    if not stored and not any(entry.problem for entry in entries):
        return make_plan(entries)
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
