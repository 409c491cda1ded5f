"""Lists, validates, edits, restores and exports cases. No edit changes their suite's hash."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.definitions.case import case_from_wire, case_to_wire
from evalgate.definitions.fields import inside
from evalgate.definitions.filecase import refuse_unasked
from evalgate.definitions.parameters import stand_in
from evalgate.definitions.replay import check_mocks
from evalgate.definitions.turns import flat_graders
from evalgate.definitions.wire import saved_suite, wire_graders
from evalgate.graders.parse import as_graders
from evalgate.runner.plan import make_runtime
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import JsonObject, readable, utf8_size
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_CASES, MAX_GRADERS, MIB
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.run import Expected
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import quote, shorten
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.suites import requests
from evalgate.service.suites.drift import edits_of, is_mocked, mocked_tools
from evalgate.service.suites.saved import (
    SavedCase,
    case_reply,
    full_case,
    invalid,
    open_suite,
    own_graders,
    suite_graders,
)
from evalgate.service.suites.snapshots import saved_targets
from evalgate.store import cases
from evalgate.store.cases import CaseRow, Draft
from evalgate.store.suites import SuiteRow
from evalgate.targets.base import TargetName
from evalgate.targets.tools.mocks import blank_mocks

# The fields of a request that are part of the case, by their keys on the wire.
_CONTENT = {
    "input": "input",
    "expected": "expected",
    "tags": "tags",
    "knownFailure": "known_failure",
}
_NO_EDITS = requests.EditedCase.model_construct()
_TAKES_ANYTHING = {"named": [], "takesRest": True, "takesTurns": True}


class SavedCases(TypedDict):
    cases: list[SavedCase]


class ArchivedCase(SavedCase):
    archivedAt: str


class SavedCasePage(requests.OffsetPage):
    cases: list[SavedCase | ArchivedCase]


class Deleted(TypedDict):
    success: bool


def list_cases(service: Service, caller: Caller, request: requests.ListCases) -> SavedCasePage:
    with open_suite(service, caller, request.id) as (connection, suite):
        rows, total = cases.page_of_cases(
            connection, suite.id, request.state, request.search, *request.window
        )
    reply = _archived_reply if request.state == "archived" else case_reply
    return {"cases": [reply(case, suite) for case in rows], **request.page(len(rows), total)}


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
        if request.if_updated_at not in (None, timestamp(case.updated_at)):
            raise Conflict(
                f"the case {quote(case.name)} was changed after you read it. Read it again, and "
                "make your change to what it holds now.",
                "CASE_CHANGED",
            )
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


class ArchivedCases(TypedDict):
    cases: list[ArchivedCase]


def list_archived(service: Service, caller: Caller, request: requests.SuiteId) -> ArchivedCases:
    with open_suite(service, caller, request.id) as (connection, suite):
        archived = cases.archived(connection, suite.id)
    return {"cases": [_archived_reply(case, suite) for case in archived]}


def _archived_reply(case: CaseRow, suite: SuiteRow) -> ArchivedCase:
    return {**case_reply(case, suite), "archivedAt": timestamp(case.archived_at)}


def restore_cases(service: Service, caller: Caller, request: requests.RestoreCases) -> SavedCases:
    """Restore archived cases, by id or the newest of a name, archiving authored ones in the way."""
    with open_suite(service, caller, request.id, write=True) as (connection, suite):
        drafts = _to_restore(suite, cases.archived(connection, suite.id), request)
        names, chosen = list(drafts), list(drafts.values())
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


def _to_restore(
    suite: SuiteRow, archive: list[CaseRow], request: requests.RestoreCases
) -> dict[str, CaseRow]:
    newest = {case.name: case for case in archive}
    if request.names is None and request.ids is None:
        return newest
    chosen: dict[str, CaseRow] = {}
    for known, wanted in (({c.id: c for c in archive}, request.ids), (newest, request.names)):
        for key in wanted or ():
            if (case := known.get(key)) is None:
                raise NotFound(f"the suite {quote(suite.name)} has no archived case {quote(key)}")
            if chosen.setdefault(case.name, case) is not case:
                raise invalid("ids", f"two versions of {quote(case.name)} are named; choose one")
    return chosen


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
        mocked, held = is_mocked(connection, suite), mocked_tools(connection, suite)
    names = {case.name for case in current}
    archived = [case for name, case in newest.items() if name not in names]
    chosen = [*current, *archived] if request.archived else current
    shared = suite_graders(suite)
    return {
        "name": suite.name,
        "ensuredGraders": suite.ensured_graders or [],
        "cases": [_exported(case, shared, ensured.get(case.name), mocked, held) for case in chosen],
        "archivedCount": len(archived),
    }


def _exported(
    case: CaseRow,
    shared: list[JsonObject],
    ensured_hash: str | None,
    mocked: bool,
    held: frozenset[str],
) -> ExportedCase:
    own, definition = own_graders(case, shared), case.definition
    given = definition.get("input", {})
    is_replay, mocks = bool(given.keys() & {"toolMocks", "checkpoint"}), given.get("toolMocks", [])
    blanks = blank_mocks(mocks, held if ensured_hash is None else ())
    # In the repo, a case with no mocks would run the real tools.
    if blanks if is_replay else mocked:
        definition = definition | {"input": given | {"toolMocks": [*mocks, *blanks]}}
    return {
        "definition": definition | {"expect": own},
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


def read_cases(given: Iterable[requests.NewCase]) -> list[Draft]:
    drafts = []
    for index, case in enumerate(given):
        with inside(f"cases[{index}]"):
            drafts.append(edited(Draft({"expect": []}, origin=case.origin or "manual"), case))
    return drafts


def edited(draft: Draft, edits: requests.EditedCase = _NO_EDITS) -> Draft:
    """Apply edits, validate and mask. Null clears a field, except those that every case has."""
    given, saved = edits.model_fields_set, draft.definition
    content = {
        key: getattr(edits, field) if field in given else saved.get(key)
        for key, field in _CONTENT.items()
    }
    case = case_from_wire(content | {"name": edits.name or saved["name"]})
    own, inherits = saved["expect"], draft.inherits
    if edits.extra_graders is not None:
        own, inherits = wire_graders(edits.extra_graders, "extraGraders"), True
    elif "graders" in given:
        own, inherits = wire_graders(edits.graders), edits.graders is None
    definition = mask_json(case_to_wire(case, ())) | {"expect": own}
    if utf8_size(readable(definition)) > MAX_CASE_BYTES:
        raise DefinitionError(
            f"case {shorten(case.name)!r} is past the limit of {MAX_CASE_BYTES // MIB} MiB",
            path="input",
        )
    enabled = draft.enabled if edits.enabled is None else edits.enabled
    notes = edits.notes if "notes" in given else draft.notes
    return Draft(definition, inherits, enabled, draft.origin, mask_json(notes))


def check_gradable(drafts: Sequence[Draft], shared: list[JsonObject], path: str) -> None:
    """Refuse a case that would stop its suite from running. `path` may hold `{index}`."""
    inherited = as_graders(shared, "graders")
    for index, draft in enumerate(drafts):
        try:
            own = as_graders(draft.definition["expect"], "graders")
            graders = inherited + own if draft.inherits else own
            of_turns = flat_graders(draft.definition | {"expect": []})
            if len(graders) + len(of_turns) > MAX_GRADERS:
                raise DefinitionError(f"it is past the limit of {MAX_GRADERS} graders")
            parts = draft.definition.get("expected")
            for grader in graders:
                grader.check_case(Expected.from_wire(parts) if parts else None)
        except DefinitionError as error:
            message = f"case {shorten(draft.definition['name'])!r}: {error}"
            raise DefinitionError(message, path=path.format(index=index)) from None


def check_runnable(
    service: Service, connection: Connection, suite: SuiteRow, drafts: Sequence[Draft], path: str
) -> None:
    """Check the enabled drafts as a run would. `path` locates each, and may hold `{index}`.

    The target is the one that the last ensure described, else the saved or loaded one.
    """
    if not any(draft.enabled for draft in drafts):
        return
    shell = saved_suite(suite.definition | {"cases": [{"name": "any"}]})
    wanted = TargetName(shell.target.type, shell.target.name)
    catalog = service.catalog.for_requests().with_saved(saved_targets(connection, suite.account))
    runtime = make_runtime(catalog, service.session.models, service.session.options, shell.timeout)
    target = stand_in(wanted.name, _TAKES_ANYTHING)
    with suppress(ConfigError):
        if suite.parameters:
            target = stand_in(wanted.name, suite.parameters)
        elif not suite.external:
            target = catalog.find_target(wanted) or target
    meant = set((suite.parameters or {}).get("variables") or ())
    for index, draft in enumerate(drafts):
        # Runtype's clients may save a case first, and give it its input later.
        if not draft.enabled or not draft.definition.get("input"):
            continue
        case = case_from_wire(draft.definition)
        # A case may leave to the variants what they all supply, so any one of them will do.
        if shell.variants:
            case.variables = case.variables | shell.variants[0].variables
            meant |= shell.variants[0].variables.keys()
        try:
            check_mocks(shell, case, target, runtime)
            if case.is_conversation:
                refuse_unasked(case, target, stored=True)
                target.check_turns(case.variables, case.messages, meant)
                continue
            if case.checkpoint is None:
                target.refuse_misspelt(case.variables, case.messages, meant)
            refuse_unasked(case, target, stored=True)
            target.check_input(case.variables, case.messages)
        except DefinitionError as error:
            subject = f"case {shorten(case.name)!r} cannot run"
            raise error.within(subject, path.format(index=index)) from None
        except ConfigError:
            # A part of the target is missing here, which is no fault of the case.
            continue
