"""Ensures, pulls and lists saved flows and agents."""

from typing import Any

from sqlalchemy import Row

from evalgate.definitions.agent import agent_from_wire
from evalgate.definitions.fields import Fields, inside
from evalgate.definitions.flow import flow_from_wire
from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.suites.saved import check_same_name, definitions_lock, differing_keys
from evalgate.service.suites.snapshots import saved_targets
from evalgate.store import targets


def ensure_flow(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    return _ensure(service, caller.account, "flow", request)


def ensure_agent(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    return _ensure(service, caller.account, "agent", request)


def pull_flow(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    reply = _pull(service, caller.account, "flow", request["name"])
    # The vendor's client requires steps, which a flow written as code does not declare.
    reply["definition"].setdefault("steps", [])
    return reply


def pull_agent(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    return _pull(service, caller.account, "agent", request["name"])


def list_targets(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        return {"targets": saved_targets(connection, caller.account)}


def _ensure(service: Service, account: str, kind: str, request: JsonObject) -> JsonObject:
    name, definition, digest = mask(request["name"]), None, request.get("contentHash")
    if request.get("definition") is not None:
        with inside("definition"):
            definition, digest = _stored_form(kind, request["definition"])
        check_same_name(name, definition)
    with service.store.read() as connection:
        saved = targets.target_named(connection, account, kind, name)
    if saved and saved.content_hash == digest:
        return (
            _plan(kind, saved, saved.definition, digest) if request.get("dryRun") else _same(saved)
        )
    if definition is None or digest is None:
        return {"result": "definitionRequired"}
    if request.get("dryRun"):
        return _plan(kind, saved, definition, digest)
    with service.store.write(definitions_lock(account)) as connection:
        # Read again under the lock: another process may have converged it since.
        saved = targets.target_named(connection, account, kind, name)
        if saved and saved.content_hash == digest:
            return _same(saved)
        remote_hash = saved.content_hash if saved else None
        if request.get("expectedRemoteHash") not in (None, remote_hash):
            raise Conflict(
                f"the {kind} {quote(name)} no longer has the expected hash. Plan it again.",
                "remote_changed",
            )
        target_id = targets.register_target(connection, account, kind, name)
        provenance = mask_json(request.get("version") or {})
        version_id = targets.make_current(connection, target_id, digest, definition, provenance)
    return {
        "result": "updated" if remote_hash else "created",
        f"{kind}Id": target_id,
        "versionId": version_id,
        "contentHash": digest,
    }


def _stored_form(kind: str, given: JsonObject) -> tuple[JsonObject, str]:
    if given.get("external") is not True:
        return (flow_from_wire(given) if kind == "flow" else agent_from_wire(given)).stored_form()
    # Written as code, so only its name is saved.
    fields = Fields(given, f"an external {kind}")
    definition = {"name": mask(fields.text("name", required=True)), "external": True}
    fields.take("external", bool, "true")
    fields.take("steps", lambda steps: steps == [], "empty, as it is written as code")
    fields.finish()
    return definition, content_hash(definition)


def _same(saved: Row[Any]) -> JsonObject:
    return {"result": "unchanged"} | _identity(saved)


def _identity(saved: Row[Any]) -> JsonObject:
    return {
        f"{saved.type}Id": saved.id,
        "versionId": saved.version_id,
        "contentHash": saved.content_hash,
    }


def _plan(kind: str, saved: Row[Any] | None, wanted: JsonObject, digest: str | None) -> JsonObject:
    plan = {"result": "plan", "contentHash": digest}
    if saved is None or saved.definition is None:
        return plan | {"changes": "create", "changedKeys": []}
    return plan | {
        "changes": "none" if saved.content_hash == digest else "update",
        "changedKeys": differing_keys(_flattened(saved.definition), _flattened(wanted)),
        f"{kind}Id": saved.id,
        "remoteHash": saved.content_hash,
    }


def _flattened(definition: JsonObject) -> JsonObject:
    """An agent's settings are named one by one."""
    config = {f"config.{key}": value for key, value in definition.get("config", {}).items()}
    return {key: value for key, value in definition.items() if key != "config"} | config


def _pull(service: Service, account: str, kind: str, name: str) -> JsonObject:
    with service.store.read() as connection:
        saved = targets.target_named(connection, account, kind, mask(name))
    if saved is None or saved.definition is None:
        raise NotFound(
            f"no saved {kind} is named {quote(name)}. `evalgate {kind}s ensure` saves one."
        )
    reply = _identity(saved) | {
        "definition": saved.definition,
        "version": saved.provenance,
        "lastModifiedSource": "sdk",
        "updatedAt": timestamp(saved.updated_at),
    }
    if saved.definition.get("external"):
        reply["warnings"] = [f"this {kind} is written as code, so only its name is saved"]
    return reply
