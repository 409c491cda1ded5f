"""Lists the runs of targets, and reads one with its steps."""

import base64
import json
from datetime import datetime
from typing import Annotated, Literal, NotRequired

from pydantic import Field
from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.schema.codec import Wire, encode
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import NotFound
from evalgate.schema.results import Status as Verdict
from evalgate.schema.run import Step, ToolCall, TurnRecord
from evalgate.schema.text import quote
from evalgate.service.context import Caller, Service
from evalgate.service.request import Id, Limit, Request
from evalgate.service.runs.related import whole_reply
from evalgate.service.suites.saved import invalid
from evalgate.service.vendors.duraton import RunReply, StepReply, run_reply, step_reply
from evalgate.store import run_search
from evalgate.store.run_search import NUMERIC_SORTS, Kind, ListedRun, Place, Status, TriggerKind
from evalgate.store.runs import journal_rows, read_journal
from evalgate.store.scores import StoredScore, scores_named
from evalgate.store.suite_runs import suite_run_by_id

_DEFAULT_LIMIT = 50
# A page of runs that are each at the limit on size would not fit in memory.
_MAX_LISTED_CHARACTERS = 64 * 1024


class RunId(Request):
    id: Id


class ListRuns(Request):
    workflow: str | None = None
    app: str | None = None
    status: Status | None = None
    verdict: Verdict | None = None
    kind: Kind | None = None
    run_type: TriggerKind | None = None
    event_id: Id | None = None
    session: Id | None = None
    replay_of: Id | None = None
    eval_set_id: Id | None = None
    suite_run_id: Id | None = None
    shadow: bool | None = None
    score_name: str | None = None
    min_score: float | None = None
    max_score: float | None = None
    since: datetime | None = None
    q: Annotated[str, Field(max_length=1000)] | None = None
    deep: bool | None = None
    sort: Literal["started", "workflow", "status", "app", "duration"] | None = None
    dir: Literal["asc", "desc"] | None = None
    limit: Limit | None = None
    cursor: Annotated[str, Field(max_length=4000)] | None = None


class RunPage(TypedDict):
    runs: list[RunReply]
    nextCursor: str | None


class JournalReply(TypedDict):
    steps: list[Annotated[JsonObject, Wire(Step)]]
    toolCalls: list[Annotated[JsonObject, Wire(ToolCall)]]
    expected: JsonObject | None
    # Only a conversation has them.
    turns: NotRequired[list[Annotated[JsonObject, Wire(TurnRecord)]]]


def list_runs(service: Service, caller: Caller, request: ListRuns) -> RunPage:
    _check_bounds(request)
    sort, direction = request.sort or "started", request.dir or "desc"
    limit = request.limit or _DEFAULT_LIMIT
    after = _read_cursor(request.cursor, sort, direction) if request.cursor else None
    with service.store.read() as connection:
        places = run_search.find_runs(
            connection, caller.account, request, sort, direction == "desc", after, limit + 1
        )
        ids = [place.id for place in places[:limit]]
        runs = listed_replies(connection, ids)
        if request.score_name is not None:
            for score in scores_named(connection, ids, request.score_name):
                runs[score.run_id].setdefault("scoreValues", []).append(_value_of(score))
    cursor = _cursor(sort, direction, places[limit - 1]) if len(places) > limit else None
    return {"runs": list(runs.values()), "nextCursor": cursor}


def listed_replies(connection: Connection, ids: list[str]) -> dict[str, RunReply]:
    """Read runs for a list, by id and in the order given. A large one is truncated."""
    runs = run_search.listed_runs(connection, ids, _MAX_LISTED_CHARACTERS)
    return {run.id: run_reply(run) for run in runs}


def get_flow_run(service: Service, caller: Caller, request: RunId) -> RunReply:
    with service.store.read() as connection:
        run = find_flow_run(connection, caller.account, request.id)
        return whole_reply(service, connection, run)


def list_steps(service: Service, caller: Caller, request: RunId) -> list[StepReply]:
    with service.store.read() as connection:
        return step_replies(connection, find_flow_run(connection, caller.account, request.id))


def get_journal(service: Service, caller: Caller, request: RunId) -> JournalReply:
    with service.store.read() as connection:
        run = find_flow_run(connection, caller.account, request.id)
        journal = journal_rows(connection, run.id)
    reply: JournalReply = {
        "steps": [row.detail for row in journal if not row.is_tool_call],
        "toolCalls": [row.detail for row in journal if row.is_tool_call],
        "expected": run.detail.expected,
    }
    return {**reply, "turns": [*map(encode, run.detail.turns)]} if run.detail.turns else reply


def find_flow_run(connection: Connection, account: str, run_id: str) -> ListedRun:
    run = run_search.listed_run(connection, account, run_id)
    if run is None and suite_run_by_id(connection, account, run_id):
        raise NotFound(
            f"{run_id} is a suite's run, which `evalgate show` reads. "
            f"`evalgate runs list --suite-run {run_id}` shows the ids of its cases' runs."
        )
    if run is None:
        raise NotFound(f"no run has the id {quote(run_id)}. `evalgate runs list` shows the ids.")
    return run


def step_replies(connection: Connection, run: ListedRun) -> list[StepReply]:
    journal = read_journal(connection, run.id)
    return [step_reply(run, index, entry.span) for index, entry in enumerate(journal)]


def _value_of(score: StoredScore) -> bool | float | str:
    if score.data_type == "categorical" or score.value is None:
        return score.string_value or ""
    return bool(score.value) if score.data_type == "boolean" else score.value


def _check_bounds(request: ListRuns) -> None:
    least, most = request.min_score, request.max_score
    for field, bound in (("minScore", least), ("maxScore", most)):
        if bound is not None and request.score_name is None:
            raise invalid(field, "name the score that it bounds, with scoreName")
    if least is not None and most is not None and least > most:
        raise invalid("minScore", "it is above maxScore, so no run could match")


def _cursor(sort: str, direction: str, place: Place) -> str:
    return base64.urlsafe_b64encode(json.dumps([sort, direction, *place]).encode()).decode()


def _read_cursor(cursor: str, sort: str, direction: str) -> Place:
    try:
        *order, key, run_id = json.loads(base64.urlsafe_b64decode(cursor))
        is_key = isinstance(key, float) if sort in NUMERIC_SORTS else _is_storable(key)
        if order == [sort, direction] and is_key and _is_storable(run_id):
            return Place(key, run_id)
    except (ValueError, TypeError, RecursionError):
        pass
    raise invalid("cursor", "no page gave it for this sort and dir. Start again without one")


def _is_storable(text: Json) -> bool:
    """Check that a database can take the text. A lone surrogate raises `ValueError`."""
    return isinstance(text, str) and b"\0" not in text.encode()
