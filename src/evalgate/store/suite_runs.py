"""Queries suite runs, their tallies, and the chunks that queued ones have left."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, Final, Literal, NamedTuple, NotRequired, TypeAlias

from sqlalchemy import ColumnElement, Connection, Select, Text, bindparam, func, select, type_coerce
from typing_extensions import TypedDict

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Status, TargetType
from evalgate.schema.thresholds import ThresholdStatus
from evalgate.store.columns import equals, name_key, sendable
from evalgate.store.prepared import Prepared
from evalgate.store.tables.runs import batches, chunks, selections, suite_runs, tallies

Mode: TypeAlias = Literal["sync", "batch", "external"]
Phase: TypeAlias = Literal["queued", "processing", "unfinished", "completed", "failed"]
SuiteRunStatus: TypeAlias = Literal["running", "passed", "failed", "undecided"]
# Closed suite runs: all, those of every case, or those of them that have a score.
Scope: TypeAlias = Literal["closed", "whole", "scored"]

RUNNING: Final = "running"
# What a running one is shown as while its process is silent. It is never stored, so no process
# has to be there to notice, and one that comes back carries on.
UNFINISHED: Final = "unfinished"
SILENCE_SECONDS = 40

_IS_RUNNING = suite_runs.c.status == RUNNING
_IS_ABORTED = suite_runs.c.problem_code.is_not(None)
# Nothing has touched it since it was accepted.
_IS_UNTAKEN = (suite_runs.c.mode == "batch") & (suite_runs.c.alive_at == suite_runs.c.started_at)
_IS_SILENT = suite_runs.c.alive_at < bindparam(
    "heard_since", callable_=lambda: time.time() - SILENCE_SECONDS
)
# A suite run that could not decide more than one case in this many has no score, even if it failed.
_CASES_TO_AN_UNDECIDED = 10
# The opposites of `SuiteRun.is_filtered` and, for a closed one, of `SuiteRun.is_inconclusive`.
_IS_WHOLE = (suite_runs.c.total_cases >= func.coalesce(suite_runs.c.suite_cases, 0)) & (
    func.coalesce(type_coerce(suite_runs.c.shard, Text), "null") == "null"
)
_IS_CONCLUSIVE = ~_IS_ABORTED & (
    (suite_runs.c.undecided_cases == 0)
    | (
        (suite_runs.c.status != "undecided")
        & (suite_runs.c.undecided_cases * _CASES_TO_AN_UNDECIDED <= suite_runs.c.total_cases)
    )
)
_IN_SCOPE: dict[Scope, ColumnElement[bool]] = {
    "scored": ~_IS_RUNNING & _IS_WHOLE & _IS_CONCLUSIVE,
    "whole": ~_IS_RUNNING & _IS_WHOLE,
    "closed": ~_IS_RUNNING,
}
_IN_PHASE: dict[Phase, ColumnElement[bool]] = {
    "queued": _IS_RUNNING & _IS_UNTAKEN,
    "processing": _IS_RUNNING & ~_IS_UNTAKEN & ~_IS_SILENT,
    UNFINISHED: _IS_RUNNING & ~_IS_UNTAKEN & _IS_SILENT,
    "completed": ~_IS_RUNNING & ~_IS_ABORTED,
    "failed": _IS_ABORTED,
}


class BlockingThreshold(TypedDict):
    label: str
    status: ThresholdStatus
    reason: str


@dataclass(kw_only=True)
class SuiteRun:
    """A row of `suite_runs`. The table's definition explains the fields."""

    id: str
    account: str
    suite_id: str
    name_key: str
    name: str
    target_type: TargetType
    target_name: str
    target_id: str | None
    file: str | None
    content_hash: str | None
    mode: Mode
    idempotency_key: str | None
    model_override: str | None
    model_override_used: bool = False
    strict: bool
    require_verdicts: bool
    min_score: float
    repeats: int
    min_passes: int | None
    status: SuiteRunStatus = RUNNING
    score: float | None = None
    passed_cases: int | None = None
    total_cases: int
    started_at: float
    finished_at: float | None = None
    alive_at: float
    problem: str | None = None
    problem_code: int | None = None
    suite_cases: int | None = None
    cost_usd: float | None = None
    judge_cost_usd: float | None = None
    simulator_cost_usd: float | None = None
    latency_ms: float | None = None
    undecided_cases: int = 0
    passed_runs: int = 0
    missed_runs: int = 0
    cost_is_partial: bool = False
    judge_cost_is_partial: bool = False
    simulator_cost_is_partial: bool = False
    why_verdicts: str | None = None
    blocking_thresholds: list[BlockingThreshold] = field(default_factory=list)
    label: str | None = None
    commit: str | None = None
    branch: str | None = None
    model: str | None = None
    invocation: str | None = None
    regrade_of: str | None = None
    variant: str | None = None
    shard: JsonObject | None = None

    @property
    def is_open(self) -> bool:
        return self.status == RUNNING

    @property
    def is_filtered(self) -> bool:
        """Whether it left out some of its suite's cases."""
        return self.total_cases < (self.suite_cases or 0) or self.shard is not None

    @property
    def is_inconclusive(self) -> bool:
        """Whether an outage or an abort left too little decided for its score to mean anything."""
        if self.problem_code is not None:
            return True
        most = 0 if self.status == "undecided" else self.total_cases / _CASES_TO_AN_UNDECIDED
        return self.undecided_cases > most

    @property
    def phase(self) -> Phase:
        """How far the work has come, whatever its verdict."""
        if not self.is_open:
            return "completed" if self.problem_code is None else "failed"
        if self.mode == "batch" and self.alive_at == self.started_at:
            return "queued"
        return UNFINISHED if self.alive_at < time.time() - SILENCE_SECONDS else "processing"


class SelectedCase(TypedDict):
    """A case that a suite run set out to check."""

    name: str
    fingerprint: str
    caseId: NotRequired[str | None]
    tags: NotRequired[list[str]]
    file: NotRequired[str | None]
    line: NotRequired[int | None]
    added: NotRequired[bool]
    measures: NotRequired[list[str]]
    expectedLabel: NotRequired[str]
    inputFingerprint: NotRequired[str]
    graderKeys: NotRequired[list[str]]
    knownFailure: NotRequired[str]


class Notes(TypedDict):
    """How the saved suite differed from the checkout's, and what the runner warned of."""

    drift: list[JsonObject]
    warnings: list[str]


class Criteria(TypedDict, total=False):
    """What a suite run's values are judged by: those fields of `SuiteResult`, in JSON."""

    thresholds: list[JsonObject]
    ranges: dict[str, list[float | None]]
    calibration: bool
    # For a variant that the server runs: what is wrong if `model_override_used` stays false.
    withoutEffect: str


_RUN = bindparam("run", type_=Text)
_OF_ACCOUNT = select(suite_runs).where(suite_runs.c.account == bindparam("account"))
_FIELDS = suite_runs.c.keys()
_BY_ID = Prepared(_OF_ACCOUNT.where(suite_runs.c.id == _RUN))
_BY_KEY = Prepared(_OF_ACCOUNT.where(suite_runs.c.idempotency_key == bindparam("key")))
_INSERT = Prepared(suite_runs.insert())
_UPDATE = Prepared(suite_runs.update().where(suite_runs.c.id == _RUN))
_INSERT_SELECTION = Prepared(selections.insert())
_UPDATE_SELECTION = Prepared(selections.update().where(selections.c.suite_run_id == _RUN))
_SELECTION = {
    column.key: Prepared(select(column).where(selections.c.suite_run_id == _RUN))
    for column in selections.c
}
_INSERT_TALLY = Prepared(tallies.insert())
_DELETE_TALLY = Prepared(tallies.delete().where(tallies.c.suite_run_id == _RUN))
_MEASURES = Prepared(select(tallies.c.measures).where(tallies.c.suite_run_id == _RUN))


def insert_suite_run(
    connection: Connection,
    suite_run: SuiteRun,
    cases: list[SelectedCase],
    criteria: Criteria,
    notes: Notes,
) -> None:
    _INSERT.run(connection, vars(suite_run))
    selection = {"suite_run_id": suite_run.id, "notes": notes, "cases": cases, "criteria": criteria}
    _INSERT_SELECTION.run(connection, selection)


def update_suite_run(connection: Connection, run_id: str, **values: object) -> None:
    _UPDATE.run(connection, values | {"run": run_id})


def delete_suite_run(connection: Connection, run_id: str) -> None:
    connection.execute(suite_runs.delete().where(suite_runs.c.id == run_id))


def suite_run_by_id(connection: Connection, account: str, run_id: str) -> SuiteRun | None:
    return _one(_BY_ID.run(connection, {"account": account, "run": sendable(run_id)}))


def suite_run_by_key(connection: Connection, account: str, key: str) -> SuiteRun | None:
    return _one(_BY_KEY.run(connection, {"account": account, "key": key}))


def selected_cases(connection: Connection, run_id: str) -> list[SelectedCase]:
    selected: list[SelectedCase] = _SELECTION["cases"].value(connection, {"run": run_id})
    return selected


def update_selection(connection: Connection, run_id: str, **values: object) -> None:
    _UPDATE_SELECTION.run(connection, values | {"run": run_id})


def required_graders(connection: Connection, run_id: str) -> list[JsonObject]:
    groups: list[JsonObject] = _SELECTION["graders"].value(connection, {"run": run_id})
    return groups


def criteria_of(connection: Connection, run_id: str) -> Criteria:
    criteria: Criteria = _SELECTION["criteria"].value(connection, {"run": run_id})
    return criteria


def notes_of(connection: Connection, run_id: str) -> Notes:
    notes: Notes = _SELECTION["notes"].value(connection, {"run": run_id})
    return notes


def newest_suite_runs(
    connection: Connection,
    account: str,
    limit: int,
    offset: int = 0,
    *,
    suite_name: str | None = None,
    suite_id: str | None = None,
    in_phase: Phase | None = None,
    before: float | None = None,
    variant: str | EllipsisType | None = ...,
    branch: str | None = None,
    scope: Scope | None = None,
) -> list[SuiteRun]:
    """List them newest first. A `variant` of None keeps those that have none."""
    query = select(suite_runs).where(suite_runs.c.account == account)
    if variant is not ...:
        query = query.filter_by(variant=variant)
    if branch is not None:
        query = query.filter_by(branch=branch)
    if scope is not None:
        query = query.where(_IN_SCOPE[scope])
    if suite_name is not None:
        query = query.where(suite_runs.c.name_key == name_key(suite_name))
    if suite_id is not None:
        query = query.where(equals(suite_runs.c.suite_id, suite_id))
    if in_phase is not None:
        query = query.where(_IN_PHASE[in_phase])
    if before is not None:
        query = query.where(suite_runs.c.started_at < before)
    query = query.order_by(suite_runs.c.started_at.desc()).limit(limit).offset(offset)
    return _all(connection, query)


def of_invocation(connection: Connection, suite_run: SuiteRun) -> list[SuiteRun]:
    """List the suite runs that one command began, this one among them, oldest first."""
    if suite_run.invocation is None:
        return [suite_run]
    query = select(suite_runs).filter_by(account=suite_run.account, invocation=suite_run.invocation)
    return _all(connection, query.order_by(suite_runs.c.started_at))


def variants_beside(connection: Connection, suite_run: SuiteRun) -> list[SuiteRun]:
    """List the variants of its suite that one command ran, if several. A shard has none."""
    if suite_run.variant is None or suite_run.shard is not None:
        return []
    together = of_invocation(connection, suite_run)
    variants = [each for each in together if each.name == suite_run.name and each.variant]
    return variants if len(variants) > 1 else []


def latest_of_suite(connection: Connection, account: str, suite_id: str) -> SuiteRun | None:
    """Find a suite's newest run. Of variants that ran together, it is the first not to pass."""
    for newest in newest_suite_runs(connection, account, 1, suite_id=suite_id):
        together = of_invocation(connection, newest) if newest.variant else [newest]
        variants = [each for each in together if each.suite_id == suite_id]
        return min(variants, key=lambda each: each.status == "passed")
    return None


def variants_of_suite(connection: Connection, suite_id: str) -> list[str | None]:
    """List the variants that a suite has been run in, by their first runs."""
    query = select(suite_runs.c.variant).filter_by(suite_id=suite_id).group_by(suite_runs.c.variant)
    return list(connection.scalars(query.order_by(func.min(suite_runs.c.started_at))))


def branches_of_suite(
    connection: Connection, suite_id: str, variant: str | None, limit: int
) -> list[str]:
    """List the branches that a suite's variant has been run on, the latest first."""
    branch = suite_runs.c.branch
    query = select(branch).filter_by(suite_id=suite_id, variant=variant).where(branch != "")
    latest_first = query.group_by(branch).order_by(func.max(suite_runs.c.started_at).desc())
    return list(connection.scalars(latest_first.limit(limit)))


def previous_run_id(connection: Connection, suite_run: SuiteRun) -> str | None:
    """Find the suite run to compare one with: the last of every case that has a score.

    One on its own branch comes first. Failing all, it is the last that closed. It is of the same
    suite and variant.
    """
    choices: list[tuple[str | None, Scope]] = [(None, "scored"), (None, "closed")]
    if suite_run.branch:
        choices.insert(0, (suite_run.branch, "scored"))
    for branch, scope in choices:
        for found in newest_suite_runs(
            connection,
            suite_run.account,
            1,
            suite_name=suite_run.name,
            variant=suite_run.variant,
            branch=branch,
            before=suite_run.started_at,
            scope=scope,
        ):
            return found.id
    return None


def last_file(connection: Connection, suite_id: str) -> str | None:
    query = select(suite_runs.c.file).where(
        suite_runs.c.suite_id == suite_id, suite_runs.c.file.is_not(None)
    )
    return connection.execute(query.order_by(suite_runs.c.started_at.desc()).limit(1)).scalar()


def silent_sync_runs(connection: Connection, seconds: float) -> list[SuiteRun]:
    """List every account's open synchronous suite runs with no heartbeat for so long."""
    silent = suite_runs.c.alive_at < time.time() - seconds
    query = select(suite_runs).where(_IS_RUNNING, suite_runs.c.mode == "sync", silent)
    return _all(connection, query)


def _one(rows: Sequence[Sequence[Any]]) -> SuiteRun | None:
    return SuiteRun(**dict(zip(_FIELDS, rows[0], strict=True))) if rows else None


def _all(connection: Connection, query: Select[Any]) -> list[SuiteRun]:
    return [SuiteRun(**row._asdict()) for row in connection.execute(query)]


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
    connection: Connection,
    suite_run_id: str,
    tally: Tally,
    reasons: dict[int, Reasons],
    measures: Mapping[str, object],
    figures: Sequence[Mapping[str, object]],
    charts: JsonObject,
) -> None:
    _DELETE_TALLY.run(connection, {"run": suite_run_id})
    rows = [[position, *each] for position, each in reasons.items()]
    row = {"suite_run_id": suite_run_id, "cases": tally._asdict(), "reasons": rows}
    measured = {"measures": measures, "figures": figures, "charts": charts}
    _INSERT_TALLY.run(connection, row | measured)


def tallies_of(connection: Connection, suite_run_ids: list[str]) -> dict[str, Tally]:
    query = select(tallies.c.suite_run_id, tallies.c.cases)
    found = connection.execute(query.where(tallies.c.suite_run_id.in_(suite_run_ids)))
    return {suite_run_id: Tally(**cases) for suite_run_id, cases in found}


def reasons_of(connection: Connection, suite_run_id: str) -> dict[int, Reasons]:
    """Read the reasons of the cases that are no plain pass, by position."""
    query = select(tallies.c.reasons).where(tallies.c.suite_run_id == suite_run_id)
    return {row[0]: Reasons._make(row[1:]) for row in connection.execute(query).scalar_one()}


def measures_of(connection: Connection, suite_run_id: str) -> JsonObject:
    measures: JsonObject = _MEASURES.value(connection, {"run": suite_run_id})
    return measures


def figures_of(connection: Connection, suite_run_ids: list[str]) -> dict[str, list[Any]]:
    query = select(tallies.c.suite_run_id, tallies.c.figures)
    found = connection.execute(query.where(tallies.c.suite_run_id.in_(suite_run_ids)))
    return {row.suite_run_id: row.figures for row in found}


def charts_of(connection: Connection, suite_run_id: str) -> JsonObject:
    query = select(tallies.c.charts).where(tallies.c.suite_run_id == suite_run_id)
    charts: JsonObject = connection.execute(query).scalar_one()
    return charts


def insert_batch(
    connection: Connection, run_id: str, setup: JsonObject, parts: list[list[JsonObject]]
) -> None:
    connection.execute(batches.insert(), {"suite_run_id": run_id, "setup": setup})
    rows = [
        {"suite_run_id": run_id, "position": position, "cases": cases}
        for position, cases in enumerate(parts)
    ]
    connection.execute(chunks.insert(), rows)


def pending_chunks(connection: Connection, run_id: str | None = None) -> list[JsonObject]:
    """List the job payloads of one suite run, or of every account's, oldest first."""
    query = select(suite_runs.c.account, suite_runs.c.id, chunks.c.position).join(
        chunks, chunks.c.suite_run_id == suite_runs.c.id
    )
    if run_id is not None:
        query = query.where(suite_runs.c.id == run_id)
    rows = connection.execute(query.order_by(suite_runs.c.id, chunks.c.position))
    return [{"account": account, "runId": id_, "chunk": chunk} for account, id_, chunk in rows]


def read_chunk(
    connection: Connection, run_id: str, position: int
) -> tuple[JsonObject, list[JsonObject]] | None:
    """Read the suite run's setup and the chunk's cases, unless the chunk is done."""
    query = select(batches.c.setup, chunks.c.cases).join_from(batches, chunks)
    row = connection.execute(query.where(_chunk(run_id, position))).first()
    return None if row is None else (row.setup, row.cases)


def delete_chunk(connection: Connection, run_id: str, position: int) -> None:
    connection.execute(chunks.delete().where(_chunk(run_id, position)))


def delete_batch(connection: Connection, run_id: str) -> None:
    connection.execute(batches.delete().where(batches.c.suite_run_id == run_id))


def _chunk(run_id: str, position: int) -> ColumnElement[bool]:
    return (chunks.c.suite_run_id == run_id) & (chunks.c.position == position)
