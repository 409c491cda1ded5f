"""Holds an app's own model call to the limits of the provider at its address.

A refused call is never sent again from here: whether to retry is up to the app.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from evalgate.llm.failures import Failure
from evalgate.llm.observing.recognising import ModelRequest
from evalgate.llm.pacing import LONGEST_RETRY_AFTER, Turn, pacer_at
from evalgate.llm.providers import Providers
from evalgate.tracing.time_limits import stop_clocks_for

# The app's own number is not known. This one decides only when a provider counts as shut.
_RETRIES = 4


def turn_for(request: ModelRequest, content: bytes, providers: Providers) -> Turn:
    pacer = pacer_at(request.url, request.provider, providers)
    return Turn(pacer, request.model, content, _RETRIES, goes_anyway=True)


@contextmanager
def attending(turn: Turn | None) -> Iterator[None]:
    """Mark a time in which the app waits for the reply, or for more of it."""
    if turn:
        turn.attend()
    try:
        yield
    finally:
        if turn:
            turn.set_aside()


def note_failure(turn: Turn, failure: Failure, reason: str) -> None:
    """After a 429, slow the provider, and keep the SDK's sleep out of the case's timeout."""
    if failure.throttled:
        turn.refused(failure, reason)
        wait = failure.retry_after or 0
        if wait <= LONGEST_RETRY_AFTER and not turn.pacer.is_shut(_RETRIES):
            stop_clocks_for(wait)
    turn.release()
