"""Queries a suite's cases, the ensured cases that they displaced, and its archive."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, Integer, Select, bindparam, cast, func, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import equals, json_has_text, name_key, new_id
from evalgate.store.prepared import Prepared
from evalgate.store.tables.suites import archived_cases, cases, displaced_cases, suites

_BY_ID = cases.c.id == bindparam("case_id")
_COUNT_ENABLED = Prepared(
    select(func.count()).where(cases.c.suite_id == bindparam("suite"), cases.c.enabled)
)
_DELETE, _UPDATE, _INSERT = (
    cases.delete().where(_BY_ID),
    cases.update().where(_BY_ID),
    cases.insert(),
)
_FORGET_DISPLACED = Prepared(
    displaced_cases.delete().where(displaced_cases.c.suite_id == bindparam("suite"))
)
# How a repo case took an added case over. A copy loses nothing, so the archive does not show it.
COPIED, REPLACED = "copied", "replaced"
_IS_SHOWN = archived_cases.c.taken_over.is_distinct_from(COPIED)


class EnsuredCase(NamedTuple):
    name: str
    ensured_hash: str
    inherits: bool
    definition: JsonObject


@dataclass
class Draft:
    """The content of a case that is written by id."""

    definition: JsonObject
    inherits: bool = True
    enabled: bool = True
    origin: str = "manual"
    notes: str | None = None


@dataclass(kw_only=True)
class CaseRow(Draft):
    """A current or an archived case. The defaults stand for the columns that its table lacks."""

    id: str
    suite_id: str
    position: int
    name: str
    created_at: float
    updated_at: float
    ensured_hash: str | None = None
    archived_at: float = 0
    taken_over: str | None = None


class CaseOutline(NamedTuple):
    id: str
    position: int
    ensured_hash: str | None


def all_cases(connection: Connection, suite_id: str) -> list[CaseRow]:
    return _fetch(connection, _cases_of(suite_id))


def page_of_cases(
    connection: Connection,
    suite_id: str,
    state: str | None,
    search: str | None,
    limit: int,
    offset: int,
) -> tuple[list[CaseRow], int]:
    """Return a page of cases and their total. The archive is listed newest first."""
    table = archived_cases if state == "archived" else cases
    chosen = [table.c.suite_id == suite_id]
    if state in ("enabled", "disabled"):
        chosen.append(table.c.enabled == (state == "enabled"))
    if state == "archived":
        chosen.append(_IS_SHOWN)
    if search:
        chosen.append(json_has_text(table.c.definition, search))
    newest = [table.c.archived_at.desc()] if state == "archived" else []
    query = select(table).where(*chosen).order_by(*newest, table.c.position)
    total = connection.execute(select(func.count()).where(*chosen)).scalar_one()
    return _fetch(connection, query.limit(limit).offset(offset)), total


def touched_cases(connection: Connection, suite_id: str) -> list[CaseRow]:
    return _fetch(connection, _cases_of(suite_id).where(cases.c.ensured_hash.is_(None)))


_OUTLINES = Prepared(
    select(*cases.c["name", *CaseOutline._fields])
    .where(cases.c.suite_id == bindparam("suite"))
    .order_by(cases.c.position)
)


def case_outlines(connection: Connection, suite_id: str) -> dict[str, CaseOutline]:
    """List the cases by name, in order, without reading their content."""
    rows = _OUTLINES.run(connection, {"suite": suite_id})
    return {name: CaseOutline(*rest) for name, *rest in rows}


def case_by_id(connection: Connection, suite_id: str, case_id: str) -> CaseRow | None:
    query = _cases_of(suite_id).where(equals(cases.c.id, case_id))
    return next(iter(_fetch(connection, query)), None)


def case_named(connection: Connection, suite_id: str, name: str) -> CaseRow | None:
    query = _cases_of(suite_id).where(cases.c.name_key == name_key(name))
    return next(iter(_fetch(connection, query)), None)


def case_counts(connection: Connection, suite_ids: list[str]) -> dict[str, tuple[int, int]]:
    """Count each suite's cases, and those of them that are enabled."""
    query = (
        select(cases.c.suite_id, func.count(), func.sum(cast(cases.c.enabled, Integer)))
        .where(cases.c.suite_id.in_(suite_ids))
        .group_by(cases.c.suite_id)
    )
    counted = {suite_id: (total, enabled) for suite_id, total, enabled in connection.execute(query)}
    return dict.fromkeys(suite_ids, (0, 0)) | counted


def count_enabled(connection: Connection, suite_id: str) -> int:
    return int(_COUNT_ENABLED.value(connection, {"suite": suite_id}))


def displaced_hashes(connection: Connection, suite_id: str) -> dict[str, str]:
    query = select(displaced_cases).where(displaced_cases.c.suite_id == suite_id)
    rows = connection.execute(query.order_by(displaced_cases.c.position))
    return {row.name: row.ensured_hash for row in rows}


def replace_cases(
    connection: Connection,
    suite_id: str,
    wanted: list[EnsuredCase],
    *,
    rewrite: bool,
    keep: Collection[str] = (),
) -> None:
    """Write the rows that differ, or all to `rewrite`. A case keeps its id with its name.

    The cases named in `keep` stay, after the wanted ones.
    """
    unclaimed = case_outlines(connection, suite_id)
    now = time.time()
    added: list[JsonObject] = []
    changed: list[JsonObject] = []
    moved: list[JsonObject] = []
    for position, case in enumerate(wanted):
        row = {**case._asdict(), "position": position, "enabled": True, "updated_at": now}
        saved = unclaimed.pop(case.name, None)
        if saved is None:
            row |= {"name_key": name_key(case.name), "origin": "manual"}
            added.append(row | _new_row(suite_id, now))
        elif rewrite or saved.ensured_hash != case.ensured_hash:
            changed.append(row | {"case_id": saved.id})
        elif saved.position != position:
            moved.append({"case_id": saved.id, "position": position})
    for position, name in enumerate(keep, len(wanted)):
        moved.append({"case_id": unclaimed.pop(name).id, "position": position})
    for statement, rows in (
        (_DELETE, [{"case_id": saved.id} for saved in unclaimed.values()]),
        (_UPDATE, changed),
        (_UPDATE, moved),
        (_INSERT, added),
    ):
        if rows:
            connection.execute(statement, rows)
    _FORGET_DISPLACED.run(connection, {"suite": suite_id})


def append_cases(connection: Connection, suite_id: str, drafts: Sequence[Draft]) -> list[CaseRow]:
    if not drafts:
        return []
    own = cases.c.suite_id == suite_id
    after_last = select(func.coalesce(func.max(cases.c.position) + 1, 0)).where(own)
    first, now = connection.execute(after_last).scalar_one(), time.time()
    rows = [
        _content(draft, now) | _new_row(suite_id, now) | {"position": position}
        for position, draft in enumerate(drafts, first)
    ]
    connection.execute(cases.insert(), rows)
    _mark_touched(connection, suite_id)
    return _fetch(connection, _cases_of(suite_id).where(cases.c.position >= first))


def rewrite_case(connection: Connection, case: CaseRow, draft: Draft) -> CaseRow:
    _displace(connection, case)
    chosen = cases.c.id == case.id
    connection.execute(cases.update().where(chosen), _content(draft, time.time()))
    return _fetch(connection, select(cases).where(chosen))[0]


def delete_case(connection: Connection, case: CaseRow) -> None:
    _displace(connection, case)
    connection.execute(cases.delete().where(cases.c.id == case.id))
    namesakes = [each for each in taken_over(connection, case.suite_id) if each.name == case.name]
    release(connection, namesakes, in_repo=[case.name])


def archive(connection: Connection, replaced: list[CaseRow], how: str | None = None) -> None:
    """Copy cases to the archive. `how` says that the repo took them over."""
    marks = {"archived_at": time.time(), "taken_over": how}
    copied = [column.name for column in archived_cases.c if column.name in cases.c]
    rows = [
        {key: getattr(case, key) for key in copied} | {"id": new_id("case")} | marks
        for case in replaced
    ]
    if rows:
        connection.execute(archived_cases.insert(), rows)


def archived(connection: Connection, suite_id: str) -> list[CaseRow]:
    """List the archive, oldest first."""
    query = select(archived_cases).where(archived_cases.c.suite_id == suite_id, _IS_SHOWN)
    order = (archived_cases.c.archived_at, archived_cases.c.position)
    return _fetch(connection, query.order_by(*order))


def taken_over(connection: Connection, suite_id: str) -> list[CaseRow]:
    """List the added cases that wait in the archive while a repo case has their name."""
    chosen = archived_cases.c.suite_id == suite_id, archived_cases.c.taken_over.is_not(None)
    query = select(archived_cases).where(*chosen).order_by(archived_cases.c.position)
    return _fetch(connection, query)


def release(connection: Connection, taken: list[CaseRow], in_repo: Collection[str]) -> None:
    """Make taken-over cases plain archived ones, less those that the repo has a copy of."""
    unarchive(connection, [c for c in taken if c.taken_over == COPIED and c.name in in_repo])
    if taken:
        statement = archived_cases.update().where(archived_cases.c.id == bindparam("case_id"))
        connection.execute(statement, [{"case_id": c.id, "taken_over": None} for c in taken])


def unarchive(connection: Connection, restored: list[CaseRow]) -> None:
    if restored:
        statement = archived_cases.delete().where(archived_cases.c.id == bindparam("case_id"))
        connection.execute(statement, [{"case_id": case.id} for case in restored])


def _cases_of(suite_id: str) -> Select[Any]:
    return select(cases).where(cases.c.suite_id == suite_id).order_by(cases.c.position)


def _fetch(connection: Connection, query: Select[Any]) -> list[CaseRow]:
    columns = [column for column in query.selected_columns if column.name != "name_key"]
    rows = connection.execute(query.with_only_columns(*columns))
    names = list(rows.keys())
    return [CaseRow(**dict(zip(names, row, strict=True))) for row in rows]


def _content(draft: Draft, now: float) -> JsonObject:
    name = draft.definition["name"]
    given: JsonObject = {key: getattr(draft, key) for key in Draft.__match_args__}
    given |= {"name": name, "name_key": name_key(name)}
    return given | {"ensured_hash": None, "updated_at": now}


def _new_row(suite_id: str, now: float) -> JsonObject:
    return {"id": new_id("case"), "suite_id": suite_id, "created_at": now}


def _displace(connection: Connection, case: CaseRow) -> None:
    if case.ensured_hash is not None:
        row = {column.name: getattr(case, column.name) for column in displaced_cases.c}
        connection.execute(displaced_cases.insert(), row)
        _mark_touched(connection, case.suite_id)


def _mark_touched(connection: Connection, suite_id: str) -> None:
    connection.execute(suites.update().where(suites.c.id == suite_id), {"cases_touched": True})
