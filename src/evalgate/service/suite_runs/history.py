"""Reads stored suite runs back."""

from typing_extensions import TypedDict

from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.decisions import read_decision
from evalgate.service.suite_runs.replies import (
    RecordedCase,
    RunRecord,
    SuiteRunSummary,
    find_run,
    recorded_cases,
    summary,
)
from evalgate.service.suite_runs.requests import GetCaseResults, GetRun, History
from evalgate.store import runs, suite_runs
from evalgate.store.suite_runs import Notes


class SuiteRunHistory(TypedDict):
    runs: list[SuiteRunSummary]


def history(service: Service, caller: Caller, request: History) -> SuiteRunHistory:
    with service.store.read() as connection:
        newest = suite_runs.newest_suite_runs(
            connection, caller.account, request.limit or 20, suite_name=request.suite
        )
    return {"runs": [summary(suite_run) for suite_run in newest]}


class SuiteRunState(SuiteRunSummary, Notes):
    finishedCases: int


class SuiteRunRecord(SuiteRunState):
    # Why it was decided as if verdicts were required, when they were not asked for.
    whyVerdicts: str | None
    cases: list[RecordedCase]


def get_run(service: Service, caller: Caller, request: GetRun) -> SuiteRunRecord | SuiteRunState:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request.run_id)
        notes = suite_runs.notes_of(connection, suite_run.id)
        if request.summary:
            counted = runs.count_finished_cases(connection, suite_run.id, suite_run.repeats)
            finished = min(counted, suite_run.total_cases)
            return {**summary(suite_run), **notes, "finishedCases": finished}
        decision = read_decision(connection, suite_run)
        cases = recorded_cases(decision, runs.run_records(connection, suite_run.id))
    finished = sum(len(case["attempts"]) >= suite_run.repeats for case in cases)
    record: SuiteRunRecord = {
        **summary(suite_run),
        **notes,
        "finishedCases": finished,
        "whyVerdicts": suite_run.why_verdicts,
        "cases": cases,
    }
    return record


class CaseResults(TypedDict):
    results: list[RunRecord]


def get_case_results(service: Service, caller: Caller, request: GetCaseResults) -> CaseResults:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request.run_id)
        records = runs.run_records(connection, suite_run.id, request.case, whole=True)
    return {"results": records[request.case]}
