"""Reads only what decides a suite run's cases, which is far quicker than reading it all."""

from collections import defaultdict
from collections.abc import Iterator

from sqlalchemy import Connection, Text, exists, select, type_coerce

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.records import attempt_record
from evalgate.schema.results import Attempt, Outcome
from evalgate.store.columns import name_key
from evalgate.store.tables.runs import outcomes, runs

_DETAIL = type_coerce(outcomes.c.detail, Text)
# A quote inside a string is stored escaped, so no reasoning can look like one of these fields.
_IS_NO_PLAIN_PASS = (
    ~_DETAIL.contains('"passed":true')
    | _DETAIL.contains('"crashed":true')
    | _DETAIL.contains('"verdict":"insufficient_evidence"')
)
# Stands for all the outcomes of a run that passed each of them, since a run with none fails.
_ALL_PASSED = attempt_record(Attempt([Outcome(0, "", "", "gate", passed=True)]))["outcomes"]


def deciding_summaries(connection: Connection, suite_run_id: str) -> Iterator[JsonObject]:
    """Each run's summary, with only the outcomes that are no plain pass."""
    chosen = runs.c.suite_run_id == suite_run_id
    graded = exists().where(outcomes.c.run_id == runs.c.id)
    # Runs first: one that is stored meanwhile is then left out, and not read without its misses.
    found = connection.execute(select(runs.c.id, runs.c.summary, graded).where(chosen)).all()
    misses = defaultdict(list)
    query = select(outcomes.c.run_id, outcomes.c.detail).join(runs).where(chosen, _IS_NO_PLAIN_PASS)
    for run_id, outcome in connection.execute(query.order_by(outcomes.c.grader_index)).all():
        misses[run_id].append(outcome)
    for run_id, summary, has_outcomes in found:
        summary["outcomes"] = misses.get(run_id) or (_ALL_PASSED if has_outcomes else ())
        yield summary


def whole_output(connection: Connection, suite_run_id: str, case: str, repeat: int) -> str:
    query = select(runs.c.detail).filter_by(
        suite_run_id=suite_run_id, case_key=name_key(case), repeat=repeat
    )
    output: str = connection.execute(query).scalar_one()["output"]
    return output
