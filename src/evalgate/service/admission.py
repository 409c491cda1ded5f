"""Refuses a case that its suite's target could not run, before it is saved."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row

from evalgate.definitions.case import case_from_wire
from evalgate.definitions.parameters import stand_in
from evalgate.definitions.replay import check_mocks
from evalgate.definitions.wire import saved_suite
from evalgate.runner.plan import make_runtime
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.text import shorten
from evalgate.service.context import Service
from evalgate.service.snapshots import saved_targets
from evalgate.store.cases import Draft
from evalgate.targets.base import TargetName

_TAKES_ANYTHING = {"named": [], "takesRest": True}


def check_runnable(
    service: Service, connection: Connection, suite: Row[Any], drafts: Sequence[Draft], path: str
) -> None:
    """Check the enabled drafts as a run would. `path` locates each, and may hold `{index}`.

    The target is the one that the last ensure described, else the saved or loaded one.
    """
    if not any(draft.enabled for draft in drafts):
        return
    shell = saved_suite(suite.definition | {"cases": [{"name": "any"}]})
    wanted = TargetName(shell.target.type, shell.target.name)
    catalog = service.catalog.for_requests().with_saved(saved_targets(connection, suite.account))
    runtime = make_runtime(catalog, service.models, service.options, shell.timeout)
    try:
        if suite.parameters:
            target = stand_in(wanted.name, suite.parameters)
        else:
            found = None if suite.external else catalog.find_target(wanted)
            target = found or stand_in(wanted.name, _TAKES_ANYTHING)
    except ConfigError:
        target = stand_in(wanted.name, _TAKES_ANYTHING)
    meant = set((suite.parameters or {}).get("variables") or ())
    for index, draft in enumerate(drafts):
        # Runtype's clients may save a case first, and give it its input later.
        if not draft.enabled or not draft.definition.get("input"):
            continue
        case = case_from_wire(draft.definition)
        try:
            check_mocks(shell, case, target, runtime)
            if case.checkpoint is None:
                target.refuse_misspelt(case.variables, case.messages, meant)
            target.check_input(case.variables, case.messages)
        except DefinitionError as error:
            subject = f"case {shorten(case.name)!r} cannot run"
            raise error.within(subject, path.format(index=index)) from None
        except ConfigError:
            # A part of the target is missing here, which is no fault of the case.
            continue
