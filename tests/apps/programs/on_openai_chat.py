import json

from openai import AsyncOpenAI, OpenAI
from warehouse import PARAMETERS, TOOLS

client, async_client = OpenAI(), AsyncOpenAI()
SETTINGS = {
    "model": "gpt-4o-mini",
    "tools": [
        {"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in TOOLS
    ],
}
STREAMED = SETTINGS | {"stream_options": {"include_usage": True}}


def act(completion, messages):
    """Runs the tools that were asked for, or returns the answer."""
    message = completion.choices[0].message
    if not message.tool_calls:
        return message.content
    messages.append(message)
    for call in message.tool_calls:
        result = TOOLS[call.function.name](**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return None


def blocking(question):
    messages = [{"role": "user", "content": question}]
    while True:
        if answer := act(client.chat.completions.create(messages=messages, **SETTINGS), messages):
            return answer


async def awaited(question):
    messages = [{"role": "user", "content": question}]
    while True:
        completion = await async_client.chat.completions.create(messages=messages, **SETTINGS)
        if answer := act(completion, messages):
            return answer


def streamed(question):
    messages = [{"role": "user", "content": question}]
    while True:
        with client.chat.completions.stream(messages=messages, **STREAMED) as stream:
            if answer := act(stream.get_final_completion(), messages):
                return answer


async def awaited_stream(question):
    messages = [{"role": "user", "content": question}]
    while True:
        async with async_client.chat.completions.stream(messages=messages, **STREAMED) as stream:
            if answer := act(await stream.get_final_completion(), messages):
                return answer


APPS = [blocking, awaited, streamed, awaited_stream]
