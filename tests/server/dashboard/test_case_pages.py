"""The pages on a suite's cases, coverage and proposals, and those on datasets."""

import itertools
import json
import re

import pytest
from playwright.sync_api import expect
from support.browser import sign_in
from support.provider import Fail, Provider
from support.server import wait_until

from evalgate import define_agent

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)></textarea>{{ 2+2 }}"
NO_ERROR = {"kind": "no_error"}
CLAUSE = "Never mention competitors"
APP = """
from evalgate import flow

@flow("double")
async def double(ctx, n):
    await ctx.score("size", n * 2)

@flow("triple")
async def triple(ctx, n):
    await ctx.score("size", n * 3)
    await ctx.score("tone", string_value="big")
"""
orders = itertools.count()


def model(call):
    if "impartial experts" in call.text:
        return json.dumps({k: {"gradeable": True} for k in re.findall(r"## (case\d+)", call.text)})
    if keys := re.findall(r"(?m)^(case\d+):", call.text):
        return json.dumps({key: draft(key) for key in keys})
    return json.dumps({"clauses": [{"clause": CLAUSE, "polarity": "should_not"}]})


def draft(name):
    return {
        "name": name,
        "variables": {"message": f"{MARKUP} {next(orders)}"},
        "criteria": "It answers briefly.",
        "check": {"kind": "none", "value": ""},
        "rationale": "It is common.",
    }


@pytest.fixture(scope="module")
def models():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture(scope="module")
def server(module_serve, models):
    (module_serve.root / "maths.py").write_text(APP)
    return module_serve(apps=["maths"], env=models.env("openai"))


@pytest.fixture
def api(server, models):
    models.script(model)
    with server.http() as http:

        def send(path, **body):
            reply = http.post(path, json=body) if body else http.get(path)
            return reply.raise_for_status().json()

        yield send


@pytest.fixture
def page(browser_page, server):
    sign_in(browser_page, server)
    return browser_page


@pytest.fixture
def ensure(api, request):
    """Gives the path of this test's suite."""
    name = request.node.name
    agent = define_agent(
        name=name, model="openai:gpt-4o-mini", system_prompt=CLAUSE, tools=["refund"]
    )
    api("/v1/agents/ensure", name=name, definition=agent.definition)

    def with_cases(*names, **fields):
        shared = {"input": {"variables": {"message": "Hi"}}, "expect": [NO_ERROR]} | fields
        cases = [{"name": each} | shared for each in names]
        definition = {"target": {"agent": name}, "graders": [NO_ERROR], "cases": cases}
        return "/suites/" + api("/v1/eval/ensure", name=name, definition=definition)["suiteId"]

    return with_cases


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def test_proposals_are_generated_then_accepted_edited_or_rejected(page, server, api, ensure):
    suite = ensure("greets")
    page.goto(f"{server.url}{suite}/proposals")
    page.get_by_label("Cases", exact=True).fill("3")
    press(page, "Generate")
    waiting = page.get_by_role("article")
    expect(waiting).to_have_count(3, timeout=30_000)
    expect(waiting.first).to_contain_text(MARKUP)

    press(waiting.first, "Accept")
    expect(waiting).to_have_count(2)
    waiting.first.get_by_role("link", name="Edit").click()
    page.get_by_label("Name").fill("greets")
    press(page, "Accept with these edits")
    expect(page.get_by_role("alert")).to_contain_text("rename one")
    page.get_by_label("Name").fill("reworded")
    press(page, "Accept with these edits")
    expect(waiting).to_have_count(1)
    press(waiting.first, "Reject")
    expect(page.get_by_text("No proposals are waiting")).to_be_visible()

    proposals = api(f"/v1/eval{suite}/proposals")["proposals"]
    assert [each["status"] for each in proposals] == ["accepted", "edited_accepted", "rejected"]
    _, accepted, edited = api(f"/v1/eval{suite}/cases")["cases"]
    assert edited["name"] == "reworded"
    assert edited["graders"] == accepted["graders"] == [NO_ERROR, *proposals[0]["suggestedGraders"]]

    ensure("replaces them")
    page.goto(f"{server.url}{suite}/proposals?status=accepted")
    expect(page.get_by_role("link", name="Open the case")).to_have_count(0)
    page.get_by_role("link", name="Look in the archive").click()
    page.get_by_role("button", name=f"Restore {accepted['name']}").click()
    expect(page.get_by_role("status")).to_have_text("Restored 1 case.")
    page.goto(f"{server.url}{suite}/proposals?status=accepted")
    page.get_by_role("link", name="Open the case").click()
    expect(page.get_by_label("Name")).to_have_value(accepted["name"])


def test_coverage_asks_a_model_only_when_told_and_fills_a_gap(page, server, api, ensure, models):
    suite = ensure("greets")
    page.goto(f"{server.url}{suite}/coverage")
    expect(page.get_by_text("Not measured yet")).to_be_visible()
    models.script(lambda call: Fail(400))
    press(page, "Refresh coverage")
    expect(page.get_by_role("alert")).to_contain_text("400")
    models.script(model)
    press(page, "Refresh coverage")
    press(page, f"Generate cases for {CLAUSE}")
    expect(page.get_by_role("article").first).to_contain_text(CLAUSE, timeout=30_000)
    assert api(f"/v1/eval{suite}/proposals")["proposals"][0]["source"] == "coverage_gap"


def test_cases_are_paged_found_disabled_added_and_restored(page, server, api, ensure):
    suite = ensure(*(f"case {number}" for number in range(60)))
    rows = page.locator("tbody tr")
    page.goto(f"{server.url}{suite}/cases")
    page.get_by_role("link", name="Next").click()
    press(page, "Disable case 55")
    expect(page.get_by_role("button", name="Enable case 55")).to_be_visible()
    expect(rows).to_have_count(10)

    page.get_by_role("link", name="Add a case").click()
    page.get_by_label("Name").fill(MARKUP)
    page.get_by_text("More: other answers").click()
    page.get_by_label("The other input").fill("{'message': 1}")
    press(page, "Add the case")
    expect(page.get_by_role("alert")).to_contain_text("input cannot be read")
    expect(page.get_by_label("Name")).to_have_value(MARKUP)
    page.get_by_label("The other input").fill("")
    page.get_by_role("textbox", name="message", exact=True).fill("100% needle")
    press(page, "Add the case")
    page.get_by_label("Search").fill("0% NEEDLE")
    press(page, "Filter")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text(MARKUP)

    ensure("only")
    page.goto(f"{server.url}{suite}/cases")
    page.get_by_role("link", name="1 archived case").click()
    page.get_by_role("button", name=f"Restore {MARKUP}").click()
    expect(page.get_by_role("status")).to_have_text("Restored 1 case.")
    assert [case["name"] for case in api(f"/v1/eval{suite}/cases")["cases"]] == ["only", MARKUP]


def test_an_edit_keeps_what_it_did_not_touch(page, server, api, ensure):
    given = {"variables": {"message": f"{MARKUP}\0\x7f\r\n"}}
    expected = {"text": "\na\r\nb\x1b[31m", "json": [1]}
    own = [NO_ERROR, {"kind": "contains", "value": "a"}]
    suite = ensure("odd\nname", input=given, expected=expected, tags=["a, b"], expect=own)
    [before] = api(f"/v1/eval{suite}/cases")["cases"]
    page.goto(f"{server.url}{suite}/cases/{before['id']}")
    page.get_by_label("Expected JSON").fill("")
    press(page, "Remove grader 1")
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    after = api(f"/v1/eval{suite}/cases/{before['id']}")
    changed = {"expected": {"text": expected["text"]}, "graders": None}
    assert after == before | changed | {"updatedAt": after["updatedAt"]}


def test_several_right_answers_survive_an_edit_and_can_be_changed(page, server, api, ensure):
    graders = [NO_ERROR, {"kind": "matches_expected"}]
    suite = ensure("capital", expected={"anyOf": ["Paris", "Lutetia"]}, expect=graders)
    [case] = api(f"/v1/eval{suite}/cases")["cases"]

    def expected_after(label, text):
        page.goto(f"{server.url}{suite}/cases/{case['id']}")
        expect(page.get_by_label("Other right answers")).to_have_value("Paris\nLutetia")
        page.get_by_label(label).fill(text)
        press(page, "Save")
        expect(page.get_by_role("status")).to_contain_text("Saved")
        return api(f"/v1/eval{suite}/cases/{case['id']}")["expected"]

    assert expected_after("Tags", "cities") == {"anyOf": ["Paris", "Lutetia"]}
    assert expected_after("Other right answers", "Paris\nParigi") == {"anyOf": ["Paris", "Parigi"]}


def test_answers_that_are_not_plain_lines_stay_what_they_are(page, server, api, ensure):
    answers = [4, "4", {"n": [4]}, True, "two\nlines", " padded"]
    given = {"anyOf": answers, "facts": ["a\nb"]}
    suite = ensure("sum", expected=given, expect=[NO_ERROR, {"kind": "matches_expected"}])
    [case] = api(f"/v1/eval{suite}/cases")["cases"]
    page.goto(f"{server.url}{suite}/cases/{case['id']}")
    others, facts = page.get_by_label("Other right answers"), page.get_by_label("Facts that")
    shown = others.input_value()
    others.fill(f"{shown}\nfour")
    facts.fill(f'{facts.input_value()}\n"c"')
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("line 7, cannot be read")
    others.fill(f'{shown}\n"four"')
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    saved = api(f"/v1/eval{suite}/cases/{case['id']}")["expected"]
    assert saved == {"anyOf": [*answers, "four"], "facts": ["a\nb", "c"]}


@pytest.mark.parametrize("signed_in_again", ["here", "in another tab"])
def test_a_typed_form_outlives_its_session(page, server, api, ensure, signed_in_again):
    suite = ensure("greets")
    [case] = api(f"/v1/eval{suite}/cases")["cases"]
    saved, notes = f"/v1/eval{suite}/cases/{case['id']}", f'"{MARKUP}\n\n  and more'
    page.goto(f"{server.url}{suite}/cases/{case['id']}")
    page.get_by_text("More: other answers").click()
    page.get_by_label("Notes").fill(notes)
    page.context.clear_cookies()
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Your session ended")
    page.get_by_label("API key").fill("eg_wrong")
    press(page, "Sign in and send it")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    assert "eg_wrong" not in page.content()
    page.get_by_label("API key").fill(server.key)
    if signed_in_again == "in another tab":
        page.context.request.post(f"{server.url}/signin", form={"key": server.key})
        press(page, "Sign in and send it")
        expect(page.get_by_role("alert")).to_contain_text("from another sign-in")
        assert server.key not in page.content()
    assert not api(saved).get("notes")
    press(page, "Sign in and send it" if signed_in_again == "here" else "Send it")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert api(saved)["notes"] == notes


def test_a_key_that_only_reads_is_offered_no_writes(browser_page, server, api, ensure):
    suite = ensure("greets")
    api(f"/v1/eval{suite}/generate-cases", count=1)
    sign_in(browser_page, server, server.make_key(scopes=["EVALS:READ"]))
    for tab, shown in {"cases": "greets", "coverage": "refund", "proposals": MARKUP}.items():
        browser_page.goto(f"{server.url}{suite}/{tab}")
        expect(browser_page.locator("main")).to_contain_text(shown)
        expect(browser_page.locator("main form[method=post]")).to_have_count(0)


def test_two_eval_sets_are_compared(page, server, api):
    dataset = "/v1/datasets/" + api("/v1/datasets", name=MARKUP)["id"]
    api(f"{dataset}/items/bulk", items=[{"input": {"n": n}} for n in (1, 3)])
    for workflow in ("double", "triple"):
        api(f"{dataset}/eval", workflow=workflow, label=workflow)
    wait_until(lambda: all(each["status"] == "finished" for each in api(f"{dataset}/eval-runs")))
    api(f"{dataset}/items/bulk", items=[{"input": {"n": n}} for n in range(25)])

    page.goto(f"{server.url}/datasets")
    page.get_by_role("link", name=MARKUP).click()
    size = page.get_by_role("region", name="Comparison").get_by_role("row", name="size")
    expect(size.get_by_role("cell")).to_contain_text(["4.000", "6.000", "+2.000"])
    page.get_by_role("link", name="Use triple as the base").click()
    expect(size.get_by_role("cell")).to_contain_text(["6.000", "4.000", "-2.000"])
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("region", name="Items").locator("tbody tr")).to_have_count(2)
