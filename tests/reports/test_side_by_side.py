"""The table of variants in each report, the grid in HTML, and `compare` of several reports."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from support.results import suite

from evalgate.gate.side_by_side import side_by_side
from evalgate.gate.verdict import Policy, decide
from evalgate.reports.files import ReportFiles
from evalgate.reports.json_report import render_json
from evalgate.reports.markdown import render_markdown
from evalgate.reports.summary import variant_tables
from evalgate.schema.results import Results, Shard


def variants(**letters):
    return Results([replace(suite(each, 0), variant=name) for name, each in letters.items()])


def rows(results):
    (table,) = variant_tables(decide(results, Policy())).values()
    return {row[0]: dict(zip(table.headers, row, strict=True)) for row in table.rows}


def spend(result, costs):
    for number, (case, cost) in enumerate(zip(result.cases, costs, strict=True), 1):
        (run,) = case.attempts
        run.model, run.cost_usd, run.duration_ms = "openai:m", cost, 100.0 * number


@given(st.lists(st.text("PFEU", min_size=3, max_size=3), min_size=1, max_size=40))
def test_the_difference_is_mcnemars_exact_test_with_holms_correction(cases):
    first, *others = ("".join(column) for column in zip(*cases, strict=True))
    (group,) = side_by_side(decide(variants(a=first, b=others[0], c=others[1]), Policy()))
    expected = []
    for other in others:
        pairs = [(a, b) for a, b in zip(first, other, strict=True) if "U" not in (a, b)]
        better = sum(a != "P" == b for a, b in pairs)
        worse = sum(b != "P" == a for a, b in pairs)
        p = binomtest(better, better + worse).pvalue if better + worse else 1.0
        expected.append((len(pairs), better, worse, p))
    least = min(p for *_, p in expected)
    for standing, (paired, better, worse, p) in zip(group.standings[1:], expected, strict=True):
        found = standing.difference
        assert (found.paired_cases, found.better_cases, found.worse_cases) == (
            paired,
            better,
            worse,
        )
        if paired:
            assert found.p_value == pytest.approx(p)
            assert found.adjusted_p_value == pytest.approx(min(max(p, 2 * least), 1))


def test_a_difference_is_named_in_either_direction_and_decides_nothing():
    results = variants(a="P" * 10 + "F" * 10, b="P" * 20, c="P" + "F" * 19, d="P" * 11 + "F" * 9)
    said = [row["Against the first"] for row in rows(results).values()]
    assert said == ["", "better (p = 0.006)", "worse (p = 0.008)", "within chance (p = 1.000)"]
    assert decide(results, Policy()).exit_code == 0


def test_an_outage_is_no_worse_score():
    found = rows(variants(a="P" * 12, b="PP" + "U" * 10, c="U" * 6 + "N" * 6))
    shown = [(row["Passed"], row["Score"], row["Against the first"]) for row in found.values()]
    assert shown[1:] == [
        ("2/2, 10 undecided", "1.00", "within chance (p = 1.000)"),
        ("12 undecided", "n/a", "not compared"),
    ]


def test_an_unknown_price_is_not_free():
    results = variants(priced="PPF", partly="PPF", free="PPF", uncalled="PPF")
    for result, costs in zip(
        results.suites, ([0.01, 0.02, 0.06], [0.01, None, 0], [0, 0, 0]), strict=False
    ):
        spend(result, costs)
    found = rows(results)
    assert [row["Cost a case"] for row in found.values()] == ["$0.0300", "unknown", "$0.00", "n/a"]
    assert (found["priced"]["Median latency"], found["priced"]["p95"]) == ("200 ms", "290 ms")
    (written,) = json.loads(render_json(decide(results, Policy())))["sideBySide"]
    costs = [each["costUsdPerCase"] for each in written["variants"]]
    assert costs == [pytest.approx(0.03), None, 0, None]


def test_a_lone_variant_and_a_shard_have_no_table():
    shard = replace(variants(a="P", b="F"), shard=Shard(1, 2, "x"))
    for results in (variants(a="PF"), shard, Results([suite("PF")])):
        assert "sideBySide" not in json.loads(render_json(decide(results, Policy())))


def test_a_variants_name_stays_text(tmp_path):
    name = "<img src=x>|@team"
    results = variants(**{"a": "PF", name: "FP"})
    text = render_markdown(decide(results, Policy()), "evalgate run").decode()
    assert "| `<img src=x>\\|@team` | PASS | 1/2 | 0.50 | 0.09-0.91 |" in text
    ReportFiles({"html": tmp_path / "r.html"}).write(results, Policy())
    assert "<img" not in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.slow
def test_a_cell_of_the_grid_opens_its_case(tmp_path, browser_page):
    page, path = browser_page, tmp_path / "r.html"
    results = variants(small="F" * 300 + "FP", large="F" * 300 + "PP")
    ReportFiles({"html": path}).write(results, Policy())
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(path.as_uri())
    page.get_by_label("Status").select_option("failed")
    line = page.locator(".variant-grid tbody tr").first
    assert line.locator("th, td").all_inner_texts() == ["case 300", "failed", "passed"]
    line.get_by_role("link", name="passed").click()
    opened = page.locator("details:target[open]")
    assert "flow:bot [large] › case 300" in opened.inner_text()
    assert -1 < opened.bounding_box()["y"] < 700
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def write_reports(project, **suites):
    for name, result in suites.items():
        ReportFiles({"json": project.root / f"{name}.json"}).write(Results([result]), Policy())
    return [f"{name}.json" for name in suites]


def test_compare_shows_more_than_two_reports_as_variants(project):
    files = write_reports(project, a=suite("PFFF", 0), b=suite("PPPF"), c=suite("PPPP"))
    done = project.cli("compare", *files, "--json", "report.json")
    table = done.stdout.partition("Variants of flow:bot")[2]
    assert re.findall(r"(\w)\.json +(\w+) +(\d)/4", table) == [
        ("a", "PASS", "1"),
        ("b", "FAIL", "3"),
        ("c", "PASS", "4"),
    ]
    assert (done.code, [each["variant"] for each in done.report["suites"]]) == (1, files)
    assert "flow:bot [b.json] › case 3" in done.stdout
    assert "--variant" not in done.stdout


@pytest.mark.parametrize(
    ("last", "said"),
    [
        (["other.json"], "other.json shares no suite with the others"),
        (["a.json"], "a.json is named twice"),
        (["c.json", "--regression", "any"], "none is a baseline"),
        (["c.json", "--json", "c.json"], "is being compared"),
    ],
)
@pytest.mark.slow
def test_compare_refuses_what_it_could_not_show(project, last, said):
    write_reports(project, a=suite("P"), b=suite("P"), c=suite("P"), other=suite("P", name="x"))
    done = project.cli("compare", "a.json", "b.json", *last)
    assert (done.code, said in done.output) == (2, True), done.output
