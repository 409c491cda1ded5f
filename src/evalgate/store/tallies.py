"""Queries on the tally of cases that each closed suite run leaves."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from evalgate.store.tables.runs import tallies


class Tally(NamedTuple):
    """Lists of one length, which are read several times faster than an object for each case."""

    names: list[str]
    fingerprints: list[str]
    statuses: list[str]
    # Of a case's attempts.
    passes: list[int]
    failures: list[int]


def replace_tally(connection: Connection, suite_run_id: str, tally: Tally) -> None:
    connection.execute(tallies.delete().where(tallies.c.suite_run_id == suite_run_id))
    connection.execute(tallies.insert(), {"suite_run_id": suite_run_id, "cases": tally._asdict()})


def tallies_of(connection: Connection, suite_run_ids: list[str]) -> dict[str, Tally]:
    query = select(tallies).where(tallies.c.suite_run_id.in_(suite_run_ids))
    return {run_id: Tally(**cases) for run_id, cases in connection.execute(query)}
