from anthropic import Anthropic, AsyncAnthropic, beta_tool
from warehouse import PARAMETERS, TOOLS

client, async_client = Anthropic(), AsyncAnthropic()
MODEL = {"model": "claude-haiku-4-5", "max_tokens": 200}
SETTINGS = MODEL | {"tools": [{"name": name, "input_schema": PARAMETERS} for name in TOOLS]}
RUNNABLE = [beta_tool(function) for function in TOOLS.values()]


def act(reply, messages):
    """Runs the tools that were asked for, or returns the answer."""
    if reply.stop_reason != "tool_use":
        return reply.content[0].text
    results = [
        {"type": "tool_result", "tool_use_id": use.id, "content": TOOLS[use.name](**use.input)}
        for use in reply.content
        if use.type == "tool_use"
    ]
    messages.append({"role": "assistant", "content": reply.content})
    messages.append({"role": "user", "content": results})
    return None


def blocking(question):
    messages = [{"role": "user", "content": question}]
    runner = client.beta.messages.tool_runner(messages=messages, tools=RUNNABLE, **MODEL)
    return runner.until_done().content[0].text


async def awaited(question):
    messages = [{"role": "user", "content": question}]
    while True:
        reply = await async_client.messages.create(messages=messages, **SETTINGS)
        if answer := act(reply, messages):
            return answer


def streamed(question):
    messages = [{"role": "user", "content": question}]
    while True:
        with client.messages.stream(messages=messages, **SETTINGS) as stream:
            if answer := act(stream.get_final_message(), messages):
                return answer


async def awaited_stream(question):
    messages = [{"role": "user", "content": question}]
    while True:
        async with async_client.messages.stream(messages=messages, **SETTINGS) as stream:
            if answer := act(await stream.get_final_message(), messages):
                return answer


APPS = [blocking, awaited, streamed, awaited_stream]
