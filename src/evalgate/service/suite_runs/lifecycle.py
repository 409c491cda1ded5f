"""The life of a stored suite run, wherever its cases are run: begun, added to, closed."""

import math
import time
from collections.abc import Iterable

from sqlalchemy import Connection

from evalgate.gate.verdict import SuiteVerdict
from evalgate.runner.plan import min_passes_for
from evalgate.schema.errors import ConfigError, EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict
from evalgate.schema.secrets import mask
from evalgate.schema.text import quote
from evalgate.service.accounts import quota
from evalgate.service.context import Caller
from evalgate.service.suite_runs.replies import decide, find_run, with_cases
from evalgate.store import batches, grades, runs, suite_runs, tallies
from evalgate.store.cases import case_counts
from evalgate.store.columns import name_key, new_id
from evalgate.store.database import Store
from evalgate.store.suite_runs import RUNNING

# Enough of a hash to notice that a case was edited.
_FINGERPRINT_KEPT = 12


def new_suite_run(
    caller: Caller, request: JsonObject, definition: JsonObject, **columns: object
) -> JsonObject:
    """`columns` give its mode, its number of cases, and what identifies its saved suite."""
    target_type = "flow" if definition["target"].get("flow") else "agent"
    key, now = request.get("idempotencyKey"), time.time()
    written_repeats = definition.get("repeats", 1)
    repeats = request.get("repeats") or written_repeats
    return {
        "id": new_id("eval"),
        "account": caller.account,
        "name_key": name_key(definition["name"]),
        "name": definition["name"],
        "target_type": target_type,
        "target_name": definition["target"][target_type],
        "file": request.get("file") and mask(request["file"]),
        "idempotency_key": name_key(key) if key else None,
        "model_override": request.get("modelOverride") and mask(request["modelOverride"]),
        "model_override_used": False,
        "strict": bool(request.get("strict")),
        "require_verdicts": bool(request.get("requireVerdicts")),
        "min_score": definition.get("minScore", 1.0),
        "repeats": repeats,
        "min_passes": min_passes_for(definition.get("minPasses"), written_repeats, repeats),
        "status": RUNNING,
        "started_at": now,
        "alive_at": now,
        **dict.fromkeys(("score", "passed_cases", "finished_at", "problem", "problem_code")),
        **columns,
    }


def require_hash(request: JsonObject, name: str, saved_hash: str | None) -> None:
    if request.get("contentHash") not in (None, saved_hash):
        raise Conflict(
            f"the suite {quote(name)} has changed since it was ensured. Ensure it again.",
            "SUITE_CHANGED",
        )


def earlier_try(
    connection: Connection, caller: Caller, request: JsonObject, *, external: bool
) -> JsonObject | None:
    """The run that this request's idempotency key has begun already."""
    key = request.get("idempotencyKey")
    found = suite_runs.suite_run_by_key(connection, caller.account, name_key(key)) if key else None
    if found is None:
        return None
    if (found["suite_id"], found["mode"] == "external") != (request["suiteId"], external):
        raise Conflict(
            f"the idempotencyKey belongs to the run {found['id']}, which another request began. "
            "Give each run a key of its own.",
            "IDEMPOTENCY_KEY_REUSED",
        )
    return found


def begin(
    connection: Connection,
    caller: Caller,
    suite_run: JsonObject,
    cases: list[JsonObject],
    notes: JsonObject,
) -> None:
    """The transaction must lock `quota.subject`."""
    quota.reserve(connection, caller, suite_run["id"])
    ((_, enabled),) = case_counts(connection, [suite_run["suite_id"]]).values()
    suite_runs.insert_suite_run(connection, suite_run | {"suite_cases": enabled}, cases, notes)


def store_results(connection: Connection, suite_run: JsonObject, results: list[JsonObject]) -> None:
    """The first result of a case and repeat stands, so sending it again does no harm."""
    fresh = runs.unstored(connection, suite_run["id"], results)
    if fresh and suite_run["status"] != RUNNING:
        raise Conflict(f"the run {suite_run['id']} is finished, and takes no more results")
    runs.insert_runs(connection, suite_run, fresh)


def closing_columns(record: JsonObject) -> JsonObject:
    return _columns_of(decide(record))


def close(
    connection: Connection, suite_run: JsonObject, problem: EvalgateError | None = None
) -> JsonObject:
    """Decides the run, once. One that a `problem` cut short never passes, and is not counted."""
    if suite_run["status"] != RUNNING:
        return suite_run
    run_id = suite_run["id"]
    selected = suite_runs.selected_cases(connection, run_id)
    results = list(grades.deciding_summaries(connection, run_id))
    verdict = decide(with_cases(suite_run, selected, results))
    columns = _columns_of(verdict)
    tallies.replace_tally(connection, run_id, _tally_of(verdict))
    if problem is not None:
        quota.release(connection, run_id)
    if problem := problem or _stray_results(selected, results):
        columns.update(problem=mask(str(problem)), problem_code=int(problem.exit_code))
        if columns["status"] == "passed":
            columns["status"] = "undecided"
    suite_runs.update_suite_run(connection, run_id, **columns)
    if suite_run["mode"] == "batch":
        batches.delete_batch(connection, run_id)
    return suite_run | columns


def finish(
    store: Store, account: str, run_id: str, problem: EvalgateError | None = None
) -> JsonObject:
    with store.write(run_id) as connection:
        return close(connection, find_run(connection, account, run_id), problem)


def _stray_results(selected: list[JsonObject], results: list[JsonObject]) -> ConfigError | None:
    """Found at the close, since each upload would otherwise read every case of the run."""
    strays = {result["case"] for result in results} - {case["name"] for case in selected}
    if not strays:
        return None
    return ConfigError(
        f"results were sent for cases that the run does not have: {quote(sorted(strays), 400)}. "
        "Check their names, or list them in `cases` when the run begins."
    )


def _columns_of(verdict: SuiteVerdict) -> JsonObject:
    attempts = [attempt for case in verdict.result.cases for attempt in case.attempts]
    # An attempt that never started has a time of zero.
    times = [attempt.duration_ms for attempt in attempts if attempt.duration_ms]
    return {
        "status": verdict.status,
        "score": verdict.score,
        "passed_cases": verdict.passed_cases,
        "finished_at": time.time(),
        "cost_usd": _total(attempt.cost_usd for attempt in attempts),
        "judge_cost_usd": _total(attempt.judge_cost_usd for attempt in attempts),
        "latency_ms": _total(taken / len(times) for taken in times),
    }


def _total(amounts: Iterable[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return total if known and math.isfinite(total := sum(known)) else None


def _tally_of(verdict: SuiteVerdict) -> tallies.Tally:
    cases = verdict.cases
    return tallies.Tally(
        names=[case.result.name for case in cases],
        fingerprints=[case.result.fingerprint[-_FINGERPRINT_KEPT:] for case in cases],
        statuses=[case.status for case in cases],
        passes=[case.passes for case in cases],
        failures=[case.failures for case in cases],
    )
