"""Saves suites, flows and agents, sending a definition only when its hash is unknown."""

from contextlib import suppress

from evalgate.client.backend import Backend
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.parameters import parameters_of
from evalgate.definitions.suite import Suite
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.schema.secrets import mask
from evalgate.service.suites.plain_requests import EnsureSuite
from evalgate.targets.base import DefinedTarget, Target, TargetName
from evalgate.targets.flows.declared import DeclaredFlow


async def ensure_suite(
    backend: Backend,
    suite: Suite,
    catalog: Catalog | None = None,
    *,
    dry_run: bool = False,
    external: bool | None = None,
    replace_all: bool = False,
    detail: bool = False,
) -> JsonObject:
    """Make the saved suite match. The cases that were added to it stay, unless `replace_all`.

    A target given as an object is `external`, unless the caller has just ensured it too.
    `catalog` may hold a target that is given by name. `detail` asks for the drift and added cases.
    """
    request = ensure_request(suite, catalog, external)
    request.added_cases = "archive" if replace_all else "keep"
    request.dry_run, request.detail = dry_run or None, detail or None
    reply: JsonObject = await backend.call("ensure_suite", request)
    if reply["result"] == "definitionRequired":
        definition, request.content_hash = suite.stored_form()
        request.name, request.definition = definition["name"], definition
        reply = await backend.call("ensure_suite", request)
    return reply


def ensure_request(
    suite: Suite, catalog: Catalog | None, external: bool | None = None
) -> EnsureSuite:
    """Make the request that holds only the suite's hash."""
    if external is None:
        # Every backend has a calibration's target.
        external = not (isinstance(suite.target, TargetName) or suite.calibration)
    request = EnsureSuite(mask(suite.name), suite.stored_hash(), external=external)
    if catalog is not None or isinstance(suite.target, Target):
        request.parameters = parameters_of(suite, _target(suite, catalog))
    return request


def _target(suite: Suite, catalog: Catalog | None) -> Target | TargetName | None:
    if catalog is not None and isinstance(suite.target, TargetName):
        # A name that is ambiguous is reported when the suite is run.
        with suppress(ConfigError):
            return catalog.find_target(suite.target)
    return suite.target


async def ensure_target(backend: Backend, target: Target, *, dry_run: bool = False) -> JsonObject:
    """Ensure a target, then a flow's inline suites, whose replies go under "evals"."""
    definition, digest = _stored_form(target)
    operation = f"ensure_{target.type}"
    request: JsonObject = {"name": definition["name"]}
    if dry_run:
        # A plan names the keys that differ, which a hash cannot tell.
        reply = await backend.call(operation, request | {"definition": definition, "dryRun": True})
    else:
        reply = await backend.call(operation, request | {"contentHash": digest})
        if reply["result"] == "definitionRequired":
            reply = await backend.call(operation, request | {"definition": definition})
    if isinstance(target, DeclaredFlow):
        reply["evals"] = []
        for suite in (suite for suite in target.evals if not suite.virtual):
            # The backend now has this flow, so it can run the suite itself.
            external = False if suite.target is target else None
            saved = await ensure_suite(backend, suite, dry_run=dry_run, external=external)
            reply["evals"].append({"name": mask(suite.name), **saved})
    ensured: JsonObject = reply
    return ensured


def _stored_form(target: Target) -> tuple[JsonObject, str]:
    if isinstance(target, DefinedTarget):
        return target.stored_form()
    definition = {"name": mask(target.name), "external": True}
    return definition, content_hash(definition)
