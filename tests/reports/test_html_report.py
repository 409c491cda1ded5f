import re
from html import unescape

import pytest
from support.provider import MODELS, verdict
from support.results import saying, suite

from evalgate.gate.verdict import Policy
from evalgate.reports.files import ReportFiles
from evalgate.schema.results import Results

MARKUP = "</pre></script><script>alert(1)</script><img src=x onerror=alert(2)> {{ 2+2 }}"
SECRET = "sk-0123456789abcdef"
SUITE = f"""
    import os

    @tool
    def issue_refund(order_id: str) -> str:
        return f"RF-{{order_id}} " + os.environ.get("SHOP_KEY", "")

    def support(message):
        issue_refund("1020")
        return os.environ.get("REPLY", "") + message

    cases = [Case(f"fine {{n}}", variables={{"message": "refund"}}) for n in range(250)]
    cases.append(Case("markup", variables={{"message": {MARKUP!r}}}, tags=["odd one"]))
    cases.append(Case("long", variables={{"message": "a" * 900 + "MIDDLE" + "b" * 900}},
                      expected="the wanted answer", expect=GRADERS))
    suite = define_eval(target=support, graders=[contains("refund")], cases=cases)
"""


def written(tmp_path, results):
    ReportFiles({"html": tmp_path / "r.html"}).write(results, Policy())
    return (tmp_path / "r.html").read_text("utf-8")


def states(page):
    return re.findall(r'<\w+ id="case-\d+" data-state="([^"]*)"', page)


def test_the_page_is_incomplete_until_it_has_the_verdict_with_failures_first(tmp_path):
    ReportFiles({"html": tmp_path / "r.html"}).mark_incomplete()
    assert "<h1>INCOMPLETE</h1>" in (tmp_path / "r.html").read_text("utf-8")
    page = written(tmp_path, Results([suite("PWUNFE")]))
    assert ">FAILED</h1>" in page
    firsts = [each.split()[0] for each in states(page)]
    assert firsts == ["failed", "errored", "undecided", "undecided", "passed", "passed"]
    assert "stopped before the case finished" in page


def test_a_run_that_checked_nothing_says_so(tmp_path):
    page = written(tmp_path, Results())
    assert ">MISCONFIGURED</h1>" in page
    assert "nothing would be checked" in page


def test_text_stays_text_in_every_field(tmp_path):
    page = written(tmp_path, saying(f"{MARKUP}\x00\ud800"))
    assert (page.count("<script"), page.count("<img"), page.count("\x00")) == (1, 0, 0)
    assert MARKUP in unescape(page)


@pytest.mark.slow
def test_a_run_shows_whole_cases_masked_and_compare_shows_excerpts(project):
    project.suite(SUITE.replace("GRADERS", "[]"))
    env = {"SHOP_KEY": SECRET, "EVALGATE_HTML": "run.html"}
    assert project.gate(env=env).code == 1
    page = (project.root / "run.html").read_text("utf-8")
    for shown in ("aMIDDLEb", "the wanted answer", "RF-1020 [masked:SHOP_KEY]"):
        assert shown in page
    assert SECRET not in page
    assert "Only an excerpt" not in page

    (project.root / "report.json").rename(project.root / "head.json")
    assert project.gate(env={"REPLY": "refund "}).code == 0
    assert project.cli("compare", "report.json", "head.json", "--html", "c.html").code == 1
    page = (project.root / "c.html").read_text("utf-8")
    assert states(page)[:3] == ["failed regressed blocking"] * 2 + ["passed"]
    assert "<del>refund" in page
    assert "Only an excerpt" in page


@pytest.mark.slow
def test_a_late_failure_keeps_its_detail_in_a_large_run(project):
    project.suite("""
        def talk(n):
            return f"{'x' * 3000} deep-{n} {'y' * 47_000}" + ("" if n == 9999 else "ok")

        cases = [Case(f"c{n}", variables={"n": n}) for n in range(10_000)]
        suite = define_eval(target=talk, graders=[contains("ok")], cases=cases)
    """)
    assert project.cli("run", "--virtual", "--html", "r.html").code == 1
    page = (project.root / "r.html").read_text("utf-8")
    assert len(page) < 25_000_000
    assert len(states(page)) == 10_000
    for shown in ("deep-9999 ", "characters left out", "Only an excerpt"):
        assert shown in page


@pytest.mark.slow
def test_the_file_filters_and_follows_evidence_in_a_browser(project, provider, browser_page):
    project.suite(SUITE.replace("GRADERS", f"[judge('Right order.', model={MODELS['openai']!r})]"))
    provider.script(verdict("fail", reasoning="Wrong order.", evidence=[("tool_call", 0)]))
    done = project.gate("--html", "r.html", env=provider.env("openai"))
    assert done.code == 1, done.output
    page, address = browser_page, (project.root / "r.html").as_uri()
    page.goto(address)
    rows = page.locator("#report-cases > :visible")
    assert rows.count() == 200
    assert page.locator("#case-0 .final-output").inner_text().strip() == MARKUP
    page.get_by_role("button", name="Show more").click()
    assert rows.count() == 252

    page.get_by_label("Status").select_option("failed")
    assert rows.count() == 2
    page.get_by_label("Tag").select_option(label="odd one")
    assert rows.count() == 1
    page.get_by_label("Search").fill("wanted ANSWER")
    assert page.get_by_text("No case matches").is_visible()
    page.get_by_label("Tag").select_option("")
    rows.locator("> summary").click()
    rows.locator("a.chip").click()
    page.locator(":target").wait_for()
    assert "RF-1020" in page.locator(":target").inner_text()

    with page.context.browser.new_context(java_script_enabled=False) as context:
        plain = context.new_page()
        plain.goto(address)
        assert not plain.get_by_label("Search").is_visible()
        plain.get_by_text("fine 249", exact=True).click()
        plain.locator("#case-251 .final-output").wait_for()
