"""The form in which a case is added, tried, edited, deleted or captured, in a browser."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browser import sign_in
from support.project import Project
from support.provider import Provider

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"
NO_ERROR = {"kind": "no_error"}
APP = """
from evalgate import flow, tool

@tool
def stock(item: str):
    open("ran.log", "a").write(item)
    return 3

@flow("shop")
async def shop(ctx, item: str):
    await ctx.step.ai.generate("plan", model="openai:big", prompt="Plan")
    left = stock(item)
    return (await ctx.step.ai.generate("answer", model="openai:big", prompt=f"Say {left}")).text

@flow("quote")
async def quote(ctx, item: str, count: int, rush: bool = False):
    return f"{count * 2} for {item}" + " today" * rush

@flow("chat")
async def chat(ctx, message: str):
    return message.upper()
"""


@pytest.fixture(scope="module")
def models():
    with closing(Provider()) as provider:
        yield provider


@pytest.fixture(scope="module")
def server(module_serve, models):
    (module_serve.root / "store_app.py").write_text(APP)
    return module_serve(apps=["store_app"], env=models.env("openai"))


@pytest.fixture
def key(server, request):
    return server.make_key(account=request.node.name)


@pytest.fixture
def api(server, key):
    with server.http(key) as http:

        def send(path, **body):
            reply = http.post(path, json=body) if body else http.get(path)
            return reply.raise_for_status().json()

        yield send


@pytest.fixture
def page(browser_page, server, key):
    sign_in(browser_page, server, key)
    return browser_page


def ensure(api, flow, given, graders=(), name="first"):
    case = {"name": name, "input": given, "expect": [*graders] or [NO_ERROR]}
    definition = {"target": {"flow": flow}, "graders": [*graders], "cases": [case]}
    return "/suites/" + api("/v1/eval/ensure", name=flow, definition=definition)["suiteId"]


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def field(page, label):
    return page.get_by_role("textbox", name=label, exact=True)


def last_case(api, suite):
    return api(f"/v1/eval{suite}/cases")["cases"][-1]


def test_a_case_is_written_tried_saved_and_deleted_with_no_json(page, server, api):
    given = {"variables": {"item": "tea", "count": 1, "rush": False}}
    suite = ensure(api, "quote", given, [NO_ERROR])
    page.goto(f"{server.url}{suite}/new-case")
    expect(page.get_by_role("list", name="The suite's graders")).to_have_text("Ends with no error")
    field(page, "item").fill("jam")
    field(page, "count").fill("0,3")
    page.get_by_label("rush").select_option("Yes")
    field(page, "Expected answer").fill("8 for jam")
    press(page, "Try it")
    expect(page.get_by_role("alert")).to_contain_text('"count" takes a number')
    field(page, "count").fill("4")
    press(page, "Try it")
    tried = page.get_by_role("region", name="Result of the try")
    expect(tried).to_contain_text('expected "8 for jam", but got "8 for jam today"')
    assert api("/v1/runs") == []

    field(page, "Expected answer").fill("8 for jam today")
    page.get_by_role("combobox", name="Grader 1").select_option("Does not contain")
    field(page, "Value of grader 1").fill("sorry")
    press(page, "Add a grader")
    page.get_by_role("combobox", name="Grader 2").select_option("length")
    field(page, "Value of grader 2").fill("40")
    press(page, "Try it")
    expect(tried.locator(".badge")).to_have_text(["passed"] * 5)
    field(page, "Name").fill("jam")
    field(page, "Name").press("Enter")
    expect(page.get_by_role("status")).to_have_text('Added "jam".')
    saved = last_case(api, suite)
    assert saved["input"] == {"variables": {"item": "jam", "count": 4, "rush": True}}
    kinds = [grader["kind"] for grader in saved["graders"]]
    assert kinds == ["no_error", "not_contains", "length", "matches_expected"]

    page.get_by_role("link", name="Edit jam").click()
    page.get_by_text("Delete this case").click()
    press(page, "Delete for good")
    assert last_case(api, suite)["name"] == "first"
    page.goto(f"{server.url}{suite}/cases/{saved['id']}")
    expect(page.get_by_role("status")).to_contain_text("no longer in the suite")


def test_a_conversation_is_written_turn_by_turn(page, server, api):
    suite = ensure(api, "chat", {"variables": {"message": "hi"}})
    page.goto(f"{server.url}{suite}/new-case")
    field(page, "Name").fill("talk")
    press(page, "Add the case")
    expect(page.get_by_role("alert")).to_contain_text("The case has no input")
    field(page, "message").fill("one")
    press(page, "Add the case")
    expect(page.get_by_role("alert")).to_contain_text("Nothing would check this case")
    press(page, "Add a turn")
    field(page, "Exact reply to turn 1 (optional)").fill("ONE")
    field(page, "Turn 2: the user says").fill("dropped")
    press(page, "Add a turn")
    field(page, "Turn 3: the user says").fill("two")
    page.get_by_role("combobox", name="Grader 1").select_option("Contains")
    field(page, "Value of grader 1").fill("TWO")
    page.get_by_role("combobox", name="On", exact=True).select_option("Turn 3")
    press(page, "Remove turn 2")
    press(page, "Add the case")
    assert last_case(api, suite)["input"]["turns"] == [
        {"message": "one", "expect": [{"kind": "matches_expected"}], "expected": {"text": "ONE"}},
        {"message": "two", "expect": [{"kind": "contains", "value": "TWO"}]},
    ]
    assert api(f"/v1/eval{suite}/run", mode="sync")["cases"][-1]["passed"]


def test_the_second_of_two_tabs_gets_a_conflict_and_loses_nothing(page, server, api):
    suite = ensure(api, "quote", {"variables": {"item": "tea", "count": 1}})
    other = page.context.new_page()
    for tab in (page, other):
        tab.goto(f"{server.url}{suite}/cases/{last_case(api, suite)['id']}")
    field(other, "item").fill("their jam")
    field(other, "count").fill("7")
    press(other, "Save")
    field(page, "item").fill("my bread")
    field(page, "Tags, with commas between").fill("mine")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("someone changed this case")
    expect(page.get_by_role("region", name="Saved meanwhile").locator("pre")).to_have_text(
        ["their jam"]
    )
    assert last_case(api, suite)["input"]["variables"]["item"] == "their jam"
    press(page, "Save")
    saved = last_case(api, suite)
    assert (saved["input"]["variables"], saved["tags"]) == (
        {"item": "my bread", "count": 7},
        ["mine"],
    )

    page.goto(f"{server.url}{suite}/cases/{saved['id']}")
    ensure(api, "quote", {"variables": {"item": "tea", "count": 1}}, name="other")
    field(page, "count").fill("9")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("deleted or archived")
    press(page, "Add the case")
    assert last_case(api, suite)["input"]["variables"] == {"item": "my bread", "count": 9}


def test_restore_brings_back_the_version_that_was_chosen(page, server, api):
    for version in ("older", "newer"):
        suite = ensure(api, "chat", {"variables": {"message": f"before {version}"}})
        case = {"name": "mine", "input": {"variables": {"message": version}}}
        api(f"/v1/eval{suite}/cases", cases=[case])
    ensure(api, "chat", {"variables": {"message": "last"}})
    page.goto(f"{server.url}{suite}/cases?state=archived")
    older = page.get_by_role("row", name="older")
    expect(older).to_contain_text("Archived 20")
    older.get_by_role("button", name="Restore").click()
    expect(page.get_by_role("status")).to_have_text("Restored 1 case.")
    assert last_case(api, suite)["input"] == {"variables": {"message": "older"}}


def test_a_captured_run_of_the_example_is_red_until_the_bot_is_fixed(
    page, server, api, key, tmp_path
):
    for name in ("shop.py", "support_bot.py"):
        shutil.copy(EXAMPLES / name, tmp_path)
    project = Project(tmp_path)
    project.write("evals/orders_eval.py", (EXAMPLES / "evals/orders_eval.py").read_text())
    bot = tmp_path / "support_bot.py"
    sound = bot.read_text()
    bot.write_text(sound.replace("DAYS = 30", "DAYS = 900"))

    def gate():
        return project.gate("--url", server.url, stored=True, env={"EVALGATE_API_KEY": key})

    run_id = gate().report["suites"][0]["runId"]
    (bad,) = (c for c in api(f"/v1/eval/runs/{run_id}/scores")["cases"] if not c["passed"])
    page.goto(f"{server.url}/runs/{bad['executionId']}/capture")
    expect(page.get_by_role("list", name="The suite's graders")).to_contain_text("tool calls: 2")
    expect(page.get_by_role("button", name="Try it")).to_have_count(0)
    field(page, "Case name").fill("captured")
    press(page, "Capture")
    expect(page.get_by_role("alert")).to_contain_text("Nothing here would catch this run")
    field(page, "Expected answer").fill("Order 1003 is past our 30-day refund window.")
    press(page, "Capture")
    expect(page.get_by_role("status")).to_contain_text("Captured")
    assert gate().statuses["captured"] == "failed"
    bot.write_text(sound)
    fixed = gate()
    assert (fixed.code, fixed.statuses["captured"]) == (0, "passed"), fixed.output

    page.goto(page.url.rpartition("/cases/")[0] + "/proposals")
    expect(page.get_by_text("Cases cannot be generated here")).to_be_visible()
    expect(page.get_by_role("button", name="Generate")).to_have_count(0)


def test_a_flow_with_a_tool_between_two_model_steps_is_replayed_to_its_answer(
    page, server, api, models
):
    models.script(lambda call: "Sold out")
    suite = ensure(api, "shop", {"variables": {"item": "tea"}})
    (bad,) = api(f"/v1/eval{suite}/run", mode="sync")["cases"]
    page.goto(f"{server.url}/runs/{bad['executionId']}/capture")
    press(page, "Capture")
    expect(page.get_by_role("alert")).to_contain_text("Nothing would check this case")
    field(page, "Expected answer").fill("3 left")
    page.get_by_role("radio", name="stock").check()
    press(page, "Try it")
    expect(page.get_by_role("region", name="Result of the try")).to_contain_text('got "Sold out"')
    press(page, "Capture")
    expect(page.get_by_role("combobox", name="Replay")).to_have_value("continue")

    def passes():
        selection = {"names": [last_case(api, suite)["name"]]}
        return api(f"/v1/eval{suite}/run", selection=selection)["cases"][0]["passed"]

    assert not passes()
    models.script(lambda call: call.text.split()[-1] + " left")
    assert passes()
    page.get_by_role("combobox", name="Replay").select_option("next_step")
    press(page, "Save")
    assert not passes()
    assert (server.root / "ran.log").read_text() == "tea"


def test_a_run_with_no_tool_and_no_model_is_captured_as_its_input(page, server, api):
    suite = ensure(api, "chat", {"variables": {"message": "hi"}})
    (run,) = api(f"/v1/eval{suite}/run", mode="sync")["cases"]
    page.goto(f"{server.url}/runs/{run['executionId']}")
    page.get_by_role("link", name="Capture a case").click()
    field(page, "Expected answer").fill("hello")
    page.get_by_label("Compared how").select_option("contains")
    press(page, "Capture")
    saved = last_case(api, suite)
    assert saved["input"] == {"variables": {"message": "hi"}}
    assert saved["graders"] == [{"kind": "contains", "value": "hello"}]


def test_a_conversation_is_captured_with_graders_on_its_turns(page, server, api):
    first = {"message": "one", "expect": [{"kind": "contains", "value": "ONE"}]}
    suite = ensure(api, "chat", {"turns": [first, "two", "three"]})
    (run,) = api(f"/v1/eval{suite}/run", mode="sync")["cases"]
    page.goto(f"{server.url}/runs/{run['executionId']}/capture")
    expect(page.locator(".bubble.assistant p")).to_have_text(["ONE", "TWO", "THREE"])
    expect(page.get_by_role("list", name="The graders of turn 1")).to_have_text("Contains: ONE")
    press(page, "Capture")
    expect(page.get_by_role("alert")).to_contain_text("Nothing here would catch this run")
    page.get_by_role("combobox", name="Grader 1").select_option("Does not contain")
    field(page, "Value of grader 1").fill("TWO")
    page.get_by_role("combobox", name="On", exact=True).select_option("Turn 2")
    page.get_by_label("Turns to keep").fill("1")
    press(page, "Capture")
    expect(page.get_by_role("alert")).to_contain_text("on turn 2, and the case has 1 turn")
    page.get_by_label("Turns to keep").fill("3")
    press(page, "Capture")
    second = {"message": "two", "expect": [{"kind": "not_contains", "value": "TWO"}]}
    assert last_case(api, suite)["input"]["turns"] == [first, second, "three"]
    assert not api(f"/v1/eval{suite}/run", mode="sync")["cases"][-1]["passed"]


def test_a_capture_that_could_never_fail_or_fits_no_suite_is_not_saved(page, server, api):
    suite = ensure(api, "chat", {"variables": {"message": "hi"}}, [NO_ERROR | {"severity": "soft"}])
    (run,) = api(f"/v1/eval{suite}/run", mode="sync")["cases"]
    page.goto(f"{server.url}/runs/{run['executionId']}/capture")
    press(page, "Capture")
    expect(page.get_by_role("alert")).to_contain_text("could never fail")

    other = api("/v1/workflows/default/quote/trigger", input={"item": "tea", "count": 1})
    page.goto(f"{server.url}/runs/{other['runId']}/capture")
    expect(page.get_by_text("No saved suite tests quote")).to_be_visible()


def test_tool_results_are_written_with_no_json(page, server, api, models):
    models.script(lambda call: call.text)
    given = {"variables": {"item": "tea"}, "toolMocks": [{"toolName": "stock", "output": "1"}]}
    case = {"name": "first", "input": given, "expect": [NO_ERROR]}
    definition = {"target": {"flow": "shop"}, "recordedToolMode": "continue", "cases": [case]}
    suite = "/suites/" + api("/v1/eval/ensure", name="shop", definition=definition)["suiteId"]
    page.goto(f"{server.url}{suite}/cases/{last_case(api, suite)['id']}")
    expect(page.get_by_role("note")).to_contain_text("does not change the gate")
    expect(field(page, "Result 1")).to_have_value('"1"')
    press(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Nothing was changed.")

    page.get_by_role("link", name="Add a case").click()
    field(page, "Name").fill("plenty")
    field(page, "item").fill("never looked up")
    field(page, "Result 1").fill("12")
    field(page, "Expected answer").fill("Say 12")
    press(page, "Try it")
    expect(page.get_by_role("alert")).to_contain_text("needs the tool's name")
    page.get_by_label("Tool 1").fill("stock")
    press(page, "Try it")
    tried = page.get_by_role("region", name="Result of the try")
    expect(tried.locator(".badge")).to_have_text(["passed"] * 2)
    press(page, "Add the case")
    assert last_case(api, suite)["input"]["toolMocks"] == [{"toolName": "stock", "output": 12}]

    page.get_by_role("link", name="Edit plenty").click()
    expect(page.get_by_role("note")).to_have_count(0)
    field(page, "Result 1").fill("timed out")
    page.get_by_label("The call").select_option("Fails with it")
    press(page, "Save")
    failing = {"toolName": "stock", "output": "timed out", "isError": True}
    assert last_case(api, suite)["input"]["toolMocks"] == [failing]
    page.get_by_role("link", name="Edit plenty").click()
    press(page, "Remove tool result 1")
    press(page, "Save")
    assert last_case(api, suite)["input"]["toolMocks"] == []


def test_coverage_shows_a_tool_that_only_the_gate_has_seen(page, server, api, key, project, models):
    models.script(lambda call: "Hello")
    suite = """
        agent = define_agent(name="clerk", model="openai:big", system_prompt="Help.", tools={})
        suite = define_eval(target=agent, recorded_tool_mode="continue", cases=[
            Case("a", variables=dict(message="hi"), tool_mocks=[], expect=[not_called_tool("pay")])
        ])
    """
    env = models.env("openai") | {"EVALGATE_API_KEY": key}
    project.suite(suite.format(["pay"]))
    assert project.cli("agents", "ensure", "--url", server.url, env=env).code == 0
    project.suite(suite.format(["pay", "search"]))
    assert project.gate("--url", server.url, stored=True, env=env).code == 0
    page.goto(f"{server.url}/suites/{api('/v1/eval/suites')['suites'][0]['id']}/coverage")
    expect(page.get_by_text("1 of 2 covered")).to_be_visible()
    expect(page.get_by_role("listitem").filter(has_text="search")).to_contain_text("gap")
    expect(page.locator("main form[method=post]")).to_have_count(0)
