"""Lists a suite run's scores, and records people's reviews of those that a judge gave."""

import re
from collections.abc import Iterable
from itertools import chain

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid, NotFound
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.decisions import read_decision
from evalgate.service.suite_runs.measures import Measures
from evalgate.service.suite_runs.replies import find_run, headline
from evalgate.service.suite_runs.requests import OneRun, Review
from evalgate.service.vendors.runtype import SuiteRunScores, name_saved_cases, scores_reply
from evalgate.store import reviews, runs, suite_runs

# A run's id and a grader's index, which identify an outcome for good.
_SCORE_ID = re.compile(r"score_([0-9a-f]+)_(0|[1-9][0-9]{0,3})")


def get_scores(service: Service, caller: Caller, request: OneRun) -> SuiteRunScores:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request.run_id)
        notes = suite_runs.notes_of(connection, suite_run.id)
        # Clients poll a batch until it has cases, so it shows none before it has them all.
        if suite_run.mode == "batch" and suite_run.is_open:
            return {**headline(suite_run), **notes, **Measures(), "passedCases": 0, "cases": []}
        decision = read_decision(connection, suite_run)
        name_saved_cases(connection, suite_run, decision.selected)
        records = runs.run_records(connection, suite_run.id)
        add_reviews(connection, suite_run.id, chain(*records.values()))
    reply = scores_reply(suite_run, decision, records, notes)
    if suite_run.is_open:
        reply["cases"] = [case for case in reply["cases"] if case["name"] in records]
        reply["passedCases"] = decision.closed.passed_cases
    return reply


def add_reviews(connection: Connection, suite_run_id: str, records: Iterable[JsonObject]) -> None:
    """Give each outcome of these runs its `scoreId` and `humanVerdict`."""
    reviewed = reviews.reviews_of(connection, suite_run_id)
    for record in records:
        run_id, graded = record["id"], record["outcomes"]
        for at, outcome in enumerate(graded):
            index = outcome["graderIndex"]
            graded[at] = outcome | {
                "scoreId": f"score_{run_id.removeprefix('run_')}_{index}",
                "humanVerdict": reviewed.get((run_id, index)),
            }


class ReviewedScore(TypedDict):
    scoreId: str
    humanVerdict: reviews.HumanVerdict | None


def review_score(service: Service, caller: Caller, request: Review) -> ReviewedScore:
    score_id = request.score_id
    missing = NotFound(
        f"there is no score {quote(score_id)}. GET /v1/eval/runs/{{runId}}/scores lists a run's."
    )
    if not (parts := _SCORE_ID.fullmatch(score_id)):
        raise missing
    with service.store.write(score_id) as connection:
        found = reviews.find_grade(connection, caller.account, f"run_{parts[1]}", int(parts[2]))
        if found is None:
            raise missing
        if found.kind != "ai":
            raise Invalid(
                f"only a judge's score can be reviewed, and this one is from the check "
                f"{quote(found.kind)}, whose verdict is deterministic",
                "SCORE_NOT_REVIEWABLE",
            )
        reviews.replace_review(connection, caller.account, found, request.verdict)
    return {"scoreId": score_id, "humanVerdict": request.verdict}
