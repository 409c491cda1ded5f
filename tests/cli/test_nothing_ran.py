"""What would run nothing, or the wrong thing, is refused."""

import asyncio

import pytest
from mcp import Client, StdioServerParameters
from sqlalchemy import make_url
from support.databases import fresh_database
from support.project import SCRIPTS

APP = """
from evalgate import flow
from wording import GREETING

@flow("greet", triggers=[{"event": "user.joined"}])
async def greet(ctx):
    return GREETING
"""


@pytest.fixture
def app(project):
    project.write("shop.py", APP)
    project.write("wording.py", "GREETING = 'hi'")


@pytest.mark.slow
def test_an_event_that_starts_nothing_is_exit_2(project, app):
    sent = project.cli("runs", "send", "user.joind", "--app", "shop")
    assert (sent.code, "Nothing was started" in sent.output) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["database", "username"])
def test_a_database_or_role_that_does_not_exist_is_exit_2(project, part):
    with fresh_database("postgresql", project.root) as url:
        wrong = make_url(url).set(**{part: "misspelt"}).render_as_string(hide_password=False)
        refused = project.cli("history", "--db", wrong)
    assert (refused.code, "correct --db" in refused.output) == (2, True), refused.output


@pytest.mark.slow
def test_mcp_does_not_run_code_that_was_edited_since(project, app):
    server = StdioServerParameters(
        command=str(SCRIPTS / "evalgate"),
        args=["mcp", "--app", "shop"],
        cwd=project.root,
        env=project.env,
    )
    run = {"datasetId": "people", "workflow": "greet"}

    async def converse():
        async with Client(server) as client:
            await client.call_tool("create_dataset", {"name": "people"})
            await client.call_tool("add_dataset_item", {"datasetId": "people", "input": {}})
            before = await client.call_tool("run_eval", run)
            project.write("wording.py", "GREETING = 'ho'")
            return before, await client.call_tool("run_eval", run)

    before, after = asyncio.run(converse())
    assert (before.is_error, after.is_error) == (False, True)
    assert "wording.py has changed" in after.content[0].text
