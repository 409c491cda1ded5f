import sqlite3
from contextlib import closing

import pytest
from support.stored import result

from evalgate.schema.run import Step, ToolCall


@pytest.mark.slow
def test_history_and_show_read_a_run_back(project, backend):
    run_id = backend.start("greets", "refund")
    output = "start " + "x" * 5000 + " end\n::add-mask::x \x1b[31m"
    trace = {"steps": [Step("route")], "tool_calls": [ToolCall("pay", {"id": 7}, position=1)]}
    results = [result("greets"), result("refund", passed=False, text=output, **trace)]
    backend.add_results(runId=run_id, results=results)
    backend.finish_run(runId=run_id)

    row = project.cli("history", "flow:bot").stdout.splitlines()[1].split()
    assert [row[0], *row[3:]] == [run_id, "flow:bot", "failed", "1/2", "0.50"]

    shown = project.cli("show", run_id)
    assert shown.code == 0
    assert all(text in shown.stdout for text in ("greets", "no hi", "FAILED"))

    whole = project.cli("show", run_id, "-k", "REF").stdout
    assert "x" * 5000 + " end" in whole
    assert whole.index("step route") < whole.index("tool call pay") < whole.index('{"id": 7}')
    assert "\x1b" not in whole
    assert not any(line.strip().startswith("::") for line in whole.splitlines())

    for mistake in (("show", run_id, "-k", "refunds"), ("history", "flow:bots")):
        refused = project.cli(*mistake)
        assert (refused.code, "Did you mean" in refused.output) == (2, True)


@pytest.mark.slow
def test_an_unfinished_run_is_never_shown_as_passed(project, backend, db_file):
    run_id = backend.start("a")
    backend.add_results(runId=run_id, results=[result("a")])
    assert "running" in project.cli("history").stdout
    shown = project.cli("show", run_id).stdout
    assert "has not finished" in shown
    assert "PASS" not in shown

    with closing(sqlite3.connect(db_file)) as database, database:
        database.execute("UPDATE suite_runs SET alive_at = alive_at - 55")
    assert "unfinished" in project.cli("history").stdout
    shown = project.cli("show", run_id).stdout
    assert "unfinished" in shown
    assert "PASS" not in shown


@pytest.mark.slow
def test_with_no_store_nothing_is_created(project):
    listed, shown = project.cli("history"), project.cli("show", "eval_0")
    assert (listed.code, "No runs" in listed.stdout) == (0, True)
    assert (shown.code, "evalgate history" in shown.output) == (2, True)
    assert list(project.root.iterdir()) == []
