import json
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.stored import Blocking, cases_for, definition, result
from support.stored import record as result_record

from evalgate.schema.codec import encode, restore
from evalgate.schema.refusals import Conflict, Invalid
from evalgate.schema.results import Outcome, RunResult
from evalgate.schema.run import Expected, Run, Step, ToolCall, Usage
from evalgate.schema.secrets import learn_secrets
from evalgate.service.suite_runs import external


def traced(text):
    return Run(
        case_name=text,
        variables={text: text},
        messages=[{"role": "user", "content": text}],
        expectation=Expected(text=text),
        output=text,
        text=text,
        context=[text],
        steps=[Step(text, position=1, input=text, output=[text], error=text)],
        tool_calls=[ToolCall(text, {"a": text}, id=text), ToolCall("later", position=2)],
        usage=[Usage(text, 1, 2)],
    )


@pytest.mark.slow
def test_any_text_reads_back_as_written(backend):
    @given(st.text(st.sampled_from("a\\u0\x00\ud800\uffff'%é😀\n"), min_size=1).filter(str.strip))
    @example("\\u0000")
    def check(text):
        attempt = RunResult([Outcome(0, "code", text, "soft", False, text)], text, text, None, text)
        record = result_record(traced(text), attempt)
        run_id = backend.start(text, name=text, cases=cases_for([record]))
        backend.add_results(runId=run_id, results=[record])
        [stored] = backend.get_case_results(runId=run_id, case=text)["results"]
        # An outcome gains the defaults of a judge's fields, and the calls give the path.
        in_columns = {key: record[key] for key in ("id", "app", "scores")}
        derived = {key: stored[key] for key in ("outcomes", "path")}
        assert stored | in_columns == record | derived
        read = restore(RunResult, backend.get_run(runId=run_id)["cases"][0]["attempts"][0])
        assert read == replace(restore(RunResult, record), detail=None, path=read.path)
        assert read.path[-1] == "later()"
        assert backend.history(suite=text, limit=1)["runs"][0]["name"] == text

    check()


def test_a_record_holds_no_secret(monkeypatch):
    monkeypatch.setenv("RECORD_TEST_API_KEY", "sk-record-0123456789")
    learn_secrets()
    run = traced("sk-record-0123456789")
    record = encode(RunResult.of(run, []).with_detail(run))
    assert "sk-record" not in json.dumps(record)


def test_a_result_for_another_case_is_named_and_the_run_does_not_pass(backend):
    run_id = backend.start("a")
    backend.add_results(runId=run_id, results=[result("a"), result("extra", passed=False)])
    summary = backend.finish_run(runId=run_id)
    assert (summary["passed"], summary["problem"]["exitCode"]) == (False, 2)
    assert '["extra"]' in summary["problem"]["message"]


@pytest.mark.parametrize(
    ("second", "request_fields", "status", "score"),
    [
        ([result("b")], {}, "passed", 1),
        ([result("b", passed=False)], {}, "failed", 0.5),
        ([result("b", passed=False)], {"minScore": 0.5}, "passed", 0.5),
        ([result("b", passed=False, severity="soft")], {}, "passed", 1),
        ([result("b", passed=False, severity="soft")], {"strict": True}, "failed", 0.5),
        ([result("b"), result("b", passed=False, repeat=1)], {}, "failed", 0.5),
        ([], {}, "undecided", 0.5),
        ([result("never selected")], {}, "undecided", 0.5),
    ],
)
def test_finishing_decides_the_run(backend, second, request_fields, status, score):
    cases = cases_for([result("a"), result("b"), *second])[:2]
    run_id = backend.start("a", "b", cases=cases, **request_fields)
    backend.add_results(runId=run_id, results=[*second, result("a")])
    summary = backend.finish_run(runId=run_id)
    assert (summary["status"], summary["score"]) == (status, score)
    assert backend.finish_run(runId=run_id) == summary == backend.history()["runs"][0]
    assert [case["passed"] for case in backend.get_run(runId=run_id)["cases"]] == [True, score == 1]


def test_an_unfinished_run_has_not_passed(backend):
    run_id = backend.start("a")
    backend.add_results(runId=run_id, results=[result("a")])
    for run in (backend.get_run(runId=run_id), *backend.history()["runs"]):
        assert (run["status"], run["passed"], run["score"]) == ("running", False, None)


@pytest.mark.slow
def test_results_are_stored_once_and_not_after_the_finish(backend):
    names = [str(number) for number in range(1200)]
    run_id = backend.start(*names, "late")
    results = [result(name) for name in names]
    backend.add_results(runId=run_id, results=[results[0], result("0", passed=False)])
    backend.add_results(runId=run_id, results=results)
    assert backend.finish_run(runId=run_id)["passedCases"] == 1200
    backend.add_results(runId=run_id, results=results)
    with pytest.raises(Conflict):
        backend.add_results(runId=run_id, results=[result("late")])
    assert [len(case["attempts"]) for case in backend.get_run(runId=run_id)["cases"]] == [
        1
    ] * 1200 + [0]


def test_a_run_keeps_its_own_hash_and_cases_when_another_branch_ensures(backend, tmp_path):
    run_id = backend.start("mine")
    mine = backend.ensure(definition("mine"))
    with Blocking(tmp_path) as other:
        other.ensure(definition("theirs"))
    run = backend.get_run(runId=run_id)
    assert (run["contentHash"], run["cases"][0]["name"]) == (mine["contentHash"], "mine")
    with pytest.raises(Conflict) as stale:
        backend.start_run(suiteId=mine["suiteId"], contentHash=mine["contentHash"])
    assert stale.value.code == "SUITE_CHANGED"


def test_history_is_newest_first_filtered_and_limited(backend):
    ids = [backend.start("a", name=name) for name in ("one", "two", "one")]
    assert [run["runId"] for run in backend.history(limit=2)["runs"]] == [ids[2], ids[1]]
    assert [run["runId"] for run in backend.history(suite="one")["runs"]] == [ids[2], ids[0]]


def test_a_key_begins_one_run_and_is_not_for_another_suite(backend):
    drift = [{"name": "a", "change": "edited"}]
    first = backend.start("a", idempotencyKey="k", drift=drift)
    assert backend.start("a", idempotencyKey="k") == first
    polled = backend.get_run(runId=first, summary=True)
    assert (polled["drift"], polled["finishedCases"], "cases" in polled) == (drift, 0, False)
    with pytest.raises(Conflict):
        backend.start("a", name="another", idempotencyKey="k")


def test_a_case_is_finished_with_its_last_repeat(backend):
    run_id = backend.start("a", "b", repeats=2)
    backend.add_results(
        runId=run_id, results=[result("a"), result("b"), result("b") | {"repeat": 1}]
    )
    assert backend.get_run(runId=run_id)["finishedCases"] == 1
    assert backend.get_run(runId=run_id, summary=True)["finishedCases"] == 1


def test_a_result_needs_only_its_case_and_outcomes(backend):
    run_id = backend.start_run(suiteId=backend.ensure(definition("a"))["suiteId"])["runId"]
    outcome = {"graderIndex": 0, "kind": "no_error", "passed": True}
    sparse = {"case": "a", "output": "hi", "steps": None, "outcomes": [outcome]}
    backend.add_results(runId=run_id, results=[sparse])
    assert backend.finish_run(runId=run_id)["passed"]
    assert backend.get_scores(runId=run_id)["cases"][0]["outputExcerpt"] == "hi"
    assert backend.get_results(id=run_id)["resultsByRecord"]["a"][0]["output"] == "hi"


@pytest.mark.parametrize(
    ("fault", "path"),
    [
        ({"repeat": 2**63}, "results[1].repeat"),
        ({"startedAt": 1e300}, "results[1].startedAt"),
        ({"outcomes": result("b")["outcomes"] * 2}, "results[1].outcomes"),
        ({"steps": [{"name": "s", "output": float("nan")}]}, "results[1].steps[0].output"),
    ],
)
def test_a_bad_result_is_refused_with_its_path_and_stores_nothing(backend, fault, path):
    run_id = backend.start("a", "b")
    with pytest.raises(Invalid) as refused:
        backend.add_results(runId=run_id, results=[result("a"), result("b") | fault])
    assert refused.value.details[0]["path"] == path
    assert backend.get_run(runId=run_id)["finishedCases"] == 0


def test_a_run_takes_the_cases_of_the_hash_that_it_checked(tmp_path, database_url, monkeypatch):
    with Blocking(tmp_path, database_url) as ours, Blocking(tmp_path, database_url) as theirs:
        ensured = ours.ensure(definition("a", "b"))
        check_hash = external.check_hash

        def then_another_branch_ensures(*arguments):
            check_hash(*arguments)
            theirs.ensure(definition("a"))

        monkeypatch.setattr(external, "check_hash", then_another_branch_ensures)
        run = ours.start_run(suiteId=ensured["suiteId"], contentHash=ensured["contentHash"])
        outcome = {"graderIndex": 0, "kind": "no_error"}
        results = [{"case": name, "outcomes": [outcome | {"passed": name == "a"}]} for name in "ab"]
        ours.add_results(run, results=results)
        assert ours.finish_run(run)["status"] == "failed"
