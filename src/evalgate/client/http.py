"""Performs the operations on a server over HTTP, and reads its replies and errors."""

import asyncio
import json
import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NoReturn
from urllib.parse import quote, urlencode

import httpx

from evalgate.schema.codec import encode
from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.limits import MAX_REQUEST_BYTES, MIB
from evalgate.schema.refusals import Forbidden, NotFound, Oversized, Refusal, Unauthorized
from evalgate.schema.text import shorten
from evalgate.schema.version import __version__
from evalgate.service.operation import NEXT_CURSOR_HEADER, Operation
from evalgate.service.operations import OPERATIONS, RUN_A_SUITE

_REFUSALS = {kind.status: kind for kind in Refusal.__subclasses__()}
_CHECK_ADDRESS = "Check that --url or EVALGATE_URL is the address of `evalgate serve`."
_BACKOFF_SECONDS = (0.25, 0.5, 1, 2)
_TIMEOUT = httpx.Timeout(120, connect=10, pool=None)
# These answer only once targets and models have.
_SLOW = {*RUN_A_SUITE, "decompose_criteria", "generate_cases", "get_coverage"}
_SLOW_TIMEOUT = httpx.Timeout(120, connect=10, pool=None, read=6 * 3600)
_PARAMETER = re.compile(r"\{(\w+)\}")


class HttpBackend:
    """`check` sees each operation's name and request before it is sent, and may refuse it."""

    def __init__(
        self, url: str, api_key: str | None, check: Callable[[str, JsonObject], None] | None = None
    ) -> None:
        self._check = check
        base = _base_url(url)
        self._base = str(base).rstrip("/").removesuffix("/v1")
        self._host = base.netloc.decode()
        self._api_key = api_key
        headers = {
            "authorization": f"Bearer {_usable_key(api_key, self._host)}",
            "accept": "application/json",
            "user-agent": f"evalgate/{__version__}",
        }
        # Loading the certificates is slow, and a plain connection never uses them.
        tls = base.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            self._client = httpx.AsyncClient(headers=headers, verify=tls)
        except (httpx.InvalidURL, ValueError, OSError, ImportError) as error:
            raise ConfigError(
                f"cannot connect to {self._host}: {shorten(str(error))}. "
                "Check the proxy variables, SSL_CERT_FILE and SSL_CERT_DIR."
            ) from None

    async def call(self, name: str, request: object) -> Json:
        operation = OPERATIONS[name]
        fields = _fields_of(request)
        if self._check:
            self._check(name, fields)
        prepared = self._prepare(operation, fields, _SLOW_TIMEOUT if name in _SLOW else _TIMEOUT)
        repeatable = (
            operation.method == "GET" or operation.idempotent or bool(fields.get("idempotencyKey"))
        )
        answer = await self._send(prepared)
        for pause in _BACKOFF_SECONDS:
            if not _worth_retrying(answer, repeatable):
                break
            await asyncio.sleep(pause)
            answer = await self._send(prepared)
        if isinstance(answer, httpx.Response):
            return _read_reply(answer, self._host, operation)
        raise self._unanswered(answer, repeatable)

    @asynccontextmanager
    async def twin(self) -> AsyncIterator["HttpBackend"]:
        twin = HttpBackend(f"{self._base}/v1", self._api_key, self._check)
        try:
            yield twin
        finally:
            await twin.close()

    async def close(self) -> None:
        await self._client.aclose()

    def _prepare(
        self, operation: Operation, request: JsonObject, timeout: httpx.Timeout
    ) -> httpx.Request:
        rest = dict(request)
        url = self._base + _PARAMETER.sub(
            lambda at: _segment(at[1], rest.pop(at[1])), operation.path
        )
        if operation.method in ("GET", "DELETE"):
            query = _query(rest)
            body, headers, url = None, {}, f"{url}?{query}" if query else url
        else:
            body, headers = _body(rest), {"content-type": "application/json"}
        try:
            return self._client.build_request(
                operation.method, url, content=body, headers=headers, timeout=timeout
            )
        except httpx.InvalidURL as error:
            raise Oversized(f"a name or an id is too long to send: {error}") from None

    async def _send(self, request: httpx.Request) -> httpx.Response | Exception:
        try:
            return await self._client.send(request)
        except (httpx.RequestError, OSError) as error:
            return error

    def _unanswered(self, error: Exception, repeatable: bool) -> Exception:
        cause = shorten(str(error)) or type(error).__name__
        if _is_tls_mismatch(error):
            return ConfigError(
                f"no secure connection to {self._host}: {cause}. Check whether the address begins "
                "with http or https; to trust a private authority, set SSL_CERT_FILE."
            )
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return Unavailable(
                f"the server at {self._host} cannot be reached: {cause}. "
                "Check that it is running, and --url or EVALGATE_URL."
            )
        caveat = "" if repeatable else " It may have done what was asked; look before trying again."
        return Unavailable(f"the server at {self._host} gave no answer: {cause}.{caveat}")


def _fields_of(request: object) -> JsonObject:
    """Encode a request, which may be JSON already, a pydantic model or a dataclass."""
    if hasattr(request, "model_dump"):
        request = request.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return request if isinstance(request, dict) else encode(request)


def _worth_retrying(answer: httpx.Response | Exception, repeatable: bool) -> bool:
    if isinstance(answer, httpx.Response):
        if answer.status_code == 429:
            body = _json(answer)
            return repeatable and not (isinstance(body, dict) and "DAILY" in str(body.get("code")))
        return repeatable and (answer.status_code == 408 or answer.is_server_error)
    # A timeout has already waited far longer than the backoff would.
    if isinstance(answer, httpx.TimeoutException) or _is_tls_mismatch(answer):
        return False
    return repeatable or isinstance(answer, httpx.ConnectError)


def _is_tls_mismatch(error: Exception) -> bool:
    reasons = ("CERTIFICATE_VERIFY_FAILED", "WRONG_VERSION_NUMBER", "record layer failure")
    return any(reason in str(error) for reason in reasons)


def _base_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
        usable = (
            url.scheme in ("http", "https")
            and url.host
            and "%" not in url.host
            and 0 <= (url.port or 0) < 65536
            and not (url.query or url.fragment or url.userinfo)
        )
    except (httpx.InvalidURL, ValueError):
        usable = False
    if not usable:
        shown = shorten(re.sub(r"[^/]*@|(?<=[?#]).*", "…", text))
        raise ConfigError(
            f"{shown!r} is not a server's address. Give --url or EVALGATE_URL as "
            "http://host:port or https://host, with no password or query."
        )
    return url.copy_with(query=None, fragment=None)


def _usable_key(api_key: str | None, host: str) -> str:
    key = (api_key or "").strip()
    if not key:
        raise Unauthorized(
            f"the server at {host} needs a key. "
            "Set EVALGATE_API_KEY to one made by `evalgate keys create`."
        )
    if not (key.isascii() and key.isprintable()):
        raise Unauthorized("EVALGATE_API_KEY holds characters that no key has. Copy it again.")
    return key


def _segment(parameter: str, value: Json) -> str:
    text = str(value)
    # Even when quoted, these would lead to another route. Only a flow's name may span segments.
    if not text.strip(".") or ("/" in text and parameter != "name"):
        raise NotFound(f"nothing has the {parameter} {shorten(text)!r}")
    return quote(text, safe="", errors="replace")


def _query(fields: JsonObject) -> str:
    given = {
        key: json.dumps(value) if isinstance(value, bool) else value
        for key, value in fields.items()
        if value is not None
    }
    return urlencode(given, doseq=True, errors="replace")


def _body(fields: JsonObject) -> bytes:
    # ASCII, so that a lone surrogate travels too.
    body = json.dumps(fields, separators=(",", ":")).encode()
    if len(body) > MAX_REQUEST_BYTES:
        raise Oversized(
            f"the request is {len(body) / MIB:,.1f} MiB, past the limit of "
            f"{MAX_REQUEST_BYTES // MIB} MiB. Split the suite, or send fewer cases at once."
        )
    return body


class _Received(dict[str, Json]):
    """A reply that reports a missing field: any service may answer 200 with an object."""

    def __init__(self, fields: JsonObject, host: str) -> None:
        super().__init__(fields)
        self._host = host

    def __missing__(self, key: str) -> NoReturn:
        raise ConfigError(f"the reply from {self._host} has no {key!r}. {_CHECK_ADDRESS}")


def _read_reply(response: httpx.Response, host: str, operation: Operation) -> Json:
    body = _json(response)
    rows = body if operation.array else [body]
    if not (response.is_success and isinstance(rows, list) and all(type(r) is dict for r in rows)):
        raise _error(response, body if isinstance(body, dict) else {}, host)
    received = [_Received(row, host) for row in rows]
    if operation.page_key:
        cursor = response.headers.get(NEXT_CURSOR_HEADER)
        return {operation.page_key: received, "nextCursor": cursor}
    return received if operation.array else received[0]


def _json(response: httpx.Response) -> Json:
    try:
        return response.json()
    except (ValueError, RecursionError):
        return None


def _error(response: httpx.Response, body: JsonObject, host: str) -> Exception:
    status = response.status_code
    said = body["error"] if isinstance(body.get("error"), str) else None
    answered = f"the server at {host} answered {status}"
    if said is not None:
        answered += f": {shorten(said, 2000)}"
    code, details = body.get("code"), body.get("details")
    if status == 401:
        return Unauthorized(
            f"the server at {host} refused the key. Set EVALGATE_API_KEY to one that "
            "`evalgate keys create` made on its database, and that is not revoked.",
            code,
        )
    if status == 403 and said is not None:
        return Forbidden(f"{host} refused EVALGATE_API_KEY: {shorten(said, 2000)}", code)
    is_outage = status in (408, 429) or response.is_server_error
    if said is not None and status in _REFUSALS:
        message = answered if is_outage else shorten(said, 10_000)
        return _REFUSALS[status](message, code, details=details)
    if is_outage:
        return Unavailable(answered)
    if status == 413:
        return Oversized(f"{answered}: raise the size limit of the proxy in front of it.")
    if response.is_redirect:
        place = shorten(response.headers.get("location", "").partition("?")[0])
        return ConfigError(
            f"{answered}, a redirect to {place!r}, and the key is never sent on. {_CHECK_ADDRESS}"
        )
    return ConfigError(f"{answered}, which is not an evalgate reply. {_CHECK_ADDRESS}")
