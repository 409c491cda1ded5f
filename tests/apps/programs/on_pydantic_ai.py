from pydantic_ai import Agent
from warehouse import TOOLS

chat_agent = Agent("openai-chat:gpt-4o-mini", tools=list(TOOLS.values()))
responses_agent = Agent("openai-responses:gpt-4o-mini", tools=list(TOOLS.values()))


async def awaited(question):
    return (await chat_agent.run(question)).output


async def awaited_stream(question):
    async with responses_agent.run_stream(question) as result:
        async for piece in result.stream_text(delta=True):
            yield piece


APPS = [awaited, awaited_stream]
