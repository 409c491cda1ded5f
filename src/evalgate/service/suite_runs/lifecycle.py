"""The life of a stored suite run, wherever its cases are run: begun, added to, closed."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Protocol

from sqlalchemy import Connection

from evalgate.gate.verdict import SuiteVerdict
from evalgate.runner.plan import min_passes_for
from evalgate.schema.errors import ConfigError, EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict
from evalgate.schema.results import TargetType
from evalgate.schema.secrets import mask
from evalgate.schema.text import quote
from evalgate.service.accounts import quota
from evalgate.service.context import Caller
from evalgate.service.suite_runs.replies import decide, find_run, full_record, scored, with_cases
from evalgate.store import batches, grades, runs, suite_runs, tallies
from evalgate.store.cases import case_counts
from evalgate.store.columns import name_key, new_id
from evalgate.store.database import Store
from evalgate.store.suite_runs import Mode, Notes, SelectedCase, SuiteRun

# Enough of a hash to notice that a case was edited.
_FINGERPRINT_KEPT = 12


class SuiteRunOptions(Protocol):
    """The fields of every request that begins a suite run."""

    strict: bool | None
    require_verdicts: bool | None
    repeats: int | None
    file: str | None
    idempotency_key: str | None


def make_suite_run(
    caller: Caller,
    request: SuiteRunOptions,
    definition: JsonObject,
    *,
    mode: Mode,
    total_cases: int,
    suite_id: str,
    target_id: str | None,
    content_hash: str | None,
    model_override: str | None = None,
) -> SuiteRun:
    """Build the row of a suite run that is about to begin."""
    target_type: TargetType = "flow" if definition["target"].get("flow") else "agent"
    key, now = request.idempotency_key, time.time()
    written_repeats = definition.get("repeats", 1)
    repeats = request.repeats or written_repeats
    return SuiteRun(
        id=new_id("eval"),
        account=caller.account,
        suite_id=suite_id,
        name_key=name_key(definition["name"]),
        name=definition["name"],
        target_type=target_type,
        target_name=definition["target"][target_type],
        target_id=target_id,
        file=request.file and mask(request.file),
        content_hash=content_hash,
        mode=mode,
        idempotency_key=name_key(key) if key else None,
        model_override=model_override and mask(model_override),
        strict=bool(request.strict),
        require_verdicts=bool(request.require_verdicts),
        min_score=definition.get("minScore", 1.0),
        repeats=repeats,
        min_passes=min_passes_for(definition.get("minPasses"), written_repeats, repeats),
        total_cases=total_cases,
        started_at=now,
        alive_at=now,
    )


def check_hash(expected: str | None, name: str, saved: str | None) -> None:
    if expected not in (None, saved):
        raise Conflict(
            f"the suite {quote(name)} has changed since it was ensured. Ensure it again.",
            "SUITE_CHANGED",
        )


def already_begun(
    connection: Connection, caller: Caller, key: str | None, suite_id: str, *, external: bool
) -> SuiteRun | None:
    """Find the suite run that an earlier request with this idempotency key began."""
    found = suite_runs.suite_run_by_key(connection, caller.account, name_key(key)) if key else None
    if found and (found.suite_id, found.mode == "external") != (suite_id, external):
        raise Conflict(
            f"the idempotencyKey belongs to the run {found.id}, which another request began. "
            "Give each run a key of its own.",
            "IDEMPOTENCY_KEY_REUSED",
        )
    return found


def begin(
    connection: Connection,
    caller: Caller,
    suite_run: SuiteRun,
    cases: list[SelectedCase],
    notes: Notes,
) -> None:
    """The transaction must lock `quota.subject`."""
    quota.reserve(connection, caller, suite_run.id)
    ((_, enabled),) = case_counts(connection, [suite_run.suite_id]).values()
    suite_runs.insert_suite_run(connection, replace(suite_run, suite_cases=enabled), cases, notes)


def store_results(connection: Connection, suite_run: SuiteRun, results: list[JsonObject]) -> None:
    """The first result of a case and repeat stands, so sending it again does no harm."""
    fresh = runs.unstored(connection, suite_run.id, results)
    if fresh and not suite_run.is_open:
        raise Conflict(f"the run {suite_run.id} is finished, and takes no more results")
    runs.insert_runs(connection, suite_run, fresh)


def add_warnings(connection: Connection, suite_run_id: str, warnings: Sequence[str]) -> None:
    """Store warnings that arose while the cases ran. One that is stored already is skipped."""
    suite_runs.add_warnings(connection, suite_run_id, [mask(warning) for warning in warnings])


def virtual_reply(
    suite_run: SuiteRun,
    cases: list[SelectedCase],
    results: list[JsonObject],
    notes: Notes,
    *,
    detail: bool,
) -> JsonObject:
    """Decide a suite run that is not stored, and build its reply, which has no ids."""
    closed = replace(suite_run, **_columns_of(decide(with_cases(suite_run, cases, results))))
    record = full_record(closed, cases, (result | {"id": None} for result in results), notes)
    return scored(record | {"runId": None}, detail=detail)


def close(
    connection: Connection, suite_run: SuiteRun, problem: EvalgateError | None = None
) -> SuiteRun:
    """Decides the run, once. One that a `problem` cut short never passes, and is not counted."""
    if not suite_run.is_open:
        return suite_run
    run_id = suite_run.id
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
    if suite_run.mode == "batch":
        batches.delete_batch(connection, run_id)
    return replace(suite_run, **columns)


def finish(
    store: Store, account: str, run_id: str, problem: EvalgateError | None = None
) -> SuiteRun:
    with store.write(run_id) as connection:
        return close(connection, find_run(connection, account, run_id), problem)


def _stray_results(selected: list[SelectedCase], results: list[JsonObject]) -> ConfigError | None:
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


def new_suite_run(
    caller: Caller, request: JsonObject, definition: JsonObject, **columns: Any
) -> Any:
    options = SimpleNamespace(
        strict=request.get("strict"),
        require_verdicts=request.get("requireVerdicts"),
        repeats=request.get("repeats"),
        file=request.get("file"),
        idempotency_key=request.get("idempotencyKey"),
    )
    given = {
        key: columns[key]
        for key in ("mode", "total_cases", "suite_id", "target_id", "content_hash")
    }
    return (
        make_suite_run(
            caller, options, definition, model_override=request.get("modelOverride"), **given
        )
        | columns
    )


def require_hash(request: JsonObject, name: str, saved_hash: str | None) -> None:
    check_hash(request.get("contentHash"), name, saved_hash)


def earlier_try(
    connection: Connection, caller: Caller, request: JsonObject, *, external: bool
) -> Any:
    return already_begun(
        connection, caller, request.get("idempotencyKey"), request["suiteId"], external=external
    )


def closing_columns(record: JsonObject) -> JsonObject:
    return _columns_of(decide(record))
