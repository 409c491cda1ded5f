"""Reports how a saved suite's cases differ from those that were last ensured."""

from typing import NamedTuple

from typing_extensions import TypedDict

from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.service.context import Caller, Service
from evalgate.service.suites.plain_requests import GetDrift
from evalgate.service.suites.saved import full_case, open_suite, suite_graders
from evalgate.store import cases
from evalgate.store.cases import CaseRow
from evalgate.store.sql import AnyConnection
from evalgate.store.suites import SuiteRow


class CaseDrift(TypedDict):
    name: str
    change: str


class SuiteDrift(TypedDict):
    contentHash: str | None
    drift: list[CaseDrift]
    cases: list[JsonObject]


class Edits(NamedTuple):
    changes: list[CaseDrift]
    # The cases whose content did not come from the repo, enabled or not.
    authored: list[CaseRow]
    # Those of them that stand in the place of no repo case.
    added: list[CaseRow]


def get_drift(service: Service, caller: Caller, request: GetDrift) -> SuiteDrift:
    with open_suite(service, caller, request.id) as (connection, suite):
        changes, authored, _ = edits_of(connection, suite)
    shared = suite_graders(suite)
    return {
        "contentHash": suite.content_hash,
        "drift": changes,
        "cases": [full_case(case, shared) for case in authored if changes and case.enabled],
    }


def is_mocked(connection: AnyConnection, suite: SuiteRow) -> bool:
    """Whether a case that is added to the suite with no mocks is a replay all the same.

    The repo's cases decide, enabled or not. In a suite that has none, its first case does.
    """
    deciding = _deciding_cases(connection, suite)
    return bool(deciding) and all(
        case.definition.get("input", {}).keys() & {"toolMocks", "checkpoint"} for case in deciding
    )


def mocked_tools(connection: AnyConnection, suite: SuiteRow) -> frozenset[str]:
    """List the tools that the policy "call" must not run for an added case: those others mock."""
    if suite.definition.get("recordedToolUnmatchedPolicy") != "call":
        return frozenset()
    inputs = (case.definition.get("input", {}) for case in _deciding_cases(connection, suite))
    return frozenset(mock["toolName"] for given in inputs for mock in given.get("toolMocks", ()))


def _deciding_cases(connection: AnyConnection, suite: SuiteRow) -> list[CaseRow]:
    rows = cases.all_cases(connection, suite.id)
    authored = {case.name for case in edits_of(connection, suite).authored}
    return [case for case in rows if case.name not in authored] or rows[:1]


def edits_of(connection: AnyConnection, suite: SuiteRow) -> Edits:
    if not suite.cases_touched:
        return Edits([], [], [])
    touched = cases.touched_cases(connection, suite.id)
    if suite.ensured_graders is None:
        # It is in no repo, so there is nothing to drift from.
        return Edits([], touched, touched)
    displaced = cases.displaced_hashes(connection, suite.id)
    edits = Edits([], [], [])
    for case in touched:
        ensured_hash = displaced.pop(case.name, None)
        # Under the graders that were ensured: an edit of the suite's is not an edit of the case.
        differs = ensured_hash != content_hash(full_case(case, suite.ensured_graders))
        if differs:
            edits.authored.append(case)
        if ensured_hash is None:
            edits.added.append(case)
        if not case.enabled:
            edits.changes.append({"name": case.name, "change": "disabled"})
        elif differs:
            change = "edited" if ensured_hash else "added"
            edits.changes.append({"name": case.name, "change": change})
    edits.changes.extend({"name": name, "change": "deleted"} for name in displaced)
    return edits
