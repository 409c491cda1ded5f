"""Records a suite run whose cases run elsewhere, and checks its results against their graders."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.schema.codec import encode, restore
from evalgate.schema.errors import suggestion
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid, NotFound
from evalgate.schema.results import Outcome, RunResult
from evalgate.schema.scores import ASSERTION_KIND
from evalgate.schema.secrets import mask
from evalgate.schema.text import plural, quote
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs import lifecycle
from evalgate.service.suite_runs.lifecycle import check_hash
from evalgate.service.suite_runs.replies import SuiteRunSummary, find_run, summary
from evalgate.service.suite_runs.uploads import (
    AddResults,
    CaseGrader,
    FinishRun,
    PlannedCase,
    StartRun,
)
from evalgate.service.suites.saved import find_suite, full_case, invalid, suite_graders
from evalgate.store import runs, suite_runs, suites
from evalgate.store.cases import all_cases
from evalgate.store.suite_runs import Notes, SelectedCase, SuiteRun

# Small enough that other writers never wait long.
_RESULTS_PER_TRANSACTION = 500
_JUDGE, _SCORED = "ai", "scored"


class StartedSuiteRun(TypedDict):
    runId: str


def start_run(service: Service, caller: Caller, request: StartRun) -> StartedSuiteRun:
    """Begin a suite run. It keeps the cases that it is given, whatever is ensured afterwards."""

    def already_begun(connection: Connection) -> SuiteRun | None:
        key = request.idempotency_key
        return lifecycle.already_begun(connection, caller, key, request.suite_id, external=True)

    # Only a read transaction sees the hash and the cases of one moment.
    with service.store.read() as connection:
        if earlier := already_begun(connection):
            return {"runId": earlier.id}
        suite = suites.suite_by_id(connection, caller.account, request.suite_id)
        if suite is None:
            raise NotFound(f"there is no suite {quote(request.suite_id)}. Ensure it again.")
        check_hash(request.content_hash, suite.name, suite.content_hash)
        cases = [*map(_selected, request.cases or ())] or _enabled(connection, caller, suite.id)
        planned = request.cases or [PlannedCase(case["name"]) for case in cases]
        graders = _group_graders(connection, caller.account, suite.id, planned)
    suite_run = lifecycle.make_suite_run(
        caller,
        request,
        suite.definition,
        mode="external",
        total_cases=len(cases),
        suite_id=suite.id,
        target_id=suite.target_id,
        content_hash=suite.content_hash,
    )
    if request.min_score is not None:
        suite_run.min_score = request.min_score
    notes: Notes = {"drift": [*map(encode, request.drift or ())], "warnings": []}
    with service.store.write(quota.subject(caller.account)) as connection:
        if earlier := already_begun(connection):
            return {"runId": earlier.id}
        lifecycle.begin(connection, caller, suite_run, cases, notes)
        lifecycle.add_warnings(connection, suite_run.id, request.warnings or ())
        suite_runs.update_selection(connection, suite_run.id, graders=graders)
    return {"runId": suite_run.id}


class ReceivedResults(TypedDict):
    runId: str
    received: int


def add_results(service: Service, caller: Caller, request: AddResults) -> ReceivedResults:
    """Store results. Any call shows that the client is alive, so an empty one is a heartbeat."""
    run_id, results = request.run_id, request.results
    if results:
        with service.store.read() as connection:
            suite_run = _find_external(connection, caller, run_id)
            groups = suite_runs.required_graders(connection, run_id)
        _check_results(suite_run, groups, results)
    for start in range(0, len(results) or 1, _RESULTS_PER_TRANSACTION):
        part = results[start : start + _RESULTS_PER_TRANSACTION]
        with service.store.write(run_id) as connection:
            lifecycle.store_results(connection, _find_external(connection, caller, run_id), part)
            suite_runs.update_suite_run(connection, run_id, alive_at=time.time())
    return {"runId": run_id, "received": len(results)}


def finish_run(service: Service, caller: Caller, request: FinishRun) -> SuiteRunSummary:
    """Close a suite run. Sent again, it only adds its warnings."""
    with service.store.write(request.run_id) as connection:
        suite_run = _find_external(connection, caller, request.run_id)
        if request.undecided and suite_run.is_open:
            runs.mark_undecided(connection, suite_run.id, mask(request.undecided))
        lifecycle.add_warnings(connection, suite_run.id, request.warnings or ())
        return summary(lifecycle.close(connection, suite_run))


def _find_external(connection: Connection, caller: Caller, run_id: str) -> SuiteRun:
    suite_run = find_run(connection, caller.account, run_id)
    if suite_run.mode != "external":
        raise Conflict(
            f"the server runs the cases of {run_id} itself. "
            "Begin a run of your own with POST /v1/eval/runs."
        )
    return suite_run


def _selected(case: PlannedCase) -> SelectedCase:
    return {
        "name": case.name,
        "fingerprint": case.fingerprint,
        "tags": case.tags,
        "file": case.file,
        "line": case.line,
        "added": case.added,
    }


def _enabled(connection: Connection, caller: Caller, suite_id: str) -> list[SelectedCase]:
    from evalgate.definitions.wire import saved_suite
    from evalgate.service.suite_runs.planning import case_records
    from evalgate.service.suites.snapshots import suite_snapshot

    snapshot = suite_snapshot(connection, caller.account, suite_id)
    if not snapshot.definition["cases"]:
        raise Invalid(
            "the suite has no enabled case, so nothing would be checked", "NOTHING_SELECTED"
        )
    return case_records(saved_suite(snapshot.definition).entries, snapshot.case_ids)


def _group_graders(
    connection: Connection, account: str, suite_id: str, cases: list[PlannedCase]
) -> list[JsonObject]:
    """List each set of graders once, with its cases. A case with none has the saved case's."""
    saved: Mapping[str, list[JsonObject]] = {}
    if any(case.graders is None for case in cases):
        shared = suite_graders(find_suite(connection, account, suite_id))
        rows = all_cases(connection, suite_id)
        saved = {row.name: full_case(row, shared)["expect"] for row in rows}
    groups = defaultdict(list)
    for at, case in enumerate(cases):
        if (graders := case.graders) is None:
            if case.name not in saved:
                raise invalid(
                    f"cases[{at}].name",
                    f"the suite has no case {quote(case.name)}. {suggestion(case.name, saved)} "
                    "Ensure the suite again, or give the case's `graders`.",
                )
            graders = [restore(CaseGrader, grader) for grader in saved[case.name]]
        groups[tuple(graders)].append(case.name)
    return [{"graders": [*map(encode, each)], "cases": names} for each, names in groups.items()]


def _check_results(suite_run: SuiteRun, groups: list[JsonObject], results: list[RunResult]) -> None:
    """Check results against their cases' graders. A stray case is found at the close."""
    by_case: dict[str, tuple[CaseGrader, ...]] = {}
    for group in groups:
        shared = tuple(restore(CaseGrader, grader) for grader in group["graders"])
        by_case |= dict.fromkeys(group["cases"], shared)
    for at, result in enumerate(results):
        if suite_run.min_passes and result.repeat >= suite_run.repeats:
            raise invalid(
                f"results[{at}].repeat",
                f"the run has {plural(suite_run.repeats, 'repeat')}, numbered from 0. "
                "A further one would be another chance to reach minPasses.",
            )
        if (graders := by_case.get(result.case)) is not None:
            _check_outcomes(f"results[{at}].outcomes", result, graders)


def _check_outcomes(path: str, result: RunResult, graders: Sequence[CaseGrader]) -> None:
    """Check one result, and give an outcome that has no severity its grader's."""
    answered = set()
    for at, outcome in enumerate(result.outcomes):
        index = outcome.grader_index
        if index >= len(graders) and outcome.kind == ASSERTION_KIND:
            # Only a soft `scored` grader of its name makes an assertion soft.
            may_be_soft = any((g.kind, g.severity) == (_SCORED, "soft") for g in graders)
            grader = CaseGrader(ASSERTION_KIND, outcome.severity if may_be_soft else "gate")
        elif index >= len(graders) or outcome.kind != graders[index].kind:
            raise invalid(
                f"{path}[{at}].{'kind' if index < len(graders) else 'graderIndex'}",
                f"the case {quote(result.case)} has no {quote(outcome.kind)} grader at "
                f"graderIndex {index}. {_listed(graders)}",
            )
        else:
            grader = graders[index]
            answered.add(index)
        if fault := _softening(outcome, grader):
            raise invalid(f"{path}[{at}].{fault[0]}", fault[1])
        if outcome.inherits_severity:
            outcome.severity = grader.severity
    if len(answered) < len(graders) and result.error is None and result.undecided is None:
        missing = min(set(range(len(graders))) - answered)
        raise invalid(
            path,
            f"the case {quote(result.case)} has no outcome for graderIndex {missing}. "
            f"{_listed(graders)} Send one for each, or say why not in `error` or `undecided`.",
        )


def _softening(outcome: Outcome, grader: CaseGrader) -> tuple[str, str] | None:
    """Find the field by which a miss would not count, and say what is wrong with it."""
    if outcome.severity == "soft" and grader.severity == "gate":
        return "severity", "the case's grader is a gate, so its outcome cannot be soft"
    if outcome.verdict == "insufficient_evidence" and grader.kind != _JUDGE:
        return "verdict", "only a judge can abstain. Send `crashed` if the check could not tell."
    # A judge whose threshold is 1 accepts either verdict.
    if outcome.verdict == "fail" and outcome.passed and grader.threshold != 1:
        return "passed", 'it cannot be true when the verdict is "fail"'
    return None


def _listed(graders: Sequence[CaseGrader]) -> str:
    return f"Its graders, from index 0, are {quote([each.kind for each in graders], 400)}."
