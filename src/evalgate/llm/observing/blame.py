"""Tells a run what its own SDK's failed calls mean, in case the target goes on to fail."""

import json
import time

from evalgate.llm.failures import Failure, classify
from evalgate.llm.observing.recognising import SDKS, ModelRequest
from evalgate.llm.providers import ADAPTERS
from evalgate.schema.errors import Aborted, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import shorten
from evalgate.schema.trace import FailedCall, Trace

_REMEDIES = {
    "key": "The key was refused: check the one that the app uses, usually {key}.",
    "quota": "The quota or credit behind the app's key, usually {key}, is spent.",
    "model": "The model is unknown there: check its name, and the app's base URL.",
    "address": "Check the app's base URL, the proxy variables and SSL_CERT_FILE.",
}
# An error inside a stream has no status of its own. Those not named here are the provider's.
_STATUS_BY_WORD = {
    "rate_limit": 429,
    "overloaded": 529,
    "authentication": 401,
    "permission": 403,
    "not_found": 404,
    "insufficient_quota": 402,
    "billing": 402,
    "invalid": 400,
    "context_length": 400,
    "content_filter": 400,
    "policy": 400,
}


def error_event(event: JsonObject) -> Failure:
    error = event.get("error") or event
    labels = f"{error.get('type')} {error.get('code')}" if isinstance(error, dict) else ""
    status = next((code for word, code in _STATUS_BY_WORD.items() if word in labels), 500)
    if isinstance(error, dict) and error.get("code") in range(400, 600):
        status = int(error["code"])
    failure = classify(status, {}, json.dumps({"error": error}))
    said = failure.detail.removeprefix(f"answered {status}")
    return failure._replace(detail=f"answered 200, then sent an error ({status}){said}")


def unobserved_outage(error: BaseException) -> Unavailable | None:
    """For an SDK's own exception from a call that is not observed, such as for embeddings."""
    kind = type(error)
    if not kind.__module__.startswith(SDKS):
        return None
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    is_down = isinstance(status, int) and (status in (408, 429) or status >= 500)
    if is_down or kind.__name__ in ("APIConnectionError", "APITimeoutError"):
        return Unavailable(f"{kind.__module__}.{kind.__name__}: {shorten(str(error))}")
    return None


def note_failure(
    trace: Trace, request: ModelRequest, sent: object, failure: Failure, started: float
) -> None:
    reason = f"{request.model}: {request.host} {failure.detail}"
    error: Aborted | Unavailable
    if failure.kind == "outage":
        error = Unavailable(reason)
    elif failure.kind in _REMEDIES:
        remedy = _REMEDIES[failure.kind].format(key=ADAPTERS[request.provider].key_variable)
        error = Aborted(f"{reason.rstrip('.')}. {remedy}")
    else:
        # The provider is up, and refused what the app asked: that is the app's to fix.
        note_answer(trace, started)
        return
    now = time.perf_counter()
    trace.waiting.lost(now - started, reason)
    trace.failed_calls.append(FailedCall(sent, (request.url, request.body), error, now))
    trace.outage = str(error)


def note_answer(trace: Trace, started: float) -> None:
    """A call that was already under way when another failed is no recovery from that."""
    if not trace.failed_calls or trace.failed_calls[-1].ended <= started:
        trace.outage = None


def note_retry(trace: Trace, request: ModelRequest) -> None:
    """The wait before a failed request is sent again is not the target's latency."""
    for failed in reversed(trace.failed_calls):
        if failed.content == (request.url, request.body):
            trace.waiting.lost(time.perf_counter() - failed.ended, str(failed.error))
            failed.content = None
            return
