"""A suite run in the shapes that replies give it."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from sqlalchemy import Connection

from evalgate.gate.verdict import Policy, SuiteVerdict, decide_suite
from evalgate.schema.codec import attempt_record, suite_from_record
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.schema.results import RunResult
from evalgate.schema.text import quote
from evalgate.store import runs, suite_runs
from evalgate.store import scores as reviews
from evalgate.store.cases import case_outlines
from evalgate.store.suite_runs import Notes, SelectedCase, SuiteRun

_NEVER_FINISHED = attempt_record(RunResult(undecided="the case did not finish"))
_SHOWN_OF_A_RUN = (
    *("runId", "suiteId", "name", "targetType", "strict", "status", "passed", "score"),
    *("passedCases", "totalCases", "modelOverrideUsed", "drift", "warnings", "problem"),
)


def find_run(connection: Connection, account: str, run_id: str) -> SuiteRun:
    suite_run = suite_runs.suite_run_by_id(connection, account, run_id)
    if suite_run is None:
        raise NotFound(
            f"there is no run {quote(run_id)}. `evalgate history` lists the stored runs."
        )
    return suite_run


def summary(suite_run: SuiteRun) -> JsonObject:
    record: JsonObject = {
        "runId": suite_run.id,
        "suiteId": suite_run.suite_id or None,
        "name": suite_run.name,
        "file": suite_run.file,
        "targetType": suite_run.target_type,
        "contentHash": suite_run.content_hash,
        "strict": suite_run.strict,
        "requireVerdicts": suite_run.require_verdicts,
        "minScore": suite_run.min_score,
        "repeats": suite_run.repeats,
        "minPasses": suite_run.min_passes,
        "modelOverride": suite_run.model_override,
        "modelOverrideUsed": suite_run.model_override_used,
        "status": "unfinished" if suite_run.phase == "unfinished" else suite_run.status,
        "passed": suite_run.status == "passed",
        "score": suite_run.score,
        "passedCases": suite_run.passed_cases,
        "totalCases": suite_run.total_cases,
        "startedAt": timestamp(suite_run.started_at),
        "finishedAt": suite_run.finished_at and timestamp(suite_run.finished_at),
    }
    if suite_run.problem_code is not None:
        record["problem"] = {"message": suite_run.problem, "exitCode": suite_run.problem_code}
    return record


def progress(suite_run: SuiteRun) -> JsonObject:
    """As a list shows it: `status` says how far it has come, and `verdict` how it went."""
    record = summary(suite_run)
    kept = ("runId", "passed", "score", "passedCases", "totalCases", "startedAt")
    return {key: record[key] for key in kept} | {
        "status": suite_run.phase,
        "verdict": record["finishedAt"] and record["status"],
        "completedAt": record["finishedAt"],
    }


def with_cases(
    suite_run: SuiteRun, selected: list[SelectedCase], results: Iterable[JsonObject]
) -> JsonObject:
    attempts = defaultdict(list)
    for result in results:
        attempts[result["case"]].append(result)
    cases = [{**case, "attempts": attempts[case["name"]]} for case in selected]
    return summary(suite_run) | {"cases": cases}


def decide(record: JsonObject) -> SuiteVerdict:
    return decide_suite(suite_from_record(record), Policy.of_stored(record))


def full_record(
    suite_run: SuiteRun,
    selected: list[SelectedCase],
    results: Iterable[JsonObject],
    notes: Notes,
) -> JsonObject:
    """Each case's status is as it was graded: under the run's own policy."""
    record: JsonObject = with_cases(suite_run, selected, results) | dict(notes)
    for case, verdict in zip(record["cases"], decide(record).cases, strict=True):
        case.update(status=verdict.status, passed=verdict.status == "passed")
        case.update(passes=verdict.passes, repeats=verdict.repeats)
    return record | {
        "finishedCases": sum(len(case["attempts"]) >= record["repeats"] for case in record["cases"])
    }


def stored_record(
    connection: Connection, suite_run: SuiteRun, results: Iterable[JsonObject] | None = None
) -> JsonObject:
    run_id = suite_run.id
    if results is None:
        results = runs.run_summaries(connection, run_id).values()
    selected = suite_runs.selected_cases(connection, run_id)
    return full_record(suite_run, selected, results, suite_runs.notes_of(connection, run_id))


def name_saved_cases(
    connection: Connection, suite_run: SuiteRun, cases: list[SelectedCase]
) -> None:
    """Gives an external run's cases their ids, which were not looked up while it was running."""
    if suite_run.mode == "external":
        saved = case_outlines(connection, suite_run.suite_id)
        for case in cases:
            if case["name"] in saved:
                case.setdefault("caseId", saved[case["name"]].id)


def scored(record: JsonObject, *, detail: bool = False) -> JsonObject:
    """A full record as a run's reply: each case shows the attempt that explains its status."""
    cases = []
    for case, verdict in zip(record["cases"], decide(record).cases, strict=True):
        telling = verdict.attempt
        pairs = zip(case["attempts"], verdict.result.attempts, strict=True)
        attempt = next((stored for stored, read in pairs if read is telling), _NEVER_FINISHED)
        cases.append((case if detail else {}) | _scored_case(case, attempt))
    shown = {key: record[key] for key in _SHOWN_OF_A_RUN if key in record}
    return (record if detail else shown) | {"cases": cases}


def stored_reply(connection: Connection, suite_run: SuiteRun, *, detail: bool) -> JsonObject:
    """Build the reply to a request that ran a suite into the store."""
    return scored(stored_record(connection, suite_run), detail=detail)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _scored_case(case: JsonObject, attempt: JsonObject) -> JsonObject:
    return {
        "caseId": case.get("caseId"),
        "name": case["name"],
        "status": case["status"],
        "passed": case["passed"],
        "passes": case["passes"],
        "repeats": case["repeats"],
        "errored": case["status"] == "errored",
        "error": attempt["error"] or attempt["undecided"],
        "outputExcerpt": attempt["outputExcerpt"],
        "outcomes": attempt["outcomes"],
        "executionId": attempt.get("id"),
        "nextStepToolCalls": attempt.get("nextStepToolCalls"),
    }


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
