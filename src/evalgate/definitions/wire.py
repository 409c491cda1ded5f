"""Reads suites and stored cases from their wire form."""

import copy
import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from evalgate.definitions.case import Case
from evalgate.definitions.replay import is_replay
from evalgate.definitions.suite import (
    SETTINGS,
    Suite,
    SuiteCase,
    define_eval,
    forget_definition,
    suite_case,
)
from evalgate.definitions.thresholds import as_thresholds
from evalgate.graders.base import Grader, snake_case
from evalgate.graders.parse import as_graders
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.jsonvalue import JsonObject, canonical, content_hash
from evalgate.schema.secrets import MARKER, mask_json
from evalgate.schema.text import shorten
from evalgate.targets.tools.mocks import blank_mocks

_KEYS = ("name", "target", "cases", "virtual", *SETTINGS, "graders", "thresholds", "variants")
_STAND_IN = {"name": "any", "expect": [{"kind": "no_error"}]}


def wire_graders(graders: object, where: str = "graders") -> list[JsonObject]:
    """Validate graders, and return their masked wire forms."""
    return [mask_json(grader.wire) for grader in as_graders(graders, where)]


def suite_from_wire(definition: Mapping[str, Any]) -> Suite:
    """Read a suite. Each case's `expect` already includes the suite's `graders`."""
    if not isinstance(definition, Mapping):
        raise DefinitionError("a suite must be an object with a target and cases")
    refuse_unknown_keys(definition, _KEYS)
    given = {key: value for key, value in definition.items() if value is not None}
    graders = as_graders(given.pop("graders", ()), "graders")
    suite = define_eval(**{snake_case(key): value for key, value in given.items()})
    forget_definition(suite)
    return dataclasses.replace(suite, graders=graders, source=None)


def saved_suite(
    definition: Mapping[str, Any],
    authored: Collection[str] = (),
    *,
    is_mocked: bool = False,
    mocked_tools: Collection[str] = (),
) -> Suite:
    """Read a saved suite. `authored` names the cases that were written by id.

    Such a case may have no grader: it runs, and never passes. With `is_mocked`, all are replays.
    `mocked_tools` are those that the suite's other cases mock.
    The cases may be only a batch of the suite's, so the thresholds are not checked against them.
    """
    cases = definition["cases"]
    shell = suite_from_wire({**definition, "cases": cases and [_STAND_IN], "thresholds": None})
    entries = (stored_case(c) if c["name"] in authored else _read_case(c, ()) for c in cases)
    held = mocked_tools if shell.recorded_tool_unmatched_policy == "call" else ()
    return dataclasses.replace(
        shell,
        entries=tuple(
            holding_back(entry, held) if entry.case.name in authored else entry
            for entry in (map(as_replay, entries) if is_mocked else entries)
        ),
        thresholds=as_thresholds(definition.get("thresholds")),
    )


def stored_case(wire: JsonObject, shared: tuple[Grader, ...] = ()) -> SuiteCase:
    """Read a case that was written by id. If it cannot run, its `problem` says why."""
    entry = _read_case(wire, shared)
    if not entry.problem and holds_masked_secret(wire):
        return unrunnable(entry, "it holds a masked secret, which is not the original value")
    return entry


def added_to(suite: Suite, added: Iterable[SuiteCase]) -> list[SuiteCase]:
    """Return added cases as they run beside the suite's own: as replays, if those all are."""
    is_mocked = all(is_replay(entry.case) for entry in suite.entries)
    held = set()
    if suite.recorded_tool_unmatched_policy == "call":
        held = {mock["toolName"] for case in suite.cases for mock in case.tool_mocks or ()}
    return [holding_back(entry, held) for entry in (map(as_replay, added) if is_mocked else added)]


def holding_back(entry: SuiteCase, tools: Collection[str]) -> SuiteCase:
    """Keep a replay from these real tools, which the policy "call" would let it run."""
    if not (tools and is_replay(entry.case)):
        return entry
    case, mocks = copy.copy(entry.case), entry.case.tool_mocks or []
    case.tool_mocks = [*mocks, *blank_mocks(mocks, tools)]
    return dataclasses.replace(entry, case=case)


def as_replay(entry: SuiteCase) -> SuiteCase:
    """Keep a case from the real tools. Its wire form and fingerprint stay as they are."""
    if is_replay(entry.case):
        return entry
    case = copy.copy(entry.case)
    case.tool_mocks = []
    return dataclasses.replace(entry, case=case)


def holds_masked_secret(wire: JsonObject) -> bool:
    return MARKER in canonical(wire | {"name": None, "tags": None, "knownFailure": None})


def unrunnable(entry: SuiteCase, cause: str) -> SuiteCase:
    cause = cause.removeprefix(f"case {shorten(entry.case.name)!r}: ").rstrip(".")
    stop = "" if cause.endswith("?") else "."
    problem = (
        f"this case comes from the store, and cannot run: {cause}{stop} "
        "Change it with `evalgate suites edit-case`, `disable` or `delete-case`."
    )
    return dataclasses.replace(entry, problem=problem)


def queued_form(entry: SuiteCase) -> JsonObject:
    """Write a case for a batch, so that `saved_suite` reads it back with its problem."""
    return entry.wire | {"problem": entry.problem} if entry.problem else entry.wire


def _read_case(wire: JsonObject, shared: tuple[Grader, ...]) -> SuiteCase:
    content = {key: value for key, value in wire.items() if key != "problem"}
    try:
        entry = suite_case(content, shared, allow_ungraded=True)
    except DefinitionError as error:
        case = Case(wire["name"], tags=wire.get("tags") or ())
        case.source = None
        if shared:
            content["expect"] = [*(grader.wire for grader in shared), *content["expect"]]
        entry = unrunnable(SuiteCase(case, (), content, content_hash(content)), str(error))
    return dataclasses.replace(entry, problem=str(wire["problem"])) if "problem" in wire else entry
