"""Charts, chats, span trees and broken cases, in the dashboard and in the HTML report alike."""

import re

import pytest
from playwright.sync_api import expect
from support import production
from support.browser import sign_in
from support.project import Project
from support.stored import Blocking, result

pytestmark = pytest.mark.slow

SUITES = """
import os

BROKEN = bool(os.environ.get("BROKEN"))
SHARES = [0, 0.3, 0.35, 0.5, 0.9, 1]
LABELS = ["spam", "spam", "ham", "<b>x</b> & 100%", "ham", "spam"]


def sort(number):
    return LABELS[number] if BROKEN or number != 5 else "ham"


sorter = define_eval(
    name="sorter",
    target=sort,
    cases=[
        Case(f"mail {n}", variables={"number": n}, expected="spam" if n < 4 else "ham")
        for n in range(6)
    ],
    graders=[label(), metric("share", lambda run: SHARES[run.variables["number"]])],
    thresholds=[mean("share").at_least(0.4)],
)
calibration = define_calibration(
    name="polite",
    grader=contains("please"),
    cases=load_cases("labels.csv"),
    thresholds=[accuracy().at_least(0.5)],
)


@tool
def find(order):
    return "found it"


@tool
def refund(order):
    return "sent the money"


def support(message):
    if message == "Yes":
        refund("1020")
        return "Refunded <i>1020</i>"
    return "Shall I refund it?"


chat = define_eval(
    name="chat",
    target=support,
    cases=[
        Case(
            "confirms",
            turns=[
                Turn("Refund 1002", expect=[not_called_tool("refund")]),
                Turn("Yes", expect=[contains("1002")]),
            ],
        )
    ],
)


@flow("desk")
async def desk(ctx):
    async def handle():
        await ctx.step.run("look", find, "1002")
        return refund("1020" if BROKEN else "1002")

    await ctx.step.run("handle", handle)
    return await ctx.step.run("reply", lambda: "Wrong order" if BROKEN else "Refunded")


tree = define_eval(name="desk", target=desk, cases=[Case("refund", expect=[contains("Refunded")])])
lenient = define_eval(
    name="lenient",
    target=lambda number: "no" if BROKEN and number else "yes",
    cases=[Case(f"ask {n}", variables={"number": n}, expect=[contains("yes")]) for n in (0, 1)],
    min_score=0.5,
)


def answer(number):
    variant = current_variant()
    if variant == "down":
        raise Unavailable("the model is down")
    record_usage("openai:gpt-4o" if variant == "large" else "openai:gpt-4o-mini", 1000, 100)
    return "right" if variant == "large" or number else "wrong"


models = define_eval(
    name="models",
    target=answer,
    cases=[Case(f"sum {n}", variables={"number": n}, expect=[contains("right")]) for n in (1, 0)],
    variants={"small": {}, "large": {}, "down": {}},
    min_score=0,
)
"""
CALIBRATION = "name,output,expected\nkind,yes please,pass\nrude,go away please,fail\ncurt,no,fail\n"


@pytest.fixture(scope="module")
def server(module_serve):
    return module_serve(args=["--no-worker"])


@pytest.fixture(scope="module")
def stored(server):
    """Runs the suites, breaks one, and runs them again. Gives the newest runs' addresses."""
    project = Project(server.root)
    project.suite(SUITES)
    project.write("labels.csv", CALIBRATION)
    first = project.cli("run", "--db", server.db, "--json", "base.json", "--repeats", 10)
    flags = ["--baseline", "base.json", "--regression", "significant", "--html", "report.html"]
    second = project.cli("run", "--db", server.db, *flags, env={"BROKEN": "1"})
    assert (first.code, second.code) == (1, 1), first.output + second.output
    with Blocking(server.root, server.db) as backend:
        runs = reversed(backend.history(limit=100)["runs"])
        found = {run["name"]: f"{server.url}/suite-runs/{run['runId']}" for run in runs}
        for variant in ("done", "going"):
            run_id = backend.start("a", "b", variant=variant, invocation="one", minScore=0.5)
            backend.add_results(runId=run_id, results=[result("a")])
            if variant == "done":
                backend.finish_run(runId=run_id)
    return found | {"open": f"{server.url}/suite-runs/{run_id}"}


@pytest.fixture
def page(stored, server, browser_page):
    sign_in(browser_page, server)
    return browser_page


class Dashboard:
    def __init__(self, page, stored):
        self.page, self._stored = page, stored
        self.names = page.locator(".case-list strong")

    def suite(self, name, view=""):
        self.page.goto(self._stored[name] + view)
        return self.page.locator("main")

    def case(self, suite, name):
        return self.suite(suite, f"/case?name={name}")

    def variants(self):
        self.suite("models").get_by_role("link", name="3 variants side by side").click()
        return self.page.locator(".variants")


class Report:
    def __init__(self, page, path):
        self.page, self._address = page, path.as_uri()
        self.names = page.locator("#report-cases > :not([hidden]) .report-line strong")

    def suite(self, name):
        self.page.goto(self._address)
        return self.page.locator(".report-suite", has=self.page.get_by_text(name, exact=True))

    def case(self, suite, name):
        self.page.goto(self._address)
        row = self.page.locator("#report-cases > details", has_text=f"{suite} › {name}")
        row.evaluate("row => row.open = true")
        return row

    def variants(self):
        self.page.goto(self._address)
        return self.page.locator(".variants")


@pytest.fixture(params=["dashboard", "report"])
def view(request, page, server, stored):
    """Either one, on a phone in the dark theme. No page may be wider than the phone."""
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    is_report = request.param == "report"
    yield Report(page, server.root / "report.html") if is_report else Dashboard(page, stored)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def expect_listed(view, *names):
    expect(view.names).to_have_count(len(names))
    assert sorted(text.rpartition("› ")[2] for text in view.names.all_inner_texts()) == [*names]


def test_a_bar_of_a_histogram_opens_its_cases(view):
    (histogram,) = view.suite("sorter").locator(".histogram").all()
    assert histogram.locator("a title").all_text_contents() == [
        *("0 to 0.1: 1 case", "0.3 to 0.4: 2 cases", "0.5 to 0.6: 1 case", "0.9 to 1: 2 cases")
    ]
    assert histogram.locator(".bound").get_attribute("x1") == "40.0%"
    histogram.locator("a").nth(1).focus()
    view.page.keyboard.press("Enter")
    expect_listed(view, "mail 1", "mail 2")


def test_a_cell_of_the_confusion_matrix_opens_its_cases_at_an_address(view):
    for title, names in [
        ("Expected spam, got <b>x</b> & 100%", ["mail 3"]),
        ("Expected ham, got spam", ["mail 5"]),
        ("Expected spam, got spam", ["mail 0", "mail 1"]),
    ]:
        view.suite("sorter").get_by_title(title).click()
        expect_listed(view, *names)
    view.page.reload()
    expect_listed(view, "mail 0", "mail 1")
    view.page.get_by_text(re.compile("Show the whole run|got spam ×")).click()
    expect(view.names.filter(has_text="mail")).to_have_count(6)


def test_every_wrong_label_is_listed_and_a_bad_slice_refused(page, stored):
    view = Dashboard(page, stored)
    view.suite("sorter").get_by_role("link", name="3 wrong").click()
    expect_listed(view, "mail 2", "mail 3", "mail 5")
    expect(page.locator(".case-list .chip").last).to_have_text("expected ham, got spam")
    for query, said in [
        ("metric=shar", 'no metric "shar"'),
        ("metric=share&atLeast=0,3", "atLeast"),
        ("atMost=1", "Name it with"),
        ("predicted=ham", "needs `expected`"),
        ("metric=share&expected=ham", "give only one"),
    ]:
        expect(view.suite("sorter", f"?{query}")).to_contain_text(said)


def test_wrong_labels_lead_a_run_and_a_comparison_lists_the_new_one(page, stored):
    view = Dashboard(page, stored)
    view.suite("sorter")
    expect(view.names).to_have_text([f"mail {n}" for n in (2, 3, 5, 0, 1, 4)])
    expect(page.locator(".case-list .chip")).to_have_count(3)
    page.get_by_role("link", name="Compare with previous").click()
    expect(page.locator(".card .row:has(> h2)")).to_have_text(["worse valuemail 5"])
    expect(page.locator(".move")).to_have_text("Expects ham: the label is now wrong")


def test_a_calibration_shows_its_table_and_opens_a_disagreement(view):
    suite = view.suite("polite")
    expect(suite).to_contain_text("Agreement 0.6667")
    expect(suite.get_by_title("Expected fail, got pass")).to_have_text("1")
    suite.locator(".measure", has_text="1 disagreement").get_by_role("link", name="rude").click()
    expect(view.page.locator(".final-output:visible", has_text="go away please")).to_have_count(1)


def test_a_conversation_is_a_chat_with_each_turns_outcomes_and_calls(view):
    first, second = view.case("chat", "confirms").locator(".dialogue > li").all()
    assert first.locator(".bubble p").all_inner_texts() == ["Refund 1002", "Shall I refund it?"]
    assert second.locator(".bubble p").all_inner_texts() == ["Yes", "Refunded <i>1020</i>"]
    expect(first.locator(".outcomes")).to_contain_text('passed not_called_tool("refund")')
    expect(second.locator(".outcomes")).to_contain_text('failed contains("1002")')
    second.locator("summary", has_text="refund").click()
    expect(second.get_by_text("sent the money")).to_be_visible()


def outline(timeline):
    return timeline.evaluate(
        """function outline(list) {
          return [...list.children].map((item) => {
            const inner = item.querySelector(":scope > ol");
            const name = item.querySelector("strong, .hint").textContent;
            return inner ? {[name]: outline(inner)} : name;
          });
        }"""
    )


def test_steps_inside_steps_are_a_tree(view):
    tree = view.case("desk", "refund").locator(":is(h2, h3):text-is('Timeline') + .timeline")
    assert outline(tree) == [{"handle": [{"look": ["find"]}, "refund"]}, "reply"]


def test_the_spans_of_a_production_trace_are_a_tree(page, server):
    spans = [*production.refund_trace(7), production.span(7, 4, 3, "retry")]
    spans += [production.span(7, number, 1, "send") for number in range(5, 9)]
    with server.http() as api:
        assert api.post("/v1/traces", json=production.request(*spans)).is_success
        (run,) = api.get("/v1/runs?runType=trace").json()
    page.goto(f"{server.url}/runs/{run['id']}")
    folded = "4 spans with no model or tool call"
    assert outline(page.locator(".timeline").first) == [
        {"POST /chat": ["refund", {"chat gpt-4o-mini": ["retry"]}, folded]}
    ]
    page.get_by_text(folded).click()
    expect(page.locator(".timeline strong:visible", has_text="send")).to_have_count(4)


def test_a_broken_case_shows_its_reruns_and_where_it_left_the_baseline(view):
    case = view.case("desk", "refund")
    reruns = case.locator(".reruns .badge").all_inner_texts()
    assert set(reruns) == {"failed"}
    expect(case).to_contain_text(f"flaky one: {len(reruns)} failed.")
    row = case.locator(".first-difference")
    assert row.locator("th, td").all_inner_texts() == [
        *("2", 'refund(order="1002")', 'refund(order="1020")')
    ]
    assert row.locator("del, ins").all_inner_texts() == ["1002", "1020"]
    expect(case.get_by_text('find(order="1002")').first).to_be_hidden()


def test_a_run_that_passed_by_itself_shows_the_case_that_broke_its_command(page, stored):
    suite = Dashboard(page, stored).suite("lenient")
    expect(suite.locator(".notice")).to_contain_text("This verdict is the suite's own")
    expect(suite.locator(".case-list tbody tr").first).to_contain_text(
        re.compile(r"missed (\d+) of \1 rerun")
    )


def test_a_case_that_never_passed_is_set_beside_nothing(page, stored):
    base = stored["sorter"].rpartition("/")[2]
    page.goto(f"{stored['chat']}/case?name=confirms")
    expect(page.locator("#baseline")).to_have_count(0)
    page.goto(f"{stored['desk']}/case?name=refund&base={base}")
    expect(page.locator("main")).to_contain_text("The base run has no pass of this case")


def verdicts(variants):
    rows = variants.locator(".measure").first.locator("tbody tr").all()
    return [row.locator("th, td").all_inner_texts()[:3] for row in rows]


def test_variants_stand_side_by_side_with_score_against_cost(view):
    variants = view.variants()
    expect(variants.locator(".scatter li")).to_have_text(
        ["small 50% at $0.000210", "large 100% at $0.0035"]
    )
    assert verdicts(variants) == [
        ["small", "PASS", "1/2"],
        ["large", "PASS", "2/2"],
        ["down", "UNDECIDED", "2 undecided"],
    ]
    small, large = (dot.bounding_box() for dot in variants.locator("circle").all())
    assert (small["x"] < large["x"], small["y"] > large["y"]) == (True, True)
    expect(variants).to_contain_text("down is not plotted: no case was decided")
    line = variants.locator(".variant-grid tbody tr").first
    assert line.locator("th, td").all_inner_texts() == ["sum 0", "failed", "passed", "undecided"]
    line.get_by_role("link", name="failed").click()
    expect(view.page.locator(".final-output:visible", has_text=re.compile("wrong"))).to_have_count(
        1
    )


def test_the_report_gives_an_outage_no_score(page, server):
    line = Report(page, server.root / "report.html").suite("models [down]").locator("summary")
    expect(line).to_contain_text("2 undecided no score")


def test_a_variant_that_is_still_open_has_not_passed(page, stored):
    page.goto(f"{stored['open']}/variants")
    done, going = verdicts(page.locator(".variants"))
    assert (done[1], going[1] in ("RUNNING", "UNFINISHED")) == ("PASS", True)
