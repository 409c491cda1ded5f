"""The scripted provider stands in for the vendors, so its replies must fit their own types."""

from importlib import import_module

import httpx
import pytest
from support.provider import Say

REPLIES = {
    "openai": ("/v1/chat/completions", "openai.types.chat", "ChatCompletion"),
    "anthropic": ("/v1/messages", "anthropic.types", "Message"),
    "google": ("/v1beta/models/m:generateContent", "google.genai.types", "GenerateContentResponse"),
}


@pytest.mark.slow
def test_replies_fit_the_vendors_types(provider, protocol):
    path, module, name = REPLIES[protocol]
    for stop in (None, "length", "refusal"):
        provider.script(Say("Looking.", calls=[("lookup", {"id": 1})], stop=stop))
        reply = httpx.post(provider.url + path, json={"model": "m"})
        parsed = getattr(import_module(module), name).model_validate_json(reply.content)
        assert "Looking." in parsed.model_dump_json()
        assert "lookup" in parsed.model_dump_json()
