"""Queries on how the cases of each closed suite run were decided."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from evalgate.schema.results import Status
from evalgate.store.tables.runs import tallies


class Tally(NamedTuple):
    """Lists of one length, which are read several times faster than an object for each case."""

    names: list[str]
    fingerprints: list[str]
    statuses: list[Status]
    # Of a case's runs.
    passes: list[int]
    failures: list[int]


class Reasons(NamedTuple):
    """What a case's status rests on. The defaults are those of a pass with no warning."""

    # Of each finished run, in the order of their repeats.
    statuses: list[Status]
    # The index of the run that explains the case's status, or None if that run never finished.
    shown: int | None = 0
    # The grader indexes of that run's faults and warnings.
    faults: Sequence[int] = ()
    warnings: Sequence[int] = ()
    # As on `CaseVerdict`.
    unjudged: int = 0
    note: str | None = None


def replace_tally(
    connection: Connection, suite_run_id: str, tally: Tally, reasons: dict[int, Reasons]
) -> None:
    connection.execute(tallies.delete().where(tallies.c.suite_run_id == suite_run_id))
    rows = [[position, *each] for position, each in reasons.items()]
    row = {"suite_run_id": suite_run_id, "cases": tally._asdict(), "reasons": rows}
    connection.execute(tallies.insert(), row)


def tallies_of(connection: Connection, suite_run_ids: list[str]) -> dict[str, Tally]:
    query = select(tallies.c.suite_run_id, tallies.c.cases)
    found = connection.execute(query.where(tallies.c.suite_run_id.in_(suite_run_ids)))
    return {suite_run_id: Tally(**cases) for suite_run_id, cases in found}


def reasons_of(connection: Connection, suite_run_id: str) -> dict[int, Reasons]:
    """Read the reasons of the cases that are no plain pass, by position."""
    query = select(tallies.c.reasons).where(tallies.c.suite_run_id == suite_run_id)
    return {row[0]: Reasons._make(row[1:]) for row in connection.execute(query).scalar_one()}
