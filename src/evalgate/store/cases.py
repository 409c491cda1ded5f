"""Queries on a suite's cases, on what they displaced, and on its archive."""

import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Integer, Row, bindparam, cast, func, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import equals, json_has_text, name_key, new_id
from evalgate.store.tables.suites import archived_cases, cases, displaced_cases, suites

_BY_ID = cases.c.id == bindparam("case_id")
# How a repo case took an added case over. A copy loses nothing, so the archive does not show it.
COPIED, REPLACED = "copied", "replaced"
_IS_SHOWN = archived_cases.c.taken_over.is_distinct_from(COPIED)


class EnsuredCase(NamedTuple):
    name: str
    ensured_hash: str
    inherits: bool
    definition: JsonObject


class Draft(NamedTuple):
    """A case that is written by id."""

    definition: JsonObject
    inherits: bool
    enabled: bool
    origin: str
    notes: str | None


def all_cases(connection: Connection, suite_id: str) -> Sequence[Row[Any]]:
    query = select(cases).where(cases.c.suite_id == suite_id)
    return connection.execute(query.order_by(cases.c.position)).all()


def page_of_cases(
    connection: Connection,
    suite_id: str,
    state: str | None,
    search: str | None,
    limit: int,
    offset: int,
) -> tuple[Sequence[Row[Any]], int]:
    """And how many there are in all. The archive is listed newest first."""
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
    return connection.execute(query.limit(limit).offset(offset)).all(), total


def touched_cases(connection: Connection, suite_id: str) -> Sequence[Row[Any]]:
    query = select(cases).where(cases.c.suite_id == suite_id, cases.c.ensured_hash.is_(None))
    return connection.execute(query.order_by(cases.c.position)).all()


def case_outlines(connection: Connection, suite_id: str) -> dict[str, Row[Any]]:
    """By name, in order, and without their content."""
    query = select(cases.c.name, cases.c.id, cases.c.position, cases.c.ensured_hash)
    rows = connection.execute(query.where(cases.c.suite_id == suite_id).order_by(cases.c.position))
    return {row.name: row for row in rows}


def case_by_id(connection: Connection, suite_id: str, case_id: str) -> Row[Any] | None:
    query = select(cases).where(cases.c.suite_id == suite_id, equals(cases.c.id, case_id))
    return connection.execute(query).first()


def case_named(connection: Connection, suite_id: str, name: str) -> Row[Any] | None:
    query = select(cases).where(cases.c.suite_id == suite_id, cases.c.name_key == name_key(name))
    return connection.execute(query).first()


def case_counts(connection: Connection, suite_ids: list[str]) -> dict[str, tuple[int, int]]:
    """How many cases each suite has, and how many of them are enabled."""
    query = (
        select(cases.c.suite_id, func.count(), func.sum(cast(cases.c.enabled, Integer)))
        .where(cases.c.suite_id.in_(suite_ids))
        .group_by(cases.c.suite_id)
    )
    counted = {suite_id: (total, enabled) for suite_id, total, enabled in connection.execute(query)}
    return dict.fromkeys(suite_ids, (0, 0)) | counted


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
            added.append(row | _new_row(suite_id, case.name, now) | {"origin": "manual"})
        elif rewrite or saved.ensured_hash != case.ensured_hash:
            changed.append(row | {"case_id": saved.id})
        elif saved.position != position:
            moved.append({"case_id": saved.id, "position": position})
    for position, name in enumerate(keep, len(wanted)):
        moved.append({"case_id": unclaimed.pop(name).id, "position": position})
    for statement, rows in (
        (cases.delete().where(_BY_ID), [{"case_id": saved.id} for saved in unclaimed.values()]),
        (cases.update().where(_BY_ID), changed),
        (cases.update().where(_BY_ID), moved),
        (cases.insert(), added),
    ):
        if rows:
            connection.execute(statement, rows)
    connection.execute(displaced_cases.delete().where(displaced_cases.c.suite_id == suite_id))


def append_cases(connection: Connection, suite_id: str, drafts: list[Draft]) -> Sequence[Row[Any]]:
    if not drafts:
        return []
    own = cases.c.suite_id == suite_id
    after_last = select(func.coalesce(func.max(cases.c.position) + 1, 0)).where(own)
    first, now = connection.execute(after_last).scalar_one(), time.time()
    rows = [
        draft._asdict()
        | _new_row(suite_id, draft.definition["name"], now)
        | {"position": position, "updated_at": now}
        for position, draft in enumerate(drafts, first)
    ]
    connection.execute(cases.insert(), rows)
    _mark_touched(connection, suite_id)
    appended = select(cases).where(own, cases.c.position >= first)
    return connection.execute(appended.order_by(cases.c.position)).all()


def rewrite_case(connection: Connection, case: Row[Any], draft: Draft) -> Row[Any]:
    _displace(connection, case)
    name = draft.definition["name"]
    values = {"name": name, "name_key": name_key(name), "ensured_hash": None}
    chosen = cases.c.id == case.id
    connection.execute(
        cases.update().where(chosen), draft._asdict() | values | {"updated_at": time.time()}
    )
    return connection.execute(select(cases).where(chosen)).one()


def delete_case(connection: Connection, case: Row[Any]) -> None:
    _displace(connection, case)
    connection.execute(cases.delete().where(cases.c.id == case.id))
    held = taken_over(connection, case.suite_id)
    release(connection, [each for each in held if each.name == case.name], in_repo=[case.name])


def archive(connection: Connection, replaced: Sequence[Row[Any]], how: str | None = None) -> None:
    """Copy cases to the archive. `how` says that the repo took them over."""
    marks = {"archived_at": time.time(), "taken_over": how}
    copied = [column.name for column in archived_cases.c if column.name in cases.c]
    rows = [
        {key: getattr(case, key) for key in copied} | {"id": new_id("case")} | marks
        for case in replaced
    ]
    if rows:
        connection.execute(archived_cases.insert(), rows)


def archived(connection: Connection, suite_id: str) -> Sequence[Row[Any]]:
    """Oldest first."""
    query = select(archived_cases).where(archived_cases.c.suite_id == suite_id, _IS_SHOWN)
    order = (archived_cases.c.archived_at, archived_cases.c.position)
    return connection.execute(query.order_by(*order)).all()


def taken_over(connection: Connection, suite_id: str) -> Sequence[Row[Any]]:
    """The added cases that wait in the archive while a repo case has their name."""
    chosen = archived_cases.c.suite_id == suite_id, archived_cases.c.taken_over.is_not(None)
    query = select(archived_cases).where(*chosen).order_by(archived_cases.c.position)
    return connection.execute(query).all()


def release(connection: Connection, held: Sequence[Row[Any]], in_repo: Collection[str]) -> None:
    """Make taken-over cases plain archived ones, less those that the repo has a copy of."""
    unarchive(connection, [c for c in held if c.taken_over == COPIED and c.name in in_repo])
    if held:
        statement = archived_cases.update().where(archived_cases.c.id == bindparam("case_id"))
        connection.execute(statement, [{"case_id": c.id, "taken_over": None} for c in held])


def unarchive(connection: Connection, restored: Sequence[Row[Any]]) -> None:
    if restored:
        statement = archived_cases.delete().where(archived_cases.c.id == bindparam("case_id"))
        connection.execute(statement, [{"case_id": case.id} for case in restored])


def _new_row(suite_id: str, name: str, now: float) -> JsonObject:
    return {
        "id": new_id("case"),
        "suite_id": suite_id,
        "name": name,
        "name_key": name_key(name),
        "created_at": now,
    }


def _displace(connection: Connection, case: Row[Any]) -> None:
    if case.ensured_hash is not None:
        row = {column.name: getattr(case, column.name) for column in displaced_cases.c}
        connection.execute(displaced_cases.insert(), row)
        _mark_touched(connection, case.suite_id)


def _mark_touched(connection: Connection, suite_id: str) -> None:
    connection.execute(suites.update().where(suites.c.id == suite_id), {"cases_touched": True})
