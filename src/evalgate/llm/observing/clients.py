"""Hooks `send` of httpx's clients, and of httpx2's, which has the same interface."""

import functools
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from evalgate.llm.meter import known_request, sending
from evalgate.llm.observing.auxiliary import watching
from evalgate.llm.observing.call import ObservedCall, is_observed
from evalgate.llm.observing.recognising import recognise
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import EvalgateError
from evalgate.tracing.imports import Hook
from evalgate.tracing.scope import raise_if_stopped


def hooks(httpx: Any) -> Iterator[Hook]:
    yield httpx.Client, "send", functools.partial(_hook, httpx)
    yield httpx.AsyncClient, "send", functools.partial(_async_hook, httpx)


def _hook(httpx: Any, original: Any) -> Any:
    def send(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        if (relay := _Relay.of(httpx, request)) is None:
            with watching(httpx, request) as answered:
                return answered(original(client, request, stream=stream, **options))
        try:
            if (response := relay.begin()) is None:
                relay.call.take_slot(request.content)
            with known_request(), relay.receiving():
                response = response or original(client, request, stream=True, **options)
                if not (stream and relay.is_stream(response)):
                    try:
                        response.read()
                    finally:
                        response.close()
            return relay.deliver(response)
        except EvalgateError as refusal:
            return relay.refuse(refusal)

    return send


def _async_hook(httpx: Any, original: Any) -> Any:
    async def send(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        if (relay := _Relay.of(httpx, request)) is None:
            with watching(httpx, request) as answered:
                return answered(await original(client, request, stream=stream, **options))
        try:
            if (response := relay.begin()) is None:
                await relay.call.take_slot_async(request.content)
            with known_request(), relay.receiving():
                response = response or await original(client, request, stream=True, **options)
                if not (stream and relay.is_stream(response)):
                    try:
                        await response.aread()
                    finally:
                        if not response.is_closed:
                            await response.aclose()
            return relay.deliver(response)
        except EvalgateError as refusal:
            return relay.refuse(refusal)

    return send


@dataclass
class _Relay:
    """Carries one call between the HTTP library and its `ObservedCall`."""

    httpx: Any
    request: Any
    call: ObservedCall

    @classmethod
    def of(cls, httpx: Any, request: Any) -> "_Relay | None":
        raise_if_stopped()
        # A transport with a client of its own makes no second call.
        if request.method != "POST" or sending.get() or not is_observed():
            return None
        try:
            found = recognise(str(request.url), request.content)
        except httpx.RequestNotRead:  # An upload.
            return None
        return cls(httpx, request, ObservedCall(found, request.stream)) if found else None

    def begin(self) -> Any:
        """Start the call, and return the recorded response if there is one."""
        if (recorded := self.call.begin(self.request.content)) is None:
            return None
        response = self.httpx.Response(
            recorded.status,
            headers={"content-type": recorded.content_type, **recorded.headers},
            stream=_stream_type(self.httpx, _Recorded)(recorded.body),
            request=self.request,
        )
        response.elapsed = timedelta(seconds=recorded.seconds)
        return response

    def is_stream(self, response: Any) -> bool:
        return bool(self.call.request.streamed and response.is_success and not response.is_closed)

    @contextmanager
    def receiving(self) -> Iterator[None]:
        httpx = self.httpx
        try:
            with self.call.waiting():
                yield
        except (httpx.LocalProtocolError, httpx.UnsupportedProtocol) as error:  # The app's own.
            self.call.unsent(error)
            raise
        except (httpx.RequestError, OSError) as error:
            self.call.lost(error)
            raise
        except httpx.HTTPStatusError as error:  # From one of the app's event hooks or transports.
            self.call.answered(error.response.status_code, error.response.headers)
            with suppress(httpx.ResponseNotRead):
                self.call.feed(error.response.content)
            self.call.ended()
            raise
        except BaseException:
            self.call.cancelled()
            raise

    def deliver(self, response: Any) -> Any:
        self.call.answered(response.status_code, response.headers)
        if response.is_closed:
            self.call.feed(response.content)
            self.call.ended()
            return response
        # The app gets the chunks as we do, already decompressed.
        headers = response.headers.copy()
        if headers.pop("content-encoding", None):
            headers.pop("content-length", None)
        tapped = self.httpx.Response(
            response.status_code,
            headers=headers,
            stream=_stream_type(self.httpx, _Tap)(self, response),
            request=response.request,
            extensions=response.extensions,
            history=response.history,
            default_encoding=response.default_encoding,
        )
        tapped.elapsed = timedelta(seconds=self.call.seconds)
        return tapped

    def refuse(self, refusal: EvalgateError) -> Any:
        """Stop the call with an error response.

        An SDK would take an exception for a lost connection, and wait to try again.
        """
        error = {"type": "invalid_request_error", "code": 400, "message": f"evalgate: {refusal}"}
        response = self.httpx.Response(
            400,
            headers={"content-type": "application/json", "x-should-retry": "false"},
            content=json.dumps({"type": "error", "error": error}).encode(),
            request=self.request,
        )
        response.elapsed = timedelta()
        return response


@functools.cache
def _stream_type(httpx: Any, behaviour: type) -> Any:
    """Make a stream class for one HTTP library, which accepts only its own."""
    return type(behaviour.__name__, (behaviour, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _Recorded:
    def __init__(self, body: bytes) -> None:
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._body.splitlines(keepends=True))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for line in self:
            yield line


class _Tap:
    """Hands a response's chunks on as they come.

    When the app closes it early, a metered call is still read to its end: only then is its
    cost known and its recording whole.
    """

    def __init__(self, relay: _Relay, source: Any) -> None:
        self._relay = relay
        self._call = relay.call
        self._source = source
        self._chunks = source.iter_bytes()
        self._async_chunks = source.aiter_bytes()

    def __iter__(self) -> Iterator[bytes]:
        while True:
            with self._relay.receiving():
                chunk = next(self._chunks, None)
            if chunk is None:
                return self._call.ended()
            self._call.feed(chunk)
            if not self._call.holds_next_step:
                yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            with self._relay.receiving():
                chunk = await anext(self._async_chunks, None)
            if chunk is None:
                self._call.ended()
                return
            self._call.feed(chunk)
            if not self._call.holds_next_step:
                yield chunk

    def close(self) -> None:
        try:
            if self._call.wants_the_rest:
                with suppress(Exception):
                    for _ in self:
                        pass
        finally:
            self._source.close()
            self._call.left()

    async def aclose(self) -> None:
        try:
            if self._call.wants_the_rest:
                with suppress(Exception):
                    async for _ in self:
                        pass
        finally:
            await self._source.aclose()
            self._call.left()
