"""Lists a run's scores, adds and removes annotations, and adds scores up by name."""

from dataclasses import replace
from typing import Literal, NotRequired

from pydantic import StrictBool, StrictFloat
from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.gate.aggregates import Total
from evalgate.schema.errors import DefinitionError
from evalgate.schema.refusals import Invalid, NotFound
from evalgate.schema.scores import make_score
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.request import Id
from evalgate.service.runs.listing import RunId, find_flow_run
from evalgate.service.suites.saved import invalid
from evalgate.service.vendors.duraton import ScoreReply, score_reply
from evalgate.store.scores import (
    ScoreTotal,
    StoredScore,
    add_scores,
    has_scores,
    key_endings,
    new_score,
    remove_score,
    scores_of,
)


class ScoreRun(RunId):
    name: str
    value: StrictBool | StrictFloat | None = None
    string_value: str | None = None
    data_type: Literal["numeric", "boolean", "categorical"] | None = None
    comment: str | None = None
    source: Literal["human", "code", "llm-judge"] | None = None
    step: str | None = None
    run_id: Id | None = None


class DeleteScore(RunId):
    score_id: Id


class ScoreSummary(TypedDict):
    name: str
    avg: float | None
    count: int
    categories: NotRequired[dict[str, int]]


class ScoreDifference(TypedDict):
    name: str
    base: float | None
    candidate: float | None
    delta: float | None
    baseCount: int
    candidateCount: int
    baseCategories: NotRequired[dict[str, int]]
    candidateCategories: NotRequired[dict[str, int]]


def list_scores(service: Service, caller: Caller, request: RunId) -> list[ScoreReply]:
    with service.store.read() as connection:
        run = find_flow_run(connection, caller.account, request.id)
        found = scores_of(connection, run.id)
        endings = key_endings(connection, found)
    return [score_reply(score, endings) for score in found]


def score_run(service: Service, caller: Caller, request: ScoreRun) -> ScoreReply:
    """Annotate a run with a score. Each is a row of its own, even under a name that the run has."""
    if request.run_id not in (None, request.id):
        raise invalid("runId", "it is not the run in the path. Leave it out")
    score = make_score(
        request.name,
        request.value,
        string_value=request.string_value,
        data_type=request.data_type,
        comment=request.comment,
        source=request.source or "human",
    )
    with service.store.read() as connection:
        run = find_flow_run(connection, caller.account, request.id)
    row = new_score(run.id, replace(score, step=request.step))._replace(key_id=caller.key_id)
    with service.store.write(row.id) as connection:
        if request.data_type is None:
            _require_usual_type(connection, caller.account, row)
        add_scores(connection, caller.account, [row], once=False)
        return score_reply(row, key_endings(connection, [row]))


def delete_score(service: Service, caller: Caller, request: DeleteScore) -> ScoreReply:
    """Remove an annotation, and return it. A score that a flow or a grader gave stays."""
    with service.store.write(request.id) as connection:
        run = find_flow_run(connection, caller.account, request.id)
        score = next((s for s in scores_of(connection, run.id) if s.id == request.score_id), None)
        if score is None:
            raise NotFound(
                f"the run {run.id} has no score with the id {quote(request.score_id)}. "
                f"`evalgate runs scores {run.id}` shows the ids."
            )
        if score.source != "human" and score.key_id is None:
            raise Invalid(
                f"the score {quote(score.name)} is part of the run's record. Only a human's "
                "score, or one that was added with an API key, can be removed."
            )
        remove_score(connection, score.id)
        return score_reply(score, key_endings(connection, [score]))


def _require_usual_type(connection: Connection, account: str, score: StoredScore) -> None:
    """Refuse a category under a name that holds only numbers, and the reverse."""
    valued = score.value is not None
    if has_scores(connection, account, score.name, valued=valued):
        return
    if has_scores(connection, account, score.name, valued=not valued):
        held, given = ("categories", "a number") if valued else ("numbers", "a category")
        raise DefinitionError(
            f"the scores named {quote(score.name)} are {held}, and "
            f"{quote(score.value if valued else score.string_value)} is {given}. Correct it, use "
            "another name, or give its type if you mean to mix them.",
            path="value" if valued else "stringValue",
        )


def totals_by_name(totals: list[ScoreTotal]) -> list[ScoreSummary]:
    by_name: dict[str, list[ScoreTotal]] = {}
    for total in totals:
        by_name.setdefault(total.name, []).append(total)
    return [_summary(name, by_name[name]) for name in sorted(by_name)]


def _summary(name: str, totals: list[ScoreTotal]) -> ScoreSummary:
    average = Total.merged((total.valued, total.sum or 0.0) for total in totals).mean
    summary = ScoreSummary(name=name, avg=average, count=sum(total.scores for total in totals))
    if categories := sorted((t.category, t.scores) for t in totals if t.category is not None):
        summary["categories"] = dict(categories)
    return summary


def differences(base: list[ScoreSummary], candidate: list[ScoreSummary]) -> list[ScoreDifference]:
    """Pair summaries by name. A name that one side lacks, or that has no values, has no delta."""
    before, after = ({total["name"]: total for total in side} for side in (base, candidate))
    return [
        _difference(before.get(name) or _summary(name, []), after.get(name) or _summary(name, []))
        for name in sorted(before.keys() | after.keys())
    ]


def _difference(base: ScoreSummary, candidate: ScoreSummary) -> ScoreDifference:
    before, after = base["avg"], candidate["avg"]
    difference: ScoreDifference = {
        "name": base["name"],
        "base": before,
        "candidate": after,
        "delta": None if before is None or after is None else after - before,
        "baseCount": base["count"],
        "candidateCount": candidate["count"],
    }
    if "categories" in base or "categories" in candidate:
        difference["baseCategories"] = base.get("categories", {})
        difference["candidateCategories"] = candidate.get("categories", {})
    return difference
