import pytest
from playwright.sync_api import expect
from support.browser import sign_in
from support.stored import GRADERS, definition, result

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)> & co"
APP = """
from evalgate import flow

@flow(name="bot")
async def bot(ctx):
    return "hi"
"""


def post(http, path, body):
    return http.post(f"/v1/eval/{path}", json=body).raise_for_status().json()


def record(http, suite_id, passed):
    cases = [{"name": name, "graders": GRADERS} for name in passed]
    started = post(http, "runs", {"suiteId": suite_id, "cases": cases, "file": "my evals/a.py"})
    results = [result(name, passed=each) for name, each in passed.items()]
    post(http, f"runs/{started['runId']}/results", {"results": results})
    return post(http, f"runs/{started['runId']}/finish", {})["runId"]


def test_from_the_list_to_a_flaky_case_a_comparison_and_a_new_run(project, serve, browser_page):
    (project.root / "app.py").write_text(APP)
    server, page = serve(apps=["app"]), browser_page
    sign_in(page, server)
    expect(page.get_by_text("No suites yet")).to_be_visible()

    ensure = {"name": "flow:bot", "definition": definition("steady", MARKUP)}
    with server.http() as http:
        suite_id = post(http, "ensure", ensure)["suiteId"]
        runs = [record(http, suite_id, {"steady": True, MARKUP: at % 2 == 0}) for at in range(4)]
        runs.append(record(http, suite_id, {"steady": True}))
    page.reload()
    expect(page.locator("tbody tr")).to_contain_text("Managed in code")
    expect(page.locator("tbody tr")).to_contain_text("1 of 2")
    expect(page.locator("tbody tr")).to_contain_text("filtered")

    page.get_by_role("link", name="flow:bot").click()
    overview = page.url
    expect(page.locator(".case-grid tbody th")).to_have_text([f"{MARKUP} flaky", "steady"])
    page.get_by_role("group", name="Score by run").get_by_role("link", name="50%").first.click()
    expect(page).to_have_url(f"{server.url}/suite-runs/{runs[1]}")

    page.goto(overview)
    page.locator("[name=base]").last.check()
    page.get_by_role("button", name="Compare").click()
    expect(page).to_have_url(f"{server.url}/compare?head={runs[4]}&base={runs[0]}")

    page.goto(overview)
    page.get_by_role("button", name="Run suite").click()
    page.wait_for_url("**/suite-runs/*")
    with server.http() as http:
        queued = http.get(f"/v1/eval/suites/{suite_id}/trend").json()["runs"][0]["runId"]
        post(http, "ensure", ensure | {"external": True})
    assert queued not in runs
    assert page.url.endswith(queued)

    page.goto(overview)
    expect(page.get_by_text("evalgate run 'my evals/a.py'")).to_be_visible()
    expect(page.get_by_role("button", name="Run suite")).to_have_count(0)
