"""Queries people's reviews of the grades that judges gave."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from sqlalchemy import Connection, Text, select, type_coerce

from evalgate.schema.codec import restore
from evalgate.schema.results import Outcome
from evalgate.store.tables.runs import outcomes, reviews, runs, suite_runs

HumanVerdict: TypeAlias = Literal["agree", "disagree"]


class Grade(NamedTuple):
    """A stored outcome's identity, its grader's kind, and the suite that it was graded for."""

    run_id: str
    grader_index: int
    kind: str
    suite_id: str


def find_grade(connection: Connection, account: str, run_id: str, index: int) -> Grade | None:
    query = (
        select(outcomes.c.detail, suite_runs.c.suite_id)
        .select_from(outcomes.join(runs).join(suite_runs))
        .where(runs.c.account == account, runs.c.id == run_id, outcomes.c.grader_index == index)
    )
    row = connection.execute(query).first()
    return None if row is None else Grade(run_id, index, row.detail["kind"], row.suite_id)


def replace_review(
    connection: Connection, account: str, grade: Grade, verdict: HumanVerdict | None
) -> None:
    row = {"run_id": grade.run_id, "grader_index": grade.grader_index}
    connection.execute(reviews.delete().filter_by(**row))
    if verdict is not None:
        row |= {"account": account, "suite_id": grade.suite_id, "verdict": verdict}
        connection.execute(reviews.insert(), row)


def reviews_of(connection: Connection, suite_run_id: str) -> dict[tuple[str, int], HumanVerdict]:
    """Read a suite run's reviews, by run and grader."""
    query = select(reviews).join(runs).where(runs.c.suite_run_id == suite_run_id)
    return {(row.run_id, row.grader_index): row.verdict for row in connection.execute(query)}


class Reviewed(NamedTuple):
    """A judge's outcome, with where it was given and what a person made of it."""

    suite_run_id: str
    case: str
    run_id: str
    outcome: Outcome
    verdict: HumanVerdict


def reviews_of_suite(connection: Connection, account: str, suite_id: str) -> list[Reviewed]:
    """Read the reviews of all of a suite's runs, oldest run first."""
    outcome = (outcomes.c.run_id == runs.c.id) & (outcomes.c.grader_index == reviews.c.grader_index)
    query = (
        select(runs.c.suite_run_id, runs.c.summary, runs.c.id, outcomes.c.detail, reviews.c.verdict)
        .select_from(reviews.join(runs).join(outcomes, outcome))
        .where(reviews.c.account == account, reviews.c.suite_id == suite_id)
        .order_by(runs.c.started_at, runs.c.id, reviews.c.grader_index)
    )
    return [
        Reviewed(suite_run_id, summary["case"], run_id, restore(Outcome, detail), verdict)
        for suite_run_id, summary, run_id, detail, verdict in connection.execute(query)
    ]


def verdicts_by_run(connection: Connection, account: str, suite_id: str) -> Iterator[list[Outcome]]:
    """Yield the outcomes with a judge's verdict in each of a suite's runs, newest run first."""
    ids = select(suite_runs.c.id).filter_by(account=account, suite_id=suite_id)
    has_verdict = type_coerce(outcomes.c.detail, Text).contains('"verdict":"')
    judged = select(outcomes.c.detail).join(runs).where(has_verdict)
    for suite_run_id in connection.scalars(ids.order_by(suite_runs.c.started_at.desc())).all():
        details = connection.scalars(judged.where(runs.c.suite_run_id == suite_run_id))
        yield [restore(Outcome, detail) for detail in details]
