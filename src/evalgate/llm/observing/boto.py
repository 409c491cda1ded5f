"""Hooks botocore, through which boto3 calls Amazon Bedrock."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import Any

from botocore import exceptions
from botocore.awsrequest import AWSResponse
from botocore.endpoint import Endpoint
from botocore.response import StreamingBody
from botocore.signers import RequestSigner
from urllib3 import HTTPResponse
from urllib3.exceptions import HTTPError

from evalgate.llm.aws import is_unreachable
from evalgate.llm.meter import Exchange, current_meter, known_request, sending
from evalgate.llm.observing import blame
from evalgate.llm.observing.call import ObservedCall, is_observed
from evalgate.llm.observing.recognising import is_bedrock_call, recognise
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import Aborted, Unavailable
from evalgate.schema.secrets import add_secrets
from evalgate.tracing.imports import Hook
from evalgate.tracing.scope import raise_if_stopped
from evalgate.tracing.trace import current_trace

# AWS refuses a signature after five minutes.
_FRESH_SECONDS = 60
_SIGNATURE = ("Authorization", "X-Amz-Date", "X-Amz-Security-Token")
_LOST = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    HTTPError,
    OSError,
)


def hooks(module: Any) -> Iterator[Hook]:
    yield module.Session, "create_client", _client_hook
    yield RequestSigner, "sign", _sign_hook
    yield Endpoint, "create_request", _request_hook
    yield Endpoint, "_send", _send_hook


def _client_hook(original: Any) -> Any:
    def create_client(session: Any, service_name: Any, *args: Any, **kwargs: Any) -> Any:
        if service_name != "bedrock-runtime":
            return original(session, service_name, *args, **kwargs)
        with _setting_up():
            return original(session, service_name, *args, **kwargs)

    return create_client


def _sign_hook(original: Any) -> Any:
    def sign(signer: Any, operation_name: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_bedrock_call(request.url):
            return original(signer, operation_name, request, *args, **kwargs)
        # A replay sends nothing, and signing may ask another host for credentials.
        if (meter := current_meter()) and meter.is_offline:
            return None
        with _setting_up():
            return original(signer, operation_name, request, *args, **kwargs)

    return sign


@contextmanager
def _setting_up() -> Iterator[None]:
    """Note a missing region or credentials, which the app may catch."""
    try:
        yield
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        if trace := current_trace():
            reason = f"the app's Bedrock client cannot be used: {str(error).rstrip('.')}"
            remedy = "Check the credentials that boto3 reads, and AWS_DEFAULT_REGION."
            fault = Unavailable(reason) if is_unreachable(error) else Aborted(f"{reason}. {remedy}")
            trace.model_calls.end(blame.begin_call(trace, "a client"), fault)
        raise


def _request_hook(original: Any) -> Any:
    def create_request(*args: Any, **kwargs: Any) -> Any:
        request = original(*args, **kwargs)
        if is_bedrock_call(request.url):
            request.evalgate_signed_anew = functools.partial(original, *args, **kwargs)
        return request

    return create_request


def _await_turn(call: ObservedCall, request: Any, content: bytes) -> None:
    """Wait for the provider's limits, and renew a signature that has aged meanwhile."""
    signed = time.monotonic()
    call.take_slot(content)
    if time.monotonic() - signed > _FRESH_SECONDS and hasattr(request, "evalgate_signed_anew"):
        with _receiving(call):
            anew = request.evalgate_signed_anew().headers
        request.headers.update({name: anew[name] for name in _SIGNATURE if name in anew})


def _send_hook(original: Any) -> Any:
    def send(endpoint: Any, request: Any) -> Any:
        raise_if_stopped()
        if sending.get() or not (is_observed() and is_bedrock_call(request.url)):
            return original(endpoint, request)
        content = _content(request.body)
        if (found := recognise(request.url, content)) is None:
            return original(endpoint, request)
        call = ObservedCall(found, request)
        # botocore does not retry an exception that it does not know, so a refusal is raised.
        if (recorded := call.begin(content)) is None:
            _await_turn(call, request, content)
        _mask_tokens(request.headers)
        with known_request(), _receiving(call):
            response = _replayed(request, recorded) if recorded else original(endpoint, request)
            is_stream = found.streamed and response.status_code < 300
            body = b"" if is_stream else _read(request, response)
        call.answered(response.status_code, response.headers)
        if is_stream:
            response.raw = _Tap(call, response.raw)
        else:
            call.feed(body)
            call.ended()
        return response

    return send


def _content(body: Any) -> bytes:
    if hasattr(body, "read"):
        start, file = body.tell(), body
        body = file.read()
        file.seek(start)
    return body.encode() if isinstance(body, str) else bytes(body or b"")


def _mask_tokens(headers: Any) -> None:
    """Mask the tokens that no variable holds, since AWS quotes them when a signature is wrong."""
    token, key = (
        _content(headers.get(name)).decode("latin-1")
        for name in ("X-Amz-Security-Token", "Authorization")
    )
    add_secrets(
        {token: "AWS_SESSION_TOKEN", key.partition("Bearer ")[2]: "AWS_BEARER_TOKEN_BEDROCK"}
    )


def _replayed(request: Any, recorded: Exchange) -> Any:
    headers = {"content-type": recorded.content_type, "content-length": str(len(recorded.body))}
    headers |= recorded.headers
    return AWSResponse(request.url, recorded.status, headers, _in_memory(recorded.body))


def _read(request: Any, response: Any) -> bytes:
    """Read a whole reply. InvokeModel leaves that to the app, which then reads a copy."""
    if response.status_code >= 300 or not request.stream_output:
        return bytes(response.content)
    body = bytes(StreamingBody(response.raw, response.headers.get("content-length")).read())
    response.raw = _in_memory(body)
    return body


def _in_memory(body: bytes) -> HTTPResponse:
    return HTTPResponse(BytesIO(body), preload_content=False)


@contextmanager
def _receiving(call: ObservedCall) -> Iterator[None]:
    try:
        with call.waiting():
            yield
    except _LOST as error:
        # It wraps whatever else goes wrong, as with a key that holds a line break.
        if isinstance(cause := getattr(error, "kwargs", {}).get("error"), ValueError):
            call.unsent(cause)
        else:
            call.lost(error)
        raise
    except BaseException:
        call.cancelled()
        raise


@dataclass
class _Tap:
    """Hands an event stream's chunks on as they come, in place of urllib3's response."""

    call: ObservedCall
    source: Any

    @functools.cached_property
    def _chunks(self) -> Iterator[bytes]:
        return (bytes(chunk) for chunk in self.source.stream())

    def stream(self, *_: object, **__: object) -> Iterator[bytes]:
        call, held = self.call, b""
        while True:
            with _receiving(call):
                chunk = next(self._chunks, None)
            if chunk is None:
                break
            call.feed(chunk)
            held += chunk
            # Apps often stop reading at `messageStop`, and the usage comes after it.
            if not (call.holds_next_step or call.awaits_usage):
                yield held
                held = b""
        call.ended()
        if not call.holds_next_step:
            yield held

    def close(self) -> None:
        try:
            if self.call.wants_the_rest:
                with suppress(Exception):
                    for _ in self.stream():
                        pass
        finally:
            self.source.close()
            self.call.left()
