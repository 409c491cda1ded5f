"""Reads and writes a run's journal: its steps and tool calls, in the order they started."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam

from evalgate.schema.codec import encode, restore
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.run import Step, ToolCall, Usage
from evalgate.store.rows import fetch_all, select_fields
from evalgate.store.tables.runs import steps


class JournalRow(NamedTuple):
    position: int
    is_tool_call: bool
    detail: JsonObject


class Entry(NamedTuple):
    position: int
    span: Step | ToolCall
    # A step's model calls, kept for a recovery until the run ends.
    usage: list[Usage] | None = None
    # Whether a fork copied it from its base.
    reused: bool = False

    @property
    def step_id(self) -> str | None:
        """The id of the step, or of the step that made the call."""
        return self.span.id if isinstance(self.span, Step) else self.span.step


# Built once, since every durable run executes them.
_OF_RUN = steps.c.run_id == bindparam("run")
_READ = select_fields(JournalRow, steps).where(_OF_RUN).order_by(steps.c.position)
_CLEAR = steps.delete().where(_OF_RUN)


def journal_rows(connection: Connection, run_id: str) -> list[JournalRow]:
    return fetch_all(connection, JournalRow, _READ, {"run": run_id})


def read_journal(connection: Connection, run_id: str) -> list[Entry]:
    return [
        Entry(
            position,
            restore(ToolCall, detail) if is_tool_call else restore(Step, detail),
            [restore(Usage, usage) for usage in detail["usage"]] if "usage" in detail else None,
            detail.get("reused", False),
        )
        for position, is_tool_call, detail in journal_rows(connection, run_id)
    ]


def append_journal(connection: Connection, run_id: str, entries: Sequence[Entry]) -> None:
    if entries:
        connection.execute(steps.insert(), [_row(run_id, entry) for entry in entries])


def replace_journal(connection: Connection, run_id: str, entries: Sequence[Entry]) -> None:
    connection.execute(_CLEAR, {"run": run_id})
    append_journal(connection, run_id, entries)


def _row(run_id: str, entry: Entry) -> JsonObject:
    detail = encode(entry.span)
    if entry.usage is not None:
        detail["usage"] = [*map(encode, entry.usage)]
    if entry.reused:
        detail["reused"] = True
    row = JournalRow(entry.position, isinstance(entry.span, ToolCall), detail)
    return row._asdict() | {"run_id": run_id, "name": detail["name"]}
