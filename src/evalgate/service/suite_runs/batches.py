"""Queued suite runs: saved in chunks, each of which a job runs. The last closes it."""

import asyncio
import math
import time
from contextlib import nullcontext
from typing import Literal
from weakref import WeakValueDictionary

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.definitions.wire import saved_suite
from evalgate.graders.base import camel_case
from evalgate.runner.plan import Plan
from evalgate.runner.suite import Item
from evalgate.schema.codec import restore
from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import TargetType
from evalgate.schema.secrets import mask_json
from evalgate.service.context import Service
from evalgate.service.leases import heartbeat
from evalgate.service.suite_runs.lifecycle import close, finish
from evalgate.service.suite_runs.planning import Overrides, plan_request, run_into_store
from evalgate.service.suite_runs.replies import find_run
from evalgate.store import runs, suite_runs
from evalgate.store.suite_runs import SuiteRun

# Cases are queued in chunks: starting a DBOS workflow takes about 15 ms.
_MIN_CHUNK_CASES = 100
_MAX_CHUNKS = 100
# By then whoever stored a batch has queued it, is running it and has said so, or has died.
_SILENCE_SECONDS = 8

# A process runs one chunk of a suite run at a time, or it would multiply its concurrency.
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def save(
    connection: Connection,
    run_id: str,
    asked: Overrides,
    definition: JsonObject,
    targets: list[JsonObject],
) -> None:
    cases = definition["cases"]
    size = max(_MIN_CHUNK_CASES, math.ceil(len(cases) / _MAX_CHUNKS))
    setup = {
        "request": {camel_case(key): mask_json(value) for key, value in vars(asked).items()},
        "definition": definition | {"cases": []},
        "targets": targets,
    }
    parts = [cases[start : start + size] for start in range(0, len(cases), size)]
    suite_runs.insert_batch(connection, run_id, setup, parts)


class QueuedSuiteRun(TypedDict):
    mode: Literal["batch"]
    status: Literal["queued"]
    runId: str
    suiteId: str
    name: str
    targetType: TargetType
    totalCases: int
    # Empty, false and zero, for clients that read any reply as scores.
    cases: list[JsonObject]
    passed: bool
    passedCases: int
    score: float


async def queue(service: Service, suite_run: SuiteRun) -> QueuedSuiteRun:
    def pending() -> list[JsonObject]:
        with service.store.read() as connection:
            return suite_runs.pending_chunks(connection, suite_run.id)

    chunks = await asyncio.to_thread(pending)
    with heartbeat(service.store, suite_run.id) if service.queue.inline else nullcontext():
        await _enqueue(service, chunks)
    return {
        "mode": "batch",
        "status": "queued",
        "runId": suite_run.id,
        "suiteId": suite_run.suite_id,
        "name": suite_run.name,
        "targetType": suite_run.target_type,
        "totalCases": suite_run.total_cases,
        "cases": [],
        "passed": False,
        "passedCases": 0,
        "score": 0,
    }


async def enqueue_pending(service: Service) -> None:
    """Queue again the chunks of suite runs that have gone silent.

    The others are left alone: a process with no worker runs its own, with code that others lack.
    """

    def pending() -> list[JsonObject]:
        with service.store.read() as connection:
            chunks = suite_runs.pending_chunks(connection)
            heard = {
                run_id: find_run(connection, account, run_id).alive_at
                for account, run_id in {(chunk["account"], chunk["runId"]) for chunk in chunks}
            }
        return [chunk for chunk in chunks if time.time() - heard[chunk["runId"]] > _SILENCE_SECONDS]

    await _enqueue(service, await asyncio.to_thread(pending))


async def _enqueue(service: Service, chunks: list[JsonObject]) -> None:
    for chunk in chunks:
        await service.queue.enqueue("run_chunk", f"{chunk['runId']}-{chunk['chunk']}", chunk)


async def run_chunk(service: Service, payload: JsonObject) -> None:
    """Run the repeats of a chunk's cases that are not stored yet.

    If the store is unavailable the job fails, to be tried again. Other faults end the suite run.
    """
    account, run_id = payload["account"], payload["runId"]
    turn = _turns.setdefault(run_id, asyncio.Lock())
    async with turn:
        try:
            if left := await asyncio.to_thread(_plan_what_is_left, service, payload):
                with heartbeat(service.store, run_id):
                    await run_into_store(service, account, run_id, *left)
            await asyncio.to_thread(_complete, service, payload)
        except Unavailable:
            raise
        except ConfigError as error:
            await asyncio.to_thread(finish, service.store, account, run_id, error)
        except Exception:
            problem = Unavailable("the server failed while running it; its log says why")
            await asyncio.to_thread(finish, service.store, account, run_id, problem)
            raise


def check_requirements(service: Service, payload: JsonObject) -> None:
    _plan_what_is_left(service, payload)


def _plan_what_is_left(service: Service, payload: JsonObject) -> tuple[Plan, list[Item]] | None:
    with service.store.read() as connection:
        chunk = suite_runs.read_chunk(connection, payload["runId"], payload["chunk"])
        if chunk is None:
            return None
        setup, cases = chunk
        stored = runs.stored_repeats(connection, payload["runId"], [c["name"] for c in cases])
    asked = restore(Overrides, setup["request"])
    items = [
        Item(index, repeat)
        for index, case in enumerate(cases)
        for repeat in range(asked.repeats or setup["definition"].get("repeats", 1))
        if (case["name"], repeat) not in stored
    ]
    if not items:
        return None
    suite = saved_suite(setup["definition"] | {"cases": cases})
    targets, run_id = setup["targets"], payload["runId"]
    return plan_request(service, asked, suite, suite.entries, targets, run_id=run_id), items


def _complete(service: Service, payload: JsonObject) -> None:
    run_id = payload["runId"]
    with service.store.write(run_id) as connection:
        suite_runs.delete_chunk(connection, run_id, payload["chunk"])
        if not suite_runs.pending_chunks(connection, run_id):
            close(connection, find_run(connection, payload["account"], run_id))
