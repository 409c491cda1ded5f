"""Classifies the failed calls of an app's own SDK, whether or not the target catches them."""

import json
import re
import time
from contextlib import suppress
from traceback import walk_tb
from typing import Any

from evalgate.llm.aws import equivalent_status
from evalgate.llm.failures import Failure, Kind, ModelError, classify
from evalgate.llm.observing import bedrock
from evalgate.llm.observing.recognising import SDKS, ModelRequest
from evalgate.llm.providers import KINDS
from evalgate.schema.errors import Aborted, EvalgateError, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import shorten
from evalgate.tracing.model_calls import ModelCall
from evalgate.tracing.trace import FailedCall, Trace, current_span, describe_exception

_REMEDIES = {
    "key": "The key was refused: check the one that the app uses, usually {key}.",
    "quota": "The quota or credit behind the app's key, usually {key}, is spent.",
    "model": "The model is unknown there: check its name, and the app's base URL.",
    "address": "Check the app's base URL, the proxy variables and SSL_CERT_FILE.",
}
_MOST_CAUSES = 20
_AWS_KEYS = "AWS_PROFILE, AWS_ACCESS_KEY_ID or AWS_BEARER_TOKEN_BEDROCK"
_OTHER_KEYS = {
    "bedrock": _AWS_KEYS,
    "cohere": "CO_API_KEY",
    "litellm": "the provider's API key variable",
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
# The SDKs' own class, then those of httpx and aiohttp, which Google's lets through.
_NO_CONNECTION = (
    "APIConnectionError",
    "NetworkError",
    "TimeoutException",
    "RemoteProtocolError",
    "ClientConnectionError",
)
_NO_KEY = (
    r"Missing credentials|api_key client option must be set|Could not resolve authentication"
    r"|No API key was provided|Missing key inputs|passing in token or setting CO_API_KEY"
)


def error_event(event: JsonObject) -> Failure:
    error = event.get("error") or event
    labels = f"{error.get('type')} {error.get('code')}" if isinstance(error, dict) else ""
    status = next((code for word, code in _STATUS_BY_WORD.items() if word in labels), 500)
    if isinstance(error, dict) and error.get("code") in range(400, 600):
        status = int(error["code"])
    if isinstance(error, dict):
        status = equivalent_status(str(error.get("type")), str(error.get("message"))) or status
    failure = classify(status, {}, json.dumps({"error": error}))
    said = failure.detail.removeprefix(f"answered {status}")
    return failure._replace(detail=f"answered 200, then sent an error ({status}){said}")


def provider_fault(
    error: BaseException | None, trace: Trace, depth: int = _MOST_CAUSES
) -> Aborted | Unavailable | None:
    """Find the outage or the refused key behind an exception, however the app has wrapped it."""
    if error is None or isinstance(error, Unavailable):
        return error
    if isinstance(error, BaseExceptionGroup):
        faults = [provider_fault(inner, trace, depth - 1) for inner in error.exceptions]
        return faults[0] if all(faults) else None
    for failed in reversed(trace.failed_calls):
        if failed.sent is _sent_by(error):
            return failed.error
    if fault := unobserved_outage(error):
        return fault
    return provider_fault(error.__cause__, trace, depth - 1) if depth > 0 else None


def _sent_by(error: Any) -> object:
    """Find the body stream of the HTTP request that an SDK's exception is about."""
    with suppress(Exception):
        return (getattr(error, "response", None) or error).request.stream
    return None


def unobserved_outage(error: BaseException) -> Aborted | Unavailable | None:
    """Classify what an SDK raises with no observed call, as for embeddings or a missing key."""
    if failure := bedrock.failure_behind(error):
        return _blame(failure.kind, "bedrock", f"bedrock {failure.detail}")
    if (provider := _raised_by(error)) is None:
        return None
    said = describe_exception(error)
    reason = f"{provider}: {shorten(said, 400)}"
    if any(kind.__name__ in _NO_CONNECTION for kind in type(error).__mro__):
        return Unavailable(reason)
    if "Could not resolve AWS credentials" in said:
        return Aborted(f"the app's Bedrock client has no key: set {_AWS_KEYS}, or use --replay")
    if re.search(_NO_KEY, said):
        key = _key_variable(provider)
        return Aborted(f"the app's {provider} client has no key: set {key}, or use --replay")
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    # Here a 409 is about something of the app's, such as a file that exists.
    if not isinstance(status, int) or status < 400 or status == 409:
        return None
    body = getattr(error, "body", None)
    text = json.dumps(body, default=str) if isinstance(body, dict) else f"{said} {body}"
    kind = classify(status, {}, text).kind
    # Here a 404 may be about a file or a batch, which is the app's to fix.
    return _blame(kind, provider, reason) if kind in ("outage", "key", "quota") else None


def raise_if_misconfigured(error: BaseException) -> None:
    """Raise Aborted if a check's or a fixture's error is a provider's refusal of its key."""
    cause: BaseException | None = error
    for _ in range(_MOST_CAUSES):
        if cause is None:
            return
        if isinstance(fault := unobserved_outage(cause), Aborted):
            raise fault
        cause = cause.__cause__


def _raised_by(error: BaseException) -> str | None:
    """Find the provider whose SDK an exception came through, whatever its class."""
    frames = (frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__))
    for module in (type(error).__module__, *frames):
        for sdk in SDKS:
            if f"{module}.".startswith(f"{sdk}."):
                return sdk.partition(".")[0]
    return None


def _key_variable(provider: str) -> str:
    return _OTHER_KEYS.get(provider) or KINDS[provider].key_variable


def _blame(kind: Kind, provider: str, reason: str) -> Aborted | Unavailable | None:
    if kind in _REMEDIES:
        remedy = _REMEDIES[kind].format(key=_key_variable(provider))
        return Aborted(f"{reason.rstrip('.')}. {remedy}")
    return Unavailable(reason) if kind == "outage" else None


def error_for(failure: Failure, provider: str, reason: str) -> EvalgateError | None:
    """Turn a failure into an error. None for a content filter's refusal, which is an answer."""
    if failure.kind == "filtered":
        return None
    return _blame(failure.kind, provider, reason) or ModelError(reason)


def begin_call(trace: Trace, label: str, *, is_auxiliary: bool = False) -> ModelCall:
    span = current_span.get()
    return trace.model_calls.begin(label, span.step_id if span else None, is_auxiliary=is_auxiliary)


def note_failure(
    trace: Trace, request: ModelRequest, sent: object, failure: Failure, started: float
) -> EvalgateError | None:
    """Record a failed call, and return what it means for the run."""
    reason = f"{request.model}: {request.host} {failure.detail}"
    error = error_for(failure, request.provider, reason)
    if isinstance(error, Aborted | Unavailable):
        now = time.perf_counter()
        trace.waiting.lost(now - started, reason)
        trace.failed_calls.append(FailedCall(sent, (request.url, request.body), error, now))
    return error


def note_retry(trace: Trace, request: ModelRequest) -> None:
    """Leave the wait before a retry out of the target's latency."""
    for failed in reversed(trace.failed_calls):
        if failed.content == (request.url, request.body):
            trace.waiting.lost(time.perf_counter() - failed.ended, str(failed.error))
            failed.content = None
            return
