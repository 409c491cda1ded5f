"""Sets a case that missed beside a run in which it passed."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.reports.divergence import first_difference, nearest_path
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.service.context import Caller, Service
from evalgate.service.request import Id, Offset
from evalgate.service.suite_runs.decisions import DecidedCase, read_decision
from evalgate.service.suite_runs.replies import RunRecord, SuiteRunSummary, find_run, summary
from evalgate.service.suite_runs.requests import OneRun
from evalgate.store import runs, suite_runs, suites
from evalgate.store.suite_runs import SuiteRun

# How many earlier suite runs are searched for a pass.
_SEARCHED = 12

BaselineChoice: TypeAlias = Literal["given", "pinned", "last_pass"]


class GetCaseBaseline(OneRun):
    position: Offset
    repeat: Offset | None = None
    base: Id | None = None


class CaseBaseline(TypedDict):
    run: SuiteRunSummary
    chosenAs: BaselineChoice
    position: int
    # Of the case's passes there, the one most like this run.
    result: RunRecord
    # The first tool call that differs, from 1.
    call: int | None


class FoundBaseline(TypedDict):
    baseline: CaseBaseline | None


def get_case_baseline(service: Service, caller: Caller, request: GetCaseBaseline) -> FoundBaseline:
    """Find a pass on the same input: in `base`, or else the pinned baseline or the latest run."""
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request.run_id)
        selected = suite_runs.selected_cases(connection, suite_run.id)
        if request.position >= len(selected):
            raise NotFound(f"the run {suite_run.id} has no case at position {request.position}")
        case, repeat = selected[request.position], request.repeat or 0
        own = runs.run_records(connection, suite_run.id, case["name"])[case["name"]]
        if not (chosen := [record for record in own if record["repeat"] == repeat]):
            raise NotFound(f"the case has no repeat {repeat} in the run {suite_run.id}")
        for base, choice in _candidates(connection, suite_run, request.base):
            if (before := _passing(connection, base, case)) is not None:
                return {"baseline": _beside(connection, base, choice, before, chosen[0])}
    return {"baseline": None}


def _candidates(
    connection: Connection, suite_run: SuiteRun, given: str | None
) -> Iterator[tuple[SuiteRun, BaselineChoice]]:
    account, variant = suite_run.account, suite_run.variant
    if given:
        yield find_run(connection, account, given), "given"
        return
    suite = suites.suite_by_id(connection, account, suite_run.suite_id)
    if suite and suite.baseline_run_id not in (None, suite_run.id):
        pinned = suite_runs.suite_run_by_id(connection, account, str(suite.baseline_run_id))
        if pinned and pinned.variant == variant:
            yield pinned, "pinned"
    earlier = suite_runs.newest_suite_runs(
        connection,
        account,
        _SEARCHED,
        suite_name=suite_run.name,
        before=suite_run.started_at,
        variant=variant,
    )
    yield from ((each, "last_pass") for each in earlier)


def _passing(
    connection: Connection, base: SuiteRun, case: suite_runs.SelectedCase
) -> DecidedCase | None:
    """Find the case in `base`, if it passed there on the same input."""
    if base.is_open:
        return None
    # The tally is much quicker to read than the whole decision.
    (tally,) = suite_runs.tallies_of(connection, [base.id]).values()
    at = tally.names.index(case["name"]) if case["name"] in tally.names else None
    if at is None or tally.statuses[at] != "passed":
        return None
    before = read_decision(connection, base).case_at(at)
    asked = case.get("inputFingerprint")
    is_same = before.selected["fingerprint"] == case["fingerprint"] or (
        asked is not None and asked == before.selected.get("inputFingerprint")
    )
    return before if is_same else None


def _beside(
    connection: Connection,
    base: SuiteRun,
    choice: BaselineChoice,
    case: DecidedCase,
    missed: JsonObject,
) -> CaseBaseline:
    records = runs.run_records(connection, base.id, case.name, whole=True)[case.name]
    # Reruns come last, and have no status here.
    graded = zip(records, case.reasons.statuses, strict=False)
    passes = [record for record, status in graded if status == "passed"]
    *paths, path = (tuple(record.get("path", ())) for record in (*passes, missed))
    # A run stored before paths were kept has calls and no path.
    has_paths = all(record.get("path") or not record["toolCalls"] for record in passes)
    found = first_difference(paths, path) if has_paths else None
    return {
        "run": summary(base),
        "chosenAs": choice,
        "position": case.position,
        "result": passes[nearest_path(paths, path, found) if found else 0],
        "call": found.call if found else None,
    }
