import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.stored import Blocking, definition, result

from evalgate.schema.records import attempt_from_record, result_record
from evalgate.schema.results import Attempt, Outcome
from evalgate.schema.run import Expected, Run, Step, ToolCall, Usage
from evalgate.schema.secrets import learn_secrets
from evalgate.service import suite_runs
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.store.database import Store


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


def test_any_text_reads_back_as_written(backend):
    @given(st.text(st.sampled_from("a\\u0\x00\ud800\uffff'%é😀\n"), min_size=1))
    @example("\\u0000")
    def check(text):
        run_id = backend.start(text, name=text)
        attempt = Attempt([Outcome(0, "code", text, "soft", False, text)], text, text, None, text)
        record = result_record(traced(text), attempt)
        backend.add_results(run_id, [record])
        assert backend.get_results(run_id, text) == [record]
        assert attempt_from_record(backend.get_run(run_id)["cases"][0]["attempts"][0]) == attempt
        assert backend.history(text, 1)[0]["name"] == text

    check()


def test_a_record_holds_no_secret(monkeypatch):
    monkeypatch.setenv("RECORD_TEST_API_KEY", "sk-record-0123456789")
    learn_secrets()
    assert "sk-record" not in json.dumps(result_record(traced("sk-record-0123456789"), Attempt()))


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
    run_id = backend.start("a", "b", **request_fields)
    backend.add_results(run_id, [*second, result("a")])
    summary = backend.finish_run(run_id)
    assert (summary["status"], summary["score"]) == (status, score)
    assert backend.finish_run(run_id) == summary == backend.history()[0]
    assert [case["passed"] for case in backend.get_run(run_id)["cases"]] == [True, score == 1]


def test_an_unfinished_run_has_not_passed(backend):
    run_id = backend.start("a")
    backend.add_results(run_id, [result("a")])
    for run in (backend.get_run(run_id), *backend.history()):
        assert (run["status"], run["passed"], run["score"]) == ("running", False, None)


def test_results_are_stored_once_and_not_after_the_finish(backend):
    names = [str(number) for number in range(1200)]
    run_id = backend.start(*names, "late")
    results = [result(name) for name in names]
    backend.add_results(run_id, [results[0], result("0", passed=False)])
    backend.add_results(run_id, results)
    assert backend.finish_run(run_id)["passedCases"] == 1200
    backend.add_results(run_id, results)
    with pytest.raises(Conflict):
        backend.add_results(run_id, [result("late")])
    assert [len(case["attempts"]) for case in backend.get_run(run_id)["cases"]] == [1] * 1200 + [0]


def test_a_run_keeps_its_own_hash_and_cases_when_another_branch_ensures(backend, tmp_path):
    run_id = backend.start("mine", contentHash="ensured earlier")
    with Blocking(tmp_path) as other:
        other.ensure(definition("theirs"))
    run = backend.get_run(run_id)
    assert (run["contentHash"], run["cases"][0]["name"]) == ("ensured earlier", "mine")


def test_history_is_newest_first_filtered_and_limited(backend):
    ids = [backend.start("a", name=name) for name in ("one", "two", "one")]
    assert [run["runId"] for run in backend.history(None, 2)] == [ids[2], ids[1]]
    assert [run["runId"] for run in backend.history("one")] == [ids[2], ids[0]]


def test_another_account_sees_nothing(backend, tmp_path):
    run_id = backend.start("a")
    store = Store(tmp_path)
    assert suite_runs.history(store, "other") == []
    with pytest.raises(NotFound):
        suite_runs.get_run(store, "other", run_id)
    store.close()
