"""Lists and annotates a run's scores, and adds scores up by name."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.scores import make_score
from evalgate.schema.secrets import mask, mask_json
from evalgate.service.context import Caller, Service
from evalgate.service.runs.listing import find_flow_run
from evalgate.service.suites.saved import invalid
from evalgate.service.vendors.duraton import score_reply
from evalgate.store import run_search as run_reads
from evalgate.store.scores import insert_scores, score_row


@dataclass
class _Total:
    count: int = 0
    valued: int = 0
    sum: float = 0.0
    categories: Counter[str] = field(default_factory=Counter)


def totals_by_name(parts: Iterable[Sequence[Json]]) -> list[JsonObject]:
    """A part is a name, a category or None, a count, how many have a value, and their sum."""
    totals: dict[str, _Total] = defaultdict(_Total)
    for name, category, count, valued, added in parts:
        total = totals[name]
        total.count += count
        total.valued += valued
        total.sum += added or 0.0
        if category is not None:
            total.categories[category] += count
    return [_reply(name, totals[name]) for name in sorted(totals)]


def differences(base: list[JsonObject], candidate: list[JsonObject]) -> list[JsonObject]:
    """A name that one side lacks, or that has no values, has no delta."""
    before, after = ({total["name"]: total for total in side} for side in (base, candidate))
    return [
        _difference(name, before.get(name, {}), after.get(name, {}))
        for name in sorted(before.keys() | after.keys())
    ]


def _reply(name: str, total: _Total) -> JsonObject:
    average = total.sum / total.valued if total.valued else None
    reply: JsonObject = {"name": name, "avg": average, "count": total.count}
    if total.categories:
        reply["categories"] = dict(sorted(total.categories.items()))
    return reply


def _difference(name: str, base: JsonObject, candidate: JsonObject) -> JsonObject:
    before, after = base.get("avg"), candidate.get("avg")
    difference = {
        "name": name,
        "base": before,
        "candidate": after,
        "delta": None if before is None or after is None else after - before,
        "baseCount": base.get("count", 0),
        "candidateCount": candidate.get("count", 0),
    }
    if "categories" in base or "categories" in candidate:
        difference["baseCategories"] = base.get("categories", {})
        difference["candidateCategories"] = candidate.get("categories", {})
    return difference


def list_scores(service: Service, caller: Caller, request: JsonObject) -> list[JsonObject]:
    with service.store.read() as connection:
        run = find_flow_run(connection, caller.account, request["id"])
        return score_replies(connection, run.id)


def score_run(service: Service, caller: Caller, request: JsonObject) -> JsonObject:
    """Each annotation is a row of its own, even under a name that the run already has."""
    if request.get("runId") not in (None, request["id"]):
        raise invalid("runId", "it is not the run in the path. Leave it out")
    score = make_score(
        request["name"],
        request.get("value"),
        string_value=request.get("stringValue"),
        data_type=request.get("dataType"),
        comment=request.get("comment"),
        source=request.get("source") or "human",
    )
    wire = {
        "name": mask(score.name),
        "dataType": score.data_type,
        "value": score.value,
        "stringValue": mask_json(score.string_value),
        "comment": mask_json(score.comment),
        "source": score.source,
        "step": mask_json(request.get("step")),
    }
    with service.store.read() as connection:
        run = find_flow_run(connection, caller.account, request["id"])
    row = score_row(caller.account, run.id, wire)
    with service.store.write(row["id"]) as connection:
        insert_scores(connection, [row])
    return score_reply(row)


def score_replies(connection: Connection, run_id: str) -> list[JsonObject]:
    return [score_reply(score._asdict()) for score in run_reads.scores_of(connection, run_id)]
