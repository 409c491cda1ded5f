"""A suite's cases in the form that a case file holds."""

from typing import Any

from sqlalchemy import Row

from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.context import Caller, Service
from evalgate.service.suites.drift import edits_of
from evalgate.service.suites.saved import find_suite, full_case, own_graders, suite_graders
from evalgate.store import cases


def export_cases(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """Those written outside the repo, or `all`. A current case wins over an archived namesake."""
    with service.store.read() as connection:
        suite = find_suite(connection, caller.account, request["id"])
        if request.get("all"):
            current = list(cases.all_cases(connection, suite.id))
        else:
            current = edits_of(connection, suite).authored
        newest = {case.name: case for case in cases.archived(connection, suite.id)}
        outlines = cases.case_outlines(connection, suite.id)
        ensured = {name: case.ensured_hash for name, case in outlines.items()}
        ensured |= cases.displaced_hashes(connection, suite.id)
    names = {case.name for case in current}
    archived = [case for name, case in newest.items() if name not in names]
    chosen = [*current, *archived] if request.get("archived") else current
    shared = suite_graders(suite)
    return {
        "name": suite.name,
        "ensuredGraders": suite.ensured_graders or [],
        "cases": [_entry(case, shared, ensured.get(case.name)) for case in chosen],
        "archivedCount": len(archived),
    }


def _entry(case: Row[Any], shared: list[JsonObject], ensured_hash: str | None) -> JsonObject:
    own = own_graders(case, shared)
    return {
        "definition": case.definition | {"expect": own},
        "enabled": case.enabled,
        "ensuredHash": ensured_hash,
        "lacksSuiteGraders": len(full_case(case, shared)["expect"]) < len(shared) + len(own),
    }
