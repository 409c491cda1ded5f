"""Queued suite runs: saved in chunks, each of which a job runs. The last one closes the run."""

import asyncio
import math
import time
from contextlib import nullcontext
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from evalgate.definitions.wire import saved_suite
from evalgate.runner.plan import Plan
from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.secrets import mask_json
from evalgate.service.context import Service
from evalgate.service.jobs import InlineQueue
from evalgate.service.leases import beating
from evalgate.service.suite_runs.lifecycle import close, finish
from evalgate.service.suite_runs.planning import PLANNED_FROM, plan_request, run_into_store
from evalgate.service.suite_runs.replies import find_run
from evalgate.store import batches, runs

# Jobs are dear, so there are few, and each is long enough to keep its lanes busy.
_MIN_CHUNK_CASES = 100
_MAX_CHUNKS = 100
# By then whoever stored a batch has queued it, is running it and has said so, or has died.
_SILENCE_SECONDS = 8

# A process runs one chunk of a run at a time, or it would multiply the run's concurrency.
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def save(
    connection: Connection,
    run_id: str,
    request: JsonObject,
    definition: JsonObject,
    targets: list[JsonObject],
) -> None:
    cases = definition["cases"]
    size = max(_MIN_CHUNK_CASES, math.ceil(len(cases) / _MAX_CHUNKS))
    setup = {
        "request": {key: mask_json(request.get(key)) for key in PLANNED_FROM},
        "definition": definition | {"cases": []},
        "targets": targets,
    }
    parts = [cases[start : start + size] for start in range(0, len(cases), size)]
    batches.insert_batch(connection, run_id, setup, parts)


async def queue(service: Service, suite_run: JsonObject) -> JsonObject:
    def owed() -> list[JsonObject]:
        with service.store.read() as connection:
            return batches.owed_chunks(connection, suite_run["id"])

    chunks = await asyncio.to_thread(owed)
    runs_here = isinstance(service.queue, InlineQueue)
    with beating(service.store, suite_run["id"]) if runs_here else nullcontext():
        await _enqueue(service, chunks)
    return {
        "mode": "batch",
        "status": "queued",
        "runId": suite_run["id"],
        "suiteId": suite_run["suite_id"],
        "name": suite_run["name"],
        "targetType": suite_run["target_type"],
        "totalCases": suite_run["total_cases"],
        "cases": [],
        "passed": False,
        "passedCases": 0,
        "score": 0,
    }


async def enqueue_owed(service: Service) -> None:
    """Only of silent runs: a process with no worker runs its own, with code that others lack."""

    def owed() -> list[JsonObject]:
        with service.store.read() as connection:
            chunks = batches.owed_chunks(connection)
            heard = {
                run_id: find_run(connection, account, run_id)["alive_at"]
                for account, run_id in {(chunk["account"], chunk["runId"]) for chunk in chunks}
            }
        return [chunk for chunk in chunks if time.time() - heard[chunk["runId"]] > _SILENCE_SECONDS]

    await _enqueue(service, await asyncio.to_thread(owed))


async def _enqueue(service: Service, chunks: list[JsonObject]) -> None:
    for chunk in chunks:
        await service.queue.enqueue("run_chunk", f"{chunk['runId']}-{chunk['chunk']}", chunk)


async def run_chunk(service: Service, payload: JsonObject) -> None:
    """If the store is unavailable the job fails, to be tried again. Other faults end the run."""
    account, run_id = payload["account"], payload["runId"]
    turn = _turns.setdefault(run_id, asyncio.Lock())
    async with turn:
        try:
            plan = await asyncio.to_thread(_plan_what_is_left, service, payload)
            if plan is not None:
                with beating(service.store, run_id):
                    await run_into_store(service, account, run_id, plan)
            await asyncio.to_thread(_complete, service, payload)
        except Unavailable:
            raise
        except ConfigError as error:
            await asyncio.to_thread(finish, service.store, account, run_id, error)
        except Exception:
            problem = Unavailable("the server failed while running it; its log says why")
            await asyncio.to_thread(finish, service.store, account, run_id, problem)
            raise


def require_means(service: Service, payload: JsonObject) -> None:
    _plan_what_is_left(service, payload)


def _plan_what_is_left(service: Service, payload: JsonObject) -> Plan | None:
    with service.store.read() as connection:
        chunk = batches.read_chunk(connection, payload["runId"], payload["chunk"])
        if chunk is None:
            return None
        setup, cases = chunk
        repeats = setup["request"]["repeats"] or setup["definition"].get("repeats", 1)
        wanted = [{"case": case["name"], "repeat": n} for case in cases for n in range(repeats)]
        left = {each["case"] for each in runs.unstored(connection, payload["runId"], wanted)}
    if not left:
        return None
    suite = saved_suite(setup["definition"] | {"cases": [c for c in cases if c["name"] in left]})
    return plan_request(service, setup["request"], suite, suite.entries, setup["targets"])


def _complete(service: Service, payload: JsonObject) -> None:
    run_id = payload["runId"]
    with service.store.write(run_id) as connection:
        batches.delete_chunk(connection, run_id, payload["chunk"])
        if not batches.owed_chunks(connection, run_id):
            close(connection, find_run(connection, payload["account"], run_id))
