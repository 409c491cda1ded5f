"""Waits for the runs of flows and of suites, by asking."""

import asyncio
import time
from collections.abc import Callable, Collection

from evalgate.client.backend import Backend
from evalgate.schema.codec import restore
from evalgate.schema.errors import ConfigError, ExitCode, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import SuiteResult

ENDED = ("succeeded", "failed", "cancelled")

# How long a server may be away, as for a restart, and how long a batch may make no progress.
_ABSENCE_SECONDS = 30
_STALL_SECONDS = 900


class StillRunning(Unavailable, TimeoutError):
    """The wait is over, and the run is not."""


async def wait_for_run(
    backend: Backend,
    run_id: str,
    timeout: float | None = None,
    until: Collection[str] = (),
    interval: float = 0.15,
) -> JsonObject:
    started = time.monotonic()
    while True:
        run: JsonObject = await backend.call("get_flow_run", {"id": run_id})
        if run["status"] in ENDED or run["status"] in until:
            return run
        run_id = run["id"]  # `last` must not move on to a newer run.
        left = interval if timeout is None else started + timeout - time.monotonic()
        if left <= 0:
            raise StillRunning(
                f"run {run_id} is still {run['status']} after {timeout:g} s. Wait again; "
                "if it stays queued, check that a worker is running with its flow's --app."
            )
        await asyncio.sleep(min(interval, left))


async def wait_for_eval_set(backend: Backend, set_id: str, timeout: float | None) -> JsonObject:
    """The set once it has finished or, after `timeout`, as it stands."""
    started = time.monotonic()
    while True:
        latest: JsonObject = await backend.call("get_eval_set", {"id": set_id})
        waited = time.monotonic() - started
        if latest["status"] != "running" or (timeout is not None and waited >= timeout):
            return latest
        await asyncio.sleep(min(2, 0.15 + waited / 10))


async def wait_for_suite_run(
    backend: Backend, reply: JsonObject, on_progress: Callable[[int], None] = lambda count: None
) -> JsonObject:
    """The record of a run that was asked for with `detail`, once it has ended."""
    if reply.get("mode") != "batch":
        on_progress(reply["totalCases"])
        return reply
    return await _read_once_ended(backend, reply["runId"], "get_run", on_progress)


async def _read_once_ended(
    backend: Backend, run_id: str, operation: str, on_progress: Callable[[int], None]
) -> JsonObject:
    wanted = {"runId": run_id}
    finished, pause = 0, 0.05
    heard = moved = time.monotonic()
    while time.monotonic() - moved < _STALL_SECONDS:
        try:
            summary = await backend.call("get_run", wanted | {"summary": True})
            heard = time.monotonic()
            if summary["finishedCases"] > finished:
                on_progress(summary["finishedCases"] - finished)
                finished, moved = summary["finishedCases"], heard
            if summary["finishedAt"] is not None:
                record: JsonObject = await backend.call(operation, wanted)
                return record
        except Unavailable:
            if time.monotonic() - heard > _ABSENCE_SECONDS:
                raise
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 1)
    raise Unavailable(
        f"the batch {run_id} has finished no case in {_STALL_SECONDS // 60} minutes. "
        "A server started with --no-worker needs an `evalgate worker`."
    )


def suite_result(record: JsonObject) -> SuiteResult:
    """Read a suite run's record. Its `thresholds` are only figures: the details define them."""
    return restore(SuiteResult, record | {"thresholds": record.get("thresholdDetails")})


def blocked_by(run: JsonObject) -> str:
    """Name the thresholds that kept a listed suite run from passing, on one short line."""
    labels = [each["label"] for each in run.get("blockingThresholds", ())]
    return ", ".join(labels[:2]) + (f" and {len(labels) - 2:,} more" if labels[2:] else "")


def raise_problem(record: JsonObject) -> None:
    """Raises what cut a suite's run short, if anything did."""
    if problem := record.get("problem"):
        misconfigured = problem["exitCode"] == ExitCode.MISCONFIGURED
        raise (ConfigError if misconfigured else Unavailable)(problem["message"])


async def finished(backend: Backend, reply: JsonObject) -> JsonObject:
    """A suite run's scores once it has ended, in one shape whether or not it was queued."""
    if reply.get("mode") != "batch":
        return reply
    record = await _read_once_ended(backend, reply["runId"], "get_scores", lambda count: None)
    raise_problem(record)
    return record
