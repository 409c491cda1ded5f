"""Validates the cases that are written by id, and puts them in their stored form."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Row

from evalgate.definitions.case import case_from_wire, case_input
from evalgate.definitions.fields import inside
from evalgate.definitions.parameters import stand_in
from evalgate.definitions.replay import check_mocks
from evalgate.definitions.wire import saved_suite
from evalgate.graders.base import Grader
from evalgate.graders.parse import as_graders
from evalgate.runner.plan import make_runtime
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, readable, utf8_size
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_GRADERS, MIB
from evalgate.schema.run import Expected
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import shorten
from evalgate.service.context import Service
from evalgate.service.suites.snapshots import saved_targets
from evalgate.store.cases import Draft
from evalgate.targets.base import TargetName

_CONTENT = ("name", "input", "expected", "tags")
_BLANK = Draft({"expect": []}, inherits=True, enabled=True, origin="manual", notes=None)


def read_graders(given: Json) -> list[JsonObject]:
    return [mask_json(grader.wire) for grader in as_graders(given, "graders")]


def read_cases(given: Iterable[JsonObject]) -> list[Draft]:
    drafts = []
    for index, fields in enumerate(given):
        with inside(f"cases[{index}]"):
            drafts.append(edited(_BLANK, fields))
    return drafts


def draft_of(case: Row[Any]) -> Draft:
    return Draft(case.definition, case.inherits, case.enabled, case.origin, case.notes)


def edited(draft: Draft, fields: JsonObject) -> Draft:
    """What is not given stays. Null clears a field, except those that every case has."""
    content = {key: fields.get(key, draft.definition.get(key)) for key in _CONTENT}
    if content["name"] is None:
        content["name"] = draft.definition["name"]
    case = case_from_wire(content)
    definition: JsonObject = {"name": case.name, "input": case_input(case)}
    if case.expected is not None:
        definition["expected"] = case.expected.to_wire()
    if case.tags:
        definition["tags"] = list(case.tags)
    own, inherits = draft.definition["expect"], draft.inherits
    if "graders" in fields:
        own, inherits = read_graders(fields["graders"]), fields["graders"] is None
    definition = mask_json(definition) | {"expect": own}
    if utf8_size(readable(definition)) > MAX_CASE_BYTES:
        raise DefinitionError(
            f"case {shorten(case.name)!r} is past the limit of {MAX_CASE_BYTES // MIB} MiB",
            path="input",
        )
    return Draft(
        definition,
        inherits,
        draft.enabled if fields.get("enabled") is None else fields["enabled"],
        fields.get("origin") or draft.origin,
        mask_json(fields.get("notes", draft.notes)),
    )


def check_gradable(drafts: Sequence[Draft], shared: list[JsonObject], path: str) -> None:
    """Refuses a case that would stop its suite from running. `path` may hold `{index}`."""
    inherited = as_graders(shared, "graders")
    for index, draft in enumerate(drafts):
        try:
            _check_graders(draft, inherited if draft.inherits else ())
        except DefinitionError as error:
            message = f"case {shorten(draft.definition['name'])!r}: {error}"
            raise DefinitionError(message, path=path.format(index=index)) from None


def _check_graders(draft: Draft, inherited: tuple[Grader, ...]) -> None:
    graders = inherited + as_graders(draft.definition["expect"], "graders")
    if len(graders) > MAX_GRADERS:
        raise DefinitionError(f"it is past the limit of {MAX_GRADERS} graders")
    parts = draft.definition.get("expected")
    for grader in graders:
        grader.check_case(Expected(**parts) if parts else None)


_TAKES_ANYTHING = {"named": [], "takesRest": True}


def check_runnable(
    service: Service, connection: Connection, suite: Row[Any], drafts: Sequence[Draft], path: str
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
