"""What a suite run stores when it closes."""

from support.stored import result

from evalgate.schema.secrets import learn_secrets


def test_a_closed_suite_run_is_not_decided_again(backend, monkeypatch):
    ids = []
    for passed in (True, False):
        ids.append(backend.start("a", "b"))
        backend.add_results(runId=ids[-1], results=[result("a"), result("b", passed=passed)])
        backend.finish_run(runId=ids[-1])

    def replies():
        reads = ("get_run", "get_scores", "list_run_cases")
        return [
            *(backend.call(read, runId=ids[1]) for read in reads),
            backend.get_run_case(runId=ids[1], name="b"),
            backend.compare_suite_runs(runId=ids[1], base=ids[0]),
        ]

    before = replies()
    assert before[-1]["comparison"]["regressed"] == ["b"]
    monkeypatch.setattr("evalgate.gate.cases.attempt_status", lambda *_: "undecided")
    assert replies() == before


def test_an_external_suite_run_keeps_its_warnings_masked_and_once(backend, monkeypatch):
    monkeypatch.setenv("WARNING_TEST_API_KEY", "sk-warning-0123456789")
    learn_secrets()
    run_id = backend.start("a", warnings=["early"])
    backend.add_results(runId=run_id, results=[result("a")])
    backend.finish_run(runId=run_id, warnings=["early", "late"])
    assert backend.finish_run(runId=run_id, warnings=["late", "sk-warning-0123456789"])["passed"]
    for read in ("get_run", "get_scores", "list_run_cases"):
        early, late, secret = backend.call(read, runId=run_id)["warnings"]
        assert (early, late) == ("early", "late")
        assert "sk-warning" not in secret
