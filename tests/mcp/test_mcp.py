"""The official client calls each tool over stdio."""

import asyncio
import json
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters
from support.project import SCRIPTS


@pytest.mark.slow
def test_an_agent_calls_every_tool(place):
    called, strays = set(), []

    async def notice(message):
        if isinstance(message, Exception):
            strays.append(message)

    async def converse(client):
        async def call(tool, /, **arguments):
            called.add(tool)
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result.content
            assert json.loads(result.content[0].text) == result.structured_content
            return result.structured_content

        async def refusal(tool, /, **arguments):
            result = await client.call_tool(tool, arguments)
            assert result.is_error
            return result.content[0].text

        dataset = await call("create_dataset", name="q/a")
        await call("add_dataset_item", datasetId=dataset["id"], input={"q": "sum"}, expected="4")
        await call("add_dataset_item", dataset_id="q/a", input={"q": "city"}, expected="Paris")
        assert (await call("list_datasets"))["datasets"][0]["itemCount"] == 2
        for label in ("before", "after"):
            done = await call("run_eval", datasetId="q/a", workflow="answer", label=label)
        assert {"name": "match", "avg": 0.5, "count": 2} in done["evalSet"]["scores"]
        sets = await call("list_eval_runs", datasetId="q/a")
        assert [each["label"] for each in sets["evalSets"]] == ["after", "before"]
        assert [score["delta"] for score in sets["comparison"]["scores"]] == [0, 0]

        good = {"evalSetId": done["evalSet"]["id"], "scoreName": "match", "minScore": 1}
        [run] = (await call("list_runs", **good))["runs"]
        assert (await call("get_run", runId=run["id"]))["result"] == "4"
        steps = (await call("list_steps", run_id=run["id"]))["steps"]
        assert [step["name"] for step in steps] == ["look up", "draft"]
        await call("score_run", runId=run["id"], name="tone", string_value="curt")
        scores = (await call("list_scores", runId=run["id"]))["scores"]
        assert {s["name"]: s["source"] for s in scores}["tone"] == "human"
        fork = await call("fork_compare", runId=run["id"], step="draft", prompt="Another")
        assert (fork["replayOf"], fork["result"]) == (run["id"], "Lyon")
        assert [step["change"] for step in fork["comparison"]["steps"]] == ["same", "changed"]

        assert "look up" in await refusal(
            "fork_compare", runId=run["id"], step="look up", model="x"
        )
        assert "nowhere" in await refusal("get_run", runId="nowhere")
        assert "Did you mean 'q/a'" in await refusal("list_eval_runs", datasetId="q/aa")
        assert "minScore" in await refusal("list_runs", least=1)
        assert "Did you mean 'get_run'" in await refusal("get_runs")

        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == called
        for tool in tools:
            assert tool.description
            assert all(each["description"] for each in tool.input_schema["properties"].values())

    async def connect():
        command = StdioServerParameters(
            command=str(SCRIPTS / "evalgate"), args=["mcp"], cwd=place.root, env=place.env
        )
        async with Client(command, message_handler=notice, read_timeout_seconds=90) as client:
            await converse(client)

    asyncio.run(connect())
    assert not strays


def test_without_the_extra_it_says_how_to_install_it(project):
    hidden = "import sys; sys.modules['mcp'] = None; from evalgate.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", hidden, "mcp"], cwd=project.root, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "evalgate[mcp]" in done.stderr
