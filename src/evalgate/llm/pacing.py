"""Paces the requests to one provider: its `rpm` and `max_concurrency`, and a pause after a 429.

A request takes a `Slot`, on any thread or event loop. The first 429 after a request went out ends
a *round*, and the next round begins when the pause is over.
"""

import asyncio
import math
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import lru_cache, partial
from urllib.parse import urlsplit

from evalgate.llm.failures import LONGEST_RETRY_AFTER, Failure
from evalgate.llm.providers import Provider, Providers
from evalgate.tracing.model_calls import ModelCall
from evalgate.tracing.scope import current_scope
from evalgate.tracing.time_limits import clocks_stopped
from evalgate.tracing.waits import Waiting

# Requests arrive less evenly than they leave, so they leave a little slower than `rpm`.
_RPM_MARGIN = 1.02
# The first request arrives late, since it loads a library and opens a connection.
_FIRST_REQUEST_SECONDS = 0.25
# Added to a pause, so that an SDK which sleeps as long has queued its retry when it ends.
_PAUSE_MARGIN = 0.05
# Most quotas are by the minute: a model that answered this recently will answer again.
_QUOTA_SECONDS = 65.0
# A request stops counting as in flight when its caller has not attended to it for this long. The
# caller may have dropped a stream, or be the very one who waits for its slot.
_UNATTENDED_SECONDS = 5.0
# A waiter looks up this often unasked. One that has not for twice as long is passed over.
_POLL_SECONDS = 0.5
_REMEMBERED_REFUSALS = 1000
# The hosts of the kinds that have no one address.
_REGIONAL_HOSTS = {
    "bedrock": r"^bedrock-runtime[\w.-]*\.amazonaws\.com$",
    "vertex": r"aiplatform[\w.]*\.googleapis\.com$",
}


class Pacer:
    """The queue of one provider's requests, and what its refusals have shown."""

    def __init__(self, rpm: float | None = None, max_concurrency: int | None = None) -> None:
        self._interval = 60 / rpm * _RPM_MARGIN if rpm else 0.0
        self._max_concurrency = max_concurrency or math.inf
        self._lock = threading.Lock()
        self._queue: deque[Slot] = deque()
        self._in_flight: set[Slot] = set()
        self._last_sent = self._paused_at = self._paused_until = -math.inf
        self._round = self._sent_in_round = 0
        # A round sends at once as many as the last had accepted, and then one after each gap.
        self._burst, self._gap = 0, 0.0
        # Since when nothing has been accepted, and the longest that this lasted the time before.
        self._shut_at = self._shut_seconds = 0.0
        self._shut_rounds = 0
        self._unanswered_rounds = 0
        self._answered_at = -math.inf
        self._answered_at_by_model: dict[str, float] = {}
        # The hashes of refused requests, whose retries go first.
        self._refused: dict[int, None] = {}
        self.last_refusal = ""

    def slot(self, model: str, body: bytes, max_retries: int, call: ModelCall | None) -> "Slot":
        """Make a slot, which a live request must wait for. Leaving its `with` releases it."""
        return Slot(self, model, body, max_retries, call)

    def is_shut(self, max_retries: int) -> bool:
        """Whether it is in a pause, after so many rounds with no answer that waiting is no use."""
        return self._unanswered_rounds > max_retries + 5 and time.monotonic() < self._paused_until

    def admit(self, slot: "Slot") -> float | None:
        """Let a slot go, or queue it and return how long it should sleep before it asks again."""
        with self._lock:
            now = slot.seen_at = time.monotonic()
            if not slot.is_queued:
                slot.is_queued = True
                is_retry = self._refused and self._refused.pop(hash(slot.body), 1) is None
                # A caller that blocks its loop cannot wait behind that loop's tasks.
                add = self._queue.appendleft if is_retry or slot.blocks else self._queue.append
                add(slot)
            is_shut = self.is_shut(slot.max_retries)
            if is_shut and not slot.goes_anyway:
                return None
            if self._first(now) is not slot or self._is_full(slot, now):
                return _POLL_SECONDS
            gap = self._gap if self._sent_in_round >= self._burst else 0.0
            opens = self._last_sent + max(self._interval, gap)
            if (delay := (opens if is_shut else max(opens, self._paused_until)) - now) > 0:
                return min(delay, _POLL_SECONDS)
            self._gap *= 0.8 if gap else 1
            slot.sent_at, slot.round, slot.place = now, self._round, self._sent_in_round
            is_first = self._interval and self._last_sent == -math.inf
            self._last_sent = now + (_FIRST_REQUEST_SECONDS if is_first else 0)
            self._sent_in_round += 1
            self._in_flight.add(slot)
            return None

    def leave_queue(self, slot: "Slot") -> None:
        with self._lock:
            with suppress(ValueError):
                self._queue.remove(slot)
            self._wake_first()

    def release(self, slot: "Slot") -> None:
        with self._lock:
            self._in_flight.discard(slot)
            self._wake_first()

    def note_answer(self, model: str) -> None:
        with self._lock:
            self._answered_at = self._answered_at_by_model[model] = time.monotonic()
            self._unanswered_rounds = 0

    def note_refusal(self, slot: "Slot", retry_after: float | None, since: float) -> bool:
        """Pause after a 429. True if the provider is serving others, or has been `since` then."""
        with self._lock:
            now = time.monotonic()
            is_serving = any(other.round < slot.round for other in self._in_flight)
            answered = self._answered_at_by_model.get(slot.model, -math.inf)
            will_reopen = is_serving or (retry_after is None and now - answered < _QUOTA_SECONDS)
            if slot.round == self._round:
                if not (will_reopen or self._answered_at > self._paused_at):
                    is_stale = now - self._paused_until > _QUOTA_SECONDS
                    self._unanswered_rounds = 1 if is_stale else self._unanswered_rounds + 1
                guess = self._guess_pause(slot, now, will_reopen)
                self._burst = 0 if retry_after is None else self._sent_in_round - 1
                self._gap = min(max(now - slot.sent_at, 0.02), 0.25)
                self._round, self._sent_in_round, self._paused_at = self._round + 1, 0, now
                if retry_after is None:
                    self._paused_until = max(self._paused_until, now + guess)
            else:
                self._burst -= 1
            if retry_after is not None:
                self._paused_until = max(self._paused_until, now + retry_after + _PAUSE_MARGIN)
            # One that was first already may itself be what is refused, so others get to try.
            if slot.place:
                self._refused[hash(slot.body)] = None
                if len(self._refused) > _REMEMBERED_REFUSALS:
                    del self._refused[next(iter(self._refused))]
            return will_reopen or self._answered_at > since

    def _guess_pause(self, slot: "Slot", now: float, will_reopen: bool) -> float:
        """Choose a pause, for a provider that does not say how long to wait."""
        if slot.place or now - self._paused_until > _QUOTA_SECONDS:
            # Try again a little before it was last seen shut, or sooner if that try was accepted.
            self._shut_seconds *= 0.9 if self._shut_rounds else 0.5
            self._shut_at, self._shut_rounds = now, 0
            return max(0.25, self._shut_seconds if will_reopen else 0)
        self._shut_rounds += 1
        self._shut_seconds = min(now - self._shut_at, LONGEST_RETRY_AFTER)
        if will_reopen:
            return max(0.25, self._shut_seconds / 8)
        return min(0.35 * 2.0 ** min(self._shut_rounds, 3), 2.0)

    def _first(self, now: float) -> "Slot | None":
        for slot in self._queue:
            if now - slot.seen_at < 2 * _POLL_SECONDS:
                return slot
        return None

    def _wake_first(self) -> None:
        if self._queue and (first := self._first(time.monotonic())):
            first.wake()

    def _is_full(self, waiter: "Slot", now: float) -> bool:
        if len(self._in_flight) >= self._max_concurrency:
            self._in_flight -= {slot for slot in self._in_flight if slot.is_lost(waiter, now)}
        return len(self._in_flight) >= self._max_concurrency


class Slot:
    """One request's place in its provider's queue, and then among those in flight."""

    def __init__(
        self,
        pacer: Pacer,
        model: str,
        body: bytes,
        max_retries: int,
        call: ModelCall | None,
        *,
        goes_anyway: bool = False,
    ) -> None:
        """`goes_anyway` sends it to a provider that is shut, for a caller with its own fallback."""
        self.pacer, self.model, self.body = pacer, model, body
        self.max_retries, self.goes_anyway = max_retries, goes_anyway
        self._call = call
        self.is_queued = self.blocks = False
        self.seen_at = self.sent_at = 0.0
        self.round = self.place = 0
        self.wake: Callable[[], object] = lambda: None
        self._loop: asyncio.AbstractEventLoop | None = None
        scope = current_scope.get()
        # A long-lived worker keeps the scope of the case that started it.
        self._scope = None if scope is None or scope.is_stopped else scope
        self._unattended_since = math.inf

    def __enter__(self) -> "Slot":
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    @property
    def was_given(self) -> bool:
        """False for a replayed call, and after a wait that ended because the provider is shut."""
        return bool(self.sent_at)

    @property
    def seconds_in_flight(self) -> float:
        return time.monotonic() - self.sent_at if self.was_given else 0.0

    async def wait(self, waiting: Waiting) -> None:
        """Wait until the request may be sent."""
        loop = self._loop = asyncio.get_running_loop()
        try:
            if self.pacer.admit(self) is not None:
                woken = asyncio.Event()
                self.wake = partial(_call_on, loop, woken.set)
                with self._held(waiting):
                    while (delay := self.pacer.admit(self)) is not None:
                        timer = loop.call_later(delay, woken.set, context=Context())
                        await woken.wait()
                        timer.cancel()
                        woken.clear()
        finally:
            self.pacer.leave_queue(self)

    def wait_blocking(self, waiting: Waiting) -> None:
        """Block this thread until the request may be sent."""
        self.blocks = asyncio._get_running_loop() is not None
        woken = threading.Event()
        self.wake = woken.set
        try:
            if (delay := self.pacer.admit(self)) is not None:
                with self._held(waiting):
                    while delay is not None:
                        # Briefly, since a thread can be stopped only between two waits.
                        woken.wait(min(delay, 0.1))
                        woken.clear()
                        delay = self.pacer.admit(self)
        finally:
            self.pacer.leave_queue(self)

    @contextmanager
    def _held(self, waiting: Waiting) -> Iterator[None]:
        if self._call:
            self._call.was_held = True
        reason = self.pacer.last_refusal or f"{self.model} was waiting for its provider's limits"
        with waiting.backing_off(reason), clocks_stopped():
            yield

    def refused(self, failure: Failure, reason: str, since: float = math.inf) -> bool:
        """Slow every call after a 429. True if this one only has to wait its turn."""
        if not self.was_given or (failure.retry_after or 0) > LONGEST_RETRY_AFTER:
            return False
        self.pacer.last_refusal = reason
        return self.pacer.note_refusal(self, failure.retry_after, since)

    def answered(self) -> None:
        if self.was_given:
            self.pacer.note_answer(self.model)

    def release(self) -> None:
        self.pacer.release(self)

    def attend(self) -> None:
        self._unattended_since = math.inf

    def set_aside(self) -> None:
        """Note that the caller has control again, and may never read on."""
        self._unattended_since = time.monotonic()

    def is_lost(self, waiter: "Slot", now: float) -> bool:
        """Whether nobody is going to release it. Asks its loop for a sign of life, if in doubt."""
        if self._loop and self._loop is not waiter._loop and self._unattended_since > now:
            self._unattended_since = now
            _call_on(self._loop, self.attend)
        is_stopped = self._scope is not None and self._scope.is_stopped
        return is_stopped or now - self._unattended_since > _UNATTENDED_SECONDS


def _call_on(loop: asyncio.AbstractEventLoop, fn: Callable[[], None]) -> None:
    with suppress(RuntimeError):  # It is closed.
        loop.call_soon_threadsafe(fn, context=Context())


# For the whole process, since a provider counts the requests of all of its sessions together.
_pacers: dict[Hashable, Pacer] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pacers.clear)


def pacer_of(provider: Provider, url: str) -> Pacer:
    """Find the pacer of a provider, whose requests go to `url`."""
    limits = provider.rpm, provider.max_concurrency
    # Limits that were set hold for the provider, whichever of its hosts is called.
    key = provider.name, provider.address() if any(limits) else _origin(url), limits
    return _pacers.get(key) or _pacers.setdefault(key, Pacer(*limits))


def pacer_at(url: str, vendor: str, providers: Providers) -> Pacer:
    """Find the pacer for an app's own call: that of the provider at its address, or the host's.

    `vendor` names the protocol that the call speaks.
    """
    every = providers.values()
    kin = [each for each in every if each.kind.startswith(vendor)]
    return pacer_of(_best_at(url, kin) or _best_at(url, every) or Provider("", vendor), url)


def _best_at(url: str, providers: Iterable[Provider]) -> Provider | None:
    """Of those that serve `url`, prefer one with limits, and then the longest address."""
    best, best_fit = None, (False, -1)
    for each in providers:
        address = each.address()
        fit = bool(each.rpm or each.max_concurrency), len(address or "")
        if fit > best_fit and _serves(each.kind, address, url):
            best, best_fit = each, fit
    return best


@lru_cache(maxsize=1024)
def _serves(kind: str, address: str | None, url: str) -> bool:
    if not address:
        return bool(re.search(_REGIONAL_HOSTS.get(kind, "$^"), _origin(url)[0] or ""))
    with suppress(ValueError):
        base = address if "://" in address else f"http://{address}"
        root = re.sub(r"/v\d\w*$", "", urlsplit(base).path.rstrip("/"))
        return _origin(base) == _origin(url) and urlsplit(url).path.startswith(f"{root}/")
    return False


@lru_cache(maxsize=256)
def _origin(url: str) -> tuple[str | None, int]:
    parts = urlsplit(url)
    host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
    return host, parts.port or (443 if parts.scheme == "https" else 80)
