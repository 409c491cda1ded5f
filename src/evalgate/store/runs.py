"""Queries on runs, with their steps and outcomes. They take and give result records."""

from collections import defaultdict

from sqlalchemy import ColumnElement, Connection, func, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import name_key, new_id
from evalgate.store.tables.runs import outcomes, runs, steps

# What only a look at one case needs. The fields in neither list are the run's summary.
_DETAIL = ("input", "expected", "output", "outputIsJson", "context", "hasTrace", "usage")
_NOT_SUMMARY = frozenset((*_DETAIL, "steps", "toolCalls", "outcomes"))


def unstored(
    connection: Connection, suite_run_id: str, records: list[JsonObject]
) -> list[JsonObject]:
    """The first record of each case and repeat that has no run yet."""
    keys = [name_key(record["case"]) for record in records]
    query = select(runs.c.case_key, runs.c.repeat).where(
        runs.c.suite_run_id == suite_run_id, runs.c.case_key.in_(set(keys))
    )
    seen = {(key, repeat) for key, repeat in connection.execute(query)}
    fresh = []
    for key, record in zip(keys, records, strict=True):
        if (key, record["repeat"]) not in seen:
            seen.add((key, record["repeat"]))
            fresh.append(record)
    return fresh


def insert_runs(connection: Connection, suite_run: JsonObject, records: list[JsonObject]) -> None:
    shared = {
        "account": suite_run["account"],
        "target_name": suite_run["target_name"],
        "suite_run_id": suite_run["id"],
    }
    run_rows: list[JsonObject] = []
    step_rows: list[JsonObject] = []
    outcome_rows: list[JsonObject] = []
    for record in records:
        run_id = new_id("run")
        run_rows.append(shared | _run_row(run_id, record))
        step_rows += _step_rows(run_id, record)
        outcome_rows += [
            {"run_id": run_id, "grader_index": outcome["graderIndex"], "detail": outcome}
            for outcome in record["outcomes"]
        ]
    for table, rows in ((runs, run_rows), (steps, step_rows), (outcomes, outcome_rows)):
        if rows:
            connection.execute(table.insert(), rows)


def mark_undecided(connection: Connection, suite_run_id: str, reason: str) -> None:
    stored = select(runs.c.id, runs.c.summary).where(runs.c.suite_run_id == suite_run_id)
    for run_id, summary in connection.execute(stored).all():
        amended = summary | {"undecided": reason}
        connection.execute(runs.update().where(runs.c.id == run_id).values(summary=amended))


def run_summaries(connection: Connection, suite_run_id: str) -> dict[str, JsonObject]:
    """Every run of a suite run by id, with its outcomes and no input, output or journal."""
    return _summaries(connection, runs.c.suite_run_id == suite_run_id)


def count_finished_cases(connection: Connection, suite_run_id: str) -> int:
    query = select(func.count(runs.c.case_key.distinct()))
    return connection.execute(query.where(runs.c.suite_run_id == suite_run_id)).scalar_one()


def whole_runs(
    connection: Connection, suite_run_id: str, case_name: str | None = None
) -> dict[str, JsonObject]:
    """The runs of one case, or of all, by id."""
    chosen = runs.c.suite_run_id == suite_run_id
    if case_name is not None:
        chosen &= runs.c.case_key == name_key(case_name)
    records = _summaries(connection, chosen)
    for run_id, detail in connection.execute(select(runs.c.id, runs.c.detail).where(chosen)):
        records[run_id].update(detail, steps=[], toolCalls=[])
    journal = select(steps).join(runs).where(chosen).order_by(steps.c.position)
    for step in connection.execute(journal):
        records[step.run_id]["toolCalls" if step.is_tool_call else "steps"].append(step.detail)
    return records


def _summaries(connection: Connection, chosen: ColumnElement[bool]) -> dict[str, JsonObject]:
    graded = defaultdict(list)
    query = select(outcomes.c.run_id, outcomes.c.detail).join(runs).where(chosen)
    for run_id, outcome in connection.execute(query.order_by(outcomes.c.grader_index)):
        graded[run_id].append(outcome)
    query = select(runs.c.id, runs.c.summary).where(chosen).order_by(runs.c.repeat)
    return {
        run_id: summary | {"outcomes": graded[run_id]}
        for run_id, summary in connection.execute(query)
    }


def _run_row(run_id: str, record: JsonObject) -> JsonObject:
    completed = record["error"] is None and record["undecided"] is None
    return {
        "id": run_id,
        "case_key": name_key(record["case"]),
        "repeat": record["repeat"],
        "status": "completed" if completed else "failed",
        "started_at": record["startedAt"],
        "summary": {key: value for key, value in record.items() if key not in _NOT_SUMMARY},
        "detail": {key: record[key] for key in _DETAIL},
    }


def _step_rows(run_id: str, record: JsonObject) -> list[JsonObject]:
    journal = [(step, False) for step in record["steps"]]
    journal += [(call, True) for call in record["toolCalls"]]
    journal.sort(key=lambda entry: entry[0]["position"])
    return [
        {
            "run_id": run_id,
            "position": position,
            "is_tool_call": is_tool_call,
            "name": span["name"],
            "detail": span,
        }
        for position, (span, is_tool_call) in enumerate(journal)
    ]
