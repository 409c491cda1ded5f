import asyncio
import os

import pytest

from evalgate.llm.exchange import Message, Request
from evalgate.llm.gateway import Models


@pytest.fixture(autouse=True)
def only_the_scripted_provider(provider, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in provider.env().items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def ask():
    """Calls a model through one gateway, which `ask.models` can replace."""
    with asyncio.Runner() as runner:

        def generate(model, messages=None, **parts):
            request = Request(model, messages or [Message("user", "Hi")], **parts)
            return runner.run(generate.models.generate(request))

        generate.models = Models()
        yield generate
        runner.run(generate.models.close())
