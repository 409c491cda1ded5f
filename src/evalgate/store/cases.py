"""Queries a suite's cases, the ensured cases that they displaced, and its archive."""

import json
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.plain_tables import archived_cases, cases, displaced_cases, suites
from evalgate.store.sql import AnyConnection, PlainTable, execute, execute_each, one_of, scalar
from evalgate.store.values import containing, name_key, new_id, sendable

# How a repo case took an added case over. A copy loses nothing, so the archive does not show it.
COPIED, REPLACED = "copied", "replaced"
_IS_SHOWN = f"(taken_over IS NULL OR taken_over <> '{COPIED}')"

_IN_BOTH = (
    *("id", "suite_id", "position", "name", "created_at", "updated_at"),
    *("definition", "inherits", "enabled", "origin", "notes"),
)
_COLUMNS = {
    cases: (*_IN_BOTH, "ensured_hash"),
    archived_cases: (*_IN_BOTH, "archived_at", "taken_over"),
}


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


def all_cases(connection: AnyConnection, suite_id: str) -> list[CaseRow]:
    return _of_suite(connection, suite_id)


def page_of_cases(
    connection: AnyConnection,
    suite_id: str,
    state: str | None,
    search: str | None,
    limit: int,
    offset: int,
) -> tuple[list[CaseRow], int]:
    """Return a page of cases and their total. The archive is listed newest first."""
    table, where, order = cases, "suite_id = ?", "position"
    values = [suite_id]
    if state == "archived":
        table, order = archived_cases, "archived_at DESC, position"
        where += f" AND {_IS_SHOWN}"
    elif state in ("enabled", "disabled"):
        where += " AND enabled" if state == "enabled" else " AND NOT enabled"
    if search:
        where += " AND lower(definition) LIKE lower(?) ESCAPE '/'"
        values.append(containing(json.dumps(search)[1:-1]))
    page = f"{where} ORDER BY {order} LIMIT ? OFFSET ?"
    rows = _select(connection, table, page, *values, limit, offset)
    return rows, table.count(connection, where, *values)


def touched_cases(connection: AnyConnection, suite_id: str) -> list[CaseRow]:
    return _of_suite(connection, suite_id, "AND ensured_hash IS NULL")


def case_outlines(connection: AnyConnection, suite_id: str) -> dict[str, CaseOutline]:
    """List the cases by name, in order, without reading their content."""
    columns = ("name", *CaseOutline._fields)
    rows = cases.select(connection, columns, "suite_id = ? ORDER BY position", suite_id)
    return {name: CaseOutline(*rest) for name, *rest in rows}


def case_by_id(connection: AnyConnection, suite_id: str, case_id: str) -> CaseRow | None:
    return next(iter(_of_suite(connection, suite_id, "AND id = ?", sendable(case_id))), None)


def case_named(connection: AnyConnection, suite_id: str, name: str) -> CaseRow | None:
    return next(iter(_of_suite(connection, suite_id, "AND name_key = ?", name_key(name))), None)


def case_counts(connection: AnyConnection, suite_ids: list[str]) -> dict[str, tuple[int, int]]:
    """Count each suite's cases, and those of them that are enabled."""
    query = f"""
        SELECT suite_id, count(*), sum(CAST(enabled AS INTEGER)) FROM cases
        WHERE suite_id IN {one_of(suite_ids)} GROUP BY suite_id
    """
    counted = {row[0]: (row[1], row[2]) for row in execute(connection, query, *suite_ids)}
    return dict.fromkeys(suite_ids, (0, 0)) | counted


def count_enabled(connection: AnyConnection, suite_id: str) -> int:
    return cases.count(connection, "suite_id = ? AND enabled", suite_id)


def displaced_hashes(connection: AnyConnection, suite_id: str) -> dict[str, str]:
    columns, where = ("name", "ensured_hash"), "suite_id = ? ORDER BY position"
    return dict(displaced_cases.select(connection, columns, where, suite_id))


def replace_cases(
    connection: AnyConnection,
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
            changed.append(row | {"id": saved.id})
        elif saved.position != position:
            moved.append({"id": saved.id, "position": position})
    for position, name in enumerate(keep, len(wanted)):
        moved.append({"id": unclaimed.pop(name).id, "position": position})
    _delete_each(connection, cases, [saved.id for saved in unclaimed.values()])
    cases.update_by_id(connection, changed)
    cases.update_by_id(connection, moved)
    cases.insert(connection, added)
    displaced_cases.delete(connection, "suite_id = ?", suite_id)


def append_cases(
    connection: AnyConnection, suite_id: str, drafts: Sequence[Draft]
) -> list[CaseRow]:
    if not drafts:
        return []
    after_last = "SELECT coalesce(max(position) + 1, 0) FROM cases WHERE suite_id = ?"
    first, now = scalar(connection, after_last, suite_id), time.time()
    rows = [
        _content(draft, now) | _new_row(suite_id, now) | {"position": position}
        for position, draft in enumerate(drafts, first)
    ]
    cases.insert(connection, rows)
    _mark_touched(connection, suite_id)
    return _of_suite(connection, suite_id, "AND position >= ?", first)


def rewrite_case(connection: AnyConnection, case: CaseRow, draft: Draft) -> CaseRow:
    _displace(connection, case)
    cases.update(connection, _content(draft, time.time()), "id = ?", case.id)
    return _select(connection, cases, "id = ?", case.id)[0]


def delete_case(connection: AnyConnection, case: CaseRow) -> None:
    _displace(connection, case)
    cases.delete(connection, "id = ?", case.id)
    namesakes = [each for each in taken_over(connection, case.suite_id) if each.name == case.name]
    release(connection, namesakes, in_repo=[case.name])


def archive(connection: AnyConnection, replaced: list[CaseRow], how: str | None = None) -> None:
    """Copy cases to the archive. `how` says that the repo took them over."""
    marks = {"archived_at": time.time(), "taken_over": how}
    rows = [
        {key: getattr(case, key) for key in _IN_BOTH} | {"id": new_id("case")} | marks
        for case in replaced
    ]
    archived_cases.insert(connection, rows)


def archived(connection: AnyConnection, suite_id: str) -> list[CaseRow]:
    """List the archive, oldest first."""
    where = f"suite_id = ? AND {_IS_SHOWN} ORDER BY archived_at, position"
    return _select(connection, archived_cases, where, suite_id)


def taken_over(connection: AnyConnection, suite_id: str) -> list[CaseRow]:
    """List the added cases that wait in the archive while a repo case has their name."""
    where = "suite_id = ? AND taken_over IS NOT NULL ORDER BY position"
    return _select(connection, archived_cases, where, suite_id)


def release(connection: AnyConnection, taken: list[CaseRow], in_repo: Collection[str]) -> None:
    """Make taken-over cases plain archived ones, less those that the repo has a copy of."""
    unarchive(connection, [c for c in taken if c.taken_over == COPIED and c.name in in_repo])
    archived_cases.update_by_id(connection, [{"id": c.id, "taken_over": None} for c in taken])


def unarchive(connection: AnyConnection, restored: list[CaseRow]) -> None:
    _delete_each(connection, archived_cases, [case.id for case in restored])


def _delete_each(connection: AnyConnection, table: PlainTable, ids: list[str]) -> None:
    execute_each(connection, f"DELETE FROM {table.name} WHERE id = ?", [(each,) for each in ids])


def _of_suite(
    connection: AnyConnection, suite_id: str, also: str = "", *values: object
) -> list[CaseRow]:
    return _select(connection, cases, f"suite_id = ? {also} ORDER BY position", suite_id, *values)


def _select(
    connection: AnyConnection, table: PlainTable, where: str, *values: object
) -> list[CaseRow]:
    columns = _COLUMNS[table]
    rows = table.select(connection, columns, where, *values)
    return [CaseRow(**dict(zip(columns, row, strict=True))) for row in rows]


def _content(draft: Draft, now: float) -> JsonObject:
    name = draft.definition["name"]
    given: JsonObject = {key: getattr(draft, key) for key in Draft.__match_args__}
    given |= {"name": name, "name_key": name_key(name)}
    return given | {"ensured_hash": None, "updated_at": now}


def _new_row(suite_id: str, now: float) -> JsonObject:
    return {"id": new_id("case"), "suite_id": suite_id, "created_at": now}


def _displace(connection: AnyConnection, case: CaseRow) -> None:
    if case.ensured_hash is not None:
        kept = ("suite_id", "position", "ensured_hash", "name")
        displaced_cases.insert(connection, [{key: getattr(case, key) for key in kept}])
        _mark_touched(connection, case.suite_id)


def _mark_touched(connection: AnyConnection, suite_id: str) -> None:
    suites.update(connection, {"cases_touched": True}, "id = ?", suite_id)
