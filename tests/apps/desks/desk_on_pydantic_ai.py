from ledger import note
from pydantic import BaseModel
from pydantic_ai import Agent, FunctionToolset, RunContext


class Notice(BaseModel):
    order: str


def send(notice: Notice) -> str:
    """Tells the customer."""
    return note("notify", notice.order)


notices = FunctionToolset([send]).renamed({"notify": "send"})
agent = Agent("openai-chat:gpt-4o-mini", deps_type=str, toolsets=[notices])
histories = {}


@agent.tool
def find_order(context: RunContext[str], order: str) -> str:
    """Finds an order by its number."""
    assert context.deps in histories
    return note("find_order", order)


@agent.tool_plain
async def refund(order: str) -> str:
    """Sends the money back."""
    return note("refund", order)


async def awaited(message, session_id):
    history = histories.setdefault(session_id, [])
    result = await agent.run(message, message_history=history, deps=session_id)
    histories[session_id] = result.all_messages()
    return result.output
