"""Creates, lists, reads, updates and deletes saved suites."""

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.definitions.measures import check_measures
from evalgate.definitions.thresholds import as_thresholds, threshold_to_wire
from evalgate.definitions.wire import saved_suite, wire_graders
from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.agreement import JudgeAgreement, judge_agreement
from evalgate.service.suite_runs.replies import (
    SuiteRunProgress,
    latest_runs,
    timestamp,
)
from evalgate.service.suites import requests
from evalgate.service.suites.cases import (
    Deleted,
    append,
    check_gradable,
    check_runnable,
    read_cases,
)
from evalgate.service.suites.drift import CaseDrift, edits_of
from evalgate.service.suites.saved import (
    SavedCase,
    case_reply,
    definitions_lock,
    differing_keys,
    find_suite,
    invalid,
    open_suite,
    suite_graders,
)
from evalgate.service.suites.snapshots import suite_snapshot
from evalgate.store import cases, suite_runs, suites, targets
from evalgate.store.suites import SuiteRow

# A definition leaves out a setting that has its default value.
_DEFAULTS: JsonObject = {
    "graders": [],
    "thresholds": [],
    "recordedToolMode": "next_step",
    "recordedToolUnmatchedPolicy": "fail",
}


class SuiteSummary(TypedDict):
    id: str
    name: str
    description: str | None
    targetType: str
    targetName: str
    flowId: str | None
    agentId: str | None
    external: bool
    graders: list[JsonObject]
    thresholds: list[JsonObject]
    variants: JsonObject
    recordedToolMode: str
    recordedToolUnmatchedPolicy: str
    minScore: float
    contentHash: str | None
    isDefault: bool
    baselineBatchExecutionId: str | None
    caseCount: int
    enabledCaseCount: int
    latestRun: SuiteRunProgress | None
    lastModifiedSource: str
    createdAt: str
    updatedAt: str


class SuitePage(requests.OffsetPage):
    suites: list[SuiteSummary]


class SuiteOverview(SuiteSummary):
    file: str | None
    judgeAgreement: JudgeAgreement


class SuiteDetail(SuiteSummary):
    cases: list[SavedCase]
    drift: list[CaseDrift]
    judgeAgreement: JudgeAgreement


class PulledSuite(TypedDict):
    suiteId: str
    contentHash: str
    definition: JsonObject
    external: bool
    drift: list[CaseDrift]
    lastModifiedSource: str
    updatedAt: str


def pull_suite(service: Service, caller: Caller, request: requests.Pull) -> PulledSuite:
    """Return the suite as it would run now, with the hash that ensuring that would give."""
    with service.store.read() as connection:
        suite = suites.suite_named(connection, caller.account, mask(request.name))
        if suite is None:
            raise NotFound(
                f"no suite is named {quote(request.name)}. "
                "`evalgate suites list` shows the saved suites."
            )
        definition = suite_snapshot(connection, caller.account, suite.id).definition
        drift = edits_of(connection, suite).changes
    return {
        "suiteId": suite.id,
        "contentHash": content_hash(definition),
        "definition": definition,
        "external": suite.external,
        "drift": drift,
        "lastModifiedSource": suite.last_modified_source,
        "updatedAt": timestamp(suite.updated_at),
    }


def list_suites(service: Service, caller: Caller, request: requests.ListSuites) -> SuitePage:
    target_ids = [each for each in (request.flow_id, request.agent_id) if each]
    with service.store.read() as connection:
        rows, total = suites.page_of_suites(
            connection, caller.account, request.name, target_ids, *request.window
        )
        listed = _summaries(connection, caller.account, rows)
    return {"suites": listed, **request.page(len(rows), total)}


def get_suite(service: Service, caller: Caller, request: requests.SuiteId) -> SuiteDetail:
    with open_suite(service, caller, request.id) as (connection, suite):
        return _detail(connection, suite)


def get_suite_summary(service: Service, caller: Caller, request: requests.SuiteId) -> SuiteOverview:
    """Return the suite without its cases, with the file that it was last run from."""
    with open_suite(service, caller, request.id) as (connection, suite):
        return {
            **_summaries(connection, caller.account, [suite])[0],
            "file": suite_runs.last_file(connection, suite.id),
            "judgeAgreement": judge_agreement(connection, suite),
        }


def create_suite(service: Service, caller: Caller, request: requests.CreateSuite) -> SuiteDetail:
    settings = _edited_settings({}, request)
    drafts = read_cases(request.cases or ())
    check_gradable(drafts, settings.get("graders", []), "cases[{index}].expected")
    kind, target_id = "flow" if request.flow_id else "agent", request.flow_id or request.agent_id
    assert target_id
    with service.store.write(definitions_lock(caller.account)) as connection:
        target = targets.target_by_id(connection, caller.account, kind, target_id)
        if target is None:
            raise NotFound(
                f"there is no {kind} with the id {quote(target_id)}. "
                f"`evalgate {kind}s ensure` saves one."
            )
        _check_name_is_free(connection, caller.account, settings["name"])
        if request.is_default:
            suites.clear_default(connection, target.id)
        values = {
            "target_id": target.id,
            "is_default": bool(request.is_default),
            "last_modified_source": caller.source,
            "description": mask_json(request.description),
            "ensured_graders": None,
            "definition": settings | {"target": {kind: target.name}},
        }
        suite_id = suites.insert_suite(connection, caller.account, values)
        suite = find_suite(connection, caller.account, suite_id)
        check_runnable(service, connection, suite, drafts, "cases[{index}]")
        append(connection, suite_id, drafts)
        _check_thresholds(connection, suite)
        return _detail(connection, find_suite(connection, caller.account, suite_id))


def update_suite(service: Service, caller: Caller, request: requests.UpdateSuite) -> SuiteSummary:
    with open_suite(service, caller, request.id, write=True) as (connection, suite):
        values = _definition_edit(connection, suite, request)
        if values:
            values["last_modified_source"] = caller.source
        if request.is_default is not None:
            if request.is_default:
                suites.clear_default(connection, suite.target_id)
            values["is_default"] = request.is_default
        if "baseline_batch_execution_id" in request.model_fields_set:
            run_id = values["baseline_run_id"] = request.baseline_batch_execution_id
            run = run_id and suite_runs.suite_run_by_id(connection, caller.account, run_id)
            if run_id and not (run and run.suite_id == suite.id):
                raise invalid("baselineBatchExecutionId", f"this suite has no run {quote(run_id)}")
        if values:
            suites.update_suite(connection, suite.id, values)
        updated = find_suite(connection, caller.account, suite.id)
        if request.graders is not None or request.thresholds is not None:
            _check_thresholds(connection, updated)
        return _summaries(connection, caller.account, [updated])[0]


def delete_suite(service: Service, caller: Caller, request: requests.SuiteId) -> Deleted:
    """Delete a suite with its cases and its archive. Its suite runs stay."""
    with open_suite(service, caller, request.id, write=True) as (connection, suite):
        suites.delete_suite(connection, suite.id)
    return {"success": True}


def _definition_edit(
    connection: Connection, suite: SuiteRow, request: requests.UpdateSuite
) -> JsonObject:
    """Return the columns to write. Setting a field to the value it has is not an edit."""
    settings = _edited_settings(suite.definition, request)
    changed = set(differing_keys(suite.definition, settings))
    values: JsonObject = {"definition": settings} if changed else {}
    if "name" in changed:
        _check_name_is_free(connection, suite.account, settings["name"])
    if "graders" in changed:
        saved = cases.all_cases(connection, suite.id)
        following = [case for case in saved if case.inherits]
        check_gradable(following, settings.get("graders", []), "graders")
    if changed - {"name"}:
        values["content_hash"] = None
    description = mask_json(request.description)
    if "description" in request.model_fields_set and description != suite.description:
        values["description"] = description
    return values


def _edited_settings(settings: JsonObject, request: requests.SuiteFields) -> JsonObject:
    fields = {
        "name": request.name and mask(request.name),
        "graders": request.graders and wire_graders(request.graders),
        "thresholds": request.thresholds
        and mask_json([*map(threshold_to_wire, as_thresholds(request.thresholds))]),
        "recordedToolMode": request.recorded_tool_mode,
        "recordedToolUnmatchedPolicy": request.recorded_tool_unmatched_policy,
    }
    given = {key: value for key, value in fields.items() if value is not None}
    return {key: value for key, value in (settings | given).items() if value != _DEFAULTS.get(key)}


def _check_thresholds(connection: Connection, suite: SuiteRow) -> None:
    """Refuse a threshold that the enabled cases give nothing to read, if there are any yet."""
    if "thresholds" in suite.definition:
        saved = suite_snapshot(connection, suite.account, suite.id)
        if saved.definition["cases"]:
            check_measures(saved_suite(saved.definition, saved.authored))


def _check_name_is_free(connection: Connection, account: str, name: str) -> None:
    if taken := suites.suite_named(connection, account, name):
        raise Conflict(
            f"the suite {taken.id} is already named {quote(name)}; choose another name",
            "SUITE_NAME_TAKEN",
        )


def _detail(connection: Connection, suite: SuiteRow) -> SuiteDetail:
    return {
        **_summaries(connection, suite.account, [suite])[0],
        "cases": [case_reply(case, suite) for case in cases.all_cases(connection, suite.id)],
        "drift": edits_of(connection, suite).changes,
        "judgeAgreement": judge_agreement(connection, suite),
    }


def _summaries(connection: Connection, account: str, rows: list[SuiteRow]) -> list[SuiteSummary]:
    ids = [suite.id for suite in rows]
    counts, latest = cases.case_counts(connection, ids), latest_runs(connection, account, ids)
    return [_summary(suite, *counts[suite.id], latest.get(suite.id)) for suite in rows]


def _summary(
    suite: SuiteRow, total: int, enabled: int, latest: SuiteRunProgress | None
) -> SuiteSummary:
    settings = _DEFAULTS | suite.definition
    ((kind, target_name),) = settings["target"].items()
    return {
        "id": suite.id,
        "name": suite.name,
        "description": suite.description,
        "targetType": kind,
        "targetName": target_name,
        "flowId": suite.target_id if kind == "flow" else None,
        "agentId": suite.target_id if kind == "agent" else None,
        "external": suite.external,
        "graders": suite_graders(suite),
        "thresholds": list(settings["thresholds"]),
        "variants": settings.get("variants", {}),
        "recordedToolMode": settings["recordedToolMode"],
        "recordedToolUnmatchedPolicy": settings["recordedToolUnmatchedPolicy"],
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
