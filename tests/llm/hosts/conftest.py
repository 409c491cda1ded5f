import asyncio
import os
import socket

import pytest
from support.hosts import Host, TokenServer

from evalgate.llm.exchange import Message, Request
from evalgate.llm.gateway import Models
from evalgate.pipeline.provider_tables import read_providers


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_")):
            monkeypatch.delenv(name)
    resolve, refused = socket.getaddrinfo, []

    def only_here(host, *args, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            refused.append(host)
            raise OSError(f"{host} is not loopback")
        return resolve(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_here)
    yield
    assert not refused


@pytest.fixture
def setenv(monkeypatch):
    return lambda **variables: [monkeypatch.setenv(*each) for each in variables.items()]


def _host():
    scripted = Host()
    yield scripted
    scripted.close()
    assert not scripted.faults


host = pytest.fixture(_host, name="host")
other = pytest.fixture(_host, name="other")


@pytest.fixture
def tokens():
    server = TokenServer()
    yield server
    server.close()


class Gateway:
    def __init__(self, runner):
        self.run = runner.run
        self.use()

    def use(self, **tables):
        self.models = Models(providers=read_providers(tables), max_retries=0)

    def generate(self, model, messages=None, **parts):
        return self.models.generate(Request(model, messages or [Message("user", "Hi")], **parts))

    def ask(self, *args, **parts):
        return self.run(self.generate(*args, **parts))

    def embed(self, model, texts):
        return self.run(self.models.embed(model, texts))


@pytest.fixture
def gateway():
    with asyncio.Runner() as runner:
        yield Gateway(runner)
