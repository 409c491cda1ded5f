"""Takes a run from queued to finished, finds pending work, and keeps workers' heartbeats."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self, TypedDict

from sqlalchemy import Connection, bindparam, select

from evalgate.schema.codec import encode, restore
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.results import RunDetail, RunResult
from evalgate.store.rows import fetch_all, select_fields
from evalgate.store.runs import UNFINISHED, record_columns
from evalgate.store.tables.runs import holds, runs
from evalgate.store.tables.server import worker_code, workers

# Well below either database's limit on the parameters of a statement.
_IDS_PER_QUERY = 1000


class Origin(TypedDict, total=False):
    """What started a run."""

    eventName: str
    eventId: str
    session: str
    traceId: str
    tags: dict[str, str]
    # The step that a fork changes, and any of its model, prompt and params.
    fork: JsonObject


@dataclass(frozen=True, slots=True)
class StoredRun:
    """A run's row, and its record without the outcomes and the journal."""

    result: RunResult
    # Whether a misconfiguration, such as a refused key, ended it.
    misconfigured: bool
    id: str
    account: str
    target_name: str
    app: str
    status: str
    trigger_kind: str
    shadow: bool
    depth: int
    attempt: int
    origin: Origin
    suite_run_id: str | None
    replay_of: str | None
    eval_set_id: str | None
    item_id: str | None
    started_at: float
    ended_at: float | None
    unannounced_since: float | None

    @classmethod
    def read(cls, detail: JsonObject | None, summary: JsonObject, *columns: Json) -> Self:
        """Build it from a row of `detail` and `RUN_COLUMNS`."""
        result = restore(RunResult, summary | (detail or {}))
        if detail and result.detail:
            # Outside a suite, the input may be any JSON, even null.
            result.detail.input.variables = (detail["input"] or {}).get("variables", {})
        return cls(result, bool(summary.get("misconfigured")), *columns)

    @property
    def detail(self) -> RunDetail:
        return self.result.detail or RunDetail()


RUN_COLUMNS = (runs.c.summary, *(runs.c[field.name] for field in fields(StoredRun)[2:]))

# Every durable run executes these, and building one costs as much as executing it.
_RUN = select(runs.c.detail, *RUN_COLUMNS).where(runs.c.id == bindparam("run"))
_PROGRESS = _RUN.with_only_columns(runs.c.status, runs.c.attempt)
_UPDATE_RUN = runs.update().where(runs.c.id == bindparam("run"))


def _batched(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + _IDS_PER_QUERY] for start in range(0, len(ids), _IDS_PER_QUERY))


def run_by_id(connection: Connection, run_id: str) -> StoredRun | None:
    row = connection.execute(_RUN, {"run": run_id}).first()
    return StoredRun.read(*row) if row else None


def result_columns(result: RunResult, **summary: bool) -> JsonObject:
    record = encode(result)
    if result.detail:
        # The codec leaves out an input such as 0 or [].
        record["input"].setdefault("variables", result.detail.input.variables)
    return record_columns(record | summary)


def insert_queued(connection: Connection, rows: list[JsonObject]) -> None:
    if rows:
        connection.execute(runs.insert(), rows)


def update_run(connection: Connection, run_id: str, **values: object) -> None:
    connection.execute(_UPDATE_RUN, {"run": run_id, **values})


def end_run(connection: Connection, run_id: str, status: str, **values: object) -> None:
    """End a run, and record that its finished event is to be sent."""
    now = time.time()
    ending = {"status": status, "ended_at": now, "job_key": None, "unannounced_since": now}
    update_run(connection, run_id, **ending, **values)


def is_current(connection: Connection, run_id: str, attempt: int) -> bool:
    """Check that the run has been neither cancelled nor taken over by another worker."""
    found = connection.execute(_PROGRESS, {"run": run_id})
    return any(run.status in UNFINISHED and run.attempt == attempt for run in found.all())


def errors_of_runs(connection: Connection, ids: Sequence[str]) -> dict[str, list[str]]:
    """Collect the runs' errors, by the name of the flow."""
    errors: dict[str, list[str]] = {}
    for batch in _batched(ids):
        query = select(runs.c.target_name, runs.c.summary).where(runs.c.id.in_(batch))
        for name, summary in connection.execute(query):
            result = restore(RunResult, summary)
            if error := result.error or result.undecided:
                errors.setdefault(name, []).append(error)
    return errors


def runs_of_job(connection: Connection, job_key: str) -> list[str]:
    """List the ids of a job's runs that have not ended."""
    query = select(runs.c.id).where(runs.c.job_key == job_key).order_by(runs.c.id)
    return list(connection.scalars(query))


def jobs_of_runs(connection: Connection, ids: Sequence[str]) -> list[str]:
    keys: set[str] = set()
    for batch in _batched(ids):
        query = select(runs.c.job_key).where(runs.c.id.in_(batch))
        keys.update(filter(None, connection.scalars(query)))
    return sorted(keys)


def pending_jobs(connection: Connection, created_before: float) -> list[str]:
    leased = select(holds.c.job_key).where(holds.c.until > time.time())
    query = select(runs.c.job_key).where(
        runs.c.status.in_(UNFINISHED),
        runs.c.started_at < created_before,
        runs.c.job_key.not_in(leased),
    )
    return sorted(filter(None, connection.scalars(query.distinct())))


def lease_jobs(connection: Connection, keys: Sequence[str], until: float) -> None:
    release_jobs(connection, keys)
    connection.execute(holds.insert(), [{"job_key": key, "until": until} for key in keys])


def release_jobs(connection: Connection, keys: Sequence[str]) -> None:
    for batch in _batched(keys):
        connection.execute(holds.delete().where(holds.c.job_key.in_(batch)))


class WorkerCode(NamedTuple):
    id: str
    signature: str
    apps_key: str
    # The app, name and triggers of each flow that has any.
    subscribers: list[JsonObject]


def record_beat(connection: Connection, worker_id: str, beats: int) -> None:
    mine = workers.update().where(workers.c.id == worker_id)
    if not connection.execute(mine.values(beats=beats)).rowcount:
        connection.execute(workers.insert().values(id=worker_id, beats=beats))


def all_beats(connection: Connection) -> dict[str, int]:
    return {row.id: row.beats for row in connection.execute(select(workers))}


def forget_worker(connection: Connection, worker_id: str) -> None:
    connection.execute(workers.delete().where(workers.c.id == worker_id))


def record_code(connection: Connection, code: WorkerCode) -> None:
    forget_code(connection, id=code.id)
    connection.execute(worker_code.insert(), code._asdict())


def all_code(connection: Connection) -> list[WorkerCode]:
    """List what each worker has loaded, the newest worker first."""
    query = select_fields(WorkerCode, worker_code).order_by(worker_code.c.id.desc())
    return fetch_all(connection, WorkerCode, query)


def forget_code(connection: Connection, **columns: str) -> None:
    connection.execute(worker_code.delete().filter_by(**columns))
