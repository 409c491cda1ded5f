"""Converges a saved suite on its definition, writing nothing when they agree."""

from sqlalchemy import Connection

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject, canonical, content_hash
from evalgate.schema.text import quote
from evalgate.store import suites
from evalgate.store.database import Store
from evalgate.store.suites import HashedCase


def ensure_suite(
    store: Store,
    account: str,
    name: str,
    claimed_hash: str,
    definition: JsonObject | None = None,
    *,
    dry_run: bool = False,
) -> JsonObject:
    """Without a definition this is a probe. With one, the claimed hash is not believed."""
    if definition is not None and definition["name"] != name:
        raise DefinitionError(
            f"the definition of {quote(name)} is named {quote(definition['name'])}", path="name"
        )
    digest = claimed_hash if definition is None else content_hash(definition)
    with store.read() as connection:
        saved = suites.suite_named(connection, account, name)
        if saved and saved.content_hash == digest:
            reply = _reply("unchanged", saved.id, digest)
            nothing: JsonObject = {"added": [], "edited": [], "removed": [], "settings": []}
            return reply | {"changes": nothing} if dry_run else reply
        if definition is None:
            return {"result": "definitionRequired"}
        if dry_run:
            return _preview(connection, account, definition, digest)
    return _converge(store, account, definition, digest)


def _converge(store: Store, account: str, definition: JsonObject, digest: str) -> JsonObject:
    settings, cases = _split(definition)
    with store.write(f"suite {account} {definition['name']}") as connection:
        # Read again under the lock: another process may have converged it since.
        saved = suites.suite_named(connection, account, definition["name"])
        if saved and saved.content_hash == digest:
            return _reply("unchanged", saved.id, digest)
        if saved:
            suite_id = saved.id
            suites.update_suite(connection, suite_id, settings, digest)
        else:
            suite_id = suites.insert_suite(connection, account, settings, digest)
        suites.replace_cases(connection, suite_id, cases)
    return _reply("updated" if saved else "created", suite_id, digest)


def _preview(
    connection: Connection, account: str, definition: JsonObject, digest: str
) -> JsonObject:
    settings, cases = _split(definition)
    saved = suites.suite_named(connection, account, definition["name"])
    before = suites.saved_cases(connection, saved.id) if saved else {}
    after = {case.name: case.content_hash for case in cases}
    kept = [name for name in after if name in before]
    changed = _differing_keys(saved.definition, settings) if saved else []
    if kept != [name for name in before if name in after]:
        changed.append("caseOrder")
    changes = {
        "added": [name for name in after if name not in before],
        "edited": [name for name in kept if before[name].content_hash != after[name]],
        "removed": [name for name in before if name not in after],
        "settings": changed,
    }
    reply = _reply("updated", saved.id, digest) if saved else _reply("created", None, digest)
    return reply | {"changes": changes}


def _split(definition: JsonObject) -> tuple[JsonObject, list[HashedCase]]:
    settings = {key: value for key, value in definition.items() if key != "cases"}
    cases = [HashedCase(case["name"], content_hash(case), case) for case in definition["cases"]]
    return settings, cases


def _differing_keys(before: JsonObject, after: JsonObject) -> list[str]:
    return [
        key
        for key in sorted(before.keys() | after.keys())
        if canonical(before.get(key)) != canonical(after.get(key))
    ]


def _reply(result: str, suite_id: str | None, digest: str) -> JsonObject:
    return {"result": result, "suiteId": suite_id, "contentHash": digest}
