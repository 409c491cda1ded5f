"""Asks the backend to run a suite whose target it resolves itself."""

import uuid

from evalgate.client.backend import Backend
from evalgate.client.ensure import ensure_suite
from evalgate.definitions.suite import DEFAULT_TIMEOUT, Suite
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, Invalid

_ATTEMPTS = 10


def run_key() -> JsonObject:
    """With it, a request that is sent again is still one run."""
    return {"idempotencyKey": uuid.uuid4().hex}


async def start(backend: Backend, operation: str, request: JsonObject) -> JsonObject:
    """For a caller that will wait either way, a suite that cannot be queued runs at once."""
    try:
        reply: JsonObject = await backend.call(operation, request | run_key())
    except Invalid as refusal:
        if refusal.code != "REPLAY_MODE_CASES_UNSUPPORTED_ON_BATCH" or "mode" in request:
            raise
        reply = await backend.call(operation, request | {"mode": "sync"} | run_key())
    return reply


async def run_named_suite(backend: Backend, suite: Suite, options: JsonObject) -> JsonObject:
    """Runs this definition and no other, even while another branch ensures the same name."""
    request = dict(options)
    if suite.timeout != DEFAULT_TIMEOUT:
        request["timeout"] = suite.timeout
    if suite.concurrency:
        request["concurrency"] = suite.concurrency
    if suite.virtual or options.get("virtual"):
        return await start(backend, "run_eval", request | {"definition": suite.stored_form()[0]})
    attempts_left = _ATTEMPTS
    while True:
        ensured = await ensure_suite(backend, suite)
        saved = {key: ensured[key] for key in ("suiteId", "contentHash")}
        try:
            return await start(backend, "run_eval", request | saved)
        except Conflict as conflict:
            attempts_left -= 1
            if conflict.code != "SUITE_CHANGED" or not attempts_left:
                raise
