"""Reads only what decides a suite run's cases, which is far quicker than reading it all."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator

from sqlalchemy import Connection, Text, exists, select, type_coerce

from evalgate.schema.codec import attempt_record
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Outcome, RunResult
from evalgate.store.columns import name_key
from evalgate.store.suite_runs import SuiteRun
from evalgate.store.tables.runs import outcomes, runs

_DETAIL = type_coerce(outcomes.c.detail, Text)
_SUMMARY = type_coerce(runs.c.summary, Text)
# A quote inside a string is stored escaped, so no reasoning can look like one of these fields.
_ABSTAINED = _DETAIL.contains('"verdict":"insufficient_evidence"')
_IS_NO_PLAIN_PASS = (
    ~_DETAIL.contains('"passed":true') | _DETAIL.contains('"crashed":true') | _ABSTAINED
)
_MAY_ONLY_WARN = _DETAIL.contains('"severity":"soft"') | _ABSTAINED
_LACKS_PRICE = {
    "cost_usd": _SUMMARY.contains('"costUsd":null') & ~_SUMMARY.contains('"model":null'),
    "judge_cost_usd": _SUMMARY.contains('"judgeCostUsd":null')
    & ~_SUMMARY.contains('"judgeTokens":null')
    & ~_SUMMARY.contains('"judgeTokens":0'),
}
# Past this many, naming the cases is no quicker than reading them all.
_MOST_NAMED = 5000
# Stands for all the outcomes of a run that passed each of them, since a run with none fails.
_ALL_PASSED = attempt_record(RunResult([Outcome(0, "", "", "gate", passed=True)]))["outcomes"]


def deciding_summaries(
    connection: Connection, suite_run_id: str, cases: Collection[str] | None = None
) -> Iterator[JsonObject]:
    """Each run's summary, with only the outcomes that are no plain pass.

    Given `cases`, the runs of other cases may be left out. Otherwise every outcome is kept once a
    judge has abstained, since what that means depends on what the other graders decided.
    """
    whole = cases is None and has_abstention(connection, suite_run_id)
    chosen = runs.c.suite_run_id == suite_run_id
    if cases is not None and len(cases) <= _MOST_NAMED:
        chosen &= runs.c.case_key.in_([name_key(case) for case in cases])
    graded = exists().where(outcomes.c.run_id == runs.c.id)
    # Runs first: one that is stored meanwhile is then left out, and not read without its misses.
    found = connection.execute(select(runs.c.id, runs.c.summary, graded).where(chosen)).all()
    misses = defaultdict(list)
    query = select(outcomes.c.run_id, outcomes.c.detail).join(runs).where(chosen)
    if not whole:
        query = query.where(_IS_NO_PLAIN_PASS)
    for run_id, outcome in connection.execute(query.order_by(outcomes.c.grader_index)).all():
        misses[run_id].append(outcome)
    for run_id, summary, has_outcomes in found:
        summary["outcomes"] = misses.get(run_id) or (_ALL_PASSED if has_outcomes else ())
        yield summary


def has_abstention(connection: Connection, suite_run_id: str) -> bool:
    found = exists().where(
        outcomes.c.run_id == runs.c.id, runs.c.suite_run_id == suite_run_id, _ABSTAINED
    )
    return bool(connection.execute(select(found)).scalar())


def cases_that_may_warn(connection: Connection, suite_run_id: str) -> set[str]:
    """Those with a soft miss or an abstention."""
    query = select(runs.c.summary).select_from(outcomes.join(runs))
    query = query.where(runs.c.suite_run_id == suite_run_id, _MAY_ONLY_WARN, _IS_NO_PLAIN_PASS)
    return {summary["case"] for summary in connection.execute(query).scalars()}


def cases_that_mention(connection: Connection, suite_run_id: str, words: str) -> set[str]:
    """In an excerpt, an error or the reason of a miss. `words` are case-folded."""
    chosen, found = runs.c.suite_run_id == suite_run_id, set()
    as_stored = json.dumps(words)[1:-1]

    def keep_if_in(summary: JsonObject, *texts: str | None) -> None:
        if any(text and words in text.casefold() for text in texts):
            found.add(summary["case"])

    for stored in connection.execute(select(_SUMMARY).where(chosen)).scalars().all():
        # Parsing is the cost. Only text beyond ASCII folds in ways that its JSON does not show.
        if "\\u" in stored or as_stored in stored.lower():
            summary = json.loads(stored)
            keep_if_in(summary, summary["outputExcerpt"], summary["error"], summary["undecided"])
    misses = select(runs.c.summary, outcomes.c.detail).select_from(outcomes.join(runs))
    for summary, miss in connection.execute(misses.where(chosen, _IS_NO_PLAIN_PASS)):
        keep_if_in(summary, miss["label"] or miss["kind"], miss["reasoning"])
    return found


def whole_cost(connection: Connection, suite_run: SuiteRun, column: str) -> float | None:
    """A finished run's total in that column, or None if it leaves out an unknown price."""
    total: float | None = suite_run[column]
    unpriced = exists().where(runs.c.suite_run_id == suite_run.id, _LACKS_PRICE[column])
    return None if total is None or connection.execute(select(unpriced)).scalar() else total


def whole_output(connection: Connection, suite_run_id: str, case: str, repeat: int) -> str:
    query = select(runs.c.detail).filter_by(
        suite_run_id=suite_run_id, case_key=name_key(case), repeat=repeat
    )
    output: str = connection.execute(query).scalar_one()["output"]
    return output
