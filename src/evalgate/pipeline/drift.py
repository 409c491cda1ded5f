"""The saved, enabled cases of a suite: the repository's, with what was changed elsewhere."""

import dataclasses

from evalgate.definitions.suite import Suite, SuiteCase, suite_case
from evalgate.graders.custom import check
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject, canonical
from evalgate.schema.secrets import MARKER, mask


def saved_entries(suite: Suite, drift: JsonObject) -> list[SuiteCase]:
    """Unchanged cases stay the repository's own objects, which hold its checks and secrets."""
    changed = {item["name"] for item in drift["drift"]}
    elsewhere = {case["name"]: case for case in drift["cases"]}
    entries = []
    for entry in suite.entries:
        name = mask(entry.case.name)
        if name in elsewhere:
            entries.append(_from_elsewhere(elsewhere.pop(name), entry, suite))
        elif name not in changed:
            entries.append(entry)
    return entries + [_from_elsewhere(case, None, suite) for case in elsewhere.values()]


def _from_elsewhere(wire: JsonObject, original: SuiteCase | None, suite: Suite) -> SuiteCase:
    if MARKER in canonical(wire):
        raise ConfigError(
            f"the saved case {wire['name']!r} holds a masked secret, which cannot be run as if it "
            "were the original. Edit or disable it with `evalgate suites`."
        )
    entry = suite_case(wire, (), allow_ungraded=True)
    # In order, since every lambda has the same name.
    known = [g for g in (original.graders if original else suite.graders) if isinstance(g, check)]
    graders = []
    for grader in entry.graders:
        twin = next((k for k in known if isinstance(grader, check) and k.name == grader.name), None)
        if isinstance(grader, check) and twin is not None and twin.fn is not None:
            known = [k for k in known if k is not twin]
            grader = grader.bound(twin.fn)
        graders.append(grader)
    return dataclasses.replace(entry, graders=tuple(graders))
