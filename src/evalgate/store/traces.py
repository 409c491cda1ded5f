"""Queries received traces and their spans, and stores the runs that are made from them."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from evalgate.schema.codec import encode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import RunResult
from evalgate.store import plain_tables
from evalgate.store.lifecycle import Origin, update_run
from evalgate.store.runs import TRACE, run_row, step_rows
from evalgate.store.tables.runs import runs, scores, steps
from evalgate.store.tables.traces import span_batches, traces
from evalgate.store.values import name_key

# A server that is running settles a trace within seconds of its being due.
_ABANDONED_SECONDS = 60


@dataclass(slots=True)
class TraceRow:
    key: str
    account: str
    trace_id: str
    run_id: str | None = None
    has_root: bool = False
    spans_read: int = 0
    size: int = 0
    waiting_size: int = 0
    due_at: float | None = None
    expires_at: float | None = None
    digest: str | None = None
    scored_digest: str | None = None
    problem: str | None = None
    span_ids: list[str] = field(default_factory=list)

    @property
    def is_closed(self) -> bool:
        """Whether its spans have been deleted, so that its run can no longer be made again."""
        return self.run_id is not None and self.due_at is None and self.expires_at is None


_FIELDS = [each.name for each in fields(TraceRow)]
_SELECT = select(*(traces.c[name] for name in _FIELDS))
_UPDATE = traces.update().where(traces.c.key == bindparam("wanted"))


def lock(account: str) -> str:
    return f"traces {account}"


def trace_key(account: str, trace_id: str) -> str:
    return name_key(ascii((account, trace_id)))


def traces_by_key(connection: Connection, keys: Sequence[str]) -> dict[str, TraceRow]:
    found = connection.execute(_SELECT.where(traces.c.key.in_(keys)))
    return {row.key: TraceRow(*row) for row in found}


def due_traces(connection: Connection, limit: int) -> list[tuple[str, str, int]]:
    """List the account, key and size of the traces that have been quiet for long enough."""
    query = select(traces.c.account, traces.c.key, traces.c.size)
    query = query.where(traces.c.due_at <= time.time()).order_by(traces.c.due_at)
    return [(account, key, size) for account, key, size in connection.execute(query.limit(limit))]


def waiting_size(connection: Connection, account: str) -> int:
    """Add up the bytes of an account's spans that are in no run yet."""
    query = select(func.sum(traces.c.waiting_size))
    query = query.where(traces.c.account == account, traces.c.waiting_size > 0)
    return int(connection.scalar(query) or 0)


def save_traces(connection: Connection, new: list[TraceRow], changed: list[TraceRow]) -> None:
    plain_tables.traces.insert(
        connection, [{name: getattr(row, name) for name in _FIELDS} for row in new]
    )
    if changed:
        rows = [{n: getattr(row, n) for n in _FIELDS[3:]} | {"wanted": row.key} for row in changed]
        connection.execute(_UPDATE, rows)


def add_spans(connection: Connection, batches: list[tuple[str, int, str]]) -> None:
    """Store batches: each a trace's key, the position of its first span, and a JSON array."""
    rows = [{"trace_key": key, "position": at, "spans": spans} for key, at, spans in batches]
    plain_tables.span_batches.insert(connection, rows)


def spans_of(connection: Connection, keys: Sequence[str]) -> defaultdict[str, list[JsonObject]]:
    query = select(span_batches.c.trace_key, span_batches.c.spans)
    query = query.where(span_batches.c.trace_key.in_(keys)).order_by(span_batches.c.position)
    found: defaultdict[str, list[JsonObject]] = defaultdict(list)
    for key, spans in connection.execute(query) if keys else ():
        found[key] += json.loads(spans)
    return found


def save_runs(connection: Connection, made: list[tuple[TraceRow, str, Origin, RunResult]]) -> None:
    """Store each trace's run under a name, in place of the run that it had."""
    new: list[JsonObject] = []
    journal: list[JsonObject] = []
    for trace, name, origin, result in made:
        record = encode(result)
        row = run_row(result.id, result, record)
        row |= {"target_name": name, "name_key": name_key(name), "origin": origin, "case_key": None}
        if trace.run_id is None:
            row |= {"account": trace.account, "trigger_kind": TRACE}
            new.append(row | {"shadow": False, "depth": 0, "attempt": 1})
            trace.run_id = result.id
        else:
            update_run(connection, row.pop("id"), **row)
            connection.execute(steps.delete().where(steps.c.run_id == result.id))
        journal += step_rows(result.id, record)
    plain_tables.runs.insert(connection, new)
    plain_tables.steps.insert(connection, journal)


def mark_for_scorers(connection: Connection, run_ids: Sequence[str]) -> None:
    """Record that the runs' finished events are to be sent, and drop what scorers said before."""
    if run_ids:
        earlier = scores.c.run_id.in_(run_ids) & scores.c.scorer.is_not(None)
        connection.execute(scores.delete().where(earlier, scores.c.source != "human"))
        marked = runs.update().where(runs.c.id.in_(run_ids))
        connection.execute(marked.values(unannounced_since=time.time()))


def accounts_to_clear(connection: Connection, *, abandoned: bool = False) -> dict[str, int]:
    """Count by account the traces whose spans `clear_spans` would delete."""
    query = select(traces.c.account, func.count()).where(_is_stale(abandoned))
    return {row[0]: row[1] for row in connection.execute(query.group_by(traces.c.account))}


def clear_spans(connection: Connection, account: str, *, abandoned: bool = False) -> None:
    """Delete expired spans and, if `abandoned`, the traces that no server came to make a run of."""
    stale = (traces.c.account == account) & _is_stale(abandoned)
    theirs = span_batches.c.trace_key.in_(select(traces.c.key).where(stale))
    connection.execute(span_batches.delete().where(theirs))
    connection.execute(traces.delete().where(stale, traces.c.run_id.is_(None)))
    connection.execute(traces.update().where(stale).values(expires_at=None))


def _is_stale(abandoned: bool) -> ColumnElement[bool]:
    expired = traces.c.expires_at <= time.time()
    overdue = traces.c.run_id.is_(None) & (traces.c.due_at < time.time() - _ABANDONED_SECONDS)
    return expired | overdue if abandoned else expired
