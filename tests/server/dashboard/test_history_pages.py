"""Trends and comparisons in a browser: none shows a change that was not measured."""

import pytest
from playwright.sync_api import expect
from support.browser import sign_in
from support.stored import GRADERS, Blocking, definition, result

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
DOWN = {"undecided": "the provider is down", "outcomes": []}
NAMES = [f"case {n}" for n in range(24)]


@pytest.fixture(scope="module")
def server(module_serve):
    return module_serve(args=["--no-worker"])


def finished(backend, suite_id, results, **request):
    run_id = backend.start_run(suiteId=suite_id, **request)["runId"]
    backend.add_results(runId=run_id, results=results)
    return backend.finish_run(runId=run_id)["runId"]


def history(backend, name, *runs):
    """Store a suite's runs. Each has, for each case, a character for each repeat."""
    suite_id = backend.ensure(definition(*runs[0], name=name))["suiteId"]
    ids = []
    for endings in runs:
        results = [
            result(case, passed=mark == "+", repeat=n)
            | {"costUsd": 0.25}
            | (DOWN if mark == "?" else {})
            for case, marks in endings.items()
            for n, mark in enumerate(marks)
        ]
        cases = [{"name": case, "graders": GRADERS} for case in endings]
        repeats = len(results) // len(cases)
        ids.append(finished(backend, suite_id, results, cases=cases, repeats=repeats))
    return suite_id, ids


def branching(backend):
    """Store runs in which a branch that broke a case takes turns with main."""
    suite_id = backend.ensure(definition("a", name="branching"))["suiteId"]
    cases = [{"name": "a", "graders": GRADERS}]
    return suite_id, [
        finished(backend, suite_id, [result("a", passed=name == "main")], cases=cases, branch=name)
        for name in ("main", "feature", "main", "feature", "main")
    ]


def measured(backend):
    """Store runs whose every case passes, while on one branch a metric falls below its bound."""
    graders = [{"kind": "recall_at_k", "k": 5}]
    cases = [{"name": name, "expected": {"json": ["d"]}, "expect": graders} for name in NAMES]
    suite = {"name": "search", "target": {"flow": "search"}, "cases": cases}
    bound = {"measure": "mean", "name": "recall@5", "atLeast": 0.5}
    suite_id, ids = backend.ensure(suite | {"thresholds": [bound]})["suiteId"], []
    for branch, value in [("main", 0.75), ("main", 1.0), (MARKUP, 0.25)]:
        outcome = {"graderIndex": 0, "kind": "recall_at_k", "passed": True, "value": value}
        results = [{"case": name, "outcomes": [outcome]} for name in NAMES]
        origin = {"branch": branch, "label": f"at {value}", "commit": "c0ffee12" * 5}
        ids.append(finished(backend, suite_id, results, **origin))
    return suite_id, ids


@pytest.fixture(scope="module")
def stored(server):
    """Filled before any browser starts, which would hold the event loop."""
    flipping = [{"flips": mark, "b": "+"} for mark in "+-+-"]
    filtered = [*flipping, *[{"b": "+"}] * 12, {"flips": "-", "b": "-"}]
    mixed = [{"a": "+", "b": "-"}, {"a": "+-+-", "b": "-+-+"}, {"a": "-", "b": "?"}]
    before = dict(zip(NAMES, ["++++"] * 5 + ["+++-"] * 13 + ["++++"] * 6, strict=True))
    after = dict(zip(NAMES, ["+---"] * 18 + ["++++"] * 6, strict=True))
    with Blocking(server.root, server.db) as backend:
        return {
            "filtered": history(backend, "filtered", *filtered),
            "mixed": history(backend, "mixed", *mixed),
            "repeated": history(backend, "repeated", before, after, before | {NAMES[0]: "????"}),
            "branching": branching(backend),
            "measured": measured(backend),
        }


@pytest.fixture
def page(stored, server, browser_page):
    sign_in(browser_page, server)
    return browser_page


def stat(page, label):
    return page.locator(".stat", has=page.locator("dt", has_text=label)).locator("dd")


def heights(plot):
    return plot.locator("circle.reach").evaluate_all("all => all.map(c => c.getAttribute('cy'))")


def test_filtered_runs_are_no_base_and_hide_no_case(page, server, stored):
    suite_id, ids = stored["filtered"]
    page.goto(f"{server.url}/suite-runs/{ids[-1]}")
    page.get_by_role("link", name="Compare with previous").click()
    expect(page.get_by_label("Base")).to_have_value(ids[3])
    expect(page.locator(".card .row:has(> h2)")).to_have_text(["regressedb"])

    page.goto(f"{server.url}/suites/{suite_id}")
    expect(page.locator(".case-grid tbody th")).to_have_text(["flips flaky", "b"])
    assert len(heights(page.get_by_role("group", name="Score by run"))) == 5
    page.get_by_role("button", name="Compare base with head").click()
    expect(page.get_by_label("Base")).to_have_value(ids[3])


def test_neither_repeats_nor_an_outage_read_as_a_drop(page, server, stored):
    suite_id, ids = stored["mixed"]
    page.goto(f"{server.url}/suites/{suite_id}")
    passes = page.get_by_role("group", name="Share of passes by run")
    assert heights(passes) == ["50.0%"] * 2
    first, second = heights(page.get_by_role("group", name="Cost per repeat by run"))
    assert first == second
    expect(page.locator(".history tbody tr").first).not_to_contain_text("%")

    passes.get_by_role("link", name="No score").click()
    expect(page).to_have_url(f"{server.url}/suite-runs/{ids[2]}")
    expect(stat(page, "Score")).not_to_contain_text("%")


def test_a_comparison_with_repeats_lists_all_that_it_counts(page, server, stored):
    suite_id, (base, head, down) = stored["repeated"]
    page.goto(f"{server.url}/suites/{suite_id}")
    expect(page.locator(".history tbody tr").last).to_contain_text("$24.00")

    page.goto(f"{server.url}/compare?base={base}&head={head}")
    expect(page.get_by_text("Of 24 paired cases, 18 got worse")).to_be_visible()
    expect(stat(page, "Regressed")).to_have_text("18")
    expect(page.locator(".card .row:has(> h2)")).to_have_text([f"regressed{n}" for n in NAMES[:18]])
    expect(stat(page, "Base run")).to_contain_text("total cost $24.00")
    expect(stat(page, "Cost per repeat")).to_contain_text("$6.00")

    page.goto(f"{server.url}/compare?base={base}&head={down}")
    expect(page.get_by_text("a drop in those would not show")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("There is no drop")


def test_a_metric_is_plotted_with_its_threshold_and_its_fall_is_tested(page, server, stored):
    suite_id, ids = stored["measured"]
    page.goto(f"{server.url}/suites/{suite_id}")
    plot = page.get_by_role("group", name='mean("recall@5") by run')
    first, second, fallen = (float(y[:-1]) for y in heights(plot))
    assert second < first < float(plot.locator(".limit").get_attribute("y1")[:-1]) < fallen
    expect(page.locator("#metrics")).to_contain_text("at least 0.5")

    plot.get_by_role("link", name='failed mean("recall@5").at_least(0.5)').click()
    expect(page).to_have_url(f"{server.url}/suite-runs/{ids[2]}")
    page.get_by_role("link", name="Compare with previous").click()
    expect(page.get_by_text("The change in recall@5 is worse than chance explains")).to_be_visible()
    expect(page.get_by_role("row", name="recall@5")).to_contain_text("-0.7500")
    expect(page.locator("main")).not_to_contain_text("There is no drop")


def test_cases_that_still_pass_are_listed_by_how_their_value_moved(page, server, stored):
    _, (middling, best, worst) = stored["measured"]
    page.goto(f"{server.url}/compare?base={best}&head={worst}")
    page.get_by_role("link", name="24 cases").press("Enter")
    expect(page.locator("[aria-current]").last).to_have_text("Worse value 24")
    expect(page.locator(".move")).to_have_text(["recall@5 went from 1.0000 to 0.2500"] * 20)

    page.goto(f"{server.url}/compare?base={middling}&head={best}")
    expect(page.locator(".tabs a")).to_have_text(["All changes", "Better value 24"])
    page.goto(f"{server.url}/compare?base={best}&head={best}")
    expect(page.locator(".tabs a")).to_have_text(["All changes", "Same verdict 24"])


def test_a_suite_whose_cases_always_pass_is_listed_by_its_gated_figure(page, server, stored):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{server.url}/suites")
    row = page.locator("tr", has=page.get_by_role("link", name="search", exact=True))
    expect(row.locator(".number").first).to_have_text('0.2500 mean("recall@5")')
    assert page.locator(".card").evaluate("card => card.scrollWidth <= card.clientWidth")
    row.get_by_role("link", name="search", exact=True).click()
    expect(stat(page, "Latest mean")).to_contain_text("misses its threshold")


def test_a_branch_that_broke_a_case_makes_it_neither_flaky_nor_a_base(page, server, stored):
    suite_id, ids = stored["branching"]
    page.goto(f"{server.url}/suites/{suite_id}")
    expect(page.locator(".case-grid tbody th")).to_have_text(["a"])
    page.get_by_role("button", name="Compare base with head").click()
    expect(page.get_by_label("Base")).to_have_value(ids[2])
    for head, base in [(4, 2), (3, 1), (1, 0)]:
        page.goto(f"{server.url}/suite-runs/{ids[head]}")
        page.get_by_role("link", name="Compare with previous").click()
        expect(page.get_by_label("Base")).to_have_value(ids[base])


def test_runs_name_their_origin_and_a_trend_keeps_to_a_branch(page, server, stored):
    suite_id, ids = stored["measured"]
    page.set_viewport_size({"width": 390, "height": 800})
    for path in (f"/suite-runs/{ids[2]}", f"/compare?base={ids[0]}&head={ids[2]}", "/suites"):
        page.goto(server.url + path)
        expect(page.locator(".origin", has_text="at 0.25")).to_have_text(
            f"at 0.25 {MARKUP} c0ffee12"
        )

    page.goto(f"{server.url}/suites/{suite_id}")
    page.get_by_role("combobox", name="Branch").select_option("main")
    page.get_by_role("button", name="Show").press("Enter")
    expect(page).to_have_url(f"{server.url}/suites/{suite_id}?branch=main")
    expect(page.locator(".history .origin strong")).to_have_text(["at 1.0", "at 0.75"])
    assert len(heights(page.get_by_role("group", name='mean("recall@5") by run'))) == 2
    assert page.locator("#runs").evaluate("card => card.scrollWidth <= card.clientWidth")

    page.goto(f"{server.url}/suites/{suite_id}?branch=gone&metrics=99")
    expect(page.get_by_text("No runs on this branch")).to_be_visible()
