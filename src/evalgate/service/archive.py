"""The cases that were authored outside the repo, and then replaced by a converge."""

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.schema.text import quote
from evalgate.service.admission import check_runnable
from evalgate.service.cases import append
from evalgate.service.context import Caller, Service
from evalgate.service.drafts import check_gradable, draft_of
from evalgate.service.drift import edits_of
from evalgate.service.run_records import timestamp
from evalgate.service.saved import (
    case_reply,
    definitions_lock,
    find_suite,
    suite_graders,
)
from evalgate.store import cases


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
