"""Metrics and thresholds in stored suite runs: run by the service, or sent in."""

import pytest
from support.stored import Blocking

from evalgate.schema.refusals import Invalid

ECHO = {
    "name": "echo",
    "steps": [{"type": "template", "name": "say", "config": {"template": "{{say}}"}}],
}
FRAUD = {"measure": "recall", "class": "fraud", "atLeast": 0.9}
FRAUD_TEXT = 'recall("fraud").at_least(0.9)'
MEAN = {"measure": "mean", "name": "recall@5", "atLeast": 0.5}
RECALL = {"kind": "recall_at_k", "k": 5}


@pytest.fixture
def backend(tmp_path, database_url):
    with Blocking(tmp_path, database_url) as opened:
        yield opened


def classifier(backend, *thresholds, others=2):
    """A suite whose flow finds one fraud of two, and is right about the other cases."""
    backend.ensure_flow(name="echo", definition=ECHO)
    rows = [("found", "Fraud", "fraud"), ("lost", "ok", "fraud")]
    rows += [(f"fine {n}", "ok", "ok") for n in range(others)]
    cases = [
        {
            "name": name,
            "tags": [expected],
            "input": {"variables": {"say": said}},
            "expected": {"text": expected},
            "expect": [{"kind": "label"}],
        }
        for name, said, expected in rows
    ]
    suite = {"name": "triage", "target": {"flow": "echo"}, "cases": cases}
    return backend.ensure(suite | {"thresholds": list(thresholds)})["suiteId"]


def retriever(backend, *thresholds, graders=(RECALL,)):
    cases = [
        {"name": name, "tags": [name], "expected": {"json": ["d"]}, "expect": list(graders)}
        for name in "ab"
    ]
    suite = {"name": "search", "target": {"flow": "search"}, "cases": cases}
    return backend.ensure(suite | {"thresholds": list(thresholds)})["suiteId"]


def measured(case, value, **outcome):
    sent = {"graderIndex": 0, "kind": "recall_at_k", "passed": True, "value": value}
    return {"case": case, "outcomes": [sent | outcome]}


def finished(backend, suite_id, *results, **request):
    run_id = backend.start_run(suiteId=suite_id, **request)["runId"]
    backend.add_results(runId=run_id, results=list(results))
    return backend.finish_run(runId=run_id)


def test_a_missed_threshold_fails_a_run_of_passing_cases_in_every_reply(backend, monkeypatch):
    suite_id = classifier(backend, FRAUD, {"measure": "accuracy", "atLeast": 0.75})
    ran = backend.run_suite(id=suite_id)
    run = {"runId": ran["runId"]}
    # Neither later rules nor later thresholds change a closed run.
    monkeypatch.setattr("evalgate.gate.classification.Confusion.measure", lambda *_: 1.0)
    backend.update_suite(id=suite_id, thresholds=[FRAUD | {"atLeast": 0.1}])

    whole = [
        ran,
        backend.get_run(run),
        backend.get_run(run, summary=True),
        backend.get_scores(run),
        backend.list_run_cases(run),
        backend.compare_suite_runs(run, base=ran["runId"])["head"],
    ]
    for reply in whole:
        assert reply["status"] == "failed"
        assert reply["thresholds"] == [
            {"label": FRAUD_TEXT, "value": 0.5, "status": "failed"},
            {"label": "accuracy().at_least(0.75)", "value": 0.75, "status": "passed"},
        ]
        assert reply["confusion"] == {"fraud": {"fraud": 1, "ok": 1}, "ok": {"ok": 2}}
        assert reply["metrics"]["label"]["mean"] == 0.75
    for reply in (
        *whole,
        backend.history()["runs"][0],
        backend.list_batches()["batches"][0],
        backend.get_results(id=ran["runId"]),
        backend.get_trend(id=suite_id)["runs"][0],
        backend.get_suite(id=suite_id)["latestRun"],
        backend.get_run_case(run, name="lost")["run"],
    ):
        assert (reply["passed"], reply["passedCases"], reply["totalCases"]) == (False, 4, 4)
        (blocking,) = reply["blockingThresholds"]
        assert (blocking["label"], blocking["status"]) == (FRAUD_TEXT, "failed")
        assert "lost" in blocking["reason"]


@pytest.mark.slow
def test_a_batch_and_a_virtual_run_give_the_figures_of_a_synchronous_one(backend):
    # The second chunk of the batch has no case of the class.
    suite_id = classifier(backend, FRAUD, others=101)
    queued = backend.run_suite(id=suite_id, mode="batch")
    replies = [
        backend.run_suite(id=suite_id, mode="sync"),
        backend.run_suite(id=suite_id, virtual=True),
        backend.run_eval(definition=backend.pull_suite(name="triage")["definition"]),
        backend.get_scores(runId=queued["runId"]),
    ]
    for reply in replies:
        assert (reply["status"], reply["warnings"]) == ("failed", [])
        for key in ("metrics", "thresholds", "thresholdDetails", "confusion"):
            assert reply[key] == replies[0][key]


def test_a_soft_threshold_blocks_only_a_strict_run(backend):
    suite_id = classifier(backend, FRAUD | {"severity": "soft"})
    lax = backend.run_suite(id=suite_id)
    assert lax["passed"]
    assert "blockingThresholds" not in lax
    assert lax["thresholds"][0]["status"] == "failed"
    assert backend.run_suite(id=suite_id, strict=True)["status"] == "failed"


def test_a_filter_skips_a_threshold_and_disabling_its_cases_does_not(backend):
    suite_id = classifier(backend, FRAUD)
    filtered = backend.run_suite(id=suite_id, selection={"tags": ["ok"]})
    assert (filtered["status"], filtered["thresholds"][0]["status"]) == ("passed", "skipped")
    assert FRAUD_TEXT in filtered["warnings"][0]

    for case in backend.get_suite(id=suite_id)["cases"][:2]:
        backend.update_case(id=suite_id, caseId=case["id"], enabled=False)
    with pytest.raises(Invalid, match=r"enabled cases.*no case expects the class"):
        backend.run_suite(id=suite_id)
    for request in ({}, {"cases": [{"name": "fine 0"}]}):
        with pytest.raises(Invalid, match=r"enabled cases.*no case expects the class"):
            backend.start_run(suiteId=suite_id, **request)


def test_thresholds_edited_by_id_are_checked_and_the_next_ensure_restores_them(backend):
    suite_id = classifier(backend, FRAUD)
    for wrong, said in [
        (FRAUD | {"class": "frod"}, "no case expects"),
        ({"measure": "accuracy"}, "no bound"),
        (MEAN | {"measure": "average"}, "unknown measure"),
    ]:
        with pytest.raises(Invalid, match=said):
            backend.update_suite(id=suite_id, thresholds=[wrong])
    assert backend.pull_suite(name="triage")["definition"]["thresholds"] == [FRAUD]

    backend.update_suite(id=suite_id, thresholds=[FRAUD | {"atLeast": 0.5}])
    assert backend.run_suite(id=suite_id)["passed"]
    assert backend.update_suite(id=suite_id, thresholds=[])["thresholds"] == []
    with pytest.raises(Invalid, match="nothing in it could fail"):
        backend.run_suite(id=suite_id)
    classifier(backend, FRAUD)
    assert backend.get_suite(id=suite_id)["thresholds"] == [FRAUD]


def test_values_are_scores_that_the_run_filter_finds(backend):
    reply = finished(backend, retriever(backend, MEAN), measured("a", 1), measured("b", 0.2))
    assert reply["metrics"]["recall@5"]["mean"] == pytest.approx(0.6)
    (weak,) = backend.list_runs(scoreName="recall@5", maxScore=0.5)["runs"]
    (score,) = backend.list_scores(id=weak["id"])
    (outcome,) = backend.get_scores(runId=reply["runId"])["cases"][1]["outcomes"]
    assert (score["id"], score["name"], score["value"]) == (outcome["scoreId"], "recall@5", 0.2)
    assert (outcome["name"], outcome["value"]) == ("recall@5", 0.2)

    lost = backend.run_suite(id=classifier(backend, FRAUD))["cases"][1]
    (score,) = backend.list_scores(id=lost["executionId"])
    assert (score["dataType"], score["stringValue"]) == ("categorical", "ok")


def test_a_value_that_the_metric_could_not_give_is_refused(backend):
    graders = [RECALL | {"atLeast": 0.5}, {"kind": "no_error"}]
    run_id = backend.start_run(suiteId=retriever(backend, MEAN, graders=graders))["runId"]
    sound = measured("a", 1)["outcomes"][0], {"graderIndex": 1, "kind": "no_error", "passed": True}
    for index, change, field in [
        *((0, {"value": v}, "value") for v in (None, "NaN", "0.9", True, float("inf"), 7, -1)),
        (0, {"value": float("nan")}, "value"),
        (0, {"crashed": True}, "value"),
        (0, {"value": 0.4}, "passed"),
        (0, {"name": "mrr"}, "name"),
        (1, {"name": "recall@5", "value": 1}, "value"),
    ]:
        outcomes = [each | change if at == index else each for at, each in enumerate(sound)]
        with pytest.raises(Invalid) as refused:
            backend.add_results(runId=run_id, results=[{"case": "a", "outcomes": outcomes}])
        path = refused.value.details[0]["path"]
        assert path.startswith(f"results[0].outcomes[{index}].{field}"), change


def test_a_missing_external_value_is_never_a_pass_or_a_zero(backend):
    suite_id = retriever(backend, MEAN | {"atLeast": 0.6}, graders=[RECALL | {"severity": "soft"}])
    for second, status in [
        ([measured("b", 0.2)], "passed"),
        ([measured("b", 0.1)], "failed"),
        ([{"case": "b", "error": "it raised"}], "failed"),
        ([measured("b", None, crashed=True)], "undecided"),
        ([measured("b", None, passed=False)], "undecided"),
        ([], "undecided"),
    ]:
        reply = finished(backend, suite_id, measured("a", 1), *second, minScore=0.5)
        assert (reply["status"], reply["thresholds"][0]["status"]) == (status, status), second


def test_external_times_and_inline_scores_are_read_and_never_assumed(backend):
    fast = {"measure": "mean", "name": "latency_ms", "atMost": 100}
    suite_id = retriever(backend, fast, {"measure": "mean", "name": "tone", "atLeast": 0.5})
    scored = {"output": "", "scores": [{"name": "tone", "value": 0.25}], "durationMs": 40}
    for fields, statuses in [(scored, ["passed", "failed"]), ({}, ["undecided", "undecided"])]:
        reply = finished(backend, suite_id, *(measured(case, 1) | fields for case in "ab"))
        assert [each["status"] for each in reply["thresholds"]] == statuses


@pytest.mark.slow
def test_external_cases_keep_their_saved_tags_and_classes(backend):
    suite_id = retriever(backend, MEAN | {"tag": "b"})
    own = [{"kind": "recall_at_k", "name": "recall@5"}]
    for fields in ({}, {"graders": own}):
        cases = [{"name": name, **fields} for name in "ab"]
        reply = finished(backend, suite_id, measured("a", 1), measured("b", 0), cases=cases)
        assert reply["thresholds"][0]["status"] == "failed"
    reply = finished(backend, suite_id, measured("a", 1), cases=[{"name": "a"}])
    assert reply["thresholds"][0]["status"] == "skipped"
    assert "was skipped" in backend.get_run(runId=reply["runId"])["warnings"][0]
    for case, said in [
        ({"name": "a", "graders": [{"kind": "recall_at_k"}]}, "needs its name"),
        ({"name": "c", "graders": [{"kind": "label", "name": "label"}]}, "expected class"),
    ]:
        with pytest.raises(Invalid, match=said):
            backend.start_run(suiteId=suite_id, cases=[case])
    with pytest.raises(Invalid, match="no bound"):
        backend.start_run(suiteId=suite_id, thresholds=[{"measure": "pass_rate"}])

    said = [measured(name, "FRAUD", kind="label") for name in ("found", "lost")]
    cases = [{"name": each["case"]} for each in said]
    reply = finished(backend, classifier(backend, FRAUD), *said, cases=cases)
    assert (reply["status"], reply["confusion"]) == ("passed", {"fraud": {"fraud": 2}})
