"""Writes scores, and queries people's reviews of judges' outcomes."""

import time
from typing import Any

from sqlalchemy import Connection, Row, func, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import name_key, new_id
from evalgate.store.tables.runs import outcomes, reviews, runs, scores, suite_runs


def score_row(
    account: str, run_id: str, score: JsonObject, *, scorer: str | None = None, once: bool = False
) -> JsonObject:
    """`score` is in its wire form, and masked. `once` is per name and scored run."""
    return {
        "id": new_id("score"),
        "account": account,
        "run_id": run_id,
        "name": score["name"],
        "name_key": name_key(score["name"]),
        "data_type": score["dataType"],
        "value": score.get("value"),
        "string_value": score.get("stringValue"),
        "comment": score.get("comment"),
        "source": score["source"],
        "scorer": scorer,
        "step": score.get("step"),
        "once_key": name_key(ascii((run_id, score["name"]))) if once else None,
        "created_at": time.time(),
    }


def insert_scores(connection: Connection, rows: list[JsonObject]) -> None:
    """A row whose `once_key` is taken is left out."""
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        connection.execute(scores.insert().prefix_with("OR IGNORE"), rows)
    else:
        from sqlalchemy.dialects.postgresql import insert

        connection.execute(insert(scores).on_conflict_do_nothing(), rows)


def find_outcome(
    connection: Connection, account: str, run_id: str, grader_index: int
) -> Row[Any, Any] | None:
    """Its `detail`, and the `suite_id` that it was graded for."""
    query = (
        select(outcomes.c.detail, suite_runs.c.suite_id)
        .select_from(outcomes.join(runs).join(suite_runs))
        .where(runs.c.account == account, runs.c.id == run_id)
        .where(outcomes.c.grader_index == grader_index)
    )
    return connection.execute(query).first()


def replace_review(
    connection: Connection,
    account: str,
    suite_id: str,
    outcome: tuple[str, int],
    verdict: str | None,
) -> None:
    run_id, grader_index = outcome
    row = {"run_id": run_id, "grader_index": grader_index}
    connection.execute(reviews.delete().filter_by(**row))
    if verdict is not None:
        row |= {"account": account, "suite_id": suite_id, "verdict": verdict}
        connection.execute(reviews.insert(), row)


def reviews_of(connection: Connection, suite_run_id: str) -> dict[tuple[str, int], str]:
    """Verdicts, by run and grader."""
    query = select(reviews).join(runs).where(runs.c.suite_run_id == suite_run_id)
    return {(row.run_id, row.grader_index): row.verdict for row in connection.execute(query)}


def count_verdicts(connection: Connection, account: str, suite_id: str) -> dict[str, int]:
    query = (
        select(reviews.c.verdict, func.count().label("reviews"))
        .where(reviews.c.account == account, reviews.c.suite_id == suite_id)
        .group_by(reviews.c.verdict)
    )
    return {row.verdict: row.reviews for row in connection.execute(query)}
