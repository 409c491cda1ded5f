"""Queries on the scores of runs."""

import time
from typing import Literal, NamedTuple

from sqlalchemy import Connection, case, func, select

from evalgate.schema.scores import Score
from evalgate.schema.secrets import mask, mask_json
from evalgate.store.columns import name_key, new_id
from evalgate.store.rows import fetch_all, select_fields
from evalgate.store.tables.runs import runs, scores


class StoredScore(NamedTuple):
    id: str
    run_id: str
    name: str
    data_type: str
    value: float | None
    string_value: str | None
    comment: str | None
    source: str
    scorer: str | None
    step: str | None
    created_at: float


class ScoreTotal(NamedTuple):
    """The scores of one name and category: how many, how many have a value, and their sum."""

    name: str
    category: str | None
    scores: int
    valued: int
    sum: float | None


def new_score(run_id: str, score: Score, scorer: str | None = None) -> StoredScore:
    """Make the masked row of a run's score. `scorer` is the flow that gave it, if another did."""
    return StoredScore(
        new_id("score"),
        run_id,
        mask(score.name),
        score.data_type,
        score.value,
        mask_json(score.string_value),
        mask_json(score.comment),
        score.source,
        scorer,
        mask_json(score.step),
        time.time(),
    )


def add_scores(connection: Connection, account: str, new: list[StoredScore], *, once: bool) -> None:
    """Insert scores. With `once`, leave out any whose run was given its name that way before."""
    rows = [
        score._asdict()
        | {
            "account": account,
            "name_key": name_key(score.name),
            "once_key": name_key(ascii((score.run_id, score.name))) if once else None,
        }
        for score in new
    ]
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        connection.execute(scores.insert().prefix_with("OR IGNORE"), rows)
    else:
        from sqlalchemy.dialects.postgresql import insert

        connection.execute(insert(scores).on_conflict_do_nothing(), rows)


def scores_of(connection: Connection, run_id: str) -> list[StoredScore]:
    query = select_fields(StoredScore, scores).filter_by(run_id=run_id)
    return fetch_all(connection, StoredScore, query.order_by(scores.c.created_at, scores.c.id))


def score_totals(
    connection: Connection, by: Literal["id", "eval_set_id"], key: str
) -> list[ScoreTotal]:
    """Add up the scores of one run, or of an eval set's runs."""
    category = case((scores.c.data_type == "categorical", scores.c.string_value))
    query = select(scores.c.name, category.label("category"), scores.c.value)
    name, label, value = query.join_from(runs, scores).where(runs.c[by] == key).subquery().c
    totals = select(name, label, func.count(), func.count(value), func.sum(value))
    return fetch_all(connection, ScoreTotal, totals.group_by(name, label))
