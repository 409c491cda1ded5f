"""Suites' scores, costs and latencies over time, from what was stored as each run closed."""

from evalgate.gate.statistics import wilson_interval
from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.context import Caller, Service
from evalgate.service.run_records import progress
from evalgate.service.saved import find_suite
from evalgate.service.suites import list_suites
from evalgate.store.suite_runs import newest_suite_runs

_RUNS_OF_A_LISTED_SUITE = 20
_PAGE_SIZE = 50


def list_trends(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """A page of suites, each with its latest `runs`, newest first."""
    page = list_suites(service, caller, request)
    with service.store.read() as connection:
        for suite in page["suites"]:
            newest = newest_suite_runs(
                connection, caller.account, _RUNS_OF_A_LISTED_SUITE, suite_id=suite["id"]
            )
            suite["runs"] = [trend_point(suite_run) for suite_run in newest]
    return page


def get_trend(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """Newest first."""
    limit, offset = request.get("limit") or _PAGE_SIZE, request.get("offset") or 0
    with service.store.read() as connection:
        suite = find_suite(connection, caller.account, request["id"])
        newest = newest_suite_runs(connection, caller.account, limit + 1, offset, suite_id=suite.id)
    return {"runs": [trend_point(run) for run in newest[:limit]], "hasMore": len(newest) > limit}


def trend_point(suite_run: JsonObject) -> JsonObject:
    passed, total = suite_run["passed_cases"], suite_run["total_cases"]
    return progress(suite_run) | {
        "interval": None if passed is None else list(wilson_interval(passed, total)),
        "suiteCases": suite_run["suite_cases"],
        "filtered": total < (suite_run["suite_cases"] or 0),
        "minScore": suite_run["min_score"],
        "repeats": suite_run["repeats"],
        "modelOverride": suite_run["model_override"],
        "costUsd": suite_run["cost_usd"],
        "judgeCostUsd": suite_run["judge_cost_usd"],
        "latencyMs": suite_run["latency_ms"],
    }
