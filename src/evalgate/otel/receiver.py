"""Receives OTLP over HTTP on loopback, on a thread of its own, while a run needs it."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import Context
from http import HTTPStatus

import h11

from evalgate.otel.inbox import Inboxes
from evalgate.otel.otlp import JSON, decode_request, encode_error, encode_response, response_type
from evalgate.otel.spans import BadSpans
from evalgate.schema.errors import Aborted
from evalgate.schema.limits import MAX_REQUEST_BYTES, MIB

HOST = "127.0.0.1"
PATH = "/v1/traces"
_TOO_LARGE = f"the request is past the limit of {MAX_REQUEST_BYTES // MIB} MiB"
# Bodies that are being read, together. Past it, an exporter is told to try again.
_MAX_READING_BYTES = 4 * MAX_REQUEST_BYTES

_lock = threading.RLock()
# By port: suites that run side by side in one process share a receiver.
_receivers: dict[int, "Receiver"] = {}


@contextmanager
def receiving(port: int) -> Iterator["Receiver"]:
    """Keep a receiver up on the port. Raises Aborted if that is in use."""
    with _lock:
        receiver = _receivers[port] = _receivers.get(port) or Receiver(port)
        receiver.users += 1
    try:
        yield receiver
    finally:
        with _lock:
            receiver.users -= 1
            if not receiver.users:
                _receivers.pop(port).stop()


def receiver_on(port: int) -> "Receiver | None":
    return _receivers.get(port)


def require_port(port: int) -> None:
    """Raise Aborted unless a receiver could listen on the port."""
    with _lock:
        if port not in _receivers:
            _listen(port).close()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port), backlog=1024)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise Aborted(
            f"spans cannot be received on {HOST}:{port}: {cause}. If a collector or another gate "
            "has that port, stop it, or set otlp_port (EVALGATE_OTLP_PORT) to a free one and point "
            "the service's OTEL_EXPORTER_OTLP_ENDPOINT there."
        ) from None


class Receiver:
    def __init__(self, port: int) -> None:
        self.endpoint = f"http://{HOST}:{port}"
        self.inboxes = Inboxes()
        self.users = 0
        # Whether spans have been seen to come well after their reply, as batches do.
        self.has_seen_batches = False
        # What was last wrong with a request, for a trace that turns out to be missing.
        self.last_refusal = ""
        self._reading = 0
        listener = _listen(port)
        self._loop = asyncio.SelectorEventLoop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(
            target=self._run, args=(listener,), name="evalgate-otlp", daemon=True
        )
        # In an empty context, so that the thread belongs to no case.
        Context().run(self._thread.start)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set, context=Context())
        self._thread.join()

    def _run(self, listener: socket.socket) -> None:
        with listener, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        with closing(await asyncio.start_server(self._talk, sock=listener, backlog=1024)):
            await self._stopping.wait()

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = _Peer(reader, writer)
        # Being cancelled is how a connection ends when the receiver stops.
        with closing(writer), suppress(OSError, h11.LocalProtocolError, asyncio.CancelledError):
            try:
                while isinstance(request := await peer.next_event(), h11.Request):
                    await self._handle(peer, request)
                    if peer.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                        return
                    peer.http.start_next_cycle()
                    await writer.drain()
            except h11.RemoteProtocolError:
                self.last_refusal = "a request was not HTTP/1.1, as one by gRPC or HTTPS is not"
                peer.refuse(400, JSON, "this is OTLP over HTTP/1.1; gRPC and TLS are not served")

    async def _handle(self, peer: "_Peer", request: h11.Request) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        sent_as = headers.get("content-type", "")
        form = response_type(sent_as)
        path = request.target.decode("latin-1").partition("?")[0]
        refusal = None
        if path != PATH:
            refusal = 404, f"only {PATH} is served"
        elif request.method != b"POST":
            refusal = 405, f"{PATH} takes POST"
        elif int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            refusal = 413, _TOO_LARGE
        elif self._reading > _MAX_READING_BYTES:
            refusal = 503, "too much is being sent at once; try again"
        if refusal:
            peer.refuse(refusal[0], form, refusal[1], has_body=request.method != b"HEAD")
            if path == "/" and request.method == b"POST":
                self.last_refusal = f"a request was posted to / and not to {PATH}"
        elif peer.http.they_are_waiting_for_100_continue:
            peer.send(h11.InformationalResponse(status_code=100, headers=[]))
        # Even a refused body is read, or its sender would see a reset in place of the answer.
        body = await self._read(peer, keep=refusal is None or refusal[0] == 413)
        if len(body) > MAX_REQUEST_BYTES:
            self._note_refusal(body, ValueError(_TOO_LARGE))
            if refusal is None:
                peer.refuse(413, form, _TOO_LARGE)
        elif refusal is None:
            peer.answer(*self._export(body, sent_as, headers.get("content-encoding", ""), form))

    async def _read(self, peer: "_Peer", *, keep: bool) -> bytes:
        """Read a body to its end, and return no more than shows it to be past the limit."""
        body = bytearray()
        try:
            while isinstance(event := await peer.next_event(), h11.Data):
                if keep and len(body) <= MAX_REQUEST_BYTES:
                    body += event.data
                    self._reading += len(event.data)
        finally:
            self._reading -= len(body)
        return bytes(body)

    def _export(
        self, body: bytes, sent_as: str, encoding: str, form: str
    ) -> tuple[int, str, bytes]:
        try:
            decoded = decode_request(body, sent_as, encoding)
        except BadSpans as error:
            self._note_refusal(body, error.with_traceback(None))
            return error.status, form, encode_error(form, str(error))
        for trace_id, why in decoded.rejected_traces.items():
            self.inboxes.refuse(trace_id, ValueError(why))
        rejected, why = self.inboxes.deliver(decoded.spans)
        return 200, form, encode_response(form, decoded.rejected + rejected, decoded.why or why)

    def _note_refusal(self, body: bytes, refusal: Exception) -> None:
        self.last_refusal = f"a request was refused: {refusal}"
        self.inboxes.refuse_those_in(body, refusal)


class _Peer:
    """One exporter's connection."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.http = h11.Connection(h11.SERVER)
        self._reader, self._writer = reader, writer

    async def next_event(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self._reader.read(MIB))
        return event

    def send(self, *events: h11.Event) -> None:
        self._writer.write(b"".join(self.http.send(event) or b"" for event in events))

    def answer(self, status: int, form: str, body: bytes) -> None:
        headers = [("content-type", form), ("content-length", str(len(body)))]
        headers += {405: [("allow", "POST")], 503: [("retry-after", "1")]}.get(status, [])
        head = h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase)
        self.send(head, h11.Data(body), h11.EndOfMessage())

    def refuse(self, status: int, form: str, message: str, *, has_body: bool = True) -> None:
        self.answer(status, form, encode_error(form, message) if has_body else b"")
