"""Chooses the runs that are old and that nothing refers to, and deletes them."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from sqlalchemy import ColumnElement, Connection, Table, Text, exists, select, type_coerce

from evalgate.store import suite_runs as suite_run_rows
from evalgate.store.runs import UNFINISHED
from evalgate.store.tables.datasets import eval_sets
from evalgate.store.tables.runs import outbox, reviews, runs, scores, suite_runs
from evalgate.store.tables.suites import archived_cases, cases, proposals, suites

Kind: TypeAlias = Literal["suite run", "eval set", "other run"]

GOING = "still going"
# A process that sends its own results may only be asleep, but not for this long.
_ABANDONED_SECONDS = 86_400
_RUN_ID = re.compile(r"run_[0-9a-f]{25}")
_IDS_PER_STATEMENT = 500


class Unit(NamedTuple):
    """What is kept or deleted as a whole."""

    kind: Kind
    id: str


@dataclass
class Choice:
    unwanted: list[Unit] = field(default_factory=list)
    # How many were old enough and are kept all the same, by the reason.
    spared: Counter[str] = field(default_factory=Counter)
    # Whether any run, old or new, is still going.
    is_busy: bool = False


def choose(
    connection: Connection, keep: int | None, before: float | None, baselines: Collection[str]
) -> Choice:
    """Find what began `before`, and is past the newest `keep` of its variant, dataset or flow."""
    seen: Counter[Hashable] = Counter()
    old = []
    for unit, group, started_at in _newest_first(connection):
        seen[group] += 1
        if (keep is None or seen[group] > keep) and (before is None or started_at < before):
            old.append(unit)
    reasons = _reasons_to_keep(connection, baselines)
    unwanted = {unit for unit in old if unit not in reasons}
    bases = _bases(connection)
    kept = [unit for unit in bases if unit not in unwanted]
    while kept:
        for base in bases[kept.pop()] & unwanted:
            reasons[base] = "the source of a fork or a regrade"
            unwanted.remove(base)
            kept.append(base)
    return Choice(
        [unit for unit in old if unit in unwanted],
        Counter(reasons[unit] for unit in old if unit in reasons),
        GOING in reasons.values(),
    )


def _newest_first(connection: Connection) -> Iterator[tuple[Unit, Hashable, float]]:
    """Yield each unit with the group that `keep` counts in, and its start."""
    is_alone = runs.c.suite_run_id.is_(None) & runs.c.eval_set_id.is_(None)
    suite, run = suite_runs.c, runs.c
    queries = {
        "suite run": select(
            suite.id, suite.started_at, suite.account, suite.name_key, suite.variant
        ),
        "eval set": select(eval_sets.c.id, eval_sets.c.created_at, eval_sets.c.dataset_id),
        "other run": select(run.id, run.started_at, run.account, run.app, run.name_key).where(
            is_alone
        ),
    }
    kinds: tuple[Kind, ...] = ("suite run", "eval set", "other run")
    for kind in kinds:
        query = queries[kind]
        rows = connection.execute(query.order_by(query.selected_columns[1].desc()))
        for unit_id, started_at, *group in rows.all():
            yield Unit(kind, unit_id), (kind, *group), started_at


def _reasons_to_keep(connection: Connection, baselines: Collection[str]) -> dict[Unit, str]:
    pinned = [*filter(None, connection.scalars(select(suites.c.baseline_run_id))), *baselines]
    reasons = {Unit("suite run", run_id): "a baseline" for run_id in pinned}
    for ids in _batched(sorted(_captured(connection))):
        reasons |= dict.fromkeys(_units(connection, runs.c.id.in_(ids)), "the source of a case")
    reasons |= dict.fromkeys(_units(connection, _is_judged()), "reviewed or scored by a person")
    undelivered = runs.c.id.in_(select(outbox.c.run_id).where(outbox.c.due_at.is_not(None)))
    going = _units(connection, runs.c.status.in_(UNFINISHED) | undelivered)
    abandoned = (suite_runs.c.mode == "external") & (
        suite_runs.c.alive_at < time.time() - _ABANDONED_SECONDS
    )
    is_open = (suite_runs.c.status == suite_run_rows.RUNNING) & ~abandoned
    going += [
        Unit("suite run", i) for i in connection.scalars(select(suite_runs.c.id).where(is_open))
    ]
    return reasons | dict.fromkeys(going, GOING)


def _is_judged() -> ColumnElement[bool]:
    scored = select(scores.c.run_id).where(scores.c.source == "human")
    return runs.c.id.in_(select(reviews.c.run_id)) | runs.c.id.in_(scored)


def _captured(connection: Connection) -> set[str]:
    """Find the runs that cases name, whether those are saved, archived or proposed."""
    columns = [
        table.c[name] for table in (cases, archived_cases) for name in ("definition", "notes")
    ]
    found: set[str] = set()
    for column in (*columns, proposals.c.proposed_case, proposals.c.source_refs):
        text = type_coerce(column, Text)
        for stored in connection.scalars(select(text).where(text.contains("run_"))):
            found.update(_RUN_ID.findall(stored))
    return found


def _bases(connection: Connection) -> defaultdict[Unit, set[Unit]]:
    """Map each unit that holds a fork or is a regrade to those that it was made from."""
    fork = runs.alias()
    columns = [
        each.c[name] for each in (fork, runs) for name in ("id", "suite_run_id", "eval_set_id")
    ]
    bases = defaultdict(set)
    for row in connection.execute(select(*columns).where(fork.c.replay_of == runs.c.id)):
        bases[_unit(*row[:3])].add(_unit(*row[3:]))
    regrades = select(suite_runs.c.id, suite_runs.c.regrade_of)
    for run_id, source in connection.execute(regrades.where(suite_runs.c.regrade_of.is_not(None))):
        bases[Unit("suite run", run_id)].add(Unit("suite run", source))
    return bases


def _units(connection: Connection, chosen: ColumnElement[bool]) -> list[Unit]:
    query = select(runs.c.id, runs.c.suite_run_id, runs.c.eval_set_id).where(chosen)
    return [_unit(*row) for row in connection.execute(query)]


def _unit(run_id: str, suite_run_id: str | None, eval_set_id: str | None) -> Unit:
    if suite_run_id:
        return Unit("suite run", suite_run_id)
    return Unit("eval set", eval_set_id) if eval_set_id else Unit("other run", run_id)


def in_transactions(units: Iterable[Unit]) -> Iterator[tuple[Kind, Sequence[str]]]:
    """Group units so that no deletion keeps other writers waiting for long."""
    single = []
    for unit in units:
        if unit.kind == "other run":
            single.append(unit.id)
        else:
            yield unit.kind, [unit.id]
    for ids in _batched(single):
        yield "other run", ids


def delete(connection: Connection, kind: Kind, ids: Sequence[str]) -> int:
    """Delete units with all that belongs to them, unless a person has judged one meanwhile."""
    tables: dict[Kind, tuple[Table, ColumnElement[str]]] = {
        "suite run": (suite_runs, runs.c.suite_run_id),
        "eval set": (eval_sets, runs.c.eval_set_id),
        "other run": (runs, runs.c.id),
    }
    table, owner = tables[kind]
    judged = exists().where(reviews.c.run_id == runs.c.id) | exists().where(
        scores.c.run_id == runs.c.id, scores.c.source == "human"
    )
    ids = [*set(ids) - set(connection.scalars(select(owner).where(owner.in_(ids), judged)))]
    theirs = select(runs.c.id).where(owner.in_(ids))
    connection.execute(outbox.delete().where(outbox.c.run_id.in_(theirs)))
    if kind == "eval set":
        connection.execute(runs.delete().where(owner.in_(ids)))
    return connection.execute(table.delete().where(table.c.id.in_(ids))).rowcount


def _batched(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[at : at + _IDS_PER_STATEMENT] for at in range(0, len(ids), _IDS_PER_STATEMENT))
