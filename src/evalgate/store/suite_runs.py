"""Queries suite runs, their tallies, and the chunks that queued ones have left."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, fields
from itertools import chain
from types import EllipsisType
from typing import Any, Final, Literal, NamedTuple, NotRequired, Self, TypeAlias

from typing_extensions import TypedDict

from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Status, TargetType
from evalgate.schema.thresholds import ThresholdStatus
from evalgate.store.plain_tables import batches, chunks, selections, suite_runs, tallies
from evalgate.store.sql import AnyConnection, PlainTable, execute, one_of, scalar
from evalgate.store.values import dump_text, load_json, name_key, sendable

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

_IS_RUNNING = f"(status = '{RUNNING}')"
_IS_ABORTED = "(problem_code IS NOT NULL)"
# Nothing has touched it since it was accepted.
_IS_UNTAKEN = "(mode = 'batch' AND alive_at = started_at)"
# A suite run that could not decide more than one case in this many has no score, even if it failed.
_CASES_TO_AN_UNDECIDED = 10
# The opposites of `SuiteRun.is_filtered` and, for a closed one, of `SuiteRun.is_inconclusive`.
_IS_WHOLE = "(total_cases >= coalesce(suite_cases, 0) AND coalesce(shard, 'null') = 'null')"
_IS_CONCLUSIVE = f"""(NOT {_IS_ABORTED} AND (
    undecided_cases = 0
    OR (status <> 'undecided' AND undecided_cases * {_CASES_TO_AN_UNDECIDED} <= total_cases)
))"""
_IN_SCOPE: dict[Scope, str] = {
    "scored": f"NOT {_IS_RUNNING} AND {_IS_WHOLE} AND {_IS_CONCLUSIVE}",
    "whole": f"NOT {_IS_RUNNING} AND {_IS_WHOLE}",
    "closed": f"NOT {_IS_RUNNING}",
}
# A `?` is the time since which a process that lives has been heard from.
_IN_PHASE: dict[Phase, str] = {
    "queued": f"{_IS_RUNNING} AND {_IS_UNTAKEN}",
    "processing": f"{_IS_RUNNING} AND NOT {_IS_UNTAKEN} AND alive_at >= ?",
    UNFINISHED: f"{_IS_RUNNING} AND NOT {_IS_UNTAKEN} AND alive_at < ?",
    "completed": f"NOT {_IS_RUNNING} AND NOT {_IS_ABORTED}",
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

    @classmethod
    def of(cls, every_field: Iterable[tuple[str, object]]) -> Self:
        """Make one several times faster than `__init__` can match so many keywords."""
        made = object.__new__(cls)
        vars(made).update(every_field)
        return made

    def changed(self, **values: object) -> Self:
        return self.of((vars(self) | values).items())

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


_FIELDS = tuple(each.name for each in fields(SuiteRun))
_OF_RUN = "suite_run_id = ?"
_CHUNK = f"{_OF_RUN} AND position = ?"


def insert_suite_run(
    connection: AnyConnection,
    suite_run: SuiteRun,
    cases: list[SelectedCase],
    criteria: Criteria,
    notes: Notes,
    graders: Sequence[JsonObject],
) -> None:
    suite_runs.insert(connection, [vars(suite_run)])
    selection = {"notes": notes, "cases": cases, "criteria": criteria, "graders": graders}
    selections.insert(connection, [{"suite_run_id": suite_run.id, **selection}])


def update_suite_run(connection: AnyConnection, run_id: str, **values: object) -> None:
    suite_runs.update(connection, values, "id = ?", run_id)


def delete_suite_run(connection: AnyConnection, run_id: str) -> None:
    suite_runs.delete(connection, "id = ?", run_id)


def suite_run_by_id(connection: AnyConnection, account: str, run_id: str) -> SuiteRun | None:
    return _one(connection, "account = ? AND id = ?", account, sendable(run_id))


def suite_run_by_key(connection: AnyConnection, account: str, key: str) -> SuiteRun | None:
    return _one(connection, "account = ? AND idempotency_key = ?", account, key)


def selected_cases(connection: AnyConnection, run_id: str) -> list[SelectedCase]:
    selected: list[SelectedCase] = _part(connection, selections, "cases", run_id)
    return selected


def update_notes(connection: AnyConnection, run_id: str, notes: Notes) -> None:
    selections.update(connection, {"notes": notes}, _OF_RUN, run_id)


def required_graders(connection: AnyConnection, run_id: str) -> str:
    """Read the column `graders` of `selections`, left as JSON text."""
    return str(scalar(connection, f"SELECT graders FROM selections WHERE {_OF_RUN}", run_id))


def criteria_of(connection: AnyConnection, run_id: str) -> Criteria:
    criteria: Criteria = _part(connection, selections, "criteria", run_id)
    return criteria


def notes_of(connection: AnyConnection, run_id: str) -> Notes:
    notes: Notes = _part(connection, selections, "notes", run_id)
    return notes


def newest_suite_runs(
    connection: AnyConnection,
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
    # Each with the values of its `?`s.
    conditions: dict[str, list[object]] = {"account = ?": [account]}
    if variant is not ...:
        conditions |= _in_variant(variant)
    if branch is not None:
        conditions["branch = ?"] = [dump_text(branch)]
    if scope is not None:
        conditions[_IN_SCOPE[scope]] = []
    if suite_name is not None:
        conditions["name_key = ?"] = [name_key(suite_name)]
    if suite_id is not None:
        conditions["suite_id = ?"] = [sendable(suite_id)]
    if in_phase is not None:
        condition = _IN_PHASE[in_phase]
        conditions[condition] = [time.time() - SILENCE_SECONDS] * condition.count("?")
    if before is not None:
        conditions["started_at < ?"] = [before]
    where = " AND ".join(conditions) + " ORDER BY started_at DESC LIMIT ? OFFSET ?"
    return _all(connection, where, *chain(*conditions.values()), limit, offset)


def _in_variant(variant: str | None) -> dict[str, list[object]]:
    return {"variant IS NULL": []} if variant is None else {"variant = ?": [dump_text(variant)]}


def of_invocation(connection: AnyConnection, suite_run: SuiteRun) -> list[SuiteRun]:
    """List the suite runs that one command began, this one among them, oldest first."""
    if suite_run.invocation is None:
        return [suite_run]
    where = "account = ? AND invocation = ? ORDER BY started_at"
    return _all(connection, where, suite_run.account, dump_text(suite_run.invocation))


def variants_beside(connection: AnyConnection, suite_run: SuiteRun) -> list[SuiteRun]:
    """List the variants of its suite that one command ran, if several. A shard has none."""
    if suite_run.variant is None or suite_run.shard is not None:
        return []
    together = of_invocation(connection, suite_run)
    variants = [each for each in together if each.name == suite_run.name and each.variant]
    return variants if len(variants) > 1 else []


def latest_of_suite(connection: AnyConnection, account: str, suite_id: str) -> SuiteRun | None:
    """Find a suite's newest run. Of variants that ran together, it is the first not to pass."""
    for newest in newest_suite_runs(connection, account, 1, suite_id=suite_id):
        together = of_invocation(connection, newest) if newest.variant else [newest]
        variants = [each for each in together if each.suite_id == suite_id]
        return min(variants, key=lambda each: each.status == "passed")
    return None


def variants_of_suite(connection: AnyConnection, suite_id: str) -> list[str | None]:
    """List the variants that a suite has been run in, by their first runs."""
    where = "suite_id = ? GROUP BY variant ORDER BY min(started_at)"
    return [name for (name,) in suite_runs.select(connection, ("variant",), where, suite_id)]


def branches_of_suite(
    connection: AnyConnection, suite_id: str, variant: str | None, limit: int
) -> list[str]:
    """List the branches that a suite's variant has been run on, the latest first."""
    ((in_variant, values),) = _in_variant(variant).items()
    where = f"""
        suite_id = ? AND {in_variant} AND branch <> ''
        GROUP BY branch ORDER BY max(started_at) DESC LIMIT ?
    """
    rows = suite_runs.select(connection, ("branch",), where, suite_id, *values, limit)
    return [name for (name,) in rows]


def previous_run_id(connection: AnyConnection, suite_run: SuiteRun) -> str | None:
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


def last_file(connection: AnyConnection, suite_id: str) -> str | None:
    where = "suite_id = ? AND file IS NOT NULL ORDER BY started_at DESC LIMIT 1"
    return next(
        (file for (file,) in suite_runs.select(connection, ("file",), where, suite_id)), None
    )


def silent_sync_runs(connection: AnyConnection, seconds: float) -> list[SuiteRun]:
    """List every account's open synchronous suite runs with no heartbeat for so long."""
    where = f"{_IS_RUNNING} AND mode = 'sync' AND alive_at < ?"
    return _all(connection, where, time.time() - seconds)


def _one(connection: AnyConnection, where: str, *values: object) -> SuiteRun | None:
    return next(iter(_all(connection, where, *values)), None)


def _all(connection: AnyConnection, where: str, *values: object) -> list[SuiteRun]:
    rows = suite_runs.select(connection, _FIELDS, where, *values)
    return [SuiteRun.of(zip(_FIELDS, row, strict=True)) for row in rows]


def _part(connection: AnyConnection, table: PlainTable, column: str, run_id: str) -> Any:
    """Read a column of the one row that the table has for a suite run."""
    ((found,),) = table.select(connection, (column,), _OF_RUN, run_id)
    return found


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
    connection: AnyConnection,
    suite_run_id: str,
    tally: Tally,
    reasons: dict[int, Reasons],
    measures: Mapping[str, object],
    figures: Sequence[Mapping[str, object]],
    charts: JsonObject,
) -> None:
    tallies.delete(connection, _OF_RUN, suite_run_id)
    rows = [[position, *each] for position, each in reasons.items()]
    row = {"suite_run_id": suite_run_id, "cases": tally._asdict(), "reasons": rows}
    measured = {"measures": measures, "figures": figures, "charts": charts}
    tallies.insert(connection, [row | measured])


def tallies_of(connection: AnyConnection, suite_run_ids: list[str]) -> dict[str, Tally]:
    found = _of_each(connection, "cases", suite_run_ids)
    return {suite_run_id: Tally(**cases) for suite_run_id, cases in found.items()}


def reasons_of(connection: AnyConnection, suite_run_id: str) -> dict[int, Reasons]:
    """Read the reasons of the cases that are no plain pass, by position."""
    rows = _part(connection, tallies, "reasons", suite_run_id)
    return {row[0]: Reasons._make(row[1:]) for row in rows}


def measures_of(connection: AnyConnection, suite_run_id: str) -> JsonObject:
    measures: JsonObject = _part(connection, tallies, "measures", suite_run_id)
    return measures


def figures_of(connection: AnyConnection, suite_run_ids: list[str]) -> dict[str, list[Any]]:
    return _of_each(connection, "figures", suite_run_ids)


def _of_each(connection: AnyConnection, column: str, suite_run_ids: list[str]) -> dict[str, Any]:
    where = f"suite_run_id IN {one_of(suite_run_ids)}"
    return dict(tallies.select(connection, ("suite_run_id", column), where, *suite_run_ids))


def charts_of(connection: AnyConnection, suite_run_id: str) -> JsonObject:
    charts: JsonObject = _part(connection, tallies, "charts", suite_run_id)
    return charts


def insert_batch(
    connection: AnyConnection, run_id: str, setup: JsonObject, parts: list[list[JsonObject]]
) -> None:
    batches.insert(connection, [{"suite_run_id": run_id, "setup": setup}])
    rows = [
        {"suite_run_id": run_id, "position": position, "cases": cases}
        for position, cases in enumerate(parts)
    ]
    chunks.insert(connection, rows)


def pending_chunks(connection: AnyConnection, run_id: str | None = None) -> list[JsonObject]:
    """List the job payloads of one suite run, or of every account's, oldest first."""
    where, values = ("", []) if run_id is None else ("WHERE id = ?", [run_id])
    query = f"""
        SELECT account, id, position FROM suite_runs JOIN chunks ON suite_run_id = id
        {where} ORDER BY id, position
    """
    rows = execute(connection, query, *values)
    return [{"account": account, "runId": id_, "chunk": chunk} for account, id_, chunk in rows]


def read_chunk(
    connection: AnyConnection, run_id: str, position: int
) -> tuple[JsonObject, list[JsonObject]] | None:
    """Read the suite run's setup and the chunk's cases, unless the chunk is done."""
    query = f"SELECT setup, cases FROM batches JOIN chunks USING (suite_run_id) WHERE {_CHUNK}"
    for setup, cases in execute(connection, query, run_id, position):
        return load_json(setup), load_json(cases)
    return None


def delete_chunk(connection: AnyConnection, run_id: str, position: int) -> None:
    chunks.delete(connection, _CHUNK, run_id, position)


def delete_batch(connection: AnyConnection, run_id: str) -> None:
    batches.delete(connection, _OF_RUN, run_id)
