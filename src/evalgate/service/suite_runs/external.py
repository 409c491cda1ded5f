"""Records a suite run whose cases run elsewhere."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import starmap, zip_longest
from typing import TypeAlias

from typing_extensions import TypedDict

from evalgate.definitions.measures import expected_class, thresholds_for
from evalgate.definitions.suite import Suite, SuiteCase
from evalgate.definitions.wire import saved_suite, stored_case
from evalgate.graders.base import KINDS
from evalgate.schema.codec import encode
from evalgate.schema.errors import suggestion
from evalgate.schema.refusals import Conflict, Invalid, NotFound
from evalgate.schema.secrets import mask
from evalgate.schema.text import quote
from evalgate.schema.thresholds import UNBOUNDED, Range, ThresholdSpec
from evalgate.service.accounts import quota
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs import lifecycle
from evalgate.service.suite_runs.decisions import stored_measures
from evalgate.service.suite_runs.lifecycle import check_hash
from evalgate.service.suite_runs.measures import make_criteria
from evalgate.service.suite_runs.outcomes import check_results, is_label, metric_class
from evalgate.service.suite_runs.replies import MeasuredSummary, find_run, summary
from evalgate.service.suite_runs.uploads import (
    AddResults,
    CaseGrader,
    FinishRun,
    PlannedCase,
    StartRun,
)
from evalgate.service.suites.saved import full_case, invalid, suite_graders
from evalgate.service.suites.snapshots import Snapshot, suite_snapshot
from evalgate.store import runs, suite_runs, suites
from evalgate.store.cases import all_cases
from evalgate.store.sql import AnyConnection
from evalgate.store.suite_runs import Notes, SelectedCase, SuiteRun
from evalgate.store.suites import SuiteRow

# Small enough that other writers never wait long.
_RESULTS_PER_TRANSACTION = 2048

# Some cases' graders, and their expected class.
_Group: TypeAlias = tuple[tuple[CaseGrader, ...], str | None]


class StartedSuiteRun(TypedDict):
    runId: str


def start_run(service: Service, caller: Caller, request: StartRun) -> StartedSuiteRun:
    """Begin a suite run. It keeps the cases that it is given, whatever is ensured afterwards."""

    def already_begun(connection: AnyConnection) -> SuiteRun | None:
        key = request.idempotency_key
        return lifecycle.already_begun(connection, caller, key, request.suite_id, external=True)

    # Only a read transaction sees the hash and the cases of one moment.
    with service.store.read_plain() as connection:
        if earlier := already_begun(connection):
            return {"runId": earlier.id}
        suite = suites.suite_by_id(connection, caller.account, request.suite_id)
        if suite is None:
            raise NotFound(f"there is no suite {quote(request.suite_id)}. Ensure it again.")
        check_hash(request.content_hash, suite.name, suite.content_hash)
        planned, ids = request.cases, dict[str, str]()
        if not planned:
            planned, ids = _enabled(connection, caller.account, suite.id)
        thresholds = request.thresholds or []
        takes_thresholds = not thresholds and "thresholds" in suite.definition
        if takes_thresholds or any(case.graders is None for case in planned):
            saved = _saved_entries(connection, suite)
            planned = [_completed(at, case, saved) for at, case in enumerate(planned)]
            if takes_thresholds:
                thresholds = _saved_thresholds(connection, suite, planned, saved)
    groups = _group_graders(planned)
    cases = _selected(planned, groups, ids)
    graders = [
        {"graders": [*map(encode, each)], "cases": [planned[at].name for at in positions]}
        | ({"expectedLabel": expected} if expected else {})
        for (each, expected), positions in groups.items()
    ]
    is_calibration = any(each["kind"] == "calibration" for each in suite_graders(suite))
    criteria = make_criteria(thresholds, _ranges(groups), calibration=is_calibration)
    skipped = [spec for spec in thresholds if spec.skipped and takes_thresholds]
    warnings = [f"{spec.text} was skipped: {spec.skipped}" for spec in skipped]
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
    notes: Notes = {"drift": [*map(encode, request.drift or ())], "warnings": warnings}
    with service.store.write_plain(quota.subject(caller.account)) as connection:
        if earlier := already_begun(connection):
            return {"runId": earlier.id}
        lifecycle.begin(connection, caller, suite_run, cases, criteria, notes, graders)
        lifecycle.add_warnings(connection, suite_run.id, request.warnings or ())
    return {"runId": suite_run.id}


class ReceivedResults(TypedDict):
    runId: str
    received: int


def add_results(service: Service, caller: Caller, request: AddResults) -> ReceivedResults:
    """Store results. Any call shows that the client is alive, so an empty one is a heartbeat."""
    run_id, results = request.run_id, request.results
    if results:
        with service.store.read_plain() as connection:
            suite_run = _find_external(connection, caller, run_id)
            groups = suite_runs.required_graders(connection, run_id)
        check_results(suite_run, groups, results)
    for start in range(0, len(results) or 1, _RESULTS_PER_TRANSACTION):
        part = results[start : start + _RESULTS_PER_TRANSACTION]
        with service.store.write_plain(run_id) as connection:
            lifecycle.store_results(connection, _find_external(connection, caller, run_id), part)
            suite_runs.update_suite_run(connection, run_id, alive_at=time.time())
    return {"runId": run_id, "received": len(results)}


def finish_run(service: Service, caller: Caller, request: FinishRun) -> MeasuredSummary:
    """Close a suite run. Sent again, it only adds its warnings."""
    with service.store.write_plain(request.run_id) as connection:
        suite_run = _find_external(connection, caller, request.run_id)
        if request.undecided and suite_run.is_open:
            runs.mark_undecided(connection, suite_run.id, mask(request.undecided))
        lifecycle.add_warnings(connection, suite_run.id, request.warnings or ())
        sent = None if request.undecided else request.sent
        closed = lifecycle.close(connection, suite_run, None, sent, bool(request.model_unused))
        return MeasuredSummary(**summary(closed), **stored_measures(connection, closed))


def _find_external(connection: AnyConnection, caller: Caller, run_id: str) -> SuiteRun:
    suite_run = find_run(connection, caller.account, run_id)
    if suite_run.mode != "external":
        raise Conflict(
            f"the server runs the cases of {run_id} itself. "
            "Begin a run of your own with POST /v1/eval/runs."
        )
    return suite_run


def _saved_suite(connection: AnyConnection, account: str, suite_id: str) -> tuple[Suite, Snapshot]:
    from evalgate.service.suite_runs.planning import check_saved_measures

    snapshot = suite_snapshot(connection, account, suite_id)
    if not snapshot.definition["cases"]:
        raise Invalid(
            "the suite has no enabled case, so nothing would be checked", "NOTHING_SELECTED"
        )
    suite = saved_suite(snapshot.definition)
    check_saved_measures(suite)
    return suite, snapshot


def _enabled(
    connection: AnyConnection, account: str, suite_id: str
) -> tuple[list[PlannedCase], dict[str, str]]:
    """Plan a run of the enabled cases, and give their ids by name."""
    suite, snapshot = _saved_suite(connection, account, suite_id)
    cases = [
        PlannedCase(
            entry.case.name,
            entry.fingerprint,
            input_fingerprint=entry.input_fingerprint,
            grader_keys=list(entry.grader_keys),
        )
        for entry in suite.entries
    ]
    return cases, snapshot.case_ids


def _saved_entries(connection: AnyConnection, suite: SuiteRow) -> dict[str, SuiteCase]:
    shared = suite_graders(suite)
    return {
        row.name: stored_case(full_case(row, shared)) for row in all_cases(connection, suite.id)
    }


def _completed(at: int, case: PlannedCase, saved: Mapping[str, SuiteCase]) -> PlannedCase:
    """Fill in what a case leaves to the saved one of its name."""
    if entry := saved.get(case.name):
        # A mark belongs to the graders that miss, so the saved one excuses no other graders.
        if case.graders is None and not case.known_failure:
            case = replace(case, known_failure=entry.case.known_failure)
        own = starmap(CaseGrader.of, zip_longest(entry.graders, entry.grader_turns))
        case = replace(
            case,
            tags=case.tags or list(entry.case.tags),
            graders=[*own] if case.graders is None else case.graders,
            expected_label=case.expected_label or expected_class(entry),
        )
    if case.graders is None:
        raise invalid(
            f"cases[{at}].name",
            f"the suite has no case {quote(case.name)}. {suggestion(case.name, saved)} "
            "Ensure the suite again, or give the case's `graders`.",
        )
    return case


def _group_graders(cases: list[PlannedCase]) -> dict[_Group, list[int]]:
    """Find the positions of the cases that share their graders and their expected class."""
    groups = defaultdict(list)
    for at, case in enumerate(cases):
        groups[tuple(case.graders or ()), case.expected_label].append(at)
    for (graders, expected), (first, *_) in groups.items():
        for index, grader in enumerate(graders):
            is_metric = metric_class(grader.kind) is not None
            if is_metric != (grader.name is not None) and (is_metric or grader.kind in KINDS):
                raise invalid(
                    f"cases[{first}].graders[{index}].name",
                    "a metric needs its name" if is_metric else "only a metric has one",
                )
            if is_label(grader.kind) and not expected:
                raise invalid(
                    f"cases[{first}].expectedLabel", "a case with a label needs its expected class"
                )
    return groups


def _selected(
    cases: list[PlannedCase], groups: Mapping[_Group, list[int]], ids: Mapping[str, str]
) -> list[SelectedCase]:
    selected: list[SelectedCase] = [
        {
            "name": case.name,
            "fingerprint": case.fingerprint,
            "tags": case.tags,
            "file": case.file,
            "line": case.line,
            "added": case.added,
        }
        for case in cases
    ]
    for case, planned in zip(selected, cases, strict=True):
        if planned.input_fingerprint:
            case["inputFingerprint"] = planned.input_fingerprint
        if planned.grader_keys:
            case["graderKeys"] = planned.grader_keys
        if planned.known_failure:
            case["knownFailure"] = planned.known_failure
    for case in selected if ids else ():
        case["caseId"] = ids[case["name"]]
    for (graders, expected), positions in groups.items():
        names = list(dict.fromkeys(grader.name for grader in graders if grader.name))
        has_label = any(is_label(grader.kind) for grader in graders)
        for at in positions if names else ():
            selected[at]["measures"] = names
            if has_label and expected:
                selected[at]["expectedLabel"] = expected
    return selected


def _ranges(groups: Iterable[_Group]) -> dict[str, Range]:
    return {
        grader.name: kind.value_range if (kind := metric_class(grader.kind)) else UNBOUNDED
        for graders, _ in groups
        for grader in graders
        if grader.name and not is_label(grader.kind)
    }


def _saved_thresholds(
    connection: AnyConnection,
    suite: SuiteRow,
    cases: list[PlannedCase],
    saved: Mapping[str, SuiteCase],
) -> list[ThresholdSpec]:
    """The saved suite's thresholds. One is skipped only if it needs cases that were left out."""
    whole, _ = _saved_suite(connection, suite.account, suite.id)
    if any(case.name not in saved for case in cases):
        return [*whole.thresholds]
    return thresholds_for(whole, [saved[case.name] for case in cases])
