"""Queries on the scores of runs."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sqlalchemy import Connection, case, func, select

from evalgate.schema.scores import Score
from evalgate.schema.secrets import mask, mask_json
from evalgate.store.columns import equals, name_key, new_id
from evalgate.store.rows import fetch_all, select_fields
from evalgate.store.tables.runs import runs, scores
from evalgate.store.tables.server import api_keys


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
    key_id: str | None = None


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


def scores_named(connection: Connection, run_ids: Sequence[str], name: str) -> list[StoredScore]:
    query = select_fields(StoredScore, scores).where(
        scores.c.run_id.in_(run_ids), scores.c.name_key == name_key(name)
    )
    return fetch_all(connection, StoredScore, query.order_by(scores.c.created_at, scores.c.id))


def has_scores(connection: Connection, account: str, name: str, *, valued: bool) -> bool:
    """Whether the account has a score of this name with a value, or one with a category alone."""
    query = select(scores.c.id).filter_by(account=account, name_key=name_key(name))
    query = query.where(scores.c.value.is_not(None) if valued else scores.c.value.is_(None))
    return connection.scalar(query.limit(1)) is not None


def key_endings(connection: Connection, given: Sequence[StoredScore]) -> dict[str, str]:
    """Read the last characters of the keys that gave the scores, by key id."""
    ids = {score.key_id for score in given if score.key_id}
    query = select(api_keys.c.id, api_keys.c.ending).where(api_keys.c.id.in_(ids))
    return {row.id: row.ending for row in connection.execute(query)} if ids else {}


def remove_score(connection: Connection, score_id: str) -> None:
    connection.execute(scores.delete().where(equals(scores.c.id, score_id)))


def score_totals(
    connection: Connection, by: Literal["id", "eval_set_id"], key: str
) -> list[ScoreTotal]:
    """Add up the scores of one run, or of an eval set's runs."""
    category = case((scores.c.data_type == "categorical", scores.c.string_value))
    query = select(scores.c.name, category.label("category"), scores.c.value)
    name, label, value = query.join_from(runs, scores).where(runs.c[by] == key).subquery().c
    totals = select(name, label, func.count(), func.count(value), func.sum(value))
    return fetch_all(connection, ScoreTotal, totals.group_by(name, label))
