"""POSTs to a service, exactly once: a repeated request could repeat its side effects."""

from typing import NamedTuple

import httpx

from evalgate.llm.sending import Pool
from evalgate.schema.errors import Aborted, EvalgateError, Unavailable
from evalgate.schema.limits import MAX_OUTPUT_BYTES, MIB
from evalgate.schema.text import shorten
from evalgate.targets.base import current_runtime
from evalgate.targets.http.address import Address
from evalgate.tracing.trace import Trace

_CONNECT_SECONDS = 10
# Well under the 5 s after which common servers hang up, which could lose a request.
_KEEPALIVE_SECONDS = 1


class Reply(NamedTuple):
    status: int
    content_type: str
    location: str
    text: str


class Poster:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._pool = Pool(_KEEPALIVE_SECONDS)
        self._url = self._pool.prepare(address.url)

    async def post(
        self, content: bytes, trace: Trace, headers: dict[str, str], method: str = "POST"
    ) -> Reply:
        # Never connecting is an outage, so it must be noticed before the case times out.
        connect = min(_CONNECT_SECONDS, current_runtime().timeout / 2)
        request = httpx.Request(
            method,
            self._url,
            headers=self._address.headers | headers,
            content=content,
            extensions={"timeout": {"connect": connect}},
        )
        try:
            async with self._pool.send(request) as response:
                return await self._read(response)
        except (httpx.RequestError, OSError) as error:
            raise self._explain(error, trace) from None

    async def close(self) -> None:
        await self._pool.close()

    async def _read(self, response: httpx.Response) -> Reply:
        headers = response.headers
        self._check_size(int(headers.get("content-length", 0)))
        content = bytearray()
        async for chunk in response.aiter_bytes():
            self._check_size(len(content) + len(chunk))
            content += chunk
        text = content.decode(response.encoding or "utf-8", errors="replace")
        content_type, location = headers.get("content-type", ""), headers.get("location", "")
        return Reply(response.status_code, content_type.lower(), location, text)

    def _check_size(self, size: int) -> None:
        if size > MAX_OUTPUT_BYTES:
            raise EvalgateError(
                f"the reply of {self._address.shown} is past the limit of "
                f"{MAX_OUTPUT_BYTES // MIB} MiB"
            )

    def _explain(self, error: Exception, trace: Trace) -> EvalgateError:
        shown, cause = self._address.shown, shorten(str(error)) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            remedy = "Point SSL_CERT_FILE at its authority."
            trace.abort(
                Aborted(f"{shown} has a certificate that is not trusted: {cause}. {remedy}")
            )
        if isinstance(error, httpx.DecodingError):
            return EvalgateError(f"the reply of {shown} does not fit its Content-Encoding: {cause}")
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return Unavailable(f"{shown} cannot be reached ({cause}); check that it is running")
        return Unavailable(f"{shown} gave no full answer: {cause}")
