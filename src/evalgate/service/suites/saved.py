"""Finds a saved suite, and converts its rows to their wire forms."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NotRequired

from typing_extensions import TypedDict

from evalgate.schema.jsonvalue import JsonObject, canonical
from evalgate.schema.refusals import Invalid, NotFound
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import timestamp
from evalgate.store import suites
from evalgate.store.cases import CaseRow, Draft
from evalgate.store.sql import AnyConnection
from evalgate.store.suites import SuiteRow

if TYPE_CHECKING:
    from sqlalchemy import Connection


def definitions_lock(account: str) -> str:
    """Name the lock on all of an account's suites and targets: writes find them by name or id."""
    return f"definitions {account}"


def find_suite(connection: AnyConnection, account: str, suite_id: str) -> SuiteRow:
    suite = suites.suite_by_id(connection, account, suite_id)
    if suite is None:
        raise NotFound(
            f"no suite has the id {quote(suite_id)}. `evalgate suites list` shows the ids."
        )
    return suite


@contextmanager
def open_suite(
    service: Service, caller: Caller, suite_id: str, *, write: bool = False
) -> Iterator[tuple["Connection", SuiteRow]]:
    """Open a transaction, and find one of the caller's suites in it."""
    store = service.store
    with store.write(definitions_lock(caller.account)) if write else store.read() as connection:
        yield connection, find_suite(connection, caller.account, suite_id)


def suite_graders(suite: SuiteRow) -> list[JsonObject]:
    return list(suite.definition.get("graders", ()))


def full_case(case: Draft, shared: list[JsonObject]) -> JsonObject:
    """Return the case in wire form, in a suite whose graders are `shared`."""
    if case.inherits and shared:
        return case.definition | {"expect": shared + case.definition["expect"]}
    return case.definition


def own_graders(case: CaseRow, shared: list[JsonObject]) -> list[JsonObject]:
    """Return the graders that the case lists in a repo, where the suite's always come first."""
    own: list[JsonObject] = list(case.definition["expect"])
    for grader in () if case.inherits else map(canonical, shared):
        if grader in (listed := [canonical(each) for each in own]):
            del own[listed.index(grader)]
    return own


class SavedCase(TypedDict):
    id: str
    suiteId: str
    name: str
    input: JsonObject
    expected: JsonObject | None
    graders: list[JsonObject] | None
    tags: list[str]
    knownFailure: NotRequired[str]
    enabled: bool
    origin: str
    notes: str | None
    createdAt: str
    updatedAt: str


def case_reply(case: CaseRow, suite: SuiteRow) -> SavedCase:
    only_inherited = case.inherits and not case.definition["expect"]
    reply: SavedCase = {
        "id": case.id,
        "suiteId": case.suite_id,
        "name": case.name,
        "input": case.definition.get("input", {}),
        "expected": case.definition.get("expected"),
        "graders": None if only_inherited else full_case(case, suite_graders(suite))["expect"],
        "tags": case.definition.get("tags", []),
        "enabled": case.enabled,
        "origin": case.origin,
        "notes": case.notes,
        "createdAt": timestamp(case.created_at),
        "updatedAt": timestamp(case.updated_at),
    }
    if reason := case.definition.get("knownFailure"):
        reply["knownFailure"] = reason
    return reply


def differing_keys(before: JsonObject, after: JsonObject) -> list[str]:
    return [
        key
        for key in sorted(before.keys() | after.keys())
        if canonical(before.get(key)) != canonical(after.get(key))
    ]


def invalid(path: str, message: str) -> Invalid:
    return Invalid(f"{path}: {message}", details=[{"path": path, "message": message}])


def require_hash_or_definition(digest: str | None, definition: JsonObject | None) -> None:
    if digest is None and definition is None:
        raise invalid("contentHash", "send a contentHash to probe, or the definition")


def check_same_name(name: str, definition: JsonObject) -> None:
    if definition["name"] != name:
        raise invalid(
            "definition.name",
            f"the definition of {quote(name)} is named {quote(definition['name'])}",
        )
