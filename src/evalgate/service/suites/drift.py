"""How a saved suite's cases differ from those that were last ensured."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, Row

from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.service.context import Caller, Service
from evalgate.service.suites.saved import find_suite, full_case, suite_graders
from evalgate.store import cases


class Edits(NamedTuple):
    changes: list[JsonObject]
    # The cases whose content did not come from the repo, enabled or not.
    authored: list[Row[Any]]
    # Those of them that stand in the place of no repo case.
    added: list[Row[Any]]


def get_drift(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        suite = find_suite(connection, caller.account, request["id"])
        changes, authored, _ = edits_of(connection, suite)
    shared = suite_graders(suite)
    return {
        "contentHash": suite.content_hash,
        "drift": changes,
        "cases": [full_case(case, shared) for case in authored if changes and case.enabled],
    }


def edits_of(connection: Connection, suite: Row[Any]) -> Edits:
    if not suite.cases_touched:
        return Edits([], [], [])
    touched = list(cases.touched_cases(connection, suite.id))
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
