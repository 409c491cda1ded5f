import json

from agents import (
    Agent,
    FunctionTool,
    RunContextWrapper,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from ledger import note

# Its traces would be sent to OpenAI.
set_tracing_disabled(True)


@function_tool
def find_order(context: RunContextWrapper[str], order: str) -> str:
    """Finds an order by its number."""
    assert context.context in sessions
    return note("find_order", order)


@function_tool
async def refund(order: str) -> str:
    """Sends the money back."""
    return note("refund", order)


async def tell(context, arguments):
    return note("notify", json.loads(arguments)["order"])


notify = FunctionTool("notify", "Tells the customer.", refund.params_json_schema, tell)
agent = Agent(name="desk", model="gpt-4o-mini", tools=[find_order, refund, notify])
sessions = {}


async def awaited(message, session_id):
    if session_id not in sessions:
        sessions[session_id] = SQLiteSession(session_id)
    result = await Runner.run(agent, message, session=sessions[session_id], context=session_id)
    return result.final_output
