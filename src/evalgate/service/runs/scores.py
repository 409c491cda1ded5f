"""Lists and annotates a run's scores, and adds scores up by name."""

from dataclasses import replace
from typing import Literal, NotRequired

from pydantic import StrictBool, StrictFloat
from typing_extensions import TypedDict

from evalgate.gate.aggregates import Total
from evalgate.schema.scores import make_score
from evalgate.service.context import Caller, Service
from evalgate.service.request import Id
from evalgate.service.runs.listing import RunId, find_flow_run
from evalgate.service.suites.saved import invalid
from evalgate.service.vendors.duraton import ScoreReply, score_reply
from evalgate.store.scores import ScoreTotal, add_scores, new_score, scores_of


class ScoreRun(RunId):
    name: str
    value: StrictBool | StrictFloat | None = None
    string_value: str | None = None
    data_type: Literal["numeric", "boolean", "categorical"] | None = None
    comment: str | None = None
    source: Literal["human", "code", "llm-judge"] | None = None
    step: str | None = None
    run_id: Id | None = None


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
        return [score_reply(score) for score in scores_of(connection, run.id)]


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
    row = new_score(run.id, replace(score, step=request.step))
    with service.store.write(row.id) as connection:
        add_scores(connection, caller.account, [row], once=False)
    return score_reply(row)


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
