"""Writes scores."""

import time

from sqlalchemy import Connection

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import name_key, new_id
from evalgate.store.tables.runs import scores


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
