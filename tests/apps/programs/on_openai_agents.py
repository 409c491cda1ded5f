from agents import Agent, Runner, function_tool, set_tracing_disabled
from warehouse import TOOLS

# Its traces would be sent to OpenAI.
set_tracing_disabled(True)

agent = Agent(
    name="refunds",
    model="gpt-4o-mini",
    instructions="Refund what was lost.",
    tools=[function_tool(function) for function in TOOLS.values()],
)


async def awaited(question):
    return (await Runner.run(agent, question)).final_output


async def awaited_stream(question):
    result = Runner.run_streamed(agent, question)
    async for _ in result.stream_events():
        pass
    return result.final_output


APPS = [awaited, awaited_stream]
