"""A suite, read back from its wire definition."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from evalgate.definitions.suite import Suite, define_eval, forget_definition, suite_case
from evalgate.graders.parse import as_graders
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys

_ARGUMENTS = {
    "name": "name",
    "target": "target",
    "cases": "cases",
    "virtual": "virtual",
    "repeats": "repeats",
    "minPasses": "min_passes",
    "minScore": "min_score",
    "recordedToolMode": "recorded_tool_mode",
    "recordedToolUnmatchedPolicy": "recorded_tool_unmatched_policy",
}
_STAND_IN = {"name": "any", "expect": [{"kind": "no_error"}]}


def suite_from_wire(definition: Mapping[str, Any]) -> Suite:
    """Each case's `expect` is its full list, so the suite's `graders` are not added again."""
    if not isinstance(definition, Mapping):
        raise DefinitionError("a suite must be an object with a target and cases")
    refuse_unknown_keys(definition, (*_ARGUMENTS, "graders"))
    given = {key: value for key, value in definition.items() if value is not None}
    graders = as_graders(given.pop("graders", ()), "graders")
    suite = define_eval(**{_ARGUMENTS[key]: value for key, value in given.items()})
    forget_definition(suite)
    return dataclasses.replace(suite, graders=graders, source=None)


def saved_suite(definition: Mapping[str, Any]) -> Suite:
    """A case that was added by API may have no grader. It runs, and never passes."""
    cases = definition["cases"]
    shell = suite_from_wire({**definition, "cases": cases and [_STAND_IN]})
    entries = tuple(suite_case(case, (), allow_ungraded=True) for case in cases)
    return dataclasses.replace(shell, entries=entries)
