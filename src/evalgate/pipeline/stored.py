"""Reads a stored suite run as results that the verdict takes."""

from evalgate.schema.codec import restore
from evalgate.schema.errors import ExitCode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Problem, Results, StoredVerdict, SuiteResult


def results_of(record: JsonObject) -> Results:
    """The suite run with whatever cut it short, so that its finished cases never pass alone."""
    results = Results([restore(SuiteResult, record)])
    if problem := record.get("problem"):
        results.problems.append(Problem(problem["message"], None, ExitCode(problem["exitCode"])))
    return results


def as_decided(record: JsonObject) -> Results:
    """The same, with the verdict that it was given when it closed. For looking back only."""
    results = results_of(record)
    if record["finishedAt"] is not None:
        statuses = [case["status"] for case in record["cases"]]
        verdict = StoredVerdict(record["status"], statuses, record.get("whyVerdicts"))
        results.suites[0].stored_verdict = verdict
    return results
