"""Ensures a flow or an agent, sending its definition only if the backend lacks it."""

from evalgate.client.backend import Backend
from evalgate.client.ensure import ensure_suite
from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.schema.secrets import mask
from evalgate.targets.base import DefinedTarget, Target
from evalgate.targets.flows.declared import DeclaredFlow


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
