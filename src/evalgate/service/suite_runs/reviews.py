"""A stored run's scores, and people's reviews of those that a judge gave."""

import re

from sqlalchemy import Connection

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid, NotFound
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.suite_runs.replies import find_run, name_saved_cases, scored, stored_record
from evalgate.store import runs
from evalgate.store import scores as reviews

# A run's id and a grader's index, which identify an outcome for good.
_SCORE_ID = re.compile(r"score_([0-9a-f]+)_(0|[1-9][0-9]{0,3})")


def get_scores(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    with service.store.read() as connection:
        suite_run = find_run(connection, caller.account, request["runId"])
        # Clients poll a batch until it has cases, so it shows none before it has them all.
        withheld = suite_run.mode == "batch" and suite_run.is_open
        results = {} if withheld else runs.run_summaries(connection, suite_run.id)
        add_reviews(connection, suite_run.id, results)
        record = stored_record(connection, suite_run, results.values())
        name_saved_cases(connection, suite_run, record["cases"])
    if suite_run.is_open:
        record["cases"] = [case for case in record["cases"] if case["attempts"]]
        record["passedCases"] = sum(case["passed"] for case in record["cases"])
    return scored(record)


def add_reviews(connection: Connection, suite_run_id: str, results: dict[str, JsonObject]) -> None:
    """Gives each outcome of these runs, by id, its `scoreId` and `humanVerdict`."""
    reviewed = reviews.reviews_of(connection, suite_run_id)
    for run_id, result in results.items():
        for outcome in result["outcomes"]:
            index = outcome["graderIndex"]
            outcome["scoreId"] = f"score_{run_id.removeprefix('run_')}_{index}"
            outcome["humanVerdict"] = reviewed.get((run_id, index))


def review_score(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    score_id, verdict = request["scoreId"], request["verdict"]
    missing = NotFound(
        f"there is no score {quote(score_id)}. GET /v1/eval/runs/{{runId}}/scores lists a run's."
    )
    if not (parts := _SCORE_ID.fullmatch(score_id)):
        raise missing
    outcome = f"run_{parts[1]}", int(parts[2])
    with service.store.write(score_id) as connection:
        found = reviews.find_outcome(connection, caller.account, *outcome)
        if found is None:
            raise missing
        if found.detail["kind"] != "ai":
            raise Invalid(
                f"only a judge's score can be reviewed, and this one is from the check "
                f"{quote(found.detail['kind'])}, whose verdict is deterministic",
                "SCORE_NOT_REVIEWABLE",
            )
        reviews.replace_review(connection, caller.account, found.suite_id, outcome, verdict)
    return {"scoreId": score_id, "humanVerdict": verdict}
