"""Metrics, thresholds and labels in every report."""

import io
import json
from html import unescape
from xml.etree import ElementTree

import pytest
import xmlschema
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.project import shared_file

from evalgate.gate.verdict import Policy, decide
from evalgate.pipeline.baseline import baseline_from_file
from evalgate.reports.console import Console
from evalgate.reports.github import GitHubActions
from evalgate.reports.html import render_html
from evalgate.reports.json_reader import read_report
from evalgate.reports.json_report import render_json
from evalgate.reports.junit import render_junit
from evalgate.reports.markdown import render_markdown
from evalgate.schema.errors import ConfigError
from evalgate.schema.results import CaseResult, Outcome, Results, RunResult, SuiteResult
from evalgate.schema.secrets import learn_secrets
from evalgate.schema.thresholds import ThresholdSpec

COMMAND = "evalgate run"
FILE = "evals/bot_eval.py"


def threshold(measure, name=None, **fields):
    return ThresholdSpec(measure, name, file=FILE, line=99, **fields)


def run(name, value):
    """A run that measured `value`. "E" errors, "U" is undecided, and None crashes a soft metric."""
    if value in ("E", "U"):
        return RunResult(**{"error" if value == "E" else "undecided": "the index is down"})
    outcome = Outcome(0, "metric", f"{name}()", "soft", value is not None, name=name, value=value)
    outcome.crashed = value is None
    return RunResult([outcome], f"said {value}", duration_ms=1.23456, values={"tone": 0.5})


def measured(values, *thresholds, repeats=1):
    cases = [
        CaseResult(f"case {n}", f"f{n}", (), "cases.csv", n + 2, measures=("mrr",))
        for n in range(len(values) // repeats)
    ]
    for n, value in enumerate(values[: len(cases) * repeats]):
        cases[n // repeats].attempts.append(run("mrr", value))
    suite = SuiteResult("bot", "flow", cases, FILE, repeats=repeats, thresholds=[*thresholds])
    suite.ranges = {"mrr": (0, 1)}
    return Results([suite])


def labelled(pairs, *thresholds, calibration=False):
    cases = [
        CaseResult(
            *(f"case {n}", f"f{n}", (), "cases.csv", n + 2, [run("label", predicted)]),
            expected_label=expected,
            measures=("label",),
        )
        for n, (expected, predicted) in enumerate(pairs)
    ]
    thresholds = [*thresholds] or [threshold("accuracy", at_least=0.99)]
    suite = SuiteResult("bot", "flow", cases, FILE, thresholds=thresholds, calibration=calibration)
    return Results([suite])


class Reports:
    def __init__(self, results, **policy):
        self.verdict = decide(results, Policy(**policy))

    @property
    def console(self):
        stream = io.StringIO()
        Console(stream, command=COMMAND).show(self.verdict)
        return stream.getvalue()

    @property
    def rows(self):
        return [" ".join(line.split()) for line in self.console.splitlines()]

    @property
    def junit(self):
        return ElementTree.fromstring(render_junit(self.verdict, COMMAND))

    @property
    def markdown(self):
        return render_markdown(self.verdict, COMMAND).decode()

    @property
    def html(self):
        return render_html(self.verdict, COMMAND).decode()

    @property
    def suite(self):
        return json.loads(render_json(self.verdict))["suites"][0]

    @property
    def texts(self):
        return self.console, self.markdown, unescape(self.html)

    def saved(self, folder):
        (folder / "r.json").write_bytes(render_json(self.verdict))
        return str(folder / "r.json")


@pytest.fixture(scope="module")
def schema():
    return xmlschema.XMLSchema(shared_file("data/junit-10.xsd"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("measures")


def test_a_missed_threshold_can_be_fixed_from_any_report(tmp_path, monkeypatch):
    results = measured([1.0, 0.25, 1.0, 0.5], threshold("mean", "mrr", at_least=0.8))
    results.suites[0].cases[1].attempts[0].outcomes[0].reasoning = "found refunds at 4"
    reports = Reports(results)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    log = io.StringIO()
    GitHubActions(log, tmp_path).publish(reports.verdict, COMMAND)
    failure = reports.junit.find(".//testcase[@name='mean(\"mrr\").at_least(0.8)']/failure")

    for text in (*reports.texts, failure.text, log.getvalue()):
        for fact in (f"{FILE}:99", "0.6875", "at least 0.8", "case 1", "cases.csv:3", "said 0.25"):
            assert fact in text
        assert "found refunds at 4" in text
    assert log.getvalue().startswith(f"::error file={FILE},line=99,")
    assert reports.rows[-1].startswith("FAILED 4 passed, 1 threshold missed (")


def test_the_json_has_metrics_thresholds_and_values():
    reports = Reports(measured([1.0, 0.5, None], threshold("mean", "mrr", at_least=0.5)))
    suite = reports.suite
    low, high = suite["metrics"]["mrr"]["interval"]
    assert suite["metrics"] == {"mrr": {"mean": 0.75, "interval": [low, high], "count": 2}}
    assert suite["thresholds"] == [
        {"label": 'mean("mrr").at_least(0.5)', "value": 0.75, "status": "passed"}
    ]
    outcomes = [case["outcomes"][0] for case in suite["cases"]]
    assert [(o["name"], o["value"]) for o in outcomes] == [("mrr", v) for v in (1, 0.5, None)]
    assert f"mrr 0.7500 {low:.4f} to {high:.4f} 2 of 3" in reports.rows


@pytest.mark.parametrize(
    ("values", "fields", "element", "ending"),
    [
        ([1.0], {}, "system-out", "PASSED 1 passed ("),
        ([0.0], {}, "failure", "FAILED 1 passed, 1 threshold missed ("),
        ([0.0], {"severity": "soft"}, "system-out", "1 threshold missed (not blocking) ("),
        ([0.0], {"skipped": "a filter"}, "skipped", "PASSED 1 passed, 1 threshold skipped ("),
        ([1.0, "U"], {}, "error", "1 threshold undecided, retrying may help ("),
        ([1.0], {"name": "tokens"}, "error", "UNDECIDED 1 passed, 1 threshold undecided ("),
    ],
)
def test_each_status_of_a_threshold_has_its_form(values, fields, element, ending):
    reports = Reports(measured(values, threshold("mean", **{"name": "mrr"} | fields, at_least=0.8)))
    assert [child.tag for child in reports.junit.findall(".//testcase")[-1]] == [element]
    assert ending in reports.rows[-1]


any_threshold = st.builds(
    threshold,
    st.just("mean"),
    st.sampled_from(["mrr", "tone", "latency_ms", "tokens"]),
    at_least=st.sampled_from([0.2, 0.5, 1.235]),
    severity=st.sampled_from(["gate", "soft"]),
    skipped=st.sampled_from([None, None, None, "a filter left it out"]),
)


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([0.0, 0.3, 1.0, 1.0, None, "E", "U"]), min_size=2, max_size=6),
    st.lists(any_threshold, min_size=1, max_size=3),
    st.sampled_from([1, 2]),
    st.booleans(),
)
def test_junit_and_a_report_read_back_agree_with_the_verdict(
    folder, schema, values, thresholds, repeats, strict
):
    reports = Reports(measured(values, *thresholds, repeats=repeats), strict=strict)
    junit, code = reports.junit, reports.verdict.exit_code
    schema.validate(junit)
    failures, errors = junit.findall(".//failure"), junit.findall(".//error")
    assert bool(failures or errors) == (code != 0)
    assert (junit.get("failures"), junit.get("errors")) == (str(len(failures)), str(len(errors)))
    assert junit[0].get("tests") == str(len(values) // repeats + len(thresholds))

    again = Reports(read_report(reports.saved(folder), "report").results, strict=strict)

    assert (again.verdict.exit_code, again.verdict.problems) == (code, reports.verdict.problems)
    for key in ("metrics", "thresholds", "thresholdDetails", "ranges"):
        assert again.suite.get(key) == reports.suite.get(key)


def test_a_report_that_lost_its_thresholds_is_refused(tmp_path):
    reports = Reports(measured([0.0], threshold("mean", "mrr", at_least=0.8)))
    report = json.loads(render_json(reports.verdict))
    del report["suites"][0]["thresholdDetails"]
    (tmp_path / "r.json").write_text(json.dumps(report))
    with pytest.raises(ConfigError, match="truncated or edited"):
        read_report(str(tmp_path / "r.json"), "head report")


def test_a_fall_since_the_baseline_is_shown_and_blamed(tmp_path, schema):
    floor = threshold("mean", "mrr", at_least=0.1)
    baseline = baseline_from_file(Reports(measured([0.9] * 20, floor)).saved(tmp_path))

    reports = Reports(measured([0.6] * 20, floor), baseline=baseline, regression="significant")

    assert "mrr 0.9000 0.6000 -0.3000 20 < 0.001 worse" in reports.rows
    assert all("-0.3000" in text and "change in mrr" in text for text in reports.texts)
    assert reports.rows[-1].startswith("FAILED 20 passed, 1 metric got worse (")
    assert f"FAIL {FILE}:99 bot › change in mrr" in reports.rows
    schema.validate(reports.junit)
    red = [test.get("name") for test in reports.junit.findall(".//failure/..")]
    assert (red, reports.junit.get("errors")) == (["change in mrr"], "0")
    assert reports.suite["comparison"]["metrics"]["mrr"]["blocks"] is True


def test_a_drop_in_passes_is_not_blamed_on_an_undecided_threshold(tmp_path):
    def results(second):
        found = measured([1.0, second] * 20, threshold("mean", "tokens", at_most=5), repeats=2)
        found.suites[0].min_passes = 1
        return found

    before, after = results(1.0), results(0.0)
    for case in after.suites[0].cases:
        case.attempts[1].outcomes.append(Outcome(1, "contains", "", "gate", False))
    baseline = baseline_from_file(Reports(before).saved(tmp_path))

    reports = Reports(after, baseline=baseline, regression="significant")

    assert "1 threshold undecided, 1 suite failed (" in reports.rows[-1]
    assert [error.get("type") for error in reports.junit.iter("error")] == ["undecided", "failed"]


def test_labels_have_a_matrix_and_each_class_its_scores(tmp_path):
    pairs = [("spam", "spam"), ("spam", "HAM"), ("spam", "eggs"), ("ham", "ham"), ("ham", "E")]
    reports = Reports(labelled(pairs))
    confusion = {"ham": {"ham": 1, "(errored)": 1}, "spam": {"spam": 1, "ham": 1, "eggs": 1}}
    assert reports.suite["confusion"] == confusion
    for row in (
        "Expected \\ predicted ham spam (errored) eggs",
        "spam 1 1 . 1",
        "spam 1.0000 0.3333 0.5000 3",
    ):
        assert row in reports.rows
    assert "| `spam` | 1 | 1 | . | 1 |" in reports.markdown
    assert reports.html.count(">wrong label<") == 3
    again = Reports(read_report(reports.saved(tmp_path), "report").results)
    assert again.suite["confusion"] == confusion


def test_twenty_classes_fit_a_screen():
    names = [f"comp.sys.group-{n}" for n in range(20)]
    reports = Reports(labelled([(name, names[n // 2]) for n, name in enumerate(names)] * 10))
    lines = reports.console.splitlines()
    first = next(n for n, line in enumerate(lines) if "Expected \\ predicted" in line)
    assert max(map(len, lines[first : first + 21])) <= 100
    assert lines[first + 11].split() == ["11", names[10], *".....", "10", *"." * 14]
    assert "| `20 comp.sys.group-19` |" in reports.markdown


@pytest.mark.parametrize("classes", [3, 600])
def test_free_text_predictions_are_bounded(classes):
    pairs = [(f"class {n % classes}", f"I think {n} " * 12) for n in range(600)]
    reports = Reports(labelled(pairs))
    assert len(reports.rows) < 80
    tables = reports.console.partition("\nFAIL ")[0]
    assert max(map(len, tables.splitlines())) <= 100
    assert len(reports.markdown) < 12_000
    assert reports.html.count("<td") < 200
    assert sum(map(len, reports.suite["confusion"].values())) == 600


def test_labels_stay_text_and_secrets_stay_masked(tmp_path, monkeypatch):
    secret = "learnt-only-after-the-run"
    markup = "::error::<img src=x> `a` \\| [b](c) @team\n## \x1b[2J\ud800"
    pairs = [(markup, secret), ("a|b", markup), (secret, "a|b")]
    floor = threshold("recall", label=markup, at_least=0)
    baseline = baseline_from_file(
        Reports(labelled([(e, e) for e, _ in pairs] * 10, floor)).saved(tmp_path)
    )
    results = labelled(pairs * 10, floor, threshold("f1", at_least=1), calibration=True)
    reports = Reports(results, baseline=baseline, regression="significant")
    monkeypatch.setenv("LATE_API_KEY", secret)
    learn_secrets()

    rendered = MarkdownIt("commonmark").enable("table").render(reports.markdown)
    assert "<table>" in rendered
    assert not any("<img" in page or 'href="c"' in page for page in (rendered, reports.html))
    assert not any(line.lstrip().startswith("::") for line in reports.console.splitlines())
    junit = render_junit(reports.verdict, COMMAND).decode()
    for text in (*reports.texts, junit, json.dumps(reports.suite, ensure_ascii=False)):
        assert secret not in text
        assert "\x1b" not in text


def test_a_calibration_shows_disagreements_and_the_commoner_answer():
    pairs = [("pass", "pass")] * 3 + [("fail", "pass")]
    results = labelled(pairs, threshold("kappa", at_least=0.6), calibration=True)
    results.suites[0].cases[3].attempts[0].outcomes[0].reasoning = "It sounds polite."
    reports = Reports(results)
    for text in reports.texts:
        assert "It sounds polite." in text
        assert "would score agreement 0.7500 and kappa 0." in text
    assert "DISAGREES cases.csv:5 bot › case 3" in reports.rows
    (found,) = reports.suite["classification"]["disagreements"]
    assert (found["name"], found["expected"], found["predicted"]) == ("case 3", "fail", "pass")
