"""Suites by id: create, list, get, update and delete. Pull finds one by name."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row

from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import judge_agreement, latest_runs, timestamp
from evalgate.service.suites.cases import append
from evalgate.service.suites.drift import edits_of
from evalgate.service.suites.saved import (
    case_reply,
    definitions_lock,
    differing_keys,
    find_suite,
    invalid,
    suite_graders,
)
from evalgate.service.suites.snapshots import suite_snapshot
from evalgate.service.suites.validation import (
    check_gradable,
    check_runnable,
    draft_of,
    read_cases,
    read_graders,
)
from evalgate.store import cases, suite_runs, suites, targets

_PAGE_SIZE = 50
# A definition leaves out a setting that has its default value.
_DEFAULTS: JsonObject = {
    "graders": [],
    "recordedToolMode": "next_step",
    "recordedToolUnmatchedPolicy": "fail",
}


def pull_suite(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """The suite as it would run now, with the hash that ensuring that would give."""
    with service.store.read() as connection:
        suite = suites.suite_named(connection, caller.account, mask(request["name"]))
        if suite is None:
            raise NotFound(
                f"no suite is named {quote(request['name'])}. "
                "`evalgate suites list` shows the saved suites."
            )
        snapshot = suite_snapshot(connection, caller.account, suite.id)
    return {
        "suiteId": suite.id,
        "contentHash": content_hash(snapshot.definition),
        "definition": snapshot.definition,
        "external": suite.external,
        "drift": snapshot.drift,
        "lastModifiedSource": suite.last_modified_source,
        "updatedAt": timestamp(suite.updated_at),
    }


def list_suites(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    limit, offset = request.get("limit") or _PAGE_SIZE, request.get("offset") or 0
    target_ids = [request[key] for key in ("flowId", "agentId") if request.get(key)]
    with service.store.read() as connection:
        rows, total = suites.page_of_suites(
            connection, caller.account, request.get("name"), target_ids, limit, offset
        )
        listed = _summaries(connection, caller.account, rows)
    return {"suites": listed, "count": len(rows), "limit": limit, "offset": offset, "total": total}


def get_suite(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        return _detail(connection, caller.account, request["id"])


def get_suite_summary(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """The suite without its cases, and the file that it was last run from."""
    with service.store.read() as connection:
        suite = find_suite(connection, caller.account, request["id"])
        return _summaries(connection, caller.account, [suite])[0] | {
            "file": suite_runs.last_file(connection, suite.id),
            "judgeAgreement": judge_agreement(connection, caller.account, suite.id),
        }


def create_suite(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    settings = _edited_settings({}, request)
    drafts = read_cases(request.get("cases") or ())
    check_gradable(drafts, settings.get("graders", []), "cases[{index}].expected")
    kind = "flow" if request.get("flowId") else "agent"
    with service.store.write(definitions_lock(caller.account)) as connection:
        target = targets.target_by_id(connection, caller.account, kind, request[f"{kind}Id"])
        if target is None:
            raise NotFound(
                f"there is no {kind} with the id {quote(request[f'{kind}Id'])}. "
                f"`evalgate {kind}s ensure` saves one."
            )
        _check_name_is_free(connection, caller.account, settings["name"])
        if request.get("isDefault"):
            suites.clear_default(connection, target.id)
        values = {
            "target_id": target.id,
            "is_default": bool(request.get("isDefault")),
            "last_modified_source": caller.source,
            "description": mask_json(request.get("description")),
            "ensured_graders": None,
            "definition": settings | {"target": {kind: target.name}},
        }
        suite_id = suites.insert_suite(connection, caller.account, values)
        suite = find_suite(connection, caller.account, suite_id)
        check_runnable(service, connection, suite, drafts, "cases[{index}]")
        append(connection, suite_id, drafts)
        return _detail(connection, caller.account, suite_id)


def update_suite(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.write(definitions_lock(caller.account)) as connection:
        suite = find_suite(connection, caller.account, request["id"])
        values = _definition_edit(connection, suite, request)
        if values:
            values["last_modified_source"] = caller.source
        if request.get("isDefault") is not None:
            if request["isDefault"]:
                suites.clear_default(connection, suite.target_id)
            values["is_default"] = request["isDefault"]
        if "baselineBatchExecutionId" in request:
            run_id = values["baseline_run_id"] = request["baselineBatchExecutionId"]
            run = run_id and suite_runs.suite_run_by_id(connection, caller.account, run_id)
            if run_id and not (run and run["suite_id"] == suite.id):
                raise invalid("baselineBatchExecutionId", f"this suite has no run {quote(run_id)}")
        if values:
            suites.update_suite(connection, suite.id, values)
        updated = find_suite(connection, caller.account, suite.id)
        return _summaries(connection, caller.account, [updated])[0]


def delete_suite(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """Its cases and its archive go with it. Its runs stay."""
    with service.store.write(definitions_lock(caller.account)) as connection:
        suites.delete_suite(connection, find_suite(connection, caller.account, request["id"]).id)
    return {"success": True}


def _definition_edit(connection: Connection, suite: Row[Any], request: JsonObject) -> JsonObject:
    """The columns to write. Setting a field to the value it has is not an edit."""
    settings = _edited_settings(suite.definition, request)
    changed = set(differing_keys(suite.definition, settings))
    values: JsonObject = {"definition": settings} if changed else {}
    if "name" in changed:
        _check_name_is_free(connection, suite.account, settings["name"])
    if "graders" in changed:
        saved = cases.all_cases(connection, suite.id)
        following = [draft_of(case) for case in saved if case.inherits]
        check_gradable(following, settings.get("graders", []), "graders")
    if changed - {"name"}:
        values["content_hash"] = None
    description = mask_json(request.get("description", suite.description))
    if description != suite.description:
        values["description"] = description
    return values


def _edited_settings(settings: JsonObject, request: JsonObject) -> JsonObject:
    given = {key: request[key] for key in ("name", *_DEFAULTS) if request.get(key) is not None}
    if "graders" in given:
        given["graders"] = read_graders(given["graders"])
    if "name" in given:
        given["name"] = mask(given["name"])
    return {key: value for key, value in (settings | given).items() if value != _DEFAULTS.get(key)}


def _check_name_is_free(connection: Connection, account: str, name: str) -> None:
    if taken := suites.suite_named(connection, account, name):
        raise Conflict(
            f"the suite {taken.id} is already named {quote(name)}; choose another name",
            "SUITE_NAME_TAKEN",
        )


def _detail(connection: Connection, account: str, suite_id: str) -> JsonObject:
    suite = find_suite(connection, account, suite_id)
    shared = suite_graders(suite)
    return _summaries(connection, account, [suite])[0] | {
        "cases": [case_reply(case, shared) for case in cases.all_cases(connection, suite.id)],
        "drift": edits_of(connection, suite).changes,
        "judgeAgreement": judge_agreement(connection, account, suite.id),
    }


def _summaries(connection: Connection, account: str, rows: Sequence[Row[Any]]) -> list[JsonObject]:
    ids = [suite.id for suite in rows]
    counts, latest = cases.case_counts(connection, ids), latest_runs(connection, account, ids)
    return [_summary(suite, *counts[suite.id], latest.get(suite.id)) for suite in rows]


def _summary(suite: Row[Any], total: int, enabled: int, latest: JsonObject | None) -> JsonObject:
    ((kind, target_name),) = suite.definition["target"].items()
    return {
        "id": suite.id,
        "name": suite.name,
        "description": suite.description,
        "targetType": kind,
        "targetName": target_name,
        "flowId": suite.target_id if kind == "flow" else None,
        "agentId": suite.target_id if kind == "agent" else None,
        "external": suite.external,
        **{key: suite.definition.get(key, default) for key, default in _DEFAULTS.items()},
        "graders": suite_graders(suite),
        "minScore": suite.definition.get("minScore", 1.0),
        "contentHash": suite.content_hash,
        "isDefault": suite.is_default,
        "baselineBatchExecutionId": suite.baseline_run_id,
        "caseCount": total,
        "enabledCaseCount": enabled,
        "latestRun": latest,
        "lastModifiedSource": suite.last_modified_source,
        "createdAt": timestamp(suite.created_at),
        "updatedAt": timestamp(suite.updated_at),
    }
