import pytest

from support.provider import MODELS

APP = f"""
import os

from evalgate import flow

print("printed at import")
os.write(1, b"written at import, with no line end")


@flow("answer", triggers=[{{"event": "asked"}}])
async def answer(ctx, q):
    print("printed in a flow")
    os.write(1, b"written in a flow, with no line end")
    topic = await ctx.step.run("look up", lambda: {{"sum": "2+2", "city": "Paris"}}[q])
    reply = await ctx.step.ai.generate("draft", model={MODELS["openai"]!r}, prompt=topic)
    await ctx.score("length", len(reply.text))
    if ctx.eval:
        await ctx.asserts.equals(reply.text)
    return reply.text
"""


@pytest.fixture(params=["local", pytest.param("server", marks=pytest.mark.slow)])
def place(request, project, provider, serve):
    """Gives `project` the flow `answer`, in its own store or on a server."""
    project.write("shop.py", APP)
    provider.script(lambda call: "4" if "2+2" in call.text else "Lyon")
    if request.param == "local":
        project.write("pyproject.toml", '[tool.evalgate]\napps = ["shop"]\n')
        project.env |= provider.env("openai")
    else:
        server = serve(apps=["shop"], env=provider.env("openai"))
        project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    return project
