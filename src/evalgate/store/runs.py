"""Queries on runs, with their steps and outcomes. They take and give result records."""

import time
from collections import defaultdict

from sqlalchemy import ColumnElement, Connection, func, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import insert_many, name_key, new_id
from evalgate.store.scores import insert_scores, score_row
from evalgate.store.suite_runs import SuiteRun
from evalgate.store.tables.runs import outcomes, runs, steps

QUEUED = "queued"
RUNNING = "running"
SUCCEEDED = "succeeded"
FAILED = "failed"
CANCELLED = "cancelled"
UNFINISHED = (QUEUED, RUNNING)

# What only a look at one case needs. The fields in neither list are the run's summary.
_DETAIL = ("input", "expected", "output", "outputIsJson", "context", "hasTrace", "usage")
_NOT_SUMMARY = frozenset((*_DETAIL, "steps", "toolCalls", "outcomes", "id", "app", "scores"))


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


def insert_runs(connection: Connection, suite_run: SuiteRun, records: list[JsonObject]) -> None:
    """A suite's runs arrive finished, and are shadow runs."""
    account = suite_run.account
    shared = {
        "account": account,
        "target_name": suite_run.target_name,
        "name_key": name_key(suite_run.target_name),
        "suite_run_id": suite_run.id,
        "trigger_kind": "eval",
        "shadow": True,
        "depth": 0,
        "attempt": 1,
        "unannounced_since": time.time(),
        "origin": {},
    }
    run_rows: list[JsonObject] = []
    journal_rows: list[JsonObject] = []
    outcome_rows: list[JsonObject] = []
    score_rows: list[JsonObject] = []
    alike: dict[tuple[object, ...], JsonObject] = {}
    for run_id, record in zip(_free_ids(connection, records), records, strict=True):
        run_rows.append(shared | _run_row(run_id, record))
        journal_rows += step_rows(run_id, record)
        outcome_rows += [
            {
                "run_id": run_id,
                "grader_index": outcome["graderIndex"],
                "detail": _shared(outcome, alike),
            }
            for outcome in record["outcomes"]
        ]
        for score in record.get("scores") or ():
            is_own = score.get("runId") in (None, record.get("id"))
            scored, scorer = (run_id, None) if is_own else (score["runId"], suite_run.target_name)
            score_rows.append(score_row(account, scored, score, scorer=scorer, once=True))
    for table, rows in ((runs, run_rows), (steps, journal_rows), (outcomes, outcome_rows)):
        insert_many(connection, table, rows)
    if score_rows:
        known = own_run_ids(connection, account, {row["run_id"] for row in score_rows})
        insert_scores(connection, [row for row in score_rows if row["run_id"] in known])


def _shared(outcome: JsonObject, alike: dict[tuple[object, ...], JsonObject]) -> JsonObject:
    """One object for equal outcomes: a check passes in the same words for every case."""
    try:
        return alike.setdefault(tuple(outcome.items()), outcome)
    except TypeError:  # A judge's holds lists, and is seldom repeated.
        return outcome


def own_run_ids(connection: Connection, account: str, ids: set[str]) -> set[str]:
    query = select(runs.c.id, runs.c.account).where(runs.c.id.in_([*filter(_is_id, ids)]))
    return {run_id for run_id, owner in connection.execute(query) if owner == account}


def _is_id(text: str) -> bool:
    """Whether it could be one, and so is safe to send to either database."""
    return text.isascii() and text.isprintable() and len(text) <= 200


def record_columns(record: JsonObject) -> JsonObject:
    return {
        "summary": {key: value for key, value in record.items() if key not in _NOT_SUMMARY},
        "detail": {key: record[key] for key in _DETAIL},
    }


def ending(record: JsonObject) -> str:
    return SUCCEEDED if record["error"] is None and record["undecided"] is None else FAILED


def mark_undecided(connection: Connection, suite_run_id: str, reason: str) -> None:
    stored = select(runs.c.id, runs.c.summary).where(runs.c.suite_run_id == suite_run_id)
    for run_id, summary in connection.execute(stored).all():
        amended = summary | {"undecided": reason}
        connection.execute(runs.update().where(runs.c.id == run_id).values(summary=amended))


def run_summaries(connection: Connection, suite_run_id: str) -> dict[str, JsonObject]:
    """Every run of a suite run by id, with its outcomes and no input, output or journal."""
    return _summaries(connection, runs.c.suite_run_id == suite_run_id)


def count_finished_cases(connection: Connection, suite_run_id: str, repeats: int) -> int:
    cases = select(runs.c.case_key).where(runs.c.suite_run_id == suite_run_id)
    finished = cases.group_by(runs.c.case_key).having(func.count() >= repeats)
    return connection.execute(select(func.count()).select_from(finished.subquery())).scalar_one()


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
        run_id: summary | {"id": run_id, "outcomes": graded[run_id]}
        for run_id, summary in connection.execute(query)
    }


def _free_ids(connection: Connection, records: list[JsonObject]) -> list[str]:
    """Each record's own id, unless it has none or that is another run's."""
    wanted = [record.get("id") or "" for record in records]
    query = select(runs.c.id).where(runs.c.id.in_([*filter(_is_id, wanted)]))
    taken = {"", *connection.scalars(query)}
    ids = []
    for run_id in wanted:
        ids.append(run_id if run_id not in taken and _is_id(run_id) else new_id("run"))
        taken.add(run_id)
    return ids


def _run_row(run_id: str, record: JsonObject) -> JsonObject:
    return {
        "id": run_id,
        "app": record.get("app") or "default",
        "case_key": name_key(record["case"]),
        "repeat": record["repeat"],
        "status": ending(record),
        "started_at": record["startedAt"],
        "ended_at": record["startedAt"] + (record["durationMs"] or 0) / 1000,
        **record_columns(record),
    }


def step_rows(run_id: str, record: JsonObject) -> list[JsonObject]:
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
