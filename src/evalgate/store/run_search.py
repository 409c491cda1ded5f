"""Finds an account's runs, a page at a time."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Text, func, literal, or_, select, tuple_

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.store.columns import name_key
from evalgate.store.matching import equals, has_text, json_has_field, json_has_text
from evalgate.store.tables.runs import runs, scores

# A cursor holds the key, so a long name is ordered by its start.
_SORT_KEYS: dict[str, ColumnElement[Json]] = {
    "started": runs.c.started_at,
    "duration": func.coalesce(runs.c.ended_at - runs.c.started_at, -1.0),
    "workflow": func.substr(runs.c.target_name, 1, 100, type_=Text),
    "app": func.substr(runs.c.app, 1, 100, type_=Text),
    "status": runs.c.status,
}
NUMERIC_SORTS = ("started", "duration")

_ID_FILTERS = {
    "status": runs.c.status,
    "runType": runs.c.trigger_kind,
    "replayOf": runs.c.replay_of,
    "evalSetId": runs.c.eval_set_id,
    "suiteRunId": runs.c.suite_run_id,
}


class Place(NamedTuple):
    """Where a run stands in an order. The id settles ties."""

    key: float | str
    id: str


def find_runs(
    connection: Connection,
    account: str,
    filters: JsonObject,
    *,
    sort: str,
    descending: bool,
    after: Place | None,
    limit: int,
) -> list[Place]:
    """`filters` are named as in the request, and none is null."""
    key = _SORT_KEYS[sort]
    query = select(key, runs.c.id).where(runs.c.account == account, *_conditions(filters))
    if after:
        place, last = tuple_(key, runs.c.id), tuple_(literal(after.key), literal(after.id))
        query = query.where(place < last if descending else place > last)
    order = (key.desc(), runs.c.id.desc()) if descending else (key, runs.c.id)
    return [Place(*row) for row in connection.execute(query.order_by(*order).limit(limit))]


def _conditions(filters: JsonObject) -> list[ColumnElement[bool]]:
    found = [equals(column, filters[key]) for key, column in _ID_FILTERS.items() if key in filters]
    found += [
        json_has_field(runs.c.origin, key, filters[key])
        for key in ("eventId", "session")
        if key in filters
    ]
    if "workflow" in filters:
        found.append(runs.c.name_key == name_key(filters["workflow"]))
    if "app" in filters:
        found.append(runs.c.app == filters["app"])
    if "shadow" in filters:
        found.append(runs.c.shadow == filters["shadow"])
    if "since" in filters:
        found.append(runs.c.started_at >= filters["since"])
    if "scoreName" in filters:
        found.append(_has_score(filters))
    if filters.get("q"):
        found.append(_mentions(filters["q"], deep=filters.get("deep", False)))
    return found


def _has_score(filters: JsonObject) -> ColumnElement[bool]:
    """One score must meet both bounds, though a run may have several of the name."""
    query = select(scores.c.run_id).where(
        scores.c.run_id == runs.c.id, scores.c.name_key == name_key(filters["scoreName"])
    )
    if "minScore" in filters:
        query = query.where(scores.c.value >= filters["minScore"])
    if "maxScore" in filters:
        query = query.where(scores.c.value <= filters["maxScore"])
    return query.exists()


def _mentions(text: str, *, deep: bool) -> ColumnElement[bool]:
    places = [has_text(runs.c.target_name, text), has_text(runs.c.app, text)]
    if text.isprintable():
        places.append(runs.c.id.contains(text.lower(), autoescape=True))
    if deep:
        places += [json_has_text(column, text) for column in (runs.c.summary, runs.c.detail)]
    return or_(*places)
