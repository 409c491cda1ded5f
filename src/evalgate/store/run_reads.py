"""Reads runs by id, with their steps and scores."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, Text, bindparam, case, func, select, type_coerce

from evalgate.store.matching import equals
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
