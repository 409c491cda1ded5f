"""Finds an account's runs, by id or a page at a time."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Protocol

from sqlalchemy import (
    ColumnElement,
    Connection,
    Text,
    case,
    func,
    literal,
    or_,
    select,
    tuple_,
    type_coerce,
)

from evalgate.schema.events import RUN_FINISHED
from evalgate.schema.jsonvalue import Json
from evalgate.schema.results import Status as Verdict
from evalgate.store.columns import equals, has_text, json_has_field, json_has_text
from evalgate.store.lifecycle import RUN_COLUMNS, StoredRun
from evalgate.store.rows import fetch_all
from evalgate.store.runs import TRACE
from evalgate.store.tables.runs import outbox, runs, scores, steps
from evalgate.store.values import name_key

Kind = Literal["live", "suite", "dataset", "fork", "scorer", "trace"]


@dataclass(frozen=True, slots=True)
class ListedRun(StoredRun):
    step_count: int
    score_count: int
    last_step: str | None
    kind: Kind
    verdict: Verdict | None
    scored_run_id: str | None
    failing_webhooks: int


_KIND = case(
    (runs.c.suite_run_id.is_not(None), "suite"),
    (runs.c.replay_of.is_not(None), "fork"),
    (runs.c.eval_set_id.is_not(None), "dataset"),
    (runs.c.trigger_kind == TRACE, "trace"),
    (json_has_field(runs.c.origin, "eventName", RUN_FINISHED), "scorer"),
    else_="live",
)
_FAILING = select(func.count()).where(outbox.c.run_id == runs.c.id, outbox.c.problem.is_not(None))
_STEP_NAMES = select(steps.c.name).where(steps.c.run_id == runs.c.id)
_LISTED = (
    *RUN_COLUMNS,
    _STEP_NAMES.with_only_columns(func.count()).scalar_subquery(),
    select(func.count()).where(scores.c.run_id == runs.c.id).scalar_subquery(),
    _STEP_NAMES.order_by(steps.c.position.desc()).limit(1).scalar_subquery(),
    _KIND,
    runs.c.verdict,
    runs.c.scored_run_id,
    _FAILING.scalar_subquery(),
)


def listed_run(connection: Connection, account: str, run_id: str) -> ListedRun | None:
    query = select(runs.c.detail, *_LISTED).where(equals(runs.c.id, run_id))
    row = connection.execute(query).first()
    return ListedRun.read(*row) if row and row.account == account else None


def listed_runs(connection: Connection, ids: list[str], max_detail: int) -> list[ListedRun]:
    """Read runs in the order given, leaving out a detail of more characters than `max_detail`."""
    is_small = func.length(type_coerce(runs.c.detail, Text)) <= max_detail
    query = select(case((is_small, runs.c.detail)), *_LISTED).where(runs.c.id.in_(ids))
    found = {row.id: ListedRun.read(*row) for row in connection.execute(query)}
    return [found[run_id] for run_id in ids]


# A cursor holds the key, so a long name is ordered by its start.
_SORT_KEYS: dict[str, ColumnElement[Json]] = {
    "started": runs.c.started_at,
    "duration": func.coalesce(runs.c.ended_at - runs.c.started_at, -1.0),
    "workflow": func.substr(runs.c.target_name, 1, 100, type_=Text),
    "app": func.substr(runs.c.app, 1, 100, type_=Text),
    "status": runs.c.status,
}
NUMERIC_SORTS = ("started", "duration")

# Duraton's. No run here is ever waiting, paused or in need of attention.
Status = Literal[
    "queued", "running", "waiting", "paused", "needs_attention", "succeeded", "failed", "cancelled"
]
TriggerKind = Literal["event", "cron", "eval", "manual", "trace"]


class RunFilter(Protocol):
    """What the runs of a search must match. None matches every run."""

    workflow: str | None
    app: str | None
    status: Status | None
    verdict: Verdict | None
    kind: Kind | None
    run_type: TriggerKind | None
    event_id: str | None
    session: str | None
    replay_of: str | None
    eval_set_id: str | None
    suite_run_id: str | None
    shadow: bool | None
    score_name: str | None
    min_score: float | None
    max_score: float | None
    since: datetime | None
    q: str | None
    deep: bool | None


class Place(NamedTuple):
    """A run's position in a sort order. The id settles ties."""

    key: float | str
    id: str


def find_runs(
    connection: Connection,
    account: str,
    wanted: RunFilter,
    sort: str,
    descending: bool,
    after: Place | None,
    limit: int,
) -> list[Place]:
    key = _SORT_KEYS[sort]
    query = select(key, runs.c.id).where(runs.c.account == account, *_conditions(wanted))
    if after:
        place, last = tuple_(key, runs.c.id), tuple_(literal(after.key), literal(after.id))
        query = query.where(place < last if descending else place > last)
    order = (key.desc(), runs.c.id.desc()) if descending else (key, runs.c.id)
    return fetch_all(connection, Place, query.order_by(*order).limit(limit))


def _conditions(wanted: RunFilter) -> list[ColumnElement[bool]]:
    ids = (
        (runs.c.status, wanted.status),
        (runs.c.verdict, wanted.verdict),
        (runs.c.trigger_kind, wanted.run_type),
        (runs.c.replay_of, wanted.replay_of),
        (runs.c.eval_set_id, wanted.eval_set_id),
        (runs.c.suite_run_id, wanted.suite_run_id),
    )
    found = [equals(column, value) for column, value in ids if value]
    origin = {"eventId": wanted.event_id, "session": wanted.session}
    found += [json_has_field(runs.c.origin, key, value) for key, value in origin.items() if value]
    if wanted.kind:
        found.append(equals(_KIND, wanted.kind))
    if wanted.kind not in (None, "suite"):
        # This lets an index skip the runs of suites, which are most.
        found.append(runs.c.verdict.is_(None))
    if wanted.workflow is not None:
        found.append(runs.c.name_key == name_key(wanted.workflow))
    if wanted.app is not None:
        found.append(runs.c.app == wanted.app)
    if wanted.shadow is not None:
        found.append(runs.c.shadow == wanted.shadow)
    if since := wanted.since:
        found.append(runs.c.started_at >= since.replace(tzinfo=since.tzinfo or UTC).timestamp())
    if wanted.score_name is not None:
        found.append(_has_score(wanted.score_name, wanted.min_score, wanted.max_score))
    if wanted.q:
        found.append(_mentions(wanted.q, deep=bool(wanted.deep)))
    return found


def _has_score(name: str, least: float | None, most: float | None) -> ColumnElement[bool]:
    """Match runs with one score that meets both bounds: a run may have several of the name."""
    query = select(scores.c.run_id).filter_by(run_id=runs.c.id, name_key=name_key(name))
    if least is not None:
        query = query.where(scores.c.value >= least)
    if most is not None:
        query = query.where(scores.c.value <= most)
    return query.exists()


def _mentions(text: str, *, deep: bool) -> ColumnElement[bool]:
    places = [has_text(runs.c.target_name, text), has_text(runs.c.app, text)]
    if text.isprintable():
        places.append(runs.c.id.contains(text.lower(), autoescape=True))
    if deep:
        places += [json_has_text(column, text) for column in (runs.c.summary, runs.c.detail)]
    return or_(*places)
