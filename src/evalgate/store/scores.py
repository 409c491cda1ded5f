"""Queries on the scores of runs."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from evalgate.schema.scores import Score
from evalgate.schema.secrets import mask, mask_json
from evalgate.store.plain_tables import scores
from evalgate.store.sql import AnyConnection, execute, one_of
from evalgate.store.values import load_text, name_key, new_id, sendable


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


def add_scores(
    connection: AnyConnection, account: str, new: list[StoredScore], *, once: bool
) -> None:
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
    scores.insert(connection, rows, "ON CONFLICT DO NOTHING")


def scores_of(connection: AnyConnection, run_id: str) -> list[StoredScore]:
    return _select(connection, "run_id = ?", run_id)


def scores_named(connection: AnyConnection, run_ids: Sequence[str], name: str) -> list[StoredScore]:
    where = f"run_id IN {one_of(run_ids)} AND name_key = ?"
    return _select(connection, where, *run_ids, name_key(name))


def _select(connection: AnyConnection, where: str, *values: object) -> list[StoredScore]:
    in_order = f"{where} ORDER BY created_at, id"
    return [
        *map(StoredScore._make, scores.select(connection, StoredScore._fields, in_order, *values))
    ]


def has_scores(connection: AnyConnection, account: str, name: str, *, valued: bool) -> bool:
    """Whether the account has a score of this name with a value, or one with a category alone."""
    where = f"account = ? AND name_key = ? AND value IS {'NOT NULL' if valued else 'NULL'} LIMIT 1"
    return bool(scores.select(connection, ("id",), where, account, name_key(name)))


def key_endings(connection: AnyConnection, given: Sequence[StoredScore]) -> dict[str, str]:
    """Read the last characters of the keys that gave the scores, by key id."""
    ids = {score.key_id for score in given if score.key_id}
    query = f"SELECT id, ending FROM api_keys WHERE id IN {one_of(ids)}"
    return {key_id: load_text(ending) or "" for key_id, ending in execute(connection, query, *ids)}


def remove_score(connection: AnyConnection, score_id: str) -> None:
    scores.delete(connection, "id = ?", sendable(score_id))


def score_totals(
    connection: AnyConnection, by: Literal["id", "eval_set_id"], key: str
) -> list[ScoreTotal]:
    """Add up the scores of one run, or of an eval set's runs."""
    query = f"""
        SELECT name, CASE WHEN data_type = 'categorical' THEN string_value END AS category,
            count(*), count(value), sum(value)
        FROM runs JOIN scores ON scores.run_id = runs.id
        WHERE runs.{by} = ? GROUP BY name, category
    """
    return [
        ScoreTotal(load_text(name) or "", load_text(category), *figures)
        for name, category, *figures in execute(connection, query, key)
    ]
