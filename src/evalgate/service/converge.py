"""Converges a saved suite on its definition, writing nothing when they agree."""

from typing import Any

from sqlalchemy import Connection, Row

from evalgate.schema.jsonvalue import JsonObject, canonical, content_hash
from evalgate.schema.secrets import mask
from evalgate.service.context import Caller, Service
from evalgate.service.drift import edits_of
from evalgate.service.saved import (
    check_same_name,
    definitions_lock,
    differing_keys,
    full_case,
    own_graders,
    suite_graders,
)
from evalgate.store import cases, suites, targets
from evalgate.store.cases import EnsuredCase


def ensure_suite(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """Without a definition this is a probe. With one, the claimed hash is not believed.

    The definition is in its stored form: its sender's, if trusted, or else the request model's.
    """
    name, definition = mask(request["name"]), request.get("definition")
    external, dry_run = request.get("external"), request.get("dryRun")
    if definition is not None:
        check_same_name(name, definition)
    digest: str = request["contentHash"] if definition is None else content_hash(definition)
    with service.store.read() as connection:
        saved = suites.suite_named(connection, caller.account, name)
        if saved and saved.content_hash == digest:
            if dry_run:
                nothing: JsonObject = {"added": [], "edited": [], "removed": [], "settings": []}
                return _unchanged(connection, saved) | {"changes": nothing}
            if external in (None, saved.external):
                return _unchanged(connection, saved)
        elif definition is None:
            return {"result": "definitionRequired"}
        elif dry_run:
            return _preview(connection, saved, *_split(definition), digest)
    parts = definition and _split(definition)
    with service.store.write(definitions_lock(caller.account)) as connection:
        # Read again under the lock: another process may have converged it since.
        saved = suites.suite_named(connection, caller.account, name)
        if saved and saved.content_hash == digest:
            if external not in (None, saved.external):
                suites.update_suite(connection, saved.id, {"external": external})
            return _unchanged(connection, saved)
        if not parts:
            return {"result": "definitionRequired"}
        settings, wanted = parts
        return _converge(connection, caller.account, saved, settings, wanted, digest, external)


def _converge(
    connection: Connection,
    account: str,
    saved: Row[Any] | None,
    settings: JsonObject,
    wanted: list[EnsuredCase],
    digest: str,
    external: bool | None,
) -> JsonObject:
    ((kind, target_name),) = settings["target"].items()
    target_id = targets.register_target(connection, account, kind, target_name)
    graders = settings.get("graders", [])
    values = {
        "target_id": target_id,
        "content_hash": digest,
        "cases_touched": False,
        "last_modified_source": "sdk",
        "ensured_graders": graders,
        "definition": settings,
    }
    if saved and saved.target_id != target_id:
        values |= {"external": False, "is_default": False}
    if external is not None:
        values["external"] = external
    if saved is None:
        suite_id = suites.insert_suite(connection, account, values)
        cases.replace_cases(connection, suite_id, wanted, rewrite=False)
        return _reply("created", suite_id, digest, [])
    replaced = _replaced(connection, saved, settings, wanted)
    cases.archive(connection, replaced)
    suites.update_suite(connection, saved.id, values)
    # A case's hash does not say which of its graders are the suite's.
    regraded = canonical(saved.ensured_graders) != canonical(graders)
    cases.replace_cases(connection, saved.id, wanted, rewrite=regraded)
    return _reply("updated", saved.id, digest, replaced)


def _replaced(
    connection: Connection, saved: Row[Any], settings: JsonObject, wanted: list[EnsuredCase]
) -> list[Row[Any]]:
    """The cases authored elsewhere, less those that the repo has since taken in."""
    authored = edits_of(connection, saved).authored
    in_repo = {case.ensured_hash for case in wanted} if authored else set()
    before, after = suite_graders(saved), settings.get("graders", [])

    def readings(case: Row[Any]) -> list[JsonObject]:
        exported = case.definition | {"expect": after + own_graders(case, before)}
        return [full_case(case, before), full_case(case, after), exported]

    return [case for case in authored if in_repo.isdisjoint(map(content_hash, readings(case)))]


def _preview(
    connection: Connection,
    saved: Row[Any] | None,
    settings: JsonObject,
    wanted: list[EnsuredCase],
    digest: str,
) -> JsonObject:
    before = _current_hashes(connection, saved) if saved else {}
    after = {case.name: case.ensured_hash for case in wanted}
    kept = [name for name in after if name in before]
    changed = differing_keys(saved.definition, settings) if saved else []
    if kept != [name for name in before if name in after]:
        changed.append("caseOrder")
    changes = {
        "added": [name for name in after if name not in before],
        "edited": [name for name in kept if before[name] != after[name]],
        "removed": [name for name in before if name not in after],
        "settings": changed,
    }
    if saved is None:
        return _reply("created", None, digest, []) | {"changes": changes}
    replaced = _replaced(connection, saved, settings, wanted)
    return _reply("updated", saved.id, digest, replaced) | {"changes": changes}


def _current_hashes(connection: Connection, suite: Row[Any]) -> dict[str, str | None]:
    """None for a disabled case, which a converge would enable."""
    outlines = cases.case_outlines(connection, suite.id)
    hashes = {name: case.ensured_hash for name, case in outlines.items()}
    for case in cases.touched_cases(connection, suite.id):
        if case.enabled:
            hashes[case.name] = content_hash(full_case(case, suite.ensured_graders or []))
    return hashes


def _split(definition: JsonObject) -> tuple[JsonObject, list[EnsuredCase]]:
    """A case whose graders start with the suite's keeps only the rest, and follows the suite."""
    settings = {key: value for key, value in definition.items() if key != "cases"}
    count = len(settings.get("graders", ()))
    shared = canonical(settings.get("graders"))
    wanted = []
    for case in definition["cases"]:
        inherits = not count or canonical(case["expect"][:count]) == shared
        own = case | {"expect": case["expect"][count:]} if inherits and count else case
        wanted.append(EnsuredCase(case["name"], content_hash(case), inherits, own))
    return settings, wanted


def _unchanged(connection: Connection, suite: Row[Any]) -> JsonObject:
    reply = _reply("unchanged", suite.id, suite.content_hash, [])
    return reply | {"drifted": True} if edits_of(connection, suite).changes else reply


def _reply(result: str, suite_id: str | None, digest: str, archived: list[Row[Any]]) -> JsonObject:
    reply = {"result": result, "suiteId": suite_id, "contentHash": digest}
    return reply | {"archived": [case.name for case in archived]} if archived else reply
