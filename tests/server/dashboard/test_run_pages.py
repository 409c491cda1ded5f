"""The runs table and the inspector, in a browser."""

from contextlib import closing

import pytest
from support.browser import sign_in
from support.provider import Provider
from support.server import servers, wait_until

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)> {{ 2+2 }}"
APP = """
import asyncio
from evalgate import define_agent, flow, tool

@tool
def lookup(order: str):
    return f"order {order}"

@flow("draft")
async def draft(ctx, topic="tea", quality=0.5):
    lookup("first")
    lookup("second")
    reply = await ctx.step.ai.generate("write", model="openai:big", prompt=topic)
    await ctx.score("quality", quality)
    return f"{reply.text} on {topic}"

@flow("stuck")
async def stuck(ctx):
    await asyncio.sleep(600)

@flow("broken")
async def broken(ctx):
    raise ValueError("out of paper")

@flow("quick")
async def quick(ctx):
    return "done"

clerk = define_agent(name="clerk", model="openai:big", system_prompt="Help.")
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    (root / "shop.py").write_text(APP)
    with closing(Provider()) as provider, servers(root) as serve:
        provider.script(lambda call: call.model)
        yield serve(apps=["shop"], env=provider.env("openai"))


@pytest.fixture
def api(server, request):
    """Each test has an account of its own."""
    key = server.make_key(account=request.node.name)
    with server.http(key) as client:
        client.key = key
        yield client


@pytest.fixture
def page(browser_page, server, api):
    sign_in(browser_page, server, api.key)
    return browser_page


def trigger(api, name, *, wait=True, **given):
    run_id = api.post(f"/v1/workflows/default/{name}/trigger", json={"input": given}).json()[
        "runId"
    ]
    wait_until(lambda: not wait or api.get(f"/v1/runs/{run_id}").json()["endedAt"])
    return run_id


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).click()


def listed(page):
    return page.locator(".run-id").all_inner_texts()


def test_runs_are_filtered_by_score_workflow_and_status(page, server, api):
    page.goto(f"{server.url}/runs")
    assert "No runs yet" in page.inner_text("main")
    _, middle, high = (trigger(api, "draft", quality=value) for value in (0, 0.5, 0.9))
    failed = trigger(api, "broken")
    page.get_by_label("Minimum").fill("0.4")
    press(page, "Filter")
    assert "Name the score" in page.get_by_role("alert").inner_text()
    page.get_by_label("Score", exact=True).fill("quality")
    press(page, "Filter")
    assert listed(page) == [high, middle]
    page.get_by_label("Maximum").fill("0.5")
    press(page, "Filter")
    assert listed(page) == [middle]
    assert page.get_by_role("cell").nth(3).inner_text() == "1"
    page.goto(f"{server.url}/runs?workflow=broken&status=failed")
    assert listed(page) == [failed]
    press(page, "broken", "link")
    assert "out of paper" in page.inner_text("main")


def test_pages_of_runs_keep_their_filter(page, server, api):
    trigger(api, "broken")
    started = [trigger(api, "quick", wait=False) for _ in range(51)]
    page.goto(f"{server.url}/runs?workflow=quick")
    newest = listed(page)
    press(page, "Older", "link")
    assert sorted(newest + listed(page)) == sorted(started)
    press(page, "Newest", "link")
    assert len(listed(page)) == 50


def test_a_fork_is_shown_beside_its_base(page, server, api):
    base = trigger(api, "draft", topic=MARKUP)
    page.goto(f"{server.url}/runs/{base}")
    press(page, "Fork", "link")
    page.get_by_label("Model").fill("openai:small")
    page.get_by_label("Params").fill("{oops")
    assert not page.get_by_label("Run new tool calls for real").is_checked()
    page.get_by_label("Run new tool calls for real").check()
    press(page, "Run the fork")
    assert "not JSON" in page.get_by_role("alert").inner_text()
    page.get_by_label("Params").fill('{"temperature": 0}')
    page.get_by_label("Prompt").fill("one\ntwo")
    press(page, "Run the fork")
    page.get_by_role("region", name="Fork").get_by_text(f"small on {MARKUP}").wait_for()
    assert f"big on {MARKUP}" in page.get_by_role("region", name="Base").inner_text()
    (fork,) = api.get("/v1/runs", params={"replayOf": base}).json()
    assert (fork["fork"]["prompt"], fork["fork"]["params"]) == ("one\ntwo", {"temperature": 0})
    assert fork["fork"]["realTools"] is True
    press(page, base, "link")
    assert page.get_by_role("link", name="write: openai:small").is_visible()


@pytest.mark.parametrize(("target", "offers"), [({"flow": "draft"}, 2), ({"agent": "clerk"}, 0)])
def test_a_graded_run_offers_a_fork_only_for_a_flow(page, server, api, target, offers):
    given = {"messages": [{"role": "user", "content": "Hi"}]} if "agent" in target else {}
    case = {"name": "tea", "input": given, "expect": [{"kind": "no_error"}]}
    wanted = {"name": "graded", "target": target, "cases": [case]}
    suite = api.post("/v1/eval/ensure", json={"name": "graded", "definition": wanted}).json()
    (graded,) = api.post("/v1/eval/run", json={"suiteId": suite["suiteId"]}).json()["cases"]
    page.goto(f"{server.url}/runs/{graded['executionId']}")
    assert page.get_by_role("link", name="Capture a case").is_visible()
    assert page.locator("main a[href*='/fork']").count() == offers


def test_a_score_is_added_as_a_number_a_boolean_or_a_category(page, server, api):
    run_id = trigger(api, "quick")
    page.goto(f"{server.url}/runs/{run_id}")
    for value in ("0", "False", MARKUP, "nan"):
        page.get_by_label("Name").fill("tone")
        page.get_by_label("Value").fill(value)
        press(page, "Add score")
    assert page.get_by_role("alert").is_visible()
    assert page.get_by_label("Value").input_value() == "nan"
    assert page.get_by_role("cell", name="human").count() == 3
    scores = api.get(f"/v1/runs/{run_id}/scores").json()
    assert [score["dataType"] for score in scores] == ["numeric", "boolean", "categorical"]


def test_a_case_is_captured_at_the_chosen_action(page, server, api):
    case = {"name": "tea", "input": {}, "expect": [{"kind": "no_error"}]}
    graders = [{"kind": "no_error"}]
    wanted = {"name": "drafts", "target": {"flow": "draft"}, "graders": graders, "cases": [case]}
    suite = api.post("/v1/eval/ensure", json={"name": "drafts", "definition": wanted}).json()
    run_id = trigger(api, "draft", topic="coffee")
    page.goto(f"{server.url}/runs/{run_id}")
    press(page, "Capture a case", "link")
    page.get_by_role("radio", name="first").check()
    page.get_by_label("Case name").fill("tea")
    press(page, "Capture")
    assert "tea" in page.get_by_role("alert").inner_text()
    page.get_by_label("Case name").fill("coffee")
    press(page, "Capture")
    saved = api.get(f"/v1/eval/suites/{suite['suiteId']}").json()["cases"][-1]
    assert (saved["name"], saved["input"]["checkpoint"]["forkMessageIndex"]) == ("coffee", 1)


def test_a_run_is_cancelled_and_a_reader_is_offered_no_write(page, server, api, request):
    stuck, done = trigger(api, "stuck", wait=False), trigger(api, "draft")
    page.goto(f"{server.url}/runs/{stuck}")
    press(page, "Cancel run")
    assert api.get(f"/v1/runs/{stuck}").json()["status"] == "cancelled"
    press(page, "Sign out")
    sign_in(page, server, server.make_key(account=request.node.name, scopes=["EVALS:READ"]))
    page.goto(f"{server.url}/runs/{done}")
    assert "big on tea" in page.inner_text("main")
    assert page.locator("main form, main a[href*='/fork'], main a[href*='/capture']").count() == 0
