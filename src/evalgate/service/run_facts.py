"""What a suite's replies say about its runs."""

from collections.abc import Iterable

from sqlalchemy import Connection

from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.run_records import progress
from evalgate.store import reviews, suite_runs


def latest_runs(
    connection: Connection, account: str, suite_ids: Iterable[str]
) -> dict[str, JsonObject]:
    """By suite id. A suite that was never run is left out."""
    return {
        suite_id: progress(suite_run)
        for suite_id in suite_ids
        for suite_run in suite_runs.newest_suite_runs(connection, account, 1, suite_id=suite_id)
    }


def judge_agreement(connection: Connection, account: str, suite_id: str) -> JsonObject:
    counts = reviews.count_verdicts(connection, account, suite_id)
    return {"agree": counts.get("agree", 0), "total": sum(counts.values())}
