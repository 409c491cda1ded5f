import pytest
from support.stored import GRADERS, Blocking, definition, result

from evalgate.schema.refusals import NotFound

ENDINGS = {
    "+": {},
    "-": result("any", passed=False),
    "?": {"undecided": "the judge is down"},
}


@pytest.fixture
def backend(tmp_path, database_url):
    with Blocking(tmp_path, database_url) as opened:
        yield opened


def record(backend, suite_id, endings, fingerprint="f", branch=None, **measured):
    """`endings` has, for each case, a character for each repeat."""
    cases = [{"name": name, "fingerprint": fingerprint, "graders": GRADERS} for name in endings]
    repeats = max(map(len, endings.values()))
    run_id = backend.start_run(suiteId=suite_id, cases=cases, repeats=repeats, branch=branch)[
        "runId"
    ]
    results = [
        result(name) | ENDINGS[mark] | {"case": name, "repeat": repeat} | measured
        for name, marks in endings.items()
        for repeat, mark in enumerate(marks)
    ]
    backend.add_results(runId=run_id, results=results)
    backend.finish_run(runId=run_id)
    return run_id


def test_a_trend_has_each_runs_totals_and_marks_a_filtered_run(backend):
    suite_id = backend.ensure(definition("a", "b"))["suiteId"]
    whole = record(backend, suite_id, {"a": "+", "b": "-"}, costUsd=0.25, durationMs=30)
    record(backend, suite_id, {"a": "+"})
    backend.ensure(definition("a", "b", "added since"))
    backend.start_run(suiteId=suite_id, file="evals/bot_eval.py")

    running, filtered, first = runs = backend.get_trend(id=suite_id)["runs"]
    assert (running["score"], running["interval"]) == (None, None)
    assert (filtered["filtered"], filtered["costUsd"]) == (True, None)
    assert (first["runId"], first["filtered"]) == (whole, False)
    assert (first["costUsd"], first["latencyMs"]) == (0.5, 30)
    assert first["interval"] == pytest.approx([0.0945, 0.9055], abs=1e-4)
    assert backend.get_trend(id=suite_id, limit=1, offset=1) == {
        "runs": [filtered],
        "hasMore": True,
        "variant": None,
        "variants": [None],
        "branches": [],
    }
    (listed,) = backend.list_trends()["suites"]
    assert [run | {"figures": []} for run in listed["runs"]] == runs
    assert [run["runId"] for run in listed["scoredRuns"]] == [whole]
    summary = backend.get_suite_summary(id=suite_id)
    assert (summary["file"], summary["caseCount"]) == ("evals/bot_eval.py", 3)
    assert "cases" not in summary


def test_the_grid_tells_flaky_cases_from_regressions_and_outages(backend):
    histories = {
        "steady": "++++",
        "outage": "+?++",
        "fixed": "+--+",
        "regressed": "+++-",
        "flips\x00": "-+-+",
    }
    suite_id = backend.ensure(definition(*histories))["suiteId"]
    for at in range(4):
        record(backend, suite_id, {name: marks[at] for name, marks in histories.items()})
    record(backend, suite_id, {"repeats": "+-"})

    grid = backend.get_case_grid(id=suite_id)
    names = [case["name"] for case in grid["cases"]]
    assert names == ["repeats", "flips\x00", "regressed", "fixed", "steady", "outage"]
    assert [case["flaky"] for case in grid["cases"]] == [True] * 2 + [False] * 4
    mixed = {"status": "failed", "passes": 1, "failures": 1}
    assert grid["cases"][0]["results"] == [None] * 4 + [mixed]
    assert backend.get_case_grid(id=suite_id, limit=2, offset=2)["cases"] == grid["cases"][2:4]

    record(backend, suite_id, {"flips\x00": "+"}, fingerprint="edited")
    assert backend.get_case_grid(id=suite_id)["flakyCases"] == 1


def test_filtered_runs_and_outages_push_no_full_run_aside(backend):
    suite_id = backend.ensure(definition("flips", "b"))["suiteId"]
    full = [record(backend, suite_id, {"flips": mark, "b": "+"}) for mark in "+-+-"]
    for _ in range(12):
        record(backend, suite_id, {"b": "+"})
    record(backend, suite_id, {"flips": "?", "b": "?"})
    head = record(backend, suite_id, {"flips": "-", "b": "-"})

    grid = backend.get_case_grid(id=suite_id)

    assert [(case["name"], case["flaky"]) for case in grid["cases"]] == [
        ("flips", True),
        ("b", False),
    ]
    assert [run["runId"] for run in grid["runs"][:4]] == full
    assert backend.list_run_cases(runId=head)["previousRunId"] == full[-1]
    assert backend.compare_suite_runs(runId=head, base="last")["base"]["runId"] == full[-1]
    assert len(backend.get_trend(id=suite_id, full=True)["runs"]) == 6


def test_a_suite_that_was_only_run_in_part_still_has_a_trend_and_a_previous_run(backend):
    suite_id = backend.ensure(definition("a", "b"))["suiteId"]
    first, second = (record(backend, suite_id, {"a": "+"}) for _ in range(2))

    assert len(backend.get_trend(id=suite_id, full=True)["runs"]) == 2
    assert backend.list_run_cases(runId=second)["previousRunId"] == first


def test_neither_repeats_nor_an_outage_move_the_share_of_passes(backend):
    names = [f"case {n}" for n in range(10)]
    suite_id = backend.ensure(definition(*names))["suiteId"]
    histories = [
        (["+"] * 5 + ["-"] * 5, 0.5, 0.5),
        (["+-+-"] * 10, 0.0, 0.5),
        (["+"] * 6 + ["-"] * 3 + ["?"], 0.6, 2 / 3),
        (["+"] * 9 + ["?"], None, None),
        (["-"] + ["?"] * 9, None, None),
    ]
    for marks, score, rate in histories:
        run_id = record(backend, suite_id, dict(zip(names, marks, strict=True)))
        point = backend.get_trend(id=suite_id)["runs"][0]
        assert (point["score"], point["passShare"]) == (score, rate)
        assert backend.history()["runs"][0].get("inconclusive", False) == (score is None)
        newest_scored = backend.list_trends()["suites"][0]["scoredRuns"][0]
        assert (newest_scored["runId"] == run_id) == (score is not None)


def test_the_trend_and_the_grid_keep_to_a_branch(backend):
    suite_id = backend.ensure(definition("a"))["suiteId"]
    for branch, mark in [("main", "+"), ("try\x00", "-")] * 2 + [(None, "+")]:
        record(backend, suite_id, {"a": mark}, branch=branch)

    trend = backend.get_trend(id=suite_id, branch="try\x00")

    assert [(run["branch"], run["score"]) for run in trend["runs"]] == [("try\x00", 0)] * 2
    assert trend["branches"] == ["try\x00", "main"]
    assert backend.get_case_grid(id=suite_id)["flakyCases"] == 0
    for mark in "+-+":
        record(backend, suite_id, {"a": mark}, branch="try\x00")
    assert backend.get_case_grid(id=suite_id)["flakyCases"] == 1
    assert backend.get_case_grid(id=suite_id, branch="main")["flakyCases"] == 0


def test_an_unknown_suite_is_not_found(backend):
    for operation in ("get_suite_summary", "get_trend", "get_case_grid"):
        with pytest.raises(NotFound):
            backend.call(operation, id="suite_\x00")
