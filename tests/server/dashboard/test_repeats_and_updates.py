"""Forms that are sent twice, and pages that update themselves."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from playwright.sync_api import expect
from support.browser import sign_in, watched_page
from support.dashboard import signed_in, token_of
from support.provider import Provider
from support.server import wait_until

pytestmark = pytest.mark.slow

APP = """
import asyncio
from pathlib import Path
from evalgate import define_agent, flow, tool

@tool
def lookup(order: str):
    return f"order {order}"

@flow("draft")
async def draft(ctx, message="tea"):
    lookup("first")
    await ctx.step.ai.generate("write", model="openai:big", prompt=message)
    return "a draft"

@flow("held")
async def held(ctx, gate):
    await ctx.step.run("first", lambda: "the first result")
    while not Path(gate).exists():
        await asyncio.sleep(0.05)
    await ctx.score("late", 0.25)
    return "let through"

clerk = define_agent(name="clerk", model="openai:big", system_prompt="Help.")
"""


def author(call):
    if "impartial experts" in call.text:
        return json.dumps({"case1": {"gradeable": True}})
    draft = {
        "name": "coffee",
        "variables": {"message": "coffee"},
        "criteria": "It answers briefly.",
        "check": {"kind": "none", "value": ""},
        "rationale": "It is common.",
    }
    return json.dumps(dict.fromkeys(re.findall(r"(?m)^(case\d+):", call.text), draft))


@pytest.fixture(scope="module")
def server(module_serve):
    (module_serve.root / "shop.py").write_text(APP)
    with closing(Provider()) as provider:
        provider.script(author)
        yield module_serve(apps=["shop"], env=provider.env("openai"))


@pytest.fixture(scope="module")
def api(server):
    with server.http() as client:
        yield client


def trigger(api, name, **given):
    return api.post(f"/v1/workflows/default/{name}/trigger", json={"input": given}).json()["runId"]


def finished_run(api):
    run = trigger(api, "draft")
    wait_until(lambda: api.get(f"/v1/runs/{run}").json()["endedAt"])
    return run


def double_click(page, name):
    """Waits for the next page, which must show no error."""
    button = page.get_by_role("button", name=name, exact=True).first
    button.scroll_into_view_if_needed()
    # With no scripts, the second click aborts the first one's navigation.
    with page.expect_event("load"):
        button.dblclick(delay=20)
    expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("scripts", [True, False])
def test_a_double_click_acts_once(browser, server, api, scripts):
    name, run = f"drafts-{scripts}", finished_run(api)
    case = {"name": "tea", "input": {"variables": {"message": "tea"}}}
    graders = [{"kind": "contains", "value": "final"}]
    case["expect"] = graders
    wanted = {"target": {"flow": "draft"}, "graders": graders, "cases": [case]}
    suite = api.post("/v1/eval/ensure", json={"name": name, "definition": wanted}).json()["suiteId"]
    of_agent = {"name": f"clerk-{scripts}", "definition": wanted | {"target": {"agent": "clerk"}}}
    drafted = api.post("/v1/eval/ensure", json=of_agent).json()["suiteId"]
    api.post(f"/v1/eval/suites/{drafted}/generate-cases", json={"count": 1}).raise_for_status()

    with watched_page(browser, java_script_enabled=scripts) as page:
        sign_in(page, server)
        page.goto(f"{server.url}/runs/{run}")
        page.get_by_label("Name").fill("tone")
        page.get_by_label("Value").fill("1")
        double_click(page, "Add score")
        page.goto(f"{server.url}/runs/{run}/fork")
        page.get_by_label("Model").fill("openai:small")
        double_click(page, "Run the fork")
        page.goto(f"{server.url}/runs/{run}/capture")
        page.locator("select[name=suite]").select_option(suite)
        double_click(page, "Capture")
        page.goto(f"{server.url}/suites/{drafted}/proposals")
        double_click(page, "Accept")

    assert len(api.get(f"/v1/runs/{run}/scores").json()) == 1
    assert len(api.get("/v1/runs", params={"replayOf": run}).json()) == 1
    for each in (suite, drafted):
        assert len(api.get(f"/v1/eval/suites/{each}/cases").json()["cases"]) == 2


def test_only_the_same_form_from_the_same_page_is_a_repeat(server, api):
    run = finished_run(api)
    with signed_in(server) as client, ThreadPoolExecutor(4) as pool:
        form = {"token": token_of(client), "name": "tone", "value": "1"}

        def send(changes):
            return client.post(f"/runs/{run}/scores", data=form | changes).status_code

        def scores():
            return len(api.get(f"/v1/runs/{run}/scores").json())

        assert [*pool.map(send, [{}] * 4), send({})] == [303] * 5
        assert scores() == 1
        assert [send({"value": "2"}), send({"token": token_of(client)})] == [303, 303]
        assert scores() == 3


def test_a_page_that_updates_keeps_what_was_typed_and_opened(browser_page, server, api, tmp_path):
    page, gate = browser_page, tmp_path / "gate"
    run = trigger(api, "held", gate=str(gate))
    sign_in(page, server)
    page.goto(f"{server.url}/runs/{run}")
    step = page.locator("details", has_text="the first result").first
    step.locator("summary").first.click()
    page.get_by_label("Type").select_option("categorical")
    page.get_by_label("Value").fill("warm")
    page.get_by_label("Name").fill("to")

    gate.touch()
    expect(page.get_by_text("let through")).to_be_visible(timeout=60_000)

    expect(page.get_by_role("cell", name="0.25")).to_be_visible()
    expect(page.get_by_role("button", name="Cancel run")).to_have_count(0)
    expect(step).to_have_attribute("open", "")
    page.keyboard.type("ne\n")
    expect(page.get_by_role("status")).to_contain_text('Added the score "tone"')
    added = api.get(f"/v1/runs/{run}/scores").json()[-1]
    assert (added["dataType"], added["stringValue"]) == ("categorical", "warm")
