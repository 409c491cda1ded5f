from typing import Annotated

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime, tools_condition
from ledger import note


@tool
def find_order(order: str, state: Annotated[dict, InjectedState], config: RunnableConfig) -> str:
    """Finds an order by its number."""
    assert order in state["messages"][0].text
    assert config["configurable"]["thread_id"]
    return note("find_order", order)


@tool
def refund(order: str, runtime: ToolRuntime) -> str:
    """Sends the money back."""
    return note("refund", order)


class Notify(BaseTool):
    name: str = "notify"
    description: str = "Tells the customer."

    def _run(self, order: str) -> str:
        return note("notify", order)


TOOLS = [find_order, refund, Notify()]
model = ChatOpenAI(model="gpt-4o-mini").bind_tools(TOOLS)
builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", ToolNode(TOOLS, handle_tool_errors=True))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = builder.compile(checkpointer=InMemorySaver())


def blocking(message, session_id):
    config = {"configurable": {"thread_id": session_id}}
    return graph.invoke({"messages": [("user", message)]}, config)["messages"][-1].text


async def awaited(message, session_id):
    config = {"configurable": {"thread_id": session_id}}
    return (await graph.ainvoke({"messages": [("user", message)]}, config))["messages"][-1].text
