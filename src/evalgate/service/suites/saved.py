"""What the operations on saved suites share: finding one, and reading its rows as wire forms."""

from typing import Any

from sqlalchemy import Connection, Row

from evalgate.schema.jsonvalue import JsonObject, canonical
from evalgate.schema.refusals import Invalid, NotFound
from evalgate.schema.text import quote
from evalgate.service.suite_runs.replies import timestamp
from evalgate.store import suites


def definitions_lock(account: str) -> str:
    """One for all of an account's suites and targets, since a write may find one by name or id."""
    return f"definitions {account}"


def find_suite(connection: Connection, account: str, suite_id: str) -> Row[Any]:
    suite = suites.suite_by_id(connection, account, suite_id)
    if suite is None:
        raise NotFound(
            f"no suite has the id {quote(suite_id)}. `evalgate suites list` shows the ids."
        )
    return suite


def suite_graders(suite: Row[Any]) -> list[JsonObject]:
    return list(suite.definition.get("graders", ()))


def full_case(case: Row[Any], shared: list[JsonObject]) -> JsonObject:
    """The case in definition form, in a suite whose graders are `shared`."""
    definition: JsonObject = case.definition
    if case.inherits and shared:
        return definition | {"expect": shared + definition["expect"]}
    return definition


def own_graders(case: Row[Any], shared: list[JsonObject]) -> list[JsonObject]:
    """What the case must list in a repo, where the suite's graders always come first."""
    own: list[JsonObject] = list(case.definition["expect"])
    for grader in () if case.inherits else map(canonical, shared):
        if grader in (listed := [canonical(each) for each in own]):
            del own[listed.index(grader)]
    return own


def case_reply(case: Row[Any], shared: list[JsonObject]) -> JsonObject:
    only_inherited = case.inherits and not case.definition["expect"]
    return {
        "id": case.id,
        "suiteId": case.suite_id,
        "name": case.name,
        "input": case.definition.get("input", {}),
        "expected": case.definition.get("expected"),
        "graders": None if only_inherited else full_case(case, shared)["expect"],
        "tags": case.definition.get("tags", []),
        "enabled": case.enabled,
        "origin": case.origin,
        "notes": case.notes,
        "createdAt": timestamp(case.created_at),
        "updatedAt": timestamp(case.updated_at),
    }


def differing_keys(before: JsonObject, after: JsonObject) -> list[str]:
    return [
        key
        for key in sorted(before.keys() | after.keys())
        if canonical(before.get(key)) != canonical(after.get(key))
    ]


def invalid(path: str, message: str) -> Invalid:
    return Invalid(f"{path}: {message}", details=[{"path": path, "message": message}])


def check_same_name(name: str, definition: JsonObject) -> None:
    if definition["name"] != name:
        raise invalid(
            "definition.name",
            f"the definition of {quote(name)} is named {quote(definition['name'])}",
        )
