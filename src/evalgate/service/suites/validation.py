"""Validates the cases that are written by id, and puts them in their stored form."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection

from evalgate.definitions.case import case_from_wire, case_to_wire
from evalgate.definitions.fields import inside
from evalgate.definitions.parameters import stand_in
from evalgate.definitions.replay import check_mocks
from evalgate.definitions.wire import saved_suite, wire_graders
from evalgate.graders.parse import as_graders
from evalgate.runner.plan import make_runtime
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import JsonObject, readable, utf8_size
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_GRADERS, MIB
from evalgate.schema.run import Expected
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import shorten
from evalgate.service.context import Service
from evalgate.service.suites.requests import EditedCase, NewCase
from evalgate.service.suites.snapshots import saved_targets
from evalgate.store.cases import Draft
from evalgate.store.suites import SuiteRow
from evalgate.targets.base import TargetName

_CONTENT = ("input", "expected", "tags")
_NO_EDITS = EditedCase.model_construct()
_TAKES_ANYTHING = {"named": [], "takesRest": True}


def read_cases(given: Iterable[NewCase]) -> list[Draft]:
    drafts = []
    for index, case in enumerate(given):
        with inside(f"cases[{index}]"):
            drafts.append(edited(Draft({"expect": []}, origin=case.origin or "manual"), case))
    return drafts


def edited(draft: Draft, edits: EditedCase = _NO_EDITS) -> Draft:
    """Apply edits, validate and mask. Null clears a field, except those that every case has."""
    given, saved = edits.model_fields_set, draft.definition
    content = {key: getattr(edits, key) if key in given else saved.get(key) for key in _CONTENT}
    case = case_from_wire(content | {"name": edits.name or saved["name"]})
    own, inherits = saved["expect"], draft.inherits
    if "graders" in given:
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
            if len(graders) > MAX_GRADERS:
                raise DefinitionError(f"it is past the limit of {MAX_GRADERS} graders")
            parts = draft.definition.get("expected")
            for grader in graders:
                grader.check_case(Expected(**parts) if parts else None)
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
    runtime = make_runtime(catalog, service.models, service.options, shell.timeout)
    try:
        if suite.parameters:
            target = stand_in(wanted.name, suite.parameters)
        else:
            found = None if suite.external else catalog.find_target(wanted)
            target = found or stand_in(wanted.name, _TAKES_ANYTHING)
    except ConfigError:
        target = stand_in(wanted.name, _TAKES_ANYTHING)
    meant = set((suite.parameters or {}).get("variables") or ())
    for index, draft in enumerate(drafts):
        # Runtype's clients may save a case first, and give it its input later.
        if not draft.enabled or not draft.definition.get("input"):
            continue
        case = case_from_wire(draft.definition)
        try:
            check_mocks(shell, case, target, runtime)
            if case.checkpoint is None:
                target.refuse_misspelt(case.variables, case.messages, meant)
            target.check_input(case.variables, case.messages)
        except DefinitionError as error:
            subject = f"case {shorten(case.name)!r} cannot run"
            raise error.within(subject, path.format(index=index)) from None
        except ConfigError:
            # A part of the target is missing here, which is no fault of the case.
            continue
