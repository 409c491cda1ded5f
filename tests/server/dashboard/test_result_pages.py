"""The pages of a suite run, of a case and of a comparison."""

import re

import pytest
from support.browser import sign_in
from support.dashboard import signed_in, token_of
from support.stored import Blocking, cases_for, record, result

from evalgate.schema.results import Evidence, Outcome, RunResult
from evalgate.schema.run import Expected, Run, Step, ToolCall

pytestmark = pytest.mark.slow

MARKUP = '\n</pre><script>alert(1)</script><img src=x onerror="alert(2)"> {{ 2+2 }} &amp; <b>x</b>'
AWKWARD_NAMES = ["a/b?c=d&e#f + 100%", "nul\x00 \ud800", "long " * 20_000]


@pytest.fixture(scope="module")
def server(module_serve):
    return module_serve(args=["--no-worker"])


@pytest.fixture(scope="module")
def stored(server):
    """Filled before any browser starts, which would hold the event loop."""
    with Blocking(server.root, server.db) as backend:

        def store(*results, unfinished=(), **request):
            cases = [*cases_for(results), *({"name": name} for name in unfinished)]
            cases = [case | {"tags": [case["name"][:1]]} for case in cases]
            run_id = backend.start("any", cases=cases, **request)
            backend.add_results(runId=run_id, results=list(results))
            if not unfinished:
                backend.finish_run(runId=run_id)
            return run_id

        many = [result(f"case {n}", passed=n != 59) for n in range(60)]
        return {
            "base": store(result("total", text="It is 18 dollars"), result("hi", passed=False)),
            "head": store(result("total", passed=False, text="It is 81 dollars"), result("hi")),
            "judged": store(judged(), result("markup", passed=False, text=MARKUP)),
            "plain": store(result("markup", text="plain")),
            "many": store(*many, result("zebra"), drift=[{"name": "old", "change": "deleted"}]),
            "running": store(result("done"), unfinished=["owed"]),
            "awkward": store(*map(result, AWKWARD_NAMES)),
        }


@pytest.fixture
def page(stored, server, browser_page):
    sign_in(browser_page, server)
    return browser_page


def judged():
    run = Run(
        case_name="refund",
        variables={"message": "Refund order 1002"},
        expectation=Expected(text="Refunded 1002"),
        text="Refunded 1020",
        steps=[Step("plan", position=0), Step("reply", position=2, output="drafted reply")],
        tool_calls=[
            ToolCall("find_order", position=1),
            ToolCall("issue_refund", {"order": "1020"}, position=3, output="sent the money"),
        ],
    )
    cited = [
        Evidence("tool_call", 1, "the refund"),
        Evidence("message", 1, "step reply"),
        Evidence("message", 2, "the final output"),
    ]
    outcome = Outcome(0, "ai", "judge", "gate", False, "Wrong order", False, "fail", cited)
    return record(run, RunResult([outcome]))


def test_an_evidence_chip_opens_what_it_cites(page, server, stored):
    page.goto(f"{server.url}/suite-runs/{stored['judged']}")
    page.get_by_role("link", name="refund", exact=True).click()
    for chip, shown in [
        ("the refund", "sent the money"),
        ("step reply", "drafted reply"),
        ("the final output", "Refunded 1020"),
    ]:
        page.get_by_role("link", name=chip).click()
        page.locator(":target").get_by_text(shown).wait_for(state="visible")
    assert page.locator(".timeline summary strong").all_inner_texts() == [
        *("plan", "find_order", "reply", "issue_refund")
    ]


def test_a_verdict_is_reviewed_and_the_review_cleared(page, server, stored):
    page.goto(f"{server.url}/suite-runs/{stored['judged']}/case?name=refund")
    for button, verdict in [("Disagree", "disagree"), ("Agree", "agree"), ("Clear", None)]:
        with page.expect_response(lambda response: "/case?" in response.url):
            page.get_by_role("button", name=button, exact=True).click()
        if verdict:
            page.get_by_role("button", name=button, exact=True, pressed=True).wait_for()
        with server.http() as api:
            scores = api.get(f"/v1/eval/runs/{stored['judged']}/scores").json()
        assert scores["cases"][0]["outcomes"][0]["humanVerdict"] == verdict


def test_an_output_full_of_markup_shows_as_typed(page, server, stored):
    for path, where in [
        (f"/suite-runs/{stored['judged']}/case?name=markup", ".final-output pre"),
        (f"/suite-runs/{stored['judged']}?q=markup", ".excerpt"),
        (f"/compare?base={stored['plain']}&head={stored['judged']}", ".diff pre"),
    ]:
        page.goto(server.url + path)
        assert page.locator(where).last.text_content() == MARKUP
        assert page.locator("main :is(script, img, b)").count() == 0


def test_two_runs_are_picked_and_their_outputs_compared(page, server, stored):
    page.goto(f"{server.url}/compare")
    page.get_by_label("Base").select_option(stored["base"])
    page.get_by_label("Head").select_option(stored["head"])
    page.get_by_role("button", name="Compare").click()
    assert page.locator("del").inner_text() == "18"
    assert page.locator("ins").inner_text() == "81"
    changes = page.locator(".card .row:has(> h2)").all_text_contents()
    assert changes == ["regressedtotal", "fixedhi"]


def case_links(reply):
    assert reply.status_code == 200
    return re.findall(r'href="(/suite-runs/\w+/case\?[^"]+)"><strong>', reply.text)


def test_failures_come_first_and_filters_narrow_the_list(server, stored):
    with signed_in(server) as client:

        def listed(**query):
            links = case_links(client.get(f"/suite-runs/{stored['many']}", params=query))
            return [link.partition("name=")[2].replace("%20", " ") for link in links]

        assert listed() == ["case 59", *(f"case {n}" for n in range(49))]
        assert listed(offset=50)[-2:] == ["case 58", "zebra"]
        assert listed(status="failed") == listed(q="NO HI") == ["case 59"]
        assert listed(tag="z") == ["zebra"]
        assert listed(tag="z", status="failed") == listed(offset=900) == []
        assert "<strong>old</strong> (deleted)" in client.get(f"/suite-runs/{stored['many']}").text


def test_a_running_run_shows_its_progress(server, stored):
    with signed_in(server) as client:
        running = client.get(f"/suite-runs/{stored['running']}").text
        assert "1 of 2 cases finished" in running
        assert '<meta name="live"' in running
        assert '<meta name="live"' not in client.get(f"/suite-runs/{stored['base']}").text
        owed = client.get(f"/suite-runs/{stored['running']}/case?name=owed")
        assert "has not finished yet" in owed.text
        compared = client.get(f"/compare?base={stored['base']}&head={stored['running']}")
        assert "share no case" in compared.text


def test_every_case_can_be_opened_whatever_its_name(server, stored):
    with signed_in(server) as client:
        links = case_links(client.get(f"/suite-runs/{stored['awkward']}"))
        assert [client.get(link).status_code for link in links] == [200] * len(AWKWARD_NAMES)


def test_pages_obey_the_key(server, stored):
    run = f"/suite-runs/{stored['judged']}"
    with signed_in(server, server.make_key(scopes=["EVALS:READ"])) as reader:
        shown = reader.get(f"{run}/case?name=refund").text
        assert "Wrong order" in shown
        assert "Disagree" not in shown
        form = {"token": token_of(reader), "score": "score_0_0", "verdict": "agree"}
        assert reader.post(f"{run}/review", data=form).status_code == 403
    with signed_in(server, server.make_key(account="other")) as stranger:
        for path in (run, f"{run}/case?name=refund", f"/compare?head={stored['judged']}"):
            assert stranger.get(path).status_code == 404
        assert "No suite has been run yet" in stranger.get("/compare").text
