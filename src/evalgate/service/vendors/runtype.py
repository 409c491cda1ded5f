"""Suite runs as "batches": a list of them, and each one's steps and tool calls."""

from collections import defaultdict

from evalgate.schema.jsonvalue import Json, JsonObject, readable
from evalgate.schema.run import known_total
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import find_run, name_saved_cases, progress, timestamp
from evalgate.store import runs, suite_runs
from evalgate.store.suite_runs import SuiteRun

_DEFAULT_PAGE = 50
_LARGEST_PAGE = 100


def list_batches(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    limit = min(request.get("limit") or _DEFAULT_PAGE, _LARGEST_PAGE)
    offset = request.get("offset") or 0
    found = []
    # A run without a suite is never stored.
    if request.get("origin") != "adhoc":
        with service.store.read() as connection:
            found = suite_runs.newest_suite_runs(
                connection,
                caller.account,
                limit + 1,
                offset,
                suite_id=request.get("evalSuiteId"),
                in_phase=request.get("status"),
            )
    page = [_batch(suite_run) for suite_run in found[:limit]]
    return {
        "batches": page,
        "count": len(page),
        "hasMore": len(found) > limit,
        "limit": limit,
        "offset": offset,
    }


def get_results(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request["id"])
        cases = suite_runs.selected_cases(connection, suite_run.id)
        name_saved_cases(connection, suite_run, cases)
        results = runs.whole_runs(connection, suite_run.id)
    steps: dict[str, list[JsonObject]] = defaultdict(list)
    errors = {}
    for run_id, result in results.items():
        steps[result["case"]] += _step_results(run_id, suite_run, result)
        if error := result["error"] or result["undecided"]:
            errors[result["case"]] = error
    by_record = {case["name"]: steps[case["name"]] for case in cases if case["name"] in steps}
    case_errors = [
        {"caseId": case.get("caseId"), "name": case["name"], "error": errors[case["name"]]}
        for case in cases
        if case["name"] in errors
    ]
    return _batch(suite_run) | {
        "processedRecords": len(by_record),
        "failedRecords": len(case_errors),
        "caseErrors": case_errors,
        "resultsByRecord": by_record,
    }


def _batch(suite_run: SuiteRun) -> JsonObject:
    return progress(suite_run) | {
        "id": suite_run.id,
        "batchExecutionId": suite_run.id,
        "evalName": suite_run.name,
        "evalSuiteId": suite_run.suite_id,
        "flowId": None,
        "agentId": None,
        f"{suite_run.target_type}Id": suite_run.target_id,
        "totalRecords": suite_run.total_cases,
    }


def _step_results(run_id: str, suite_run: SuiteRun, result: JsonObject) -> list[JsonObject]:
    """The run's steps, and last the run itself, with its output, usage and tool calls."""
    steps = [
        {
            "stepResultId": f"{run_id}_{index}",
            "stepId": _text(step["id"]),
            "stepName": step["name"],
            "stepType": step["type"],
            "recordName": result["case"],
            "executedAt": _start_of(step, result),
            "durationMs": _whole(step["durationMs"]),
            "inputVariables": step["input"],
            "output": _text(step["output"]),
            "errorMessage": step["error"],
            "toolCalls": [],
        }
        for index, step in enumerate(result["steps"])
    ]
    calls = [
        {
            "toolExecutionId": f"{run_id}_tool{index}",
            "toolName": call["name"],
            "status": "completed" if call["error"] is None else "failed",
            "executedAt": _start_of(call, result),
            "executionTimeMs": _whole(call["durationMs"]),
            "inputParameters": call["args"],
            "outputResult": call["output"],
            "errorMessage": call["error"],
        }
        for index, call in enumerate(result["toolCalls"])
    ]
    whole = {
        "stepResultId": run_id,
        "stepName": suite_run.target_name,
        "stepType": suite_run.target_type,
        "recordName": result["case"],
        "executedAt": timestamp(result["startedAt"]),
        "durationMs": _whole(result["durationMs"]),
        "inputVariables": result["input"].get("variables"),
        "messageHistory": result["input"].get("messages"),
        "output": result["output"],
        "errorMessage": result["error"] or result["undecided"],
        "modelUsed": result["model"],
        "promptTokens": known_total(usage["inputTokens"] for usage in result["usage"]),
        "completionTokens": known_total(usage["outputTokens"] for usage in result["usage"]),
        "totalCost": result["costUsd"],
        "toolCalls": calls,
    }
    return [*steps, whole]


def _start_of(span: JsonObject, result: JsonObject) -> str:
    return timestamp(result["startedAt"] + max(span["startedMs"], 0) / 1000)


def _whole(milliseconds: float | None) -> int | None:
    return None if milliseconds is None else round(milliseconds)


def _text(value: Json) -> str | None:
    return value if value is None or isinstance(value, str) else readable(value)
