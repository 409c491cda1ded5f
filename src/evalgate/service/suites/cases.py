"""Lists, edits, restores and exports a suite's cases. No edit changes the suite's hash."""

from collections.abc import Sequence
from itertools import count

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.suites import requests
from evalgate.service.suites.drift import edits_of
from evalgate.service.suites.saved import (
    SavedCase,
    case_reply,
    full_case,
    invalid,
    open_suite,
    own_graders,
    suite_graders,
)
from evalgate.service.suites.validation import check_gradable, check_runnable, edited, read_cases
from evalgate.store import cases
from evalgate.store.cases import CaseRow, Draft
from evalgate.store.suites import SuiteRow


class SavedCases(TypedDict):
    cases: list[SavedCase]


class SavedCasePage(SavedCases, requests.OffsetPage):
    pass


class Deleted(TypedDict):
    success: bool


def list_cases(service: Service, caller: Caller, request: requests.ListCases) -> SavedCasePage:
    with open_suite(service, caller, request.id) as (connection, suite):
        rows, total = cases.page_of_cases(
            connection, suite.id, request.state, request.search, *request.window
        )
    return {"cases": [case_reply(case, suite) for case in rows], **request.page(len(rows), total)}


def get_case(service: Service, caller: Caller, request: requests.CaseId) -> SavedCase:
    with open_suite(service, caller, request.id) as (connection, suite):
        return case_reply(_find_case(connection, suite, request.case_id), suite)


def add_cases(service: Service, caller: Caller, request: requests.AddCases) -> SavedCases:
    drafts = read_cases(request.cases)
    with open_suite(service, caller, request.id, write=True) as (connection, suite):
        check_gradable(drafts, suite_graders(suite), "cases[{index}].expected")
        check_runnable(service, connection, suite, drafts, "cases[{index}]")
        added = append(connection, suite.id, drafts)
    return {"cases": [case_reply(case, suite) for case in added]}


def update_case(service: Service, caller: Caller, request: requests.UpdateCase) -> SavedCase:
    with open_suite(service, caller, request.id, write=True) as (connection, suite):
        case = _find_case(connection, suite, request.case_id)
        draft = edited(case, request)
        # A case that cannot run can still be disabled, or given a note.
        is_changed = (draft.definition, draft.inherits) != (case.definition, case.inherits)
        if is_changed or (draft.enabled and not case.enabled):
            check_gradable([draft], suite_graders(suite), "expected")
            check_runnable(service, connection, suite, [draft], "")
        name = draft.definition["name"]
        if name != case.name and cases.case_named(connection, suite.id, name):
            raise _name_taken(name, "name")
        return case_reply(cases.rewrite_case(connection, case, draft), suite)


def delete_case(service: Service, caller: Caller, request: requests.CaseId) -> Deleted:
    with open_suite(service, caller, request.id, write=True) as (connection, suite):
        cases.delete_case(connection, _find_case(connection, suite, request.case_id))
    return {"success": True}


class ArchivedCase(SavedCase):
    archivedAt: str


class ArchivedCases(TypedDict):
    cases: list[ArchivedCase]


def list_archived(service: Service, caller: Caller, request: requests.SuiteId) -> ArchivedCases:
    with open_suite(service, caller, request.id) as (connection, suite):
        archived = cases.archived(connection, suite.id)
    return {
        "cases": [
            {**case_reply(case, suite), "archivedAt": timestamp(case.archived_at)}
            for case in archived
        ]
    }


def restore_cases(service: Service, caller: Caller, request: requests.RestoreCases) -> SavedCases:
    """Restore the newest archived case of each name, archiving any authored case in its way."""
    with open_suite(service, caller, request.id, write=True) as (connection, suite):
        newest = {case.name: case for case in cases.archived(connection, suite.id)}
        names = list(newest if request.names is None else dict.fromkeys(request.names))
        for name in names:
            if name not in newest:
                raise NotFound(f"the suite {quote(suite.name)} has no archived case {quote(name)}")
        drafts = {name: newest[name] for name in names}
        chosen = list(drafts.values())
        check_gradable(chosen, suite_graders(suite), "names")
        check_runnable(service, connection, suite, chosen, "names")
        cases.unarchive(connection, chosen)
        authored = edits_of(connection, suite).authored
        cases.archive(connection, [case for case in authored if case.name in drafts])
        restored = [
            cases.rewrite_case(connection, current, drafts.pop(name))
            for name in names
            if (current := cases.case_named(connection, suite.id, name))
        ]
        restored += append(connection, suite.id, list(drafts.values()))
    return {"cases": [case_reply(case, suite) for case in restored]}


class ExportedCase(TypedDict):
    definition: JsonObject
    enabled: bool
    ensuredHash: str | None
    lacksSuiteGraders: bool


class ExportedCases(TypedDict):
    name: str
    ensuredGraders: list[JsonObject]
    cases: list[ExportedCase]
    archivedCount: int


def export_cases(service: Service, caller: Caller, request: requests.ExportCases) -> ExportedCases:
    """Export the cases written outside the repo, or `all`. Current ones hide archived namesakes."""
    with open_suite(service, caller, request.id) as (connection, suite):
        if request.all:
            current = cases.all_cases(connection, suite.id)
        else:
            current = edits_of(connection, suite).authored
        newest = {case.name: case for case in cases.archived(connection, suite.id)}
        outlines = cases.case_outlines(connection, suite.id)
        ensured = {name: case.ensured_hash for name, case in outlines.items()}
        ensured |= cases.displaced_hashes(connection, suite.id)
    names = {case.name for case in current}
    archived = [case for name, case in newest.items() if name not in names]
    chosen = [*current, *archived] if request.archived else current
    shared = suite_graders(suite)
    return {
        "name": suite.name,
        "ensuredGraders": suite.ensured_graders or [],
        "cases": [_exported(case, shared, ensured.get(case.name)) for case in chosen],
        "archivedCount": len(archived),
    }


def _exported(case: CaseRow, shared: list[JsonObject], ensured_hash: str | None) -> ExportedCase:
    own = own_graders(case, shared)
    return {
        "definition": case.definition | {"expect": own},
        "enabled": case.enabled,
        "ensuredHash": ensured_hash,
        "lacksSuiteGraders": len(full_case(case, shared)["expect"]) < len(shared) + len(own),
    }


def append(connection: Connection, suite_id: str, drafts: Sequence[Draft]) -> list[CaseRow]:
    names = set(cases.case_outlines(connection, suite_id))
    if len(names) + len(drafts) > MAX_CASES:
        raise invalid("cases", f"the suite would be past the limit of {MAX_CASES:,} cases")
    for index, draft in enumerate(drafts):
        name = draft.definition["name"]
        if name in names:
            raise _name_taken(name, f"cases[{index}].name")
        names.add(name)
    return cases.append_cases(connection, suite_id, drafts)


def free_name(connection: Connection, suite_id: str, name: str) -> str:
    """Return the name, with a number if a case of the suite has it."""
    names = (name if number == 1 else f"{name} ({number})" for number in count(1))
    return next(each for each in names if not cases.case_named(connection, suite_id, each))


def _find_case(connection: Connection, suite: SuiteRow, case_id: str) -> CaseRow:
    case = cases.case_by_id(connection, suite.id, case_id)
    if case is None:
        raise NotFound(f"the suite {quote(suite.name)} has no case with the id {quote(case_id)}")
    return case


def _name_taken(name: str, path: str) -> Conflict:
    message = f"two cases of the suite would be named {quote(name)}; rename one"
    return Conflict(message, "CASE_NAME_TAKEN", details=[{"path": path, "message": message}])
