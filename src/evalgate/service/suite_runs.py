"""Records a suite run as it goes, and reads it back."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row

from evalgate.gate.verdict import Policy, SuiteVerdict, decide_suite
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.records import suite_from_record
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.schema.text import quote
from evalgate.store import runs, suite_runs, suites
from evalgate.store.database import Store
from evalgate.store.suite_runs import RUNNING

# Small enough that other writers never wait long.
_RESULTS_PER_TRANSACTION = 500


def start_run(store: Store, account: str, request: JsonObject) -> JsonObject:
    """The run keeps the hash and the cases it is given, whatever has been ensured since."""
    with store.write(request["suiteId"]) as connection:
        suite = suites.suite_by_id(connection, account, request["suiteId"])
        if suite is None:
            raise NotFound(f"there is no suite {quote(request['suiteId'])}. Ensure it again.")
        return {"runId": suite_runs.insert_suite_run(connection, suite, request)}


def add_results(store: Store, account: str, run_id: str, results: list[JsonObject]) -> None:
    """The first result of a case and repeat stands, so sending it again does no harm."""
    for start in range(0, len(results), _RESULTS_PER_TRANSACTION):
        batch = results[start : start + _RESULTS_PER_TRANSACTION]
        with store.write(run_id) as connection:
            suite_run = _find(connection, account, run_id)
            fresh = runs.unstored(connection, run_id, batch)
            if fresh and suite_run.status != RUNNING:
                raise Conflict(f"the run {run_id} is finished, and takes no more results")
            runs.insert_runs(connection, suite_run, fresh)


def finish_run(store: Store, account: str, run_id: str, undecided: str | None = None) -> JsonObject:
    with store.write(run_id) as connection:
        suite_run = _find(connection, account, run_id)
        if suite_run.status == RUNNING:
            if undecided:
                runs.mark_undecided(connection, run_id, undecided)
            verdict = _decide(_with_cases(connection, suite_run))
            suite_runs.close_suite_run(
                connection, run_id, verdict.status, verdict.score, verdict.passed_cases
            )
        return _summary(_find(connection, account, run_id))


def history(
    store: Store, account: str, suite_name: str | None = None, limit: int = 20
) -> list[JsonObject]:
    with store.read() as connection:
        rows = suite_runs.newest_suite_runs(connection, account, suite_name, limit)
    return [_summary(row) for row in rows]


def get_run(store: Store, account: str, run_id: str) -> JsonObject:
    """Each case's status is as it was graded: under the run's own policy."""
    with store.read() as connection:
        record = _with_cases(connection, _find(connection, account, run_id))
    for case, verdict in zip(record["cases"], _decide(record).cases, strict=True):
        case.update(status=verdict.status, passed=verdict.status == "passed")
    return record


def get_results(store: Store, account: str, run_id: str, case_name: str) -> list[JsonObject]:
    with store.read() as connection:
        _find(connection, account, run_id)
        return runs.whole_runs(connection, run_id, case_name)


def _find(connection: Connection, account: str, run_id: str) -> Row[Any]:
    suite_run = suite_runs.suite_run_by_id(connection, account, run_id)
    if suite_run is None:
        raise NotFound(
            f"there is no run {quote(run_id)}. `evalgate history` lists the stored runs."
        )
    return suite_run


def _with_cases(connection: Connection, suite_run: Row[Any]) -> JsonObject:
    attempts = defaultdict(list)
    for summary in runs.run_summaries(connection, suite_run.id):
        attempts[summary["case"]].append(summary)
    selected = suite_runs.selected_cases(connection, suite_run.id)
    cases = [case | {"attempts": attempts[case["name"]]} for case in selected]
    return _summary(suite_run) | {"cases": cases}


def _decide(record: JsonObject) -> SuiteVerdict:
    return decide_suite(suite_from_record(record), Policy.of_stored(record))


def _summary(suite_run: Row[Any]) -> JsonObject:
    return {
        "runId": suite_run.id,
        "suiteId": suite_run.suite_id,
        "name": suite_run.name,
        "file": suite_run.file,
        "targetType": suite_run.target_type,
        "contentHash": suite_run.content_hash,
        "strict": suite_run.strict,
        "requireVerdicts": suite_run.require_verdicts,
        "minScore": suite_run.min_score,
        "status": suite_run.status,
        "passed": suite_run.status == "passed",
        "score": suite_run.score,
        "passedCases": suite_run.passed_cases,
        "totalCases": suite_run.total_cases,
        "startedAt": _timestamp(suite_run.started_at),
        "finishedAt": suite_run.finished_at and _timestamp(suite_run.finished_at),
    }


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
