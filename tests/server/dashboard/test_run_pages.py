"""The runs table and the inspector, in a browser."""

from contextlib import closing

import pytest
from support.browser import sign_in
from support.project import Project
from support.provider import Provider
from support.server import servers, wait_until

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)> {{ 2+2 }}"
APP = """
import asyncio
from pathlib import Path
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

@flow("two-steps")
async def two_steps(ctx):
    first = await ctx.step.ai.generate("plan", model="openai:big", prompt="Plan.")
    second = await ctx.step.ai.generate("write", model="openai:big", prompt="Write.")
    return f"{first.text} then {second.text}"

@flow("echo")
async def echo(ctx, n):
    await ctx.asserts.equals(n)
    return n

@flow("slips")
async def slips(ctx, n):
    answer = n if n % 5 else f"<b>{n}</b>"
    await ctx.asserts.equals(answer)
    return answer

@flow("notify")
async def notify(ctx, url):
    await ctx.webhook.send("tell", url=url, data={})

@flow("judged")
async def judged(ctx, gate):
    return gate

FINISHED = {"event": "duraton/run.finished", "if": "event.data.workflow == 'judged'"}

@flow("late-judge", triggers=[FINISHED])
async def late_judge(ctx):
    while not Path(ctx.event.data["output"]).exists():
        await asyncio.sleep(0.05)
    if Path(ctx.event.data["output"]).read_text():
        raise ValueError("no rubric")
    await ctx.score("late", 0.25, run_id=ctx.event.data["runId"])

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


def command(server, api, *args):
    env = {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": api.key}
    return Project(server.root).cli(*args, env=env).stdout


def evaluate(api, items, *flows):
    """Runs a new dataset through each flow, and gives its id."""
    made = api.post("/v1/datasets", json={"name": "numbers"}).json()["id"]
    api.post(f"/v1/datasets/{made}/items/bulk", json={"items": items})
    for name in flows:
        api.post(f"/v1/datasets/{made}/eval", json={"workflow": name, "label": name})
    sets = f"/v1/datasets/{made}/eval-runs"
    wait_until(lambda: all(each["status"] == "finished" for each in api.get(sets).json()))
    return made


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
    assert page.get_by_role("columnheader").nth(3).inner_text() == "quality"
    assert page.get_by_role("cell").nth(3).inner_text() == "0.5"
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
    for name, value in (("tone", "0"), ("ok", "False"), ("mood", MARKUP), ("tone", "nan")):
        page.get_by_label("Name").fill(name)
        page.get_by_label("Value").fill(value)
        press(page, "Add score")
    assert page.get_by_role("alert").is_visible()
    assert page.get_by_label("Value").input_value() == "nan"
    assert page.get_by_role("cell", name="human").count() == 3
    scores = api.get(f"/v1/runs/{run_id}/scores").json()
    assert [score["dataType"] for score in scores] == ["numeric", "boolean", "categorical"]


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


def test_the_items_that_got_worse_are_listed_and_a_run_links_back(page, server, api):
    items = [{"input": {"n": n}, "expected": n} for n in range(1, 31)]
    dataset = evaluate(api, items, "echo", "slips")
    page.goto(f"{server.url}/datasets/{dataset}")
    changes = page.get_by_role("region", name="Changes by item")
    assert "6 of 30 items got worse" in changes.inner_text()
    assert changes.locator("pre").all_inner_texts() == [
        text for n in range(5, 31, 5) for text in (str(n), f"<b>{n}</b>")
    ]
    printed = command(server, api, "datasets", "compare", "numbers")
    assert "30 items: 6 worse, 24 same" in printed
    assert printed.count("match: 1 → 0") == printed.count("<b>") == 6

    changes.get_by_role("link", name="Candidate").last.click()
    place = page.get_by_role("navigation", name="Dataset")
    assert "Item 30 of the dataset numbers, in the eval set slips" in place.inner_text()
    run = page.url
    press(page, "Item 30", "link")
    assert "n: 30" in page.locator("tr:target").inner_text()
    page.goto(run)
    press(page, "slips", "link")
    assert len(listed(page)) == 30
    page.goto(run)
    press(page, "Compare with the set before", "link")
    assert page.get_by_role("region", name="Base").locator("pre").inner_text() == "30"


def test_a_fork_of_a_fork_keeps_the_first_change(page, server, api):
    def fork(run_id, step, label, value):
        page.goto(f"{server.url}/runs/{run_id}/fork?step={step}")
        page.get_by_label(label).fill(value)
        press(page, "Run the fork")
        made = page.url.rpartition("=")[2]
        wait_until(lambda: api.get(f"/v1/runs/{made}").json()["endedAt"])
        return api.get(f"/v1/runs/{made}").json()

    first = fork(trigger(api, "two-steps"), "write", "Model", "openai:small")
    same_step = fork(first["id"], "write", "Params", '{"temperature": 0}')
    assert same_step["fork"]["model"] == "openai:small"
    earlier_step = fork(same_step["id"], "plan", "Model", "openai:tiny")
    assert "Kept from an earlier fork, at write" in page.inner_text("main")
    assert [run["result"] for run in (first, same_step, earlier_step)] == [
        "big then small",
        "big then small",
        "tiny then small",
    ]


def test_a_fork_that_would_be_refused_is_not_offered(page, server, api):
    given = {"toolMocks": [{"toolName": "lookup", "output": "gone"}] * 2}
    case = {"name": "tea", "input": given, "expect": [{"kind": "no_error"}]}
    wanted = {"name": "mocked", "target": {"flow": "draft"}, "cases": [case]}
    wanted["recordedToolMode"] = "continue"
    suite = api.post("/v1/eval/ensure", json={"name": "mocked", "definition": wanted}).json()
    ran = api.post(f"/v1/eval/suites/{suite['suiteId']}/run", json={})
    assert ran.is_success, ran.text
    (graded,) = ran.json()["cases"]
    page.goto(f"{server.url}/runs/{graded['executionId']}")
    assert "big on tea" in page.inner_text("main")
    assert page.locator("main a[href*='/fork']").count() == 0
    page.goto(f"{page.url}/fork")
    assert "whose tools are mocked" in page.inner_text("main")
    assert page.locator("main form").count() == 0


def test_a_mistyped_score_is_refused_and_a_humans_is_signed_and_removable(page, server, api):
    run_id = trigger(api, "draft", quality=0.99996)
    page.goto(f"{server.url}/runs/{run_id}")
    assert page.get_by_role("cell", name="0.99996", exact=True).is_visible()
    refusals = {"0,3": "is not a number", "bad": "are numbers", "nan": "must be finite"}
    for value, refusal in (*refusals.items(), ("0.3", None)):
        page.get_by_label("Name").fill("quality")
        page.get_by_label("Value").fill(value)
        press(page, "Add score")
        assert not refusal or refusal in page.get_by_role("alert").inner_text()
    own, human = api.get(f"/v1/runs/{run_id}/scores").json()
    assert api.key.endswith(human["keyEnding"])
    assert f"your key …{human['keyEnding']}" in page.inner_text("#scores")
    press(page, "Remove the score quality")
    assert api.get(f"/v1/runs/{run_id}/scores").json() == [own]
    assert page.get_by_role("button", name="Remove").count() == 0
    page.goto(f"{server.url}/runs/{run_id}/scores")
    assert page.url == f"{server.url}/runs/{run_id}#scores"


def test_runs_show_their_verdict_and_are_filtered_by_it_and_by_kind(page, server, api):
    cases = [
        {"name": word, "input": {}, "expect": [{"kind": "contains", "value": word}]}
        for word in ("done", "undone")
    ]
    wanted = {"name": "words", "target": {"flow": "quick"}, "cases": cases}
    suite = api.post("/v1/eval/ensure", json={"name": "words", "definition": wanted}).json()
    graded = api.post("/v1/eval/run", json={"suiteId": suite["suiteId"]}).json()["cases"]
    passed, failed = (case["executionId"] for case in graded)
    live = trigger(api, "draft")
    fork = api.post(f"/v1/runs/{live}/fork", json={"step": "write", "prompt": "Hi"}).json()["id"]
    evaluate(api, [{"input": {"n": 1}}], "echo")
    (item,) = (run["id"] for run in api.get("/v1/runs?workflow=echo").json())
    page.goto(f"{server.url}/runs")
    kinds = {"live": {live}, "suite": {passed, failed}, "dataset": {item}, "fork": {fork}}
    for kind, ids in kinds.items():
        page.get_by_label("Kind").select_option(kind)
        press(page, "Filter")
        assert set(listed(page)) == ids
    page.goto(f"{server.url}/runs")
    page.get_by_label("Verdict").select_option("failed")
    press(page, "Filter")
    assert listed(page) == [failed]
    assert page.get_by_role("cell").nth(1).inner_text() == "case failed"


def test_scores_still_to_come_and_a_failed_scorer_are_named(page, server, api, tmp_path):
    good, bad = tmp_path / "good", tmp_path / "bad"
    dataset = evaluate(api, [{"input": {"gate": str(gate)}} for gate in (good, bad)], "judged")
    ids = {run["result"]: run["id"] for run in api.get("/v1/runs?workflow=judged").json()}
    page.goto(f"{server.url}/datasets/{dataset}")
    page.get_by_text("scores to come for 2").wait_for()
    assert "still to come for 2 runs" in command(server, api, "datasets", "sets", "numbers")
    page.goto(f"{server.url}/runs/{ids[str(good)]}")
    page.get_by_text('Deferred scores are still to come: "late-judge"').wait_for()
    assert "still to come" in command(server, api, "runs", "show", ids[str(good)])

    good.touch()
    (tmp_path / "draft").write_text("fail")
    (tmp_path / "draft").rename(bad)
    page.get_by_role("cell", name="0.25").wait_for()
    page.get_by_text("still to come").wait_for(state="detached")
    page.goto(f"{server.url}/runs/{ids[str(bad)]}")
    page.get_by_text("no rubric").wait_for()
    (eval_set,) = api.get(f"/v1/datasets/{dataset}/eval-runs").json()
    assert (eval_set["awaitingScores"], eval_set["failedScorings"]) == (0, 1)


def test_a_webhook_that_keeps_failing_is_named(page, server, api):
    url = f"{server.url}/v1/no-such-hook"
    run_id = trigger(api, "notify", url=f"{url}?team=7")
    wait_until(lambda: api.get(f"/v1/runs/{run_id}").json()["failingWebhooks"])
    page.goto(f"{server.url}/runs")
    assert "webhook failing" in page.inner_text("main")
    page.goto(f"{server.url}/runs/{run_id}")
    for said in (page.inner_text("main"), command(server, api, "runs", "show", run_id)):
        assert f"The webhook to {url} keeps failing" in said
        assert "it answered 40" in said
