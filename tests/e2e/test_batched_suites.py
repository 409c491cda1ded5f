"""A long series of quick suites is stored in batches, and none is the worse for it."""

import sqlite3
from contextlib import closing

import pytest

pytestmark = pytest.mark.slow

COUNT, ODD_ONE = 80, 60
HELPERS = """
    import os, signal, sqlite3, time
    from contextlib import closing

    def sql(statement):
        with closing(sqlite3.connect(".evalgate/evalgate.db", 20)) as store, store:
            return store.execute(statement).fetchall()

    def stored():
        return sql("SELECT count(*) FROM suite_runs")[0][0]
"""
SUITE = """
    from helpers import *

    def answer():
        {body}
        return "yes"

    suite = define_eval(
        name="s{number:02}", target=answer, cases=[Case("one")], graders=[contains("yes")]
    )
"""
NAMES = [f"s{number:02}" for number in range(COUNT)]


@pytest.fixture(params=["1", "8"], ids=["in turn", "together"])
def gate(request, project):
    def write_and_run(bodies, *flags):
        project.write("helpers.py", HELPERS)
        for number, name in enumerate(NAMES):
            source = SUITE.format(number=number, body=bodies.get(number, "pass"))
            project.suite(source, f"{name}_eval.py")
        return project.gate("--concurrency", request.param, *flags, stored=True)

    return write_and_run


in_turn = pytest.mark.parametrize("gate", ["1"], indirect=True)


def stored_runs(project):
    """Each suite run's name, id, status and number of results, oldest first."""
    query = """
        SELECT name, id, status, (SELECT count(*) FROM runs WHERE suite_run_id = suite_runs.id)
        FROM suite_runs ORDER BY started_at
    """
    with closing(sqlite3.connect(project.root / ".evalgate/evalgate.db")) as store:
        return store.execute(query).fetchall()


def as_reported(ran):
    return [(each["name"], each["runId"], each["status"], 1) for each in ran.report["suites"]]


def test_the_store_has_what_the_report_says(project, gate):
    ran = gate({20: "return 'no'", 40: "time.sleep(0.4)", ODD_ONE: "raise ValueError"})
    assert ran.code == 1
    assert [each[0] for each in as_reported(ran) if each[2] != "passed"] == ["s20", "s60"]
    assert sorted(stored_runs(project)) == as_reported(ran)


@in_turn
def test_only_the_suite_that_changed_is_updated(project, gate):
    assert {each["ensure"] for each in gate({}).report["suites"]} == {"created"}
    added = project.write("added.jsonl", '{"name": "extra"}')
    assert project.cli("suites", "add-cases", "s05", added).code == 0
    changed = project.root / "s07_eval.py"
    changed.write_text(changed.read_text().replace('"one"', '"two"'))
    suites = project.gate(stored=True).report["suites"]
    assert [each["name"] for each in suites if each["ensure"] != "unchanged"] == ["s07"]
    assert [case["name"] for case in suites[5]["cases"]] == ["one", "extra"]


@in_turn
def test_suites_wait_for_a_batch_and_keep_their_order(project, gate):
    ran = gate(dict.fromkeys(range(COUNT), "return f'yes {stored()}'"))
    seen = [each["cases"][0]["outputExcerpt"] for each in ran.report["suites"]]
    assert seen[:10] == [f"yes {number + 1}" for number in range(10)]
    assert seen != [f"yes {number + 1}" for number in range(COUNT)]
    assert stored_runs(project) == as_reported(ran)


@in_turn
def test_a_slow_suite_shows_as_running_after_those_before_it(project, gate):
    waits = f"while stored() <= {ODD_ONE}: time.sleep(0.02)"
    assert gate({ODD_ONE: waits}, "--timeout", "60").code == 0


@in_turn
def test_a_kill_loses_no_miss(project, gate):
    first_time = "not os.environ.get('AGAIN')"
    bodies = {
        ODD_ONE: f"if {first_time}: return 'no'",
        ODD_ONE + 1: f"if {first_time}: os.kill(os.getpid(), signal.SIGKILL)",
    }
    assert gate(bodies).code == -9
    resumed = project.cli("run", "--resume", env={"AGAIN": "1"})
    assert resumed.code == 1
    assert [each[0] for each in as_reported(resumed) if each[2] != "passed"] == ["s60"]


def test_an_interruption_stores_the_suites_that_passed(project, gate):
    ran = gate({ODD_ONE: "time.sleep(0.03); os.kill(os.getpid(), signal.SIGINT); time.sleep(3)"})
    assert ran.code == 130
    passed = [each for each in as_reported(ran) if each[2] == "passed"]
    assert len(passed) >= ODD_ONE - 8
    assert set(passed) <= set(stored_runs(project))
    assert "running" not in [status for _, _, status, _ in stored_runs(project)]


def test_a_suite_that_another_process_changed_is_ensured_again(project, gate):
    ran = gate({ODD_ONE: "sql('UPDATE suites SET content_hash = NULL')"})
    assert ran.code == 0
    assert sorted(stored_runs(project)) == as_reported(ran)


@pytest.mark.parametrize("at", [ODD_ONE, COUNT - 1])
def test_a_batch_that_cannot_be_stored_is_undecided(project, gate, at):
    refusal = "CREATE TRIGGER t BEFORE INSERT ON runs BEGIN SELECT RAISE(ABORT, 'no room'); END"
    ran = gate({at: f'sql("{refusal}")'})
    assert ran.code == 3
    assert "cannot be used: no room" in ran.output
    reported = {run_id for _, run_id, _, _ in as_reported(ran) if run_id}
    assert reported == {run_id for _, run_id, _, _ in stored_runs(project)}
