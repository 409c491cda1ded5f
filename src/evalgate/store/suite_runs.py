"""Queries on suite runs."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import name_key, new_id
from evalgate.store.tables.runs import selections, suite_runs

RUNNING = "running"


def insert_suite_run(connection: Connection, suite: Row[Any], request: JsonObject) -> str:
    run_id = new_id("eval")
    ((target_type, target_name),) = suite.definition["target"].items()
    row = {
        "id": run_id,
        "account": suite.account,
        "suite_id": suite.id,
        "name_key": suite.name_key,
        "name": suite.name,
        "target_type": target_type,
        "target_name": target_name,
        "file": request.get("file"),
        "content_hash": request["contentHash"],
        "strict": request["strict"],
        "require_verdicts": request.get("requireVerdicts", False),
        "min_score": request["minScore"],
        "status": RUNNING,
        "total_cases": len(request["cases"]),
        "started_at": time.time(),
    }
    connection.execute(suite_runs.insert(), row)
    connection.execute(selections.insert(), {"suite_run_id": run_id, "cases": request["cases"]})
    return run_id


def suite_run_by_id(connection: Connection, account: str, run_id: str) -> Row[Any] | None:
    # No id holds anything else, and a driver may refuse to send it.
    if not run_id.isprintable():
        return None
    query = select(suite_runs).where(suite_runs.c.account == account, suite_runs.c.id == run_id)
    return connection.execute(query).first()


def selected_cases(connection: Connection, run_id: str) -> list[JsonObject]:
    query = select(selections.c.cases).where(selections.c.suite_run_id == run_id)
    selected: list[JsonObject] = connection.execute(query).scalar_one()
    return selected


def close_suite_run(
    connection: Connection, run_id: str, status: str, score: float, passed_cases: int
) -> None:
    connection.execute(
        suite_runs.update()
        .where(suite_runs.c.id == run_id)
        .values(status=status, score=score, passed_cases=passed_cases, finished_at=time.time())
    )


def newest_suite_runs(
    connection: Connection, account: str, suite_name: str | None, limit: int
) -> Sequence[Row[Any]]:
    query = select(suite_runs).where(suite_runs.c.account == account)
    if suite_name is not None:
        query = query.where(suite_runs.c.name_key == name_key(suite_name))
    return connection.execute(query.order_by(suite_runs.c.started_at.desc()).limit(limit)).all()
