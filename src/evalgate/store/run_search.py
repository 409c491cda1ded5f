"""Finds an account's runs by id or a page at a time, with their steps and scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Text,
    bindparam,
    case,
    func,
    literal,
    or_,
    select,
    tuple_,
    type_coerce,
)

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.store.columns import equals, has_text, json_has_field, json_has_text, name_key
from evalgate.store.tables.runs import runs, scores, steps

# Built once, since every durable run reads it twice.
_JOURNAL = select(steps).where(steps.c.run_id == bindparam("run")).order_by(steps.c.position)
_OF_THE_RUN = steps.c.run_id == runs.c.id
_LIGHT_COLUMNS = (
    *(column for column in runs.c if column.name != "detail"),
    select(func.count()).where(_OF_THE_RUN).scalar_subquery().label("step_count"),
    select(func.count()).where(scores.c.run_id == runs.c.id).scalar_subquery().label("score_count"),
    select(steps.c.name)
    .where(_OF_THE_RUN)
    .order_by(steps.c.position.desc())
    .limit(1)
    .scalar_subquery()
    .label("last_step"),
)


def run_by_id(connection: Connection, account: str, run_id: str) -> Row[Any] | None:
    query = select(*_LIGHT_COLUMNS, runs.c.detail).where(equals(runs.c.id, run_id))
    run: Any = connection.execute(query).first()
    return run if run and run.account == account else None


def runs_by_id(connection: Connection, ids: list[str], max_detail: int) -> list[Row[Any]]:
    """In the order given. A `detail` of more characters than `max_detail` reads as None."""
    is_small = func.length(type_coerce(runs.c.detail, Text)) <= max_detail
    query = select(*_LIGHT_COLUMNS, case((is_small, runs.c.detail)).label("detail"))
    found = {run.id: run for run in connection.execute(query.where(runs.c.id.in_(ids)))}
    return [found[run_id] for run_id in ids]


def steps_of(connection: Connection, run_id: str) -> Sequence[Row[Any]]:
    return connection.execute(_JOURNAL, {"run": run_id}).all()


def scores_of(connection: Connection, run_id: str) -> Sequence[Row[Any]]:
    query = select(scores).where(scores.c.run_id == run_id)
    return connection.execute(query.order_by(scores.c.created_at, scores.c.id)).all()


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
