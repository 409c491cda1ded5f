"""The first request does no loading that would count as the first case's latency."""

import subprocess
import sys

SCRIPT = """
import asyncio, sys, httpx
from evalgate.llm.sending import Pool

async def main():
    answer = lambda reader, writer: writer.write(b"HTTP/1.1 204 No Content\\r\\n\\r\\n")
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    pool = Pool()
    url = pool.prepare(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    before = set(sys.modules)
    async with pool.send(httpx.Request("GET", url)) as response:
        await response.aread()
    loaded = [name for name in set(sys.modules) - before if name.startswith(("anyio", "http"))]
    print(response.status_code, loaded)

asyncio.run(main())
"""


def test_the_network_backend_is_loaded_before_the_first_request():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "204 []"


def test_a_direct_call_loads_no_more_of_httpx_than_it_uses(project, provider):
    project.suite("""
        import sys

        def is_lean(run):
            return not {"httpx._main", "httpcore"} & sys.modules.keys()

        suite = define_eval(
            target=define_agent(name="a", model="openai:gpt-5.4-mini", system_prompt="Be brief."),
            cases=[Case("a", variables={"message": "hi"}, expect=[check(is_lean)])],
        )
    """)
    provider.script(lambda call: "hello")
    done = project.gate("--virtual", env=provider.env("openai"))
    assert done.code == 0, done.output
