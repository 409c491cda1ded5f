"""The dashboard as a team runs it: on PostgreSQL, behind nginx with TLS, with a real model."""

from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect
from support.browser import sign_in, watched_page
from support.databases import fresh_database
from support.proxy import behind_nginx
from support.server import servers

pytestmark = pytest.mark.slow

MODEL_MS = 500_000
APP = """
from pathlib import Path
from evalgate import define_agent, flow, tool

@tool
def lookup(order: str):
    return f"order {order} is late"

@flow("support")
async def support(ctx, message):
    lookup("7")
    return Path("answer.txt").read_text()

clerk = define_agent(name="clerk", model="openai:gpt-5.4-mini", system_prompt="Track orders.")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, local_model):
    root = tmp_path_factory.mktemp("deployed")
    (root / "shop.py").write_text(APP)
    env = local_model.env("openai") | {"EVALGATE_JUDGE_MODELS": local_model.name("openai")}
    with fresh_database("postgresql", root) as db, servers(root) as serve:
        server = serve(db, apps=["shop"], env=env)
        headers = {"Authorization": f"Bearer {server.key}"}
        with (
            behind_nginx(server, root) as url,
            httpx.Client(
                base_url=url, headers=headers, verify=False, timeout=500, trust_env=False
            ) as api,
        ):
            yield SimpleNamespace(url=url, key=server.key, api=api, answer=root / "answer.txt")


@pytest.fixture
def page(browser, site):
    with watched_page(browser, ignore_https_errors=True) as page:
        sign_in(page, site)
        yield page


def ensure(site, name, grader, **target):
    case = {"name": "late", "input": {"variables": {"message": "Where is my order?"}}}
    case["expect"] = [grader]
    wanted = {"target": target or {"flow": "support"}, "graders": [grader], "cases": [case]}
    reply = site.api.post("/v1/eval/ensure", json={"name": name, "definition": wanted})
    return reply.raise_for_status().json()["suiteId"]


def run(site, suite, answer):
    site.answer.write_text(answer)
    return site.api.post("/v1/eval/run", json={"suiteId": suite}).raise_for_status().json()


def test_the_cookie_is_secure_and_another_origin_cannot_write(page, site):
    (cookie,) = page.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"]) == (True, True)
    form = {"token": page.locator("[name=token]").first.input_value()}

    def sign_out(origin):
        address, headers = f"{site.url}/signout", {"Origin": origin}
        return page.request.post(address, form=form, headers=headers, max_redirects=0).status

    assert sign_out("https://127.0.0.1") == 403
    assert sign_out(site.url) == 303
    page.goto(f"{site.url}/runs")
    expect(page).to_have_url(f"{site.url}/signin?next=%2Fruns")
    # With no Origin, only the proxy's header says that there was TLS.
    again = page.request.post(f"{site.url}/signin", form={"key": site.key}, max_redirects=0)
    assert "Secure" in again.headers["set-cookie"]


def test_a_bad_run_is_compared_captured_and_then_fixed(page, site):
    suite = ensure(site, "refunds", {"kind": "contains", "value": "refund"})
    run(site, suite, "A refund is on its way.")
    broken = run(site, suite, "A parcel is on its way.")

    page.goto(f"{site.url}/suite-runs/{broken['runId']}")
    page.get_by_role("link", name="Compare with previous").click()
    expect(page.locator(".diff del")).to_contain_text("refund")
    expect(page.locator(".diff ins")).to_contain_text("parcel")

    page.goto(f"{site.url}/runs/{broken['cases'][0]['executionId']}")
    page.get_by_role("link", name="Capture a case").click()
    page.get_by_label("Case name").fill("captured")
    page.get_by_role("button", name="Capture", exact=True).click()
    expect(page.get_by_role("status")).to_contain_text("Captured")
    for answer, passed in (("A parcel is on its way.", False), ("A refund is on its way.", True)):
        cases = {case["name"]: case["passed"] for case in run(site, suite, answer)["cases"]}
        assert cases == {"late": passed, "captured": passed}


def test_a_real_model_proposes_a_case(page, site):
    suite = ensure(site, "drafted", {"kind": "no_error"}, agent="clerk")
    page.goto(f"{site.url}/suites/{suite}/proposals")
    page.get_by_label("Cases", exact=True).fill("1")
    page.get_by_role("button", name="Generate").click(timeout=MODEL_MS)
    notice = page.get_by_role("status").or_(page.get_by_role("alert"))
    notice.wait_for(timeout=MODEL_MS)
    expect(notice).to_contain_text("Proposed")
    proposals = site.api.get(f"/v1/eval/suites/{suite}/proposals").json()["proposals"]
    expect(page.get_by_role("article")).to_have_count(len(proposals))
    # So small a model may judge its own draft unfit.
    expect(notice).to_contain_text("Proposed 1 case." if proposals else "Left out: 1")


def test_a_real_judges_verdict_is_reviewed(page, site):
    suite = ensure(site, "judged", {"kind": "ai", "criteria": "The reply apologises."})
    judged = run(site, suite, "Sorry, your order is late.")["runId"]

    def outcome():
        return site.api.get(f"/v1/eval/runs/{judged}/scores").json()["cases"][0]["outcomes"][0]

    page.goto(f"{site.url}/suite-runs/{judged}/case?name=late")
    expect(page.locator("main")).to_contain_text(outcome()["reasoning"][:40])
    page.get_by_role("button", name="Disagree").click()
    page.get_by_role("button", name="Disagree", pressed=True).wait_for()
    assert outcome()["humanVerdict"] == "disagree"
