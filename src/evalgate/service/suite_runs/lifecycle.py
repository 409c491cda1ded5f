"""Begins, adds to and closes a stored suite run, wherever its cases run."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

from evalgate.gate.effect import NOT_TESTED, gave_output, idle_variant, leave_untested
from evalgate.runner.plan import min_passes_for
from evalgate.schema.codec import encode
from evalgate.schema.errors import ConfigError, EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MAX_RERUNS
from evalgate.schema.refusals import Conflict, Invalid
from evalgate.schema.results import RunResult, Shard, TargetType, commonest_model
from evalgate.schema.secrets import mask
from evalgate.schema.text import quote
from evalgate.schema.variants import variant_title
from evalgate.service.accounts import quota
from evalgate.service.context import Caller
from evalgate.service.suite_runs.decisions import Decision, decide, spend_with
from evalgate.service.suite_runs.measures import figures
from evalgate.service.suite_runs.replies import find_run
from evalgate.store import runs, suite_runs
from evalgate.store.cases import count_enabled
from evalgate.store.database import Store
from evalgate.store.sql import AnyConnection
from evalgate.store.suite_runs import Criteria, Mode, Notes, SelectedCase, SuiteRun
from evalgate.store.values import name_key, new_id


class SuiteRunOptions(Protocol):
    """The fields of every request that begins a suite run."""

    strict: bool | None
    require_verdicts: bool | None
    repeats: int | None
    file: str | None
    idempotency_key: str | None
    label: str | None
    commit: str | None
    branch: str | None
    model: str | None
    invocation: str | None
    regrade_of: str | None
    variant: str | None
    shard: Shard | None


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
        label=request.label and mask(request.label),
        commit=request.commit and mask(request.commit),
        branch=request.branch and mask(request.branch),
        model=request.model and mask(request.model),
        invocation=request.invocation,
        regrade_of=request.regrade_of,
        variant=mask(request.variant) if request.variant else None,
        shard=encode(request.shard) if request.shard else None,
    )


def check_hash(expected: str | None, name: str, saved: str | None) -> None:
    if expected not in (None, saved):
        raise Conflict(
            f"the suite {quote(name)} has changed since it was ensured. Ensure it again.",
            "SUITE_CHANGED",
        )


def already_begun(
    connection: AnyConnection, caller: Caller, key: str | None, suite_id: str, *, external: bool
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
    connection: AnyConnection,
    caller: Caller,
    suite_run: SuiteRun,
    cases: list[SelectedCase],
    criteria: Criteria,
    notes: Notes,
    graders: Sequence[JsonObject] = (),
) -> None:
    """Store a new suite run. The transaction must lock `quota.subject`."""
    quota.reserve(connection, caller, suite_run.id)
    counted = suite_run.changed(suite_cases=count_enabled(connection, suite_run.suite_id))
    suite_runs.insert_suite_run(connection, counted, cases, criteria, notes, graders)


def store_results(connection: AnyConnection, suite_run: SuiteRun, results: list[RunResult]) -> None:
    """Store the first result of each case and repeat, so that sending one again does no harm.

    A closed suite run takes only reruns, which add to its spend and leave its verdict alone.
    """
    seen = runs.stored_repeats(connection, suite_run.id, {result.case for result in results})
    fresh = []
    for result in results:
        if (key := (result.case, result.repeat)) not in seen:
            seen.add(key)
            fresh.append(result)
    if fresh and not suite_run.is_open:
        if not all(result.rerun for result in fresh):
            raise Conflict(f"the run {suite_run.id} is finished, and takes no more results")
        check_reruns(suite_run, [(result.case, result.repeat) for result in fresh])
        known = {case["name"] for case in suite_runs.selected_cases(connection, suite_run.id)}
        if stray := {result.case for result in fresh} - known:
            raise Invalid(f"the run {suite_run.id} has no case {quote(min(stray))} to rerun")
        suite_runs.update_suite_run(connection, suite_run.id, **spend_with(suite_run, fresh))
    runs.insert_runs(connection, suite_run, fresh)


def check_reruns(suite_run: SuiteRun, reruns: Iterable[tuple[str, int]]) -> None:
    """Refuse a rerun, given by its case and repeat, that is numbered out of bounds."""
    allowed = range(suite_run.repeats, suite_run.repeats + MAX_RERUNS)
    for case, repeat in reruns:
        if repeat not in allowed:
            raise Invalid(
                f"a rerun of {quote(case)} has the repeat {repeat}. They are numbered on from the "
                f"planned ones, from {allowed[0]} to {allowed[-1]}."
            )


def add_warnings(connection: AnyConnection, suite_run_id: str, warnings: Sequence[str]) -> None:
    """Store warnings that arose while the cases ran. One that is stored already is skipped."""
    if warnings:
        notes = suite_runs.notes_of(connection, suite_run_id)
        notes["warnings"] = list(dict.fromkeys([*notes["warnings"], *map(mask, warnings)]))
        suite_runs.update_notes(connection, suite_run_id, notes)


def close(
    connection: AnyConnection,
    suite_run: SuiteRun,
    problem: EvalgateError | None = None,
    sent: Sequence[RunResult] | None = None,
    model_unused: bool = False,
) -> SuiteRun:
    """Decide an open suite run and store the verdict.

    One that a `problem` cut short never passes, and does not count against a key's limit.
    `sent` stands in for its stored results, if they are the same runs.
    """
    if not suite_run.is_open:
        return suite_run
    if sent and sorted(each.id for each in sent) == runs.run_ids(connection, suite_run.id):
        results = runs.by_case(sent)
    else:
        results = runs.run_results(connection, suite_run.id)
    selected = suite_runs.selected_cases(connection, suite_run.id)
    criteria = suite_runs.criteria_of(connection, suite_run.id)
    if idle := void_if_idle(suite_run, criteria, results):
        # A client may take this reason back, so it must hide no other.
        runs.mark_undecided(connection, suite_run.id, NOT_TESTED, replace=False)
    decision = decide(suite_run, selected, criteria, results)
    measures = decision.measures
    parts = decision.tally, decision.reasons, measures, figures(measures), decision.charts or {}
    suite_runs.replace_tally(connection, suite_run.id, *parts)
    runs.set_verdicts(connection, _undecided_runs(decision, results))
    add_warnings(connection, suite_run.id, decision.warnings)
    closed = decision.closed
    if model_unused or _never_read_its_override(suite_run, criteria):
        every = [result for each in results.values() for result in each]
        closed.model = commonest_model(every) if gave_output(every) else closed.model
    if problem is not None:
        quota.release(connection, suite_run.id)
    if problem := problem or idle or _stray_results(results.keys() - decision.tally.names):
        closed.problem, closed.problem_code = mask(str(problem)), int(problem.exit_code)
        if closed.status == "passed":
            closed.status = "undecided"
    before = vars(suite_run)
    changed = {key: value for key, value in vars(closed).items() if value != before[key]}
    suite_runs.update_suite_run(connection, suite_run.id, **changed)
    if suite_run.mode == "batch":
        suite_runs.delete_batch(connection, suite_run.id)
    return closed


def finish(
    store: Store, account: str, run_id: str, problem: EvalgateError | None = None
) -> SuiteRun:
    with store.write_plain(run_id) as connection:
        return close(connection, find_run(connection, account, run_id), problem)


def _never_read_its_override(suite_run: SuiteRun, criteria: Criteria) -> bool:
    """Leaves out a variant, which is undecided instead, and a shard, which sees too few cases."""
    asked = suite_run.model_override and not (criteria.get("withoutEffect") or suite_run.shard)
    return bool(asked and not suite_run.model_override_used)


def _undecided_runs(decision: Decision, results: Mapping[str, list[RunResult]]) -> dict[str, str]:
    """Find the verdicts that the close can have changed, as when it comes to require verdicts."""
    return {
        result.id: status
        for at, reasons in decision.reasons.items()
        # Reruns come last, and have no status here.
        for result, status in zip(
            results.get(decision.tally.names[at], ()), reasons.statuses, strict=False
        )
        if status == "undecided"
    }


def void_if_idle(
    suite_run: SuiteRun, criteria: Criteria, results: Mapping[str, list[RunResult]]
) -> ConfigError | None:
    """Leave the results of a variant that changed nothing undecided, and say why."""
    title = variant_title(suite_run.name, suite_run.variant)
    every = [result for each in results.values() for result in each]
    fault = idle_variant(title, criteria.get("withoutEffect"), suite_run.model_override_used, every)
    if fault is None:
        return None
    leave_untested(every)
    return ConfigError(fault)


def _stray_results(cases: Collection[str]) -> ConfigError | None:
    """Checked at the close, since each upload would otherwise read every selected case."""
    if not cases:
        return None
    return ConfigError(
        f"results were sent for cases that the run does not have: {quote(sorted(cases), 400)}. "
        "Check their names, or list them in `cases` when the run begins."
    )
