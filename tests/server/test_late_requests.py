"""Connections that do not send their request are closed."""

import asyncio
from contextlib import closing, suppress

import pytest

from evalgate.definitions.catalog import Catalog
from evalgate.pipeline.session import open_service
from evalgate.pipeline.settings import load_settings
from evalgate.server import app
from evalgate.service.accounts.keys import create_key
from evalgate.service.jobs import InlineQueue

pytestmark = pytest.mark.slow

HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"


def test_late_requests_are_closed_and_others_are_served(tmp_path, monkeypatch):
    monkeypatch.setattr(app, "_REQUEST_SECONDS", 2)
    service = open_service(load_settings(tmp_path), Catalog(), InlineQueue)
    key = create_key(service.store, "default", (), None)

    def post(length):
        head = f"POST /v1/datasets HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
        return f"{head}Connection: close\r\nContent-Length: {length}\r\n\r\n".encode()

    async def talk(*parts, pause=0.25):
        """All that the server says before it closes the connection."""
        reader, writer = await asyncio.open_connection(*listener.getsockname())

        async def send():
            for part in parts:
                writer.write(part)
                await asyncio.sleep(pause)

        sending, heard = asyncio.create_task(send()), b""
        with closing(writer), suppress(ConnectionError):
            while chunk := await reader.read(4096):
                heard += chunk
        sending.cancel()
        return heard

    async def main():
        serving = asyncio.create_task(app.serve_http(service, listener))
        body = b'{"name": "slow"}'
        async with asyncio.timeout(60):
            await talk(post(2), b"{}")
            *late, then_half, steady, kept = await asyncio.gather(
                *(talk() for _ in range(100)),
                talk(HEALTH[:20]),
                talk(post(10)),
                talk(post(10), b"{"),
                talk(post(1000), *[b" "] * 1000),
                talk(HEALTH, HEALTH[:20]),
                talk(post(16 * 1024 + len(body)), *[b" " * 1024] * 16, body),
                talk(HEALTH, HEALTH[:-2] + b"Connection: close\r\n\r\n", pause=3),
            )
        serving.cancel()
        await asyncio.gather(serving, return_exceptions=True)
        assert set(late) == {b""}
        assert then_half.count(b"200 OK") == 1
        assert b'"slow"' in steady
        assert kept.count(b"200 OK") == 2

    with app.listen("127.0.0.1", 0) as listener, closing(service.store):
        asyncio.run(main())
