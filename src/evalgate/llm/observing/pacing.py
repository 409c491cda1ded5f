"""Holds an app's own model call to the limits of the provider at its address.

A refused call is never sent again from here: whether to retry is up to the app.
"""

from evalgate.llm.failures import LONGEST_RETRY_AFTER, Failure
from evalgate.llm.observing.recognising import ModelRequest
from evalgate.llm.pacing import Slot, pacer_at
from evalgate.llm.providers import Providers
from evalgate.tracing.model_calls import ModelCall
from evalgate.tracing.time_limits import stop_clocks_for

# The app's own number is not known. This one decides only when a provider counts as shut.
_RETRIES = 4


def slot_for(
    request: ModelRequest, content: bytes, providers: Providers, call: ModelCall | None
) -> Slot:
    pacer = pacer_at(request.url, request.provider, providers)
    return Slot(pacer, request.model, content, _RETRIES, call, goes_anyway=True)


def note_failure(slot: Slot, request: ModelRequest, failure: Failure) -> None:
    """After a 429, slow the provider, and keep the SDK's sleep out of the case's timeout."""
    if failure.throttled:
        slot.refused(failure, f"{request.model}: {request.host} {failure.detail}")
        wait = failure.retry_after or 0
        if wait <= LONGEST_RETRY_AFTER and not slot.pacer.is_shut(_RETRIES):
            stop_clocks_for(wait)
    slot.release()
