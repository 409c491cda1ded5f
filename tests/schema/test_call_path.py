"""The outline of a run's tool calls, and the new parts of a case, through a report and back."""

from support.results import ATTEMPTS, suite

from evalgate.gate.verdict import Policy, decide
from evalgate.reports.json_reader import read_report
from evalgate.reports.json_report import render_json
from evalgate.schema.call_path import MAX_CALL_CHARACTERS, MAX_CALLS, call_path
from evalgate.schema.results import Results
from evalgate.schema.run import ToolCall


def test_arguments_are_sorted_and_masked(monkeypatch):
    monkeypatch.setenv("PATH_TEST_API_KEY", "sk-made-up-4f9c2b7e61d8")
    calls = [ToolCall("pay", {"to": "sk-made-up-4f9c2b7e61d8", "cents": 5}), ToolCall("stop")]
    assert call_path(calls) == ('pay(cents=5, to="[masked:PATH_TEST_API_KEY]")', "stop()")


def test_a_path_is_bounded_and_still_tells_long_calls_apart():
    calls = [ToolCall("note", {"text": f"{'x' * 500}{n}"}) for n in range(MAX_CALLS + 3)]
    *outlines, rest = call_path(calls)
    assert (len(set(outlines)), rest) == (MAX_CALLS, "… and 3 more")
    assert {*map(len, outlines)} == {MAX_CALL_CHARACTERS}


def test_a_report_reads_back_with_its_paths_reruns_and_marks(tmp_path):
    written = suite("PF")
    written.label, written.branch, written.model = "short prompt", "main", "small"
    first, second = written.cases
    first.attempts[0].path = call_path([ToolCall("find", {"id": "\ud800"})])
    first.input_fingerprint, first.grader_keys = "abc", ("k1", "k2")
    second.known_failure, second.reruns = "slow", ATTEMPTS["F"]() + ATTEMPTS["P"]()
    for run in second.runs:
        run.model, run.tokens = "small", 10
    results = Results([written])
    (tmp_path / "report.json").write_bytes(render_json(decide(results, Policy())))

    read = read_report(str(tmp_path / "report.json"), "report").results
    one, two = read.suites[0].cases
    assert read.suites[0].provenance == written.provenance
    assert one.attempts[0].path == first.attempts[0].path
    assert (one.input_fingerprint, one.grader_keys) == ("abc", ("k1", "k2"))
    assert (two.known_failure, len(two.attempts)) == ("slow", 1)
    assert [run.tokens for run in two.runs] == [10, 10, 10]
