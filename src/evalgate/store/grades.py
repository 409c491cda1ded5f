"""Queries on people's reviews of the grades that judges gave."""

from typing import Literal, NamedTuple, TypeAlias

from sqlalchemy import Connection, func, select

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


def count_verdicts(connection: Connection, account: str, suite_id: str) -> dict[HumanVerdict, int]:
    query = select(reviews.c.verdict, func.count()).filter_by(account=account, suite_id=suite_id)
    return {row[0]: row[1] for row in connection.execute(query.group_by(reviews.c.verdict))}
