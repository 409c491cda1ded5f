"""Adds, edits, deletes and restores cases by id, which changes no suite's hash or provenance."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from sqlalchemy import Connection, Row

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_CASES
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.suites.drift import edits_of
from evalgate.service.suites.saved import (
    case_reply,
    definitions_lock,
    find_suite,
    invalid,
    suite_graders,
)
from evalgate.service.suites.validation import (
    check_gradable,
    check_runnable,
    draft_of,
    edited,
    read_cases,
)
from evalgate.store import cases
from evalgate.store.cases import Draft

_PAGE = 50


def list_cases(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    limit, offset = request.get("limit") or _PAGE, request.get("offset") or 0
    with service.store.read() as connection:
        suite = find_suite(connection, caller.account, request["id"])
        rows, total = cases.page_of_cases(
            connection, suite.id, request.get("state"), request.get("search"), limit, offset
        )
    shared = suite_graders(suite)
    page = {"count": len(rows), "total": total, "limit": limit, "offset": offset}
    return {"cases": [case_reply(case, shared) for case in rows]} | page


def get_case(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        suite = find_suite(connection, caller.account, request["id"])
        return case_reply(_find_case(connection, suite, request["caseId"]), suite_graders(suite))


def add_cases(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    drafts = read_cases(request["cases"])
    with service.store.write(definitions_lock(caller.account)) as connection:
        suite = find_suite(connection, caller.account, request["id"])
        shared = suite_graders(suite)
        check_gradable(drafts, shared, "cases[{index}].expected")
        check_runnable(service, connection, suite, drafts, "cases[{index}]")
        added = append(connection, suite.id, drafts)
    return {"cases": [case_reply(case, shared) for case in added]}


def update_case(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.write(definitions_lock(caller.account)) as connection:
        suite = find_suite(connection, caller.account, request["id"])
        case = _find_case(connection, suite, request["caseId"])
        draft, shared = edited(draft_of(case), request), suite_graders(suite)
        # A case that cannot run can still be disabled, or given a note.
        is_changed = (draft.definition, draft.inherits) != (case.definition, case.inherits)
        if is_changed or (draft.enabled and not case.enabled):
            check_gradable([draft], shared, "expected")
            check_runnable(service, connection, suite, [draft], "")
        name = draft.definition["name"]
        if name != case.name and cases.case_named(connection, suite.id, name):
            raise _name_taken(name, "name")
        return case_reply(cases.rewrite_case(connection, case, draft), shared)


def delete_case(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.write(definitions_lock(caller.account)) as connection:
        suite = find_suite(connection, caller.account, request["id"])
        cases.delete_case(connection, _find_case(connection, suite, request["caseId"]))
    return {"success": True}


def append(connection: Connection, suite_id: str, drafts: list[Draft]) -> Sequence[Row[Any]]:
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
    """The name, with a number if a case of the suite has it."""
    names = (name if number == 1 else f"{name} ({number})" for number in count(1))
    return next(each for each in names if not cases.case_named(connection, suite_id, each))


def _find_case(connection: Connection, suite: Row[Any], case_id: str) -> Row[Any]:
    case = cases.case_by_id(connection, suite.id, case_id)
    if case is None:
        raise NotFound(f"the suite {quote(suite.name)} has no case with the id {quote(case_id)}")
    return case


def _name_taken(name: str, path: str) -> Conflict:
    message = f"two cases of the suite would be named {quote(name)}; rename one"
    return Conflict(message, "CASE_NAME_TAKEN", details=[{"path": path, "message": message}])


def list_archived(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        suite = find_suite(connection, caller.account, request["id"])
        archived = cases.archived(connection, suite.id)
    shared = suite_graders(suite)
    return {
        "cases": [
            case_reply(case, shared) | {"archivedAt": timestamp(case.archived_at)}
            for case in archived
        ]
    }


def restore_cases(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """Brings back the newest of each name. An authored case in its way is archived in turn."""
    with service.store.write(definitions_lock(caller.account)) as connection:
        suite = find_suite(connection, caller.account, request["id"])
        newest = {case.name: case for case in cases.archived(connection, suite.id)}
        names = list(newest if request.get("names") is None else dict.fromkeys(request["names"]))
        for name in names:
            if name not in newest:
                raise NotFound(f"the suite {quote(suite.name)} has no archived case {quote(name)}")
        drafts, shared = {name: draft_of(newest[name]) for name in names}, suite_graders(suite)
        check_gradable(list(drafts.values()), shared, "names")
        check_runnable(service, connection, suite, list(drafts.values()), "names")
        cases.unarchive(connection, [newest[name] for name in names])
        authored = edits_of(connection, suite).authored
        cases.archive(connection, [case for case in authored if case.name in drafts])
        restored = [
            cases.rewrite_case(connection, current, drafts.pop(name))
            for name in names
            if (current := cases.case_named(connection, suite.id, name))
        ]
        restored += append(connection, suite.id, list(drafts.values()))
    return {"cases": [case_reply(case, shared) for case in restored]}
