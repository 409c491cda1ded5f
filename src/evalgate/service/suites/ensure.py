"""Converges a saved suite on its definition, writing nothing when they agree."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, Row

from evalgate.schema.jsonvalue import JsonObject, canonical, content_hash
from evalgate.schema.secrets import mask
from evalgate.service.context import Caller, Service
from evalgate.service.suites.drift import edits_of
from evalgate.service.suites.saved import (
    check_same_name,
    definitions_lock,
    differing_keys,
    find_suite,
    full_case,
    own_graders,
    suite_graders,
)
from evalgate.service.suites.validation import draft_of
from evalgate.store import cases, suites, targets
from evalgate.store.cases import COPIED, REPLACED, EnsuredCase


class _Fates(NamedTuple):
    """What a converge does with the cases that were written by id."""

    kept: list[Row[Any]]
    archived: list[Row[Any]]
    # Added cases whose name the repo now has: with the same content, and with another.
    copied: list[Row[Any]]
    replaced: list[Row[Any]]
    # Those that an earlier definition took over, and that this one does not have.
    returning: list[Row[Any]]

    @property
    def reported(self) -> list[Row[Any]]:
        return self.archived + self.replaced


def ensure_suite(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """Converge a suite on a definition or, without one, say whether its hash is the saved one.

    The definition is in its stored form: its sender's, if trusted, or else the request model's.
    With one, the claimed hash is not believed.
    """
    name, definition = mask(request["name"]), request.get("definition")
    if definition is not None:
        check_same_name(name, definition)
    digest: str = request["contentHash"] if definition is None else content_hash(definition)
    with service.store.read() as connection:
        saved = suites.suite_named(connection, caller.account, name)
        if saved and _is_current(connection, saved, digest, request):
            if request.get("dryRun"):
                nothing: JsonObject = {"added": [], "edited": [], "removed": [], "settings": []}
                return _unchanged(connection, saved, request) | {"changes": nothing}
            if not _unhashed_changes(saved, request):
                return _unchanged(connection, saved, request)
        elif definition is None:
            return {"result": "definitionRequired"}
        elif request.get("dryRun"):
            return _preview(connection, saved, *_split(definition), digest, request)
    parts = definition and _split(definition)
    with service.store.write(definitions_lock(caller.account)) as connection:
        # Read again under the lock: another process may have converged it since.
        saved = suites.suite_named(connection, caller.account, name)
        if saved and _is_current(connection, saved, digest, request):
            if values := _unhashed_changes(saved, request):
                suites.update_suite(connection, saved.id, values)
            return _unchanged(connection, saved, request)
        if not parts:
            return {"result": "definitionRequired"}
        settings, wanted = parts
        return _converge(connection, caller.account, saved, settings, wanted, digest, request)


def _is_current(connection: Connection, saved: Row[Any], digest: str, request: JsonObject) -> bool:
    if saved.content_hash != digest:
        return False
    return request.get("addedCases") != "archive" or not (
        edits_of(connection, saved).changes or cases.taken_over(connection, saved.id)
    )


def _unhashed(request: JsonObject) -> JsonObject:
    """The columns that an ensure may set, and that are no part of the hash."""
    values = {} if request.get("external") is None else {"external": request["external"]}
    return values | ({"parameters": request["parameters"]} if "parameters" in request else {})


def _unhashed_changes(saved: Row[Any], request: JsonObject) -> JsonObject:
    return {key: new for key, new in _unhashed(request).items() if new != getattr(saved, key)}


def _converge(
    connection: Connection,
    account: str,
    saved: Row[Any] | None,
    settings: JsonObject,
    wanted: list[EnsuredCase],
    digest: str,
    request: JsonObject,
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
        values |= {"external": False, "is_default": False, "parameters": None}
    values |= _unhashed(request)
    if saved is None:
        suite_id = suites.insert_suite(connection, account, values)
        cases.replace_cases(connection, suite_id, wanted, rewrite=False)
        return _reply("created", suite_id, digest, [])
    fates = _fates(connection, saved, settings, wanted, request)
    if not _keeps_added(request):
        held = cases.taken_over(connection, saved.id)
        cases.release(connection, held, in_repo={case.name for case in wanted})
    cases.archive(connection, fates.archived)
    cases.archive(connection, fates.copied, COPIED)
    cases.archive(connection, fates.replaced, REPLACED)
    suites.update_suite(connection, saved.id, values | {"cases_touched": bool(fates.kept)})
    # A case's hash does not say which of its graders are the suite's.
    regraded = canonical(saved.ensured_graders) != canonical(graders)
    keep = [case.name for case in fates.kept]
    cases.replace_cases(connection, saved.id, wanted, rewrite=regraded, keep=keep)
    cases.unarchive(connection, fates.returning)
    cases.append_cases(connection, saved.id, [draft_of(case) for case in fates.returning])
    drift = _drift(connection, find_suite(connection, account, saved.id), request)
    return _reply("updated", saved.id, digest, fates.reported) | drift


def _keeps_added(request: JsonObject) -> bool:
    """A request that does not ask for it gets Runtype's rule: the repo's cases replace all."""
    return request.get("addedCases") == "keep"


def _fates(
    connection: Connection,
    saved: Row[Any],
    settings: JsonObject,
    wanted: list[EnsuredCase],
    request: JsonObject,
) -> _Fates:
    edits, in_repo = edits_of(connection, saved), {c.name: c.ensured_hash for c in wanted}
    before, after = suite_graders(saved), settings.get("graders", [])
    added = {case.name for case in edits.added} if _keeps_added(request) else set()

    def is_copied(case: Row[Any]) -> bool:
        exported = case.definition | {"expect": after + own_graders(case, before)}
        readings = full_case(case, before), full_case(case, after), exported
        return any(content_hash(each) == in_repo.get(case.name) for each in readings)

    fates = _Fates([], [], [], [], [])
    for case in edits.authored:
        if case.name not in added:
            fates.archived.extend([] if is_copied(case) else [case])
        elif case.name not in in_repo:
            fates.kept.append(case)
        else:
            (fates.copied if is_copied(case) else fates.replaced).append(case)
    if _keeps_added(request):
        # The branch that took one over may never be merged.
        held = cases.taken_over(connection, saved.id)
        fates.returning.extend(c for c in held if c.name not in in_repo and c.name not in added)
    return fates


def _preview(
    connection: Connection,
    saved: Row[Any] | None,
    settings: JsonObject,
    wanted: list[EnsuredCase],
    digest: str,
    request: JsonObject,
) -> JsonObject:
    before = _current_hashes(connection, saved) if saved else {}
    after = {case.name: case.ensured_hash for case in wanted}
    kept = [name for name in after if name in before]
    changed = differing_keys(saved.definition, settings) if saved else []
    if kept != [name for name in before if name in after]:
        changed.append("caseOrder")
    fates = _fates(connection, saved, settings, wanted, request) if saved else None
    staying = {case.name for case in fates.kept} if fates else set()
    changes = {
        "added": [name for name in after if name not in before],
        "edited": [name for name in kept if before[name] != after[name]],
        "removed": [name for name in before if name not in after and name not in staying],
        "settings": changed,
    }
    if saved is None or not fates:
        return _reply("created", None, digest, []) | {"changes": changes}
    return _reply("updated", saved.id, digest, fates.reported) | {"changes": changes}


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


def _unchanged(connection: Connection, suite: Row[Any], request: JsonObject) -> JsonObject:
    return _reply("unchanged", suite.id, suite.content_hash, []) | _drift(
        connection, suite, request
    )


def _drift(connection: Connection, suite: Row[Any], request: JsonObject) -> JsonObject:
    """Read in the ensure's own transaction, so that no other branch comes in between."""
    edits = edits_of(connection, suite)
    if not edits.changes:
        return {}
    if not request.get("detail"):
        return {"drifted": True}
    added = [full_case(case, suite_graders(suite)) for case in edits.added if case.enabled]
    return {"drifted": True, "drift": edits.changes, "addedCases": added}


def _reply(result: str, suite_id: str | None, digest: str, archived: list[Row[Any]]) -> JsonObject:
    reply = {"result": result, "suiteId": suite_id, "contentHash": digest}
    return reply | {"archived": [case.name for case in archived]} if archived else reply
