"""Turns a suite's reviewed verdicts into a calibration's cases."""

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.graders.judging.identity import criteria_name
from evalgate.graders.judging.judge import judge
from evalgate.graders.recorded_run import labelled_input
from evalgate.schema.codec import restore
from evalgate.schema.jsonvalue import JsonObject, content_hash
from evalgate.schema.results import RunResult
from evalgate.schema.scores import ASSERTION_KIND
from evalgate.service.context import Caller, Service
from evalgate.service.suites.requests import SuiteId
from evalgate.service.suites.saved import open_suite
from evalgate.store import reviews, runs
from evalgate.store.reviews import Reviewed

# A judge is not told of these, of metrics or of grader errors.
_UNTOLD = (judge.kind, ASSERTION_KIND, "latency")


class ReviewedJudge(TypedDict):
    # As it would be typed, with no model, and with a hash of criteria that are cut short.
    judge: str
    # In definition form. Runs that the judge could not tell apart are one case.
    cases: list[JsonObject]
    # The cases whose reviews differ. Each has the label of its latest run.
    disputed: list[str]
    # Reviews of an abstention or of a grader error, which say neither pass nor fail.
    unlabelled: int


class ReviewedJudges(TypedDict):
    judges: list[ReviewedJudge]


def export_reviews(service: Service, caller: Caller, request: SuiteId) -> ReviewedJudges:
    """List the reviewed runs by criteria, each with the label that its review implies.

    A person's label holds whichever model was asked, so the models are not told apart.
    """
    by_judge: dict[str, list[Reviewed]] = {}
    with open_suite(service, caller, request.id) as (connection, suite):
        for review in reviews.reviews_of_suite(connection, caller.account, suite.id):
            by_judge.setdefault(criteria_name(review.outcome), []).append(review)
        return {"judges": [_judge(connection, *each) for each in by_judge.items()]}


def _judge(connection: Connection, name: str, reviewed: list[Reviewed]) -> ReviewedJudge:
    cases: dict[str, JsonObject] = {}
    disputed: dict[str, None] = {}
    labelled = [review for review in reviewed if review.outcome.verdict in ("pass", "fail")]
    for review in labelled:
        case = _case(connection, review)
        if cases.get(case["name"], case)["expected"] != case["expected"]:
            disputed[case["name"]] = None
        cases[case["name"]] = case
    return {
        "judge": name,
        "cases": list(cases.values()),
        "disputed": list(disputed),
        "unlabelled": len(reviewed) - len(labelled),
    }


def _case(connection: Connection, review: Reviewed) -> JsonObject:
    records = runs.run_records(connection, review.suite_run_id, review.case, whole=True)
    result = restore(RunResult, next(r for r in records[review.case] if r["id"] == review.run_id))
    checks = [o for o in result.outcomes if not (o.crashed or o.name or o.kind in _UNTOLD)]
    turn = review.outcome.turn
    given = labelled_input(result, [check for check in checks if check.turn == turn], turn)
    passes = (review.outcome.verdict == "pass") == (review.verdict == "agree")
    return {
        "name": f"{review.case}-{content_hash(given)[:8]}",
        "input": given,
        "expected": "pass" if passes else "fail",
    }
