"""The cases that were added to a suite in the store, as the checkout runs them."""

import dataclasses

from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.definitions.wire import stored_case
from evalgate.graders.custom import check
from evalgate.schema.jsonvalue import JsonObject, canonical
from evalgate.schema.secrets import mask, mask_json


def added_entries(suite: Suite, wires: list[JsonObject]) -> list[SuiteCase]:
    """Read the added cases. Their graders are the checkout's objects, where it has them."""
    if not wires:
        return []
    own = {mask(entry.case.name) for entry in suite.entries}
    count, shared = len(suite.graders), canonical(mask_json([g.wire for g in suite.graders]))
    checks = _named_checks(suite)
    entries = []
    for wire in (wire for wire in wires if wire["name"] not in own):
        if canonical(wire["expect"][:count]) == shared:
            entry = stored_case(wire | {"expect": wire["expect"][count:]}, suite.graders)
        else:
            entry = stored_case(wire)
        entries.append(_bound(entry, suite, checks))
    return entries


def _named_checks(suite: Suite) -> dict[str | None, check]:
    """The checks of the suite's cases whose name stands for one function."""
    found: dict[str | None, dict[int, check]] = {}
    for entry in suite.entries:
        for grader in entry.graders:
            if isinstance(grader, check) and grader.fn is not None:
                found.setdefault(grader.name, {})[id(grader.fn)] = grader
    return {name: next(iter(each.values())) for name, each in found.items() if len(each) == 1}


def _bound(entry: SuiteCase, suite: Suite, checks: dict[str | None, check]) -> SuiteCase:
    # In order, since every lambda has the same name.
    shared = [grader for grader in suite.graders if isinstance(grader, check)]
    graders = []
    for grader in entry.graders:
        if isinstance(grader, check) and grader.fn is None:
            twin = next((k for k in shared if k.name == grader.name), checks.get(grader.name))
            shared = [k for k in shared if k is not twin]
            if twin is not None and twin.fn is not None:
                grader = grader.bound(twin.fn)
        graders.append(grader)
    return dataclasses.replace(entry, graders=tuple(graders), added=True)
