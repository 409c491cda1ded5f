"""Converges a saved suite on its definition, writing nothing when they agree."""

from typing import Literal, NamedTuple, Required

from typing_extensions import TypedDict

from evalgate.schema.jsonvalue import JsonObject, canonical, content_hash
from evalgate.schema.secrets import mask
from evalgate.service.context import Caller, Service
from evalgate.service.suites.drift import CaseDrift, edits_of
from evalgate.service.suites.plain_requests import EnsureSuite
from evalgate.service.suites.saved import (
    check_same_name,
    definitions_lock,
    differing_keys,
    find_suite,
    full_case,
    own_graders,
    suite_graders,
)
from evalgate.store import cases, suites, targets
from evalgate.store.cases import COPIED, REPLACED, CaseRow, EnsuredCase
from evalgate.store.sql import AnyConnection
from evalgate.store.suites import SuiteRow


class SuiteChanges(TypedDict):
    added: list[str]
    edited: list[str]
    removed: list[str]
    settings: list[str]


class EnsuredSuite(TypedDict, total=False):
    result: Required[Literal["created", "updated", "unchanged", "definitionRequired"]]
    suiteId: str | None
    contentHash: str | None
    changes: SuiteChanges
    archived: list[str]
    drifted: bool
    drift: list[CaseDrift]
    addedCases: list[JsonObject]


class _Wanted(NamedTuple):
    settings: JsonObject
    cases: list[EnsuredCase]
    digest: str


class _CasePlan(NamedTuple):
    """What a converge does with the cases that were written by id."""

    kept: list[CaseRow]
    archived: list[CaseRow]
    # Added cases whose name the repo now has: with the same content, and with another.
    copied: list[CaseRow]
    replaced: list[CaseRow]
    # Those that an earlier definition took over, and that this one does not have.
    returning: list[CaseRow]


def ensure_suite(service: Service, caller: Caller, request: EnsureSuite) -> EnsuredSuite:
    """Converge a suite on a definition or, without one, say whether its hash is the saved one.

    The definition is in its stored form already. With one, the claimed hash is not believed.
    """
    name, definition, digest = mask(request.name), request.definition, request.content_hash
    if definition is not None:
        check_same_name(name, definition)
        digest = content_hash(definition)
    assert digest
    with service.store.read_plain() as connection:
        saved = suites.suite_named(connection, caller.account, name)
        if saved and _is_current(connection, saved, digest, request):
            if request.dry_run or not _unhashed_changes(saved, request):
                return _reply(connection, "unchanged", saved, request)
        elif definition is None:
            return {"result": "definitionRequired"}
        elif request.dry_run:
            return _preview(connection, saved, _split(definition, digest), request)
    wanted = _split(definition, digest) if definition else None
    with service.store.write_plain(definitions_lock(caller.account)) as connection:
        # Read again under the lock: another process may have converged it since.
        saved = suites.suite_named(connection, caller.account, name)
        if saved and _is_current(connection, saved, digest, request):
            if values := _unhashed_changes(saved, request):
                suites.update_suite(connection, saved.id, values)
            return _reply(connection, "unchanged", saved, request)
        if wanted is None:
            return {"result": "definitionRequired"}
        return _converge(connection, caller.account, saved, wanted, request)


def _is_current(
    connection: AnyConnection, saved: SuiteRow, digest: str, request: EnsureSuite
) -> bool:
    if saved.content_hash != digest:
        return False
    return request.added_cases != "archive" or not (
        edits_of(connection, saved).changes or cases.taken_over(connection, saved.id)
    )


def _unhashed(request: EnsureSuite) -> JsonObject:
    """Return the columns that an ensure may set, and that are no part of the hash."""
    values: JsonObject = {} if request.external is None else {"external": request.external}
    return values | ({} if request.parameters is ... else {"parameters": request.parameters})


def _unhashed_changes(saved: SuiteRow, request: EnsureSuite) -> JsonObject:
    return {key: new for key, new in _unhashed(request).items() if new != getattr(saved, key)}


def _converge(
    connection: AnyConnection,
    account: str,
    saved: SuiteRow | None,
    wanted: _Wanted,
    request: EnsureSuite,
) -> EnsuredSuite:
    settings, ensured, digest = wanted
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
        cases.replace_cases(connection, suite_id, ensured, rewrite=False)
        return {"result": "created", "suiteId": suite_id, "contentHash": digest}
    plan = _plan_cases(connection, saved, wanted, request)
    if request.added_cases != "keep":
        taken = cases.taken_over(connection, saved.id)
        cases.release(connection, taken, in_repo={case.name for case in ensured})
    cases.archive(connection, plan.archived)
    cases.archive(connection, plan.copied, COPIED)
    cases.archive(connection, plan.replaced, REPLACED)
    suites.update_suite(connection, saved.id, values | {"cases_touched": bool(plan.kept)})
    # A case's hash does not say which of its graders are the suite's.
    regraded = canonical(saved.ensured_graders) != canonical(graders)
    keep = [case.name for case in plan.kept]
    cases.replace_cases(connection, saved.id, ensured, rewrite=regraded, keep=keep)
    cases.unarchive(connection, plan.returning)
    cases.append_cases(connection, saved.id, plan.returning)
    reply = _reply(connection, "updated", find_suite(connection, account, saved.id), request)
    return _with_archived(reply, plan)


def _plan_cases(
    connection: AnyConnection, saved: SuiteRow, wanted: _Wanted, request: EnsureSuite
) -> _CasePlan:
    edits, in_repo = edits_of(connection, saved), {c.name: c.ensured_hash for c in wanted.cases}
    before, after = suite_graders(saved), wanted.settings.get("graders", [])
    # A request that does not ask to keep them gets Runtype's rule: the repo's cases replace all.
    keeps_added = request.added_cases == "keep"
    added = {case.name for case in edits.added} if keeps_added else set()

    def is_copied(case: CaseRow) -> bool:
        exported = case.definition | {"expect": after + own_graders(case, before)}
        readings = full_case(case, before), full_case(case, after), exported
        return any(content_hash(each) == in_repo.get(case.name) for each in readings)

    plan = _CasePlan([], [], [], [], [])
    for case in edits.authored:
        if case.name not in added:
            plan.archived.extend([] if is_copied(case) else [case])
        elif case.name not in in_repo:
            plan.kept.append(case)
        else:
            (plan.copied if is_copied(case) else plan.replaced).append(case)
    if keeps_added:
        # The branch that took one over may never be merged.
        taken = cases.taken_over(connection, saved.id)
        plan.returning.extend(c for c in taken if c.name not in in_repo and c.name not in added)
    return plan


def _preview(
    connection: AnyConnection, saved: SuiteRow | None, wanted: _Wanted, request: EnsureSuite
) -> EnsuredSuite:
    before = _current_hashes(connection, saved) if saved else {}
    after = {case.name: case.ensured_hash for case in wanted.cases}
    kept = [name for name in after if name in before]
    changed = differing_keys(saved.definition, wanted.settings) if saved else []
    if kept != [name for name in before if name in after]:
        changed.append("caseOrder")
    plan = (
        _plan_cases(connection, saved, wanted, request) if saved else _CasePlan([], [], [], [], [])
    )
    staying = {case.name for case in plan.kept}
    reply: EnsuredSuite = {
        "result": "updated" if saved else "created",
        "suiteId": saved.id if saved else None,
        "contentHash": wanted.digest,
        "changes": {
            "added": [name for name in after if name not in before],
            "edited": [name for name in kept if before[name] != after[name]],
            "removed": [name for name in before if name not in after and name not in staying],
            "settings": changed,
        },
    }
    return _with_archived(reply, plan)


def _current_hashes(connection: AnyConnection, suite: SuiteRow) -> dict[str, str | None]:
    """Hash each case by name. A disabled one, which a converge would enable, has None."""
    outlines = cases.case_outlines(connection, suite.id)
    hashes = {name: case.ensured_hash for name, case in outlines.items()}
    for case in cases.touched_cases(connection, suite.id):
        if case.enabled:
            hashes[case.name] = content_hash(full_case(case, suite.ensured_graders or []))
    return hashes


def _split(definition: JsonObject, digest: str) -> _Wanted:
    """Split settings from cases. A case that starts with the suite's graders inherits them."""
    settings = {key: value for key, value in definition.items() if key != "cases"}
    count = len(settings.get("graders", ()))
    shared = canonical(settings.get("graders"))
    wanted = []
    for case in definition["cases"]:
        inherits = not count or canonical(case["expect"][:count]) == shared
        own = case | {"expect": case["expect"][count:]} if inherits and count else case
        wanted.append(EnsuredCase(case["name"], content_hash(case), inherits, own))
    return _Wanted(settings, wanted, digest)


def _reply(
    connection: AnyConnection,
    result: Literal["updated", "unchanged"],
    suite: SuiteRow,
    request: EnsureSuite,
) -> EnsuredSuite:
    """Build the reply, reading drift in the ensure's transaction so that no other write is seen."""
    reply: EnsuredSuite = {"result": result, "suiteId": suite.id, "contentHash": suite.content_hash}
    if request.dry_run:
        reply["changes"] = {"added": [], "edited": [], "removed": [], "settings": []}
    edits = edits_of(connection, suite)
    if edits.changes:
        reply["drifted"] = True
    if edits.changes and request.detail:
        reply["drift"] = edits.changes
        reply["addedCases"] = [full_case(c, suite_graders(suite)) for c in edits.added if c.enabled]
    return reply


def _with_archived(reply: EnsuredSuite, plan: _CasePlan) -> EnsuredSuite:
    names = [case.name for case in plan.archived + plan.replaced]
    return {**reply, "archived": names} if names else reply
