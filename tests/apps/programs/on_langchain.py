from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from warehouse import TOOLS

agent = create_agent(ChatOpenAI(model="gpt-4o-mini", stream_usage=True), list(TOOLS.values()))


def blocking(question):
    return agent.invoke({"messages": [("user", question)]})["messages"][-1].text


async def awaited_stream(question):
    chunks = agent.astream({"messages": [("user", question)]}, stream_mode="messages")
    async for message, origin in chunks:
        if origin["langgraph_node"] == "model":
            yield str(message.text)


APPS = [blocking, awaited_stream]
