"""Starts runs of a flow: they are stored as queued, and then their jobs are queued."""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from sqlalchemy import Connection

from evalgate.schema.errors import suggestion
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Invalid, NotFound
from evalgate.schema.results import RunDetail, RunInput, RunResult
from evalgate.schema.run import Expected, lists_answers, new_run_id
from evalgate.schema.secrets import mask_json
from evalgate.schema.text import quote
from evalgate.service.context import Service
from evalgate.service.leases import lease_jobs
from evalgate.service.peers import Subscriber
from evalgate.service.suites.snapshots import saved_targets
from evalgate.store import lifecycle
from evalgate.store.lifecycle import Origin
from evalgate.store.rows import read_in_thread
from evalgate.store.runs import QUEUED
from evalgate.store.values import name_key, new_id
from evalgate.targets.base import Target, TargetName

DEFAULT_APP = "default"

# A job takes about 15 ms to start, so shadow runs share jobs, with enough to spread over workers.
_WANTED_JOBS = 48
_MIN_RUNS_A_JOB = 8
_MAX_RUNS_A_JOB = 100
# A job's key starts with its name.
_ONE, _MANY = "run_one", "run_many"
# By then whoever stored a run has queued it, or has died.
_LAUNCH_SECONDS = 3


@dataclass(frozen=True)
class Start:
    input: Json
    expected: Json = None
    trigger_kind: str = "manual"
    shadow: bool = False
    eval_set_id: str | None = None
    item_id: str | None = None
    depth: int = 0
    replay_of: str | None = None
    scored_run_id: str | None = None
    messages: Sequence[JsonObject] = ()
    origin: Origin = field(default_factory=Origin)


def app_of(flow: Target | Subscriber) -> str:
    return flow.app or DEFAULT_APP


def require_flow(
    service: Service, connection: Connection, account: str, name: str, app: str | None = None
) -> Target:
    """Find a flow: a saved definition, which is in the default app, or else one in loaded code."""
    loaded = service.catalog.flows()
    in_code = [flow for flow in loaded if flow.name == name and app in (None, flow.app)]
    if len(in_code) > 1:
        apps = " and ".join(quote(flow.app) for flow in in_code)
        raise Invalid(f"flows named {quote(name)} are in the apps {apps}. Name the app.")
    if in_code and in_code[0].app != DEFAULT_APP:
        return in_code[0]
    saved = saved_targets(connection, account)
    flows = [target for target in saved if target["type"] == "flow"]
    runnable = {t["name"] for t in flows if t["definition"] and "steps" in t["definition"]}
    if in_code and name not in runnable:
        return in_code[0]
    found = service.catalog.for_requests().with_saved(saved).find_target(TargetName("flow", name))
    if found and app in (None, app_of(found)):
        return found
    if found:
        raise NotFound(f"the flow {quote(name)} is in the app {quote(app_of(found))}, not {app!r}.")
    names = runnable | {flow.name for flow in loaded}
    raise NotFound(
        f"no flow is named {quote(name)}. {suggestion(name, names)} "
        "Load its module with --app, on any worker too, or save it with `evalgate flows ensure`."
    )


def create_runs(
    connection: Connection, account: str, flow: Target | Subscriber, starts: Sequence[Start]
) -> list[str]:
    """Store queued runs and return their ids, to `launch` once the transaction is committed."""
    share = min(_MAX_RUNS_A_JOB, max(_MIN_RUNS_A_JOB, math.ceil(len(starts) / _WANTED_JOBS)))
    alone = len(starts) == 1 or not all(start.shadow for start in starts)
    job, share = (_ONE, 1) if alone else (_MANY, share)
    keys = [new_id(job) for _ in range(0, len(starts), share)]
    shared: JsonObject = {
        "account": account,
        "target_name": flow.name,
        "name_key": name_key(flow.name),
        "app": app_of(flow),
        "repeat": 0,
        "status": QUEUED,
        "started_at": time.time(),
    }
    rows = [
        shared | _row(start) | {"job_key": keys[index // share]}
        for index, start in enumerate(starts)
    ]
    lifecycle.insert_queued(connection, rows)
    return [row["id"] for row in rows]


async def launch(service: Service, ids: Sequence[str]) -> None:
    """Queue the runs' jobs. An inline queue returns once they, and all they start, have ended."""
    keys = await read_in_thread(service.store, lifecycle.jobs_of_runs, ids) if ids else []
    async with lease_jobs(service.store, keys) if keys and service.queue.inline else nullcontext():
        await _enqueue(service, keys)


async def enqueue_pending(service: Service) -> None:
    before = time.time() - _LAUNCH_SECONDS
    await _enqueue(service, await read_in_thread(service.store, lifecycle.pending_jobs, before))


async def _enqueue(service: Service, keys: list[str]) -> None:
    for key in keys:
        await service.queue.enqueue(key.rpartition("_")[0], key, {"key": key})


def _row(start: Start) -> JsonObject:
    given = RunInput(start.input, list(start.messages))
    detail = RunDetail(input=given, expected=_wire(start.expected), output_is_json=True)
    return {
        "id": new_run_id(),
        "trigger_kind": start.trigger_kind,
        "shadow": start.shadow,
        "depth": start.depth,
        "replay_of": start.replay_of,
        "scored_run_id": start.scored_run_id,
        "eval_set_id": start.eval_set_id,
        "item_id": start.item_id,
        "origin": mask_json(start.origin),
        **lifecycle.result_columns(RunResult(detail=detail)),
    }


def _wire(expected: Json) -> JsonObject | None:
    if isinstance(expected, Expected):
        return expected.to_wire()
    if lists_answers(expected) and isinstance(expected["anyOf"], list):
        return dict(expected)
    return None if expected is None else {"text" if isinstance(expected, str) else "json": expected}
