"""`--resume`: what is kept, what runs again, and when it is refused."""

import shlex
import signal
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing

import pytest
from support.provider import MODELS, Fail, verdict
from support.server import wait_until

# DOWN and HANG name the cases that meet an outage, and that never return.
APP = """
    import os, pathlib, time
    from evalgate import Unavailable

    def answer(n: int):
        with open("calls.txt", "a") as calls:
            calls.write(f"{n}\\n")
        if str(n) in os.environ.get("DOWN", "").split():
            raise Unavailable("the index is down")
        if str(n) in os.environ.get("HANG", "").split():
            time.sleep(300)
        wrong = str(n) in os.environ.get("WRONG", "").split()
        return "no" if wrong else pathlib.Path("prompt.txt").read_text() * (n + 1)
"""
SUITE = """
    from app import answer
    suite = define_eval(
        name={name!r},
        target=answer,
        cases=[Case(f"c{{n}}", variables={{"n": n}}, tags=["odd"] * (n % 2)) for n in {numbers}],
        graders=[contains("ok"), metric("length", lambda run: len(run.text))],
        {more}
    )
"""
NOTHING = "There is nothing to resume"


@pytest.fixture
def app(project):
    project.write("app.py", APP)
    project.write("prompt.txt", "ok")
    add_suite(project)
    return project


def add_suite(project, name="first", numbers=range(4), more="", before=""):
    text = SUITE.format(name=name, numbers=numbers, more=more)
    project.suite(before + text, f"{name}_eval.py")


def take_calls(project):
    path = project.root / "calls.txt"
    calls = sorted(map(int, path.read_text().split())) if path.exists() else []
    path.unlink(missing_ok=True)
    return calls


def query(project, statement):
    path = project.root / ".evalgate" / "evalgate.db"
    try:
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
            return database.execute(statement).fetchall()
    except sqlite3.OperationalError:
        return []


def start_until_stored(project, count, *args, env):
    process = project.start("run", *args, env=env)
    try:
        wait_until(lambda: len(query(project, "SELECT id FROM runs")) >= count)
    except BaseException:
        process.kill()
        raise
    return process


def hint(done):
    lines = [line for line in done.stdout.splitlines() if line.startswith("resume: ")]
    return shlex.split(lines[0])[2:] if lines else None


def decided(report):
    keys = ("name", "passed", "score", "metrics", "thresholds")
    return report["exitCode"], [
        (
            {key: suite[key] for key in keys},
            [(case["name"], case["status"], case["passes"]) for case in suite["cases"]],
            {key: suite["comparison"][key] for key in ("regressed", "fixed", "pValue")},
        )
        for suite in report["suites"]
    ]


@pytest.mark.slow
def test_an_undecided_run_is_finished_by_the_command_that_it_prints(app):
    first = app.gate("--html", "page.html", stored=True, env={"DOWN": "2"})
    assert (first.code, take_calls(app)) == (3, [0, 1, 2, 3]), first.output
    resumed = app.cli(*hint(first))
    assert (resumed.code, take_calls(app)) == (0, [2]), resumed.output
    assert "Resuming: 3 of 4 results kept" in resumed.stdout
    assert resumed.statuses == {f"c{n}": "passed" for n in range(4)}
    assert "okokokok" in (app.root / "page.html").read_text()
    assert hint(resumed) is None
    assert not any((app.root / ".evalgate" / "resume").iterdir())


@pytest.mark.slow
def test_a_killed_run_gives_the_verdict_of_an_unbroken_one(app):
    add_suite(app, more='thresholds=[mean("length").at_least(1)],')
    add_suite(app, "second", range(4, 10), 'thresholds=[mean("length").at_least(14)],')
    # It runs alone, and so has not begun when the run is killed.
    add_suite(app, "third", range(10, 12), "thresholds=[pass_rate().at_least(1)], concurrency=8,")
    assert app.cli("run", "--virtual", "--repeats", 2, "--json", "main.json").code == 0
    flags = ["--repeats", 2, "--baseline", "main.json", "--json", "report.json"]
    unbroken = app.cli("run", "--virtual", *flags, env={"WRONG": "5"}).report
    assert unbroken["suites"][1]["thresholds"][0]["status"] == "failed"

    process = start_until_stored(app, 14, *flags, env={"WRONG": "5", "HANG": "7 8 9"})
    try:
        alive = app.cli("run", "--resume")
    finally:
        process.kill()
        app.finish(process)
    assert (alive.code, "still going" in alive.output) == (2, True), alive.output
    take_calls(app)
    # The case that failed would now pass.
    resumed = app.cli("run", "--resume")
    assert take_calls(app) == sorted([7, 8, 9, 10, 11] * 2), resumed.output
    assert decided(resumed.report) == decided(unbroken)
    assert resumed.code == 1

    run_id = resumed.report["suites"][1]["runId"]
    assert "okokokokok" in app.cli("show", run_id, "-k", "c4").stdout
    against = app.cli(
        "run", "second", "--repeats", 2, "--baseline", run_id, "--json", "report.json"
    )
    assert against.report["suites"][0]["comparison"]["fixed"] == ["c5"], against.output
    assert NOTHING in app.cli("run", "--resume").output


@pytest.mark.slow
def test_a_run_can_be_resumed_again_and_keeps_its_selection(app):
    add_suite(app, numbers=range(8))
    process = start_until_stored(app, 1, "--tag", "odd", env={"HANG": "3 5 7"})
    process.send_signal(signal.SIGINT)
    interrupted = app.finish(process)
    assert (interrupted.code, hint(interrupted)) == (130, ["run", "--resume"])
    take_calls(app)
    assert app.cli("run", "--resume", env={"DOWN": "5"}).code == 3
    assert take_calls(app) == [3, 5, 7]
    # A narrower run in between is another run.
    assert app.cli("run", "--case", "c0").code == 0
    last = app.gate("--resume", stored=True)
    assert (last.code, take_calls(app)) == (0, [0, 5]), last.output
    assert sorted(last.statuses) == ["c1", "c3", "c5", "c7"]


@pytest.mark.slow
def test_failed_selects_the_same_cases_on_resuming(app):
    assert app.cli("run", env={"WRONG": "0 1 2"}).code == 1
    assert app.cli("run", "--failed", env={"DOWN": "1"}).code == 3
    take_calls(app)
    resumed = app.gate("--resume", stored=True)
    assert (sorted(resumed.statuses), take_calls(app)) == (["c0", "c1", "c2"], [1])


@pytest.mark.slow
def test_each_change_is_refused_by_name_and_loses_nothing(app):
    add_suite(app, more='min_score=float(os.environ.get("FLOOR", 1)),', before="\n    import os")
    assert app.cli("run", env={"DOWN": "2"}).code == 3
    take_calls(app)
    for args, env, named in [
        (["--model", "openai:other"], {}, "--model was not set, and is now openai:other"),
        (["--judge-model", "openai:other"], {}, "--judge-model was not set"),
        (["--strict"], {}, "--strict was not set, and is now on"),
        ([], {"EVALGATE_REPEATS": "2"}, "--repeats was not set, and is now 2"),
        ([], {"CHAT_MODEL": "large"}, "the variable CHAT_MODEL was not set"),
        (["--tag", "odd"], {}, "select others of the suite 'first': 2 cases, where it had 4"),
        ([], {"FLOOR": "0.5"}, "the suite 'first' has changed"),
        (["--virtual"], {}, "a virtual run stores no results"),
    ]:
        refused = app.gate("--resume", *args, stored=True, env=env)
        assert (refused.code, refused.report["exitCode"]) == (2, 2), refused.output
        assert named in refused.output
    app.write("prompt.txt", "OK")
    app.write("app.py", APP + "    # A note.")
    refused = app.cli("run", "--resume")
    assert refused.code == 2
    assert "  app.py was edited\n  prompt.txt was edited\n" in refused.output
    app.write("prompt.txt", "ok")
    app.write("app.py", APP)
    assert app.cli("run", "--resume", "--concurrency", 1, "-k", "c").code == 0
    assert take_calls(app) == [2]


@pytest.mark.slow
def test_a_whole_run_leaves_nothing_to_resume(app):
    assert NOTHING in app.cli("run", "--resume").output
    assert hint(app.cli("run", "--virtual", env={"DOWN": "2"})) is None
    assert NOTHING in app.cli("run", "--resume").output
    assert not (app.root / ".evalgate").exists()
    assert app.cli("run", env={"DOWN": "2"}).code == 3
    assert app.cli("run", env={"WRONG": "0"}).code == 1
    nothing = app.cli("run", "--resume")
    assert (nothing.code, NOTHING in nothing.output) == (2, True)


@pytest.mark.slow
def test_there_is_no_hint_once_the_code_has_changed(app):
    process = start_until_stored(app, 3, env={"HANG": "2"})
    app.write("prompt.txt", "ok, edited")
    process.terminate()
    stopped = app.finish(process)
    assert (stopped.code, hint(stopped)) == (143, None)
    assert "prompt.txt was edited" in app.cli("run", "--resume").output


FIXTURE = """
    import contextlib, os
    @contextlib.contextmanager
    def database():
        yield
        assert not os.environ.get("LEAK"), "rows were left behind"
"""


@pytest.mark.slow
def test_a_suite_whose_fixture_broke_keeps_nothing(app):
    add_suite(app, "second", range(4, 6), "around_suite=database,", FIXTURE)
    assert app.cli("run", env={"LEAK": "1"}).code == 3
    take_calls(app)
    assert app.cli("run", "--resume", env={"LEAK": "1"}).code == 3
    assert app.cli("run", "--resume").code == 0
    assert take_calls(app) == [4, 4, 5, 5]


@pytest.mark.slow
def test_a_virtual_suite_runs_again_unless_it_had_a_miss(app):
    add_suite(app, "second", range(4, 6), "virtual=True, min_score=0.5,")
    missed = app.cli("run", env={"DOWN": "2", "WRONG": "4"})
    assert (missed.code, hint(missed)) == (3, None)
    assert "'second' had a miss that was not stored" in app.cli("run", "--resume").output
    assert app.cli("run", env={"DOWN": "2"}).code == 3
    take_calls(app)
    assert (app.cli("run", "--resume").code, take_calls(app)) == (0, [2, 4, 5])


@pytest.mark.slow
def test_a_value_that_a_threshold_lacks_is_measured_again(app):
    app.suite(
        """
        import os
        from app import answer
        def size(run):
            return 1 / (run.text != os.environ.get("BREAKS"))
        suite = define_eval(
            target=answer,
            cases=[Case(f"c{n}", variables={"n": n}) for n in range(3)],
            graders=[contains("ok"), metric("size", size).soft()],
            thresholds=[mean("size").at_least(1)],
        )
        """,
        "first_eval.py",
    )
    assert app.cli("run", env={"BREAKS": "okok"}).code == 3
    take_calls(app)
    assert (app.cli("run", "--resume").code, take_calls(app)) == (0, [1])


@pytest.mark.slow
def test_kept_results_spend_nothing_again(app, provider):
    app.suite(
        f"""
        agent = define_agent(name="echo", model={MODELS["openai"]!r}, system_prompt="Answer.")
        cases = [Case(w, messages=[{{"role": "user", "content": w}}]) for w in ("ant", "bee")]
        suite = define_eval(target=agent, cases=cases, graders=[judge("Is kind.")])
        """,
        "first_eval.py",
    )
    env = provider.env("openai") | {"EVALGATE_MAX_RETRIES": "0"}
    provider.script(
        lambda call: verdict("pass") if call.is_judge else Fail(503) if "bee" in call.text else "Hi"
    )
    assert app.cli("run", "--model", "openai:gpt-4o", "--max-cost", 1, env=env).code == 3
    before = len(provider.calls)
    provider.script(lambda call: verdict("pass") if call.is_judge else "Hi")
    other_judge = app.cli("run", "--resume", env=env | provider.env("anthropic"))
    assert (other_judge.code, "had the judges" in other_judge.output) == (2, True)
    resumed = app.gate("--resume", stored=True, env=env)
    assert resumed.code == 0, resumed.output
    calls = provider.calls[before:]
    assert [call.is_judge for call in calls] == [False, True]
    assert (calls[0].model, "bee" in calls[0].text) == ("gpt-4o", True)
    assert resumed.report["suites"][0]["tokens"] == 30


@pytest.mark.slow
def test_a_scorer_scores_each_run_once(app):
    app.write(
        "scorers.py",
        """
        from evalgate import RUN_FINISHED, flow
        @flow("note", triggers=[{"event": RUN_FINISHED, "if": "event.data.workflow == 'answer'"}])
        async def note(ctx):
            with open("scored.txt", "a") as file:
                file.write(str(ctx.event.data.get("output")) + "\\n")
        """,
    )
    process = start_until_stored(app, 2, "--app", "scorers", env={"HANG": "2 3"})
    process.kill()
    app.finish(process)
    assert app.cli("run", "--resume", env={"DOWN": "3"}).code == 3
    assert app.cli("run", "--resume").code == 0
    scored = Counter((app.root / "scored.txt").read_text().split())
    assert [scored["ok" * (n + 1)] for n in range(4)] == [1, 1, 1, 1]


@pytest.mark.slow
def test_reruns_that_confirmed_a_miss_are_kept(app):
    assert app.cli("run", "--repeats", 5, "--json", "main.json").code == 0
    add = ["--baseline", "main.json", "--regression", "significant"]
    first = app.gate(*add, stored=True, env={"WRONG": "1", "DOWN": "2"})
    reruns = first.report["suites"][0]["comparison"]["reruns"]
    assert (first.code, reruns > 0) == (1, True), first.output
    take_calls(app)
    resumed = app.cli("run", "--resume")
    assert (resumed.code, take_calls(app)) == (1, [2]), resumed.output
    comparison = resumed.report["suites"][0]["comparison"]
    assert (comparison["broken"], comparison["reruns"]) == (["c1"], reruns)


@pytest.mark.slow
def test_a_run_that_is_stored_on_a_server_is_resumed(app, serve):
    server = serve()
    env = {"EVALGATE_API_KEY": server.key}
    first = app.cli("run", "--url", server.url, env=env | {"DOWN": "1"})
    assert first.code == 3, first.output
    take_calls(app)
    resumed = app.cli(*hint(first), "--json", "report.json", env=env)
    assert (resumed.code, take_calls(app)) == (0, [1]), resumed.output
    assert not (app.root / ".evalgate").exists()
    with server.http() as http:
        stored = http.get(f"/v1/eval/runs/{resumed.report['suites'][0]['runId']}").json()
    assert (stored["status"], stored["passedCases"]) == ("passed", 4)


@pytest.mark.slow
def test_a_run_in_any_store_is_resumed(app, database_url):
    assert app.cli("run", "--db", database_url, env={"DOWN": "1"}).code == 3
    take_calls(app)
    resumed = app.cli("run", "--resume", "--db", database_url)
    assert (resumed.code, take_calls(app)) == (0, [1]), resumed.output


@pytest.mark.slow
def test_a_flag_with_a_secret_is_not_remembered(app):
    secret = "tok-9Xq4Lm2Zr7Vb"
    app.env["SERVICE_TOKEN"] = secret
    first = app.cli("run", "--label", f"with {secret}", env={"DOWN": "1"})
    assert "resume: evalgate run --resume  (and the same --label)" in first.stdout, first.output
    (journal,) = (app.root / ".evalgate" / "resume").iterdir()
    assert secret not in journal.read_text()


@pytest.mark.slow
def test_last_is_the_baseline_that_it_was_at_the_start(app):
    assert app.cli("run", env={"WRONG": "0"}).code == 1
    assert app.cli("run", "--baseline", "last", env={"WRONG": "0", "DOWN": "1"}).code == 3
    assert app.cli("run", "--case", "c0").code == 0
    resumed = app.cli("run", "--resume")
    assert resumed.code == 0, resumed.output


@pytest.mark.slow
def test_a_target_that_the_server_runs_is_not_resumed(app, serve):
    app.write(
        "served.py",
        """
        from evalgate import Unavailable, flow
        @flow("lookup")
        async def lookup(ctx):
            raise Unavailable("the index is down")
        """,
    )
    app.suite(
        'suite = define_eval(target={"flow": "lookup"}, cases=[Case("one")], graders=[no_error()])',
        "first_eval.py",
    )
    server = serve(apps=["served"])
    app.env |= {"EVALGATE_API_KEY": server.key, "EVALGATE_URL": server.url}
    first = app.cli("run", "--deployed")
    assert (first.code, hint(first)) == (3, None), first.output
    refused = app.cli("run", "--deployed", "--resume")
    assert (refused.code, "whose target a server ran" in refused.output) == (2, True)


@pytest.mark.slow
def test_a_resumed_recording_can_be_replayed(app, provider):
    subprocess.run(["git", "init", "-q"], cwd=app.root, check=True)
    app.write(".gitignore", "scratch.txt")
    app.suite(
        f"""
        agent = define_agent(name="echo", model={MODELS["openai"]!r}, system_prompt="Answer.")
        cases = [Case(w, messages=[{{"role": "user", "content": w}}]) for w in ("ant", "bee")]
        suite = define_eval(target=agent, cases=cases, graders=[contains("Hi")])
        """,
        "first_eval.py",
    )
    env = provider.env("openai") | {"EVALGATE_MAX_RETRIES": "0"}
    provider.script(lambda call: Fail(503) if "bee" in call.text else "Hi")
    first = app.cli("run", "--record", "recordings", "--prune", env=env)
    provider.script("Hi")
    app.write("scratch.txt", "to do")
    resumed = app.cli(*hint(first), env=env)
    assert resumed.code == 0, resumed.output
    assert app.cli("run", "--replay", "recordings", env=env).code == 0
    assert len(provider.calls) == 3
