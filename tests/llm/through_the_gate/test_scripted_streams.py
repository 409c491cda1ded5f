"""The vendors' own clients must put the scripted streams together as they do real ones."""

import json
import threading

import pytest
from support.provider import Half, Say

pytestmark = pytest.mark.slow

TEXT = "Looking that up, un moment…"
CALLS = [("lookup", {"id": "é 1"}), ("ping", {})]
ASK = [{"role": "user", "content": "Hello"}]


def chat(url, on_text):
    from openai import OpenAI

    with (
        OpenAI(api_key="key", base_url=f"{url}/v1") as client,
        client.chat.completions.stream(
            model="m", messages=ASK, stream_options={"include_usage": True}
        ) as stream,
    ):
        for event in stream:
            if event.type == "content.delta" and event.delta:
                on_text(event.delta)
        whole = stream.get_final_completion()
    asked = [call.function for call in whole.choices[0].message.tool_calls]
    calls = [(call.name, json.loads(call.arguments)) for call in asked]
    return calls, whole.usage.prompt_tokens, whole.usage.completion_tokens


def responses(url, on_text):
    from openai import OpenAI

    with (
        OpenAI(api_key="key", base_url=f"{url}/v1", _strict_response_validation=True) as client,
        client.responses.stream(model="m", input="Hello") as stream,
    ):
        for event in stream:
            if event.type == "response.output_text.delta":
                on_text(event.delta)
        whole = stream.get_final_response()
    calls = [(item.name, json.loads(item.arguments)) for item in whole.output[1:]]
    return calls, whole.usage.input_tokens, whole.usage.output_tokens


def anthropic(url, on_text):
    from anthropic import Anthropic

    with (
        Anthropic(api_key="key", base_url=url) as client,
        client.messages.stream(model="m", max_tokens=50, messages=ASK) as stream,
    ):
        for piece in stream.text_stream:
            on_text(piece)
        whole = stream.get_final_message()
    calls = [(block.name, block.input) for block in whole.content[1:]]
    return calls, whole.usage.input_tokens, whole.usage.output_tokens


def google(url, on_text):
    from google.genai import Client

    calls = []
    with Client(api_key="key", vertexai=False, http_options={"base_url": url}) as client:
        for chunk in client.models.generate_content_stream(model="m", contents="Hello"):
            calls += [(call.name, call.args) for call in chunk.function_calls or []]
            if not chunk.function_calls:
                on_text(chunk.text)
    usage = chunk.usage_metadata
    return calls, usage.prompt_token_count, usage.candidates_token_count


@pytest.mark.parametrize("read", [chat, responses, anthropic, google])
def test_a_held_stream_arrives_in_pieces_and_adds_up(provider, read):
    pieces, first_read = [], threading.Event()
    provider.script(Say(TEXT, CALLS, input_tokens=31, output_tokens=7, hold=first_read.is_set))

    def on_text(piece):
        pieces.append(piece)
        first_read.set()

    assert read(provider.url, on_text) == (CALLS, 31, 7)
    assert ("".join(pieces), len(pieces)) == (TEXT, 3)
    assert provider.calls[0].text == "Hello"


@pytest.mark.parametrize("read", [chat, responses, anthropic, google])
def test_half_a_stream_is_a_broken_connection(provider, read):
    provider.script(Half(Say(TEXT, CALLS)))
    with pytest.raises(Exception, match=r"incomplete chunked read|Connection error"):
        read(provider.url, lambda piece: None)
