"""A direct connection, against servers that keep it, drop it, stall or speak TLS."""

import asyncio
import gzip
import ipaddress
import socket
import ssl
import struct
import sys
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from evalgate.llm.sending import Pool

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"
PACKED = gzip.compress(b"ok")


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@asynccontextmanager
async def serving(reply, then="wait", tls=None, host="127.0.0.1", keepalive=600):
    """Give a function that asks the server once, and the server's ends of the connections."""
    accepted = []

    async def answer(reader, writer):
        accepted.append(writer)
        with suppress(asyncio.IncompleteReadError, OSError):
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(reply)
                if then == "reset":
                    at_once = struct.pack("ii", 1, 0)
                    ours = writer.get_extra_info("socket")
                    ours.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
                if then != "wait":
                    break
        writer.close()

    async def ask(**timeout):
        request = httpx.Request("POST", url, extensions={"timeout": timeout})
        async with pool.send(request) as response:
            return await response.aread()

    server = await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls)
    pool = Pool(keepalive)
    url = pool.prepare(f"http{'s' if tls else ''}://{host}:{server.sockets[0].getsockname()[1]}")
    try:
        yield ask, accepted
    finally:
        await pool.close()
        server.close()


def twice(reply, between=lambda writer: None, **options):
    """Ask twice, and count the connections that it took."""

    async def main():
        async with serving(reply, **options) as (ask, accepted):
            assert await ask() == b"ok"
            between(accepted[0])
            assert await ask() == b"ok"
            return len(accepted)

    return asyncio.run(main())


@pytest.mark.parametrize(
    "reply",
    [
        OK,
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK,
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: %d\r\n\r\n%b"
        % (len(PACKED), PACKED),
    ],
    ids=["plain", "interim", "chunked", "gzip"],
)
def test_a_connection_is_used_again(reply):
    assert twice(reply, host="localhost") == 1


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        (OK.replace(b"OK\r\n", b"OK\r\nconnection: close\r\n"), {}),
        (b"HTTP/1.0 200 OK\r\n\r\nok", {"then": "close"}),
        (OK + OK.replace(b"ok", b"no"), {}),
        (OK, {"keepalive": 0}),
    ],
    ids=["asked", "to its end", "a second answer", "expired"],
)
def test_a_spent_connection_is_replaced(reply, options):
    assert twice(reply, **options) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs loopback to deliver at once")
@pytest.mark.parametrize(
    "between",
    [lambda writer: writer.write_eof(), lambda writer: writer.write(OK.replace(b"ok", b"no"))],
    ids=["hung up", "spoke unasked"],
)
def test_what_a_server_did_while_the_loop_was_busy_is_noticed(between):
    assert twice(OK, between) == 2


@pytest.mark.parametrize(
    ("reply", "then", "error", "told"),
    [
        (b"", "close", httpx.RemoteProtocolError, "hung up without a response"),
        (OK[:-1], "close", httpx.RemoteProtocolError, "without sending complete"),
        (b"HTTP/1.0 200 OK\r\n\r\no", "reset", httpx.ReadError, None),
        (b"SSH-2.0\r\n\r\n", "wait", httpx.RemoteProtocolError, "illegal status line"),
        (OK[:-1], "wait", httpx.ReadTimeout, None),
    ],
)
def test_part_of_an_answer_is_an_error_and_is_not_asked_for_again(reply, then, error, told):
    async def main():
        async with serving(reply, then) as (ask, accepted):
            with pytest.raises(error, match=told):
                await ask(read=0.05 if error is httpx.ReadTimeout else None)
            assert len(accepted) <= 1

    asyncio.run(main())


@pytest.fixture
def tls(tmp_path):
    """A server's context, whose certificate for 127.0.0.1 is in server.pem."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(days=1)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    (tmp_path / "server.pem").write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    return context


def test_tls_needs_a_trusted_certificate_for_that_host(tls, tmp_path, monkeypatch):
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        twice(OK, tls=tls)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.pem"))
    assert twice(OK, tls=tls) == 1
    assert twice(b"HTTP/1.0 200 OK\r\n\r\nok", tls=tls, then="close") == 2
    with pytest.raises(httpx.ConnectError, match="Hostname mismatch"):
        twice(OK, tls=tls, host="localhost")
