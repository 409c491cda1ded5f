"""Ensures and pulls saved flows and agents."""

from typing import Literal, NotRequired, TypeVar

from typing_extensions import TypedDict

from evalgate.definitions.agent import agent_from_wire
from evalgate.definitions.fields import Fields, inside
from evalgate.definitions.flow import flow_from_wire
from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import timestamp
from evalgate.service.suites.requests import EnsureAgent, EnsureFlow, Pull
from evalgate.service.suites.saved import check_same_name, definitions_lock, differing_keys
from evalgate.store import targets
from evalgate.store.targets import TargetRow
from evalgate.targets.base import DefinedTarget


class TargetVersion(TypedDict, total=False):
    flowId: str
    agentId: str
    versionId: str | None
    contentHash: str | None


class EnsuredTarget(TargetVersion):
    result: Literal["created", "updated", "unchanged", "definitionRequired", "plan"]
    changes: NotRequired[Literal["create", "update", "none"]]
    changedKeys: NotRequired[list[str]]
    remoteHash: NotRequired[str | None]


class PulledTarget(TargetVersion):
    definition: JsonObject
    version: JsonObject | None
    lastModifiedSource: str
    updatedAt: str
    warnings: NotRequired[list[str]]


_Reply = TypeVar("_Reply", bound=TargetVersion)


def ensure_flow(service: Service, caller: Caller, request: EnsureFlow) -> EnsuredTarget:
    return _ensure(service, caller.account, "flow", request)


def ensure_agent(service: Service, caller: Caller, request: EnsureAgent) -> EnsuredTarget:
    return _ensure(service, caller.account, "agent", request)


def pull_flow(service: Service, caller: Caller, request: Pull) -> PulledTarget:
    reply = _pull(service, caller.account, "flow", request.name)
    # Runtype's client requires steps, which a flow written as code does not declare.
    reply["definition"].setdefault("steps", [])
    return reply


def pull_agent(service: Service, caller: Caller, request: Pull) -> PulledTarget:
    return _pull(service, caller.account, "agent", request.name)


def target_from_wire(kind: str, definition: JsonObject) -> DefinedTarget:
    return flow_from_wire(definition) if kind == "flow" else agent_from_wire(definition)


def _ensure(service: Service, account: str, kind: str, request: EnsureFlow) -> EnsuredTarget:
    name, definition, digest = mask(request.name), None, request.content_hash
    if request.definition is not None:
        with inside("definition"):
            definition, digest = _stored_form(kind, request.definition)
        check_same_name(name, definition)
    with service.store.read() as connection:
        saved = targets.target_named(connection, account, kind, name)
    if saved and saved.content_hash == digest:
        if not request.dry_run:
            return _ensured("unchanged", saved)
        definition = saved.definition
    if definition is None or digest is None:
        return {"result": "definitionRequired"}
    if request.dry_run:
        return _plan(saved, definition, digest)
    with service.store.write(definitions_lock(account)) as connection:
        # Read again under the lock: another process may have converged it since.
        saved = targets.target_named(connection, account, kind, name)
        if saved and saved.content_hash == digest:
            return _ensured("unchanged", saved)
        remote_hash = saved.content_hash if saved else None
        if request.expected_remote_hash not in (None, remote_hash):
            raise Conflict(
                f"the {kind} {quote(name)} no longer has the expected hash. Plan it again.",
                "remote_changed",
            )
        target_id = targets.register_target(connection, account, kind, name)
        provenance = mask_json(
            request.version.model_dump(exclude_unset=True) if request.version else {}
        )
        targets.make_current(connection, target_id, digest, definition, provenance)
        saved = targets.target_by_id(connection, account, kind, target_id)
    assert saved
    return _ensured("updated" if remote_hash else "created", saved)


def _stored_form(kind: str, given: JsonObject) -> tuple[JsonObject, str]:
    if given.get("external") is not True:
        return target_from_wire(kind, given).stored_form()
    # Written as code, so only its name is saved.
    fields = Fields(given, f"an external {kind}")
    definition = {"name": mask(fields.text("name", required=True)), "external": True}
    fields.take("external", bool, "true")
    fields.take("steps", lambda steps: steps == [], "empty, as it is written as code")
    fields.finish()
    return definition, content_hash(definition)


def _with_id(reply: _Reply, saved: TargetRow) -> _Reply:
    reply["flowId" if saved.type == "flow" else "agentId"] = saved.id
    return reply


def _ensured(result: Literal["created", "updated", "unchanged"], saved: TargetRow) -> EnsuredTarget:
    reply = EnsuredTarget(result=result, versionId=saved.version_id, contentHash=saved.content_hash)
    return _with_id(reply, saved)


def _plan(saved: TargetRow | None, wanted: JsonObject, digest: str) -> EnsuredTarget:
    if saved is None or saved.definition is None:
        return {"result": "plan", "contentHash": digest, "changes": "create", "changedKeys": []}
    plan: EnsuredTarget = {
        "result": "plan",
        "contentHash": digest,
        "changes": "none" if saved.content_hash == digest else "update",
        "changedKeys": differing_keys(_flattened(saved.definition), _flattened(wanted)),
        "remoteHash": saved.content_hash,
    }
    return _with_id(plan, saved)


def _flattened(definition: JsonObject) -> JsonObject:
    """Lift an agent's settings to the top level, so that a plan names each."""
    config = {f"config.{key}": value for key, value in definition.get("config", {}).items()}
    return {key: value for key, value in definition.items() if key != "config"} | config


def _pull(service: Service, account: str, kind: str, name: str) -> PulledTarget:
    with service.store.read() as connection:
        saved = targets.target_named(connection, account, kind, mask(name))
    if saved is None or saved.definition is None:
        raise NotFound(
            f"no saved {kind} is named {quote(name)}. `evalgate {kind}s ensure` saves one."
        )
    reply: PulledTarget = {
        "versionId": saved.version_id,
        "contentHash": saved.content_hash,
        "definition": saved.definition,
        "version": saved.provenance,
        "lastModifiedSource": "sdk",
        "updatedAt": timestamp(saved.updated_at),
    }
    if saved.definition.get("external"):
        reply["warnings"] = [f"this {kind} is written as code, so only its name is saved"]
    return _with_id(reply, saved)
