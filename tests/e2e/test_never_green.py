"""No way to exit 0, or to leave a green report, when the checks did not happen."""

import signal
import time

import pytest

PASSING = """
    suite = define_eval(name="good", target=lambda: "ok",
                        cases=[Case("a", expect=[contains("ok")])])
"""
HANGING = """
    import pathlib, time

    def bot(hang):
        if hang:
            pathlib.Path("started").touch()
            time.sleep(100)
        return "ok"

    suite = define_eval(target=bot, graders=[contains("ok")], cases=[
        Case("done", variables={"hang": False}),
        Case("stuck", variables={"hang": True}),
        Case("queued", variables={"hang": False}),
    ])
"""


def assert_reports_are_not_green(done):
    assert done.report["exitCode"] != 0
    assert done.junit.findall(".//error") or done.junit.findall(".//failure")


def interrupt(project, number, *args):
    project.suite(HANGING)
    reports = ["--json", "report.json", "--junit", "junit.xml"]
    process = project.start("run", "--concurrency", 1, *reports, *args)
    while not (project.root / "started").exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(number)
    return project.finish(process, timeout=30)


@pytest.mark.parametrize(
    "source",
    [
        "raise RuntimeError('boom')",
        "import sys; sys.exit(0)",
        "def broken(:",
        "import no_such_module",
        "x = 1",
    ],
)
def test_a_file_that_does_not_load_stops_everything(project, source):
    project.suite(PASSING.replace('lambda: "ok"', 'lambda: open("ran", "w")'), "a_eval.py")
    project.write("broken_eval.py", source)

    done = project.gate()

    assert done.code == done.report["exitCode"] == 2
    assert [error["file"] for error in done.report["errors"]] == ["broken_eval.py"]
    assert any("broken_eval.py" in error.get("message") for error in done.junit.iter("error"))
    assert not (project.root / "ran").exists()


def test_no_suite_files(project):
    done = project.gate()
    assert done.code == 2
    assert "nothing" in done.output.lower()
    assert_reports_are_not_green(done)


@pytest.mark.parametrize(
    "selection",
    [["missing"], ["good", "missing"], ["-k", "zzz"], ["--tag", "zzz"]],
    ids=" ".join,
)
def test_a_selection_that_matches_nothing(project, selection):
    project.suite(PASSING)
    done = project.gate(*selection)
    assert done.code == 2
    assert selection[-1] in done.output
    assert_reports_are_not_green(done)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("cases.csv", "name,message\n", "nothing"),
        ("cases.yaml", "- {name: a, input: {variables: {}}, expects: []}", "'expect'"),
    ],
)
def test_a_case_file_that_would_check_too_little(project, name, text, said):
    project.write(name, text)
    project.suite(f"""
        suite = define_eval(name="s", target=lambda: "ok", graders=[no_error()],
                            cases=load_cases({name!r}))
    """)
    done = project.gate()
    assert done.code == 2
    assert said in done.output.lower()
    assert name in done.output


def test_a_misspelt_key_in_python(project):
    project.suite(PASSING.replace("expect=", "expects="))
    done = project.gate()
    assert done.code == 2
    assert "Did you mean 'expect'?" in done.output


def test_a_crash_does_not_satisfy_a_negative_grader(project):
    project.suite("""
        def bot(n):
            if n:
                raise RuntimeError("boom")
            return "fine"

        suite = define_eval(target=bot, graders=[not_contains("bad")],
                            cases=[Case(str(n), variables={"n": n}) for n in range(10)])
    """)
    done = project.gate()
    assert done.code == 1
    assert done.report["suites"][0]["score"] == 0.1
    assert list(done.statuses.values()) == ["passed"] + ["errored"] * 9


def test_a_check_with_no_clear_answer_is_undecided(project):
    project.suite("""
        async def agrees():
            return True

        async def forgets_to_await(run):
            return agrees()

        answers = {
            "none": lambda run: None, "nan": lambda run: float("nan"), "text": lambda run: "no",
            "raises": lambda run: 1 / 0, "coroutine": forgets_to_await,
            "exits": lambda run: __import__("sys").exit(0),
        }
        suite = define_eval(name="s", target=lambda: "ok", cases=[
            Case(name, expect=[check(fn, name=name)]) for name, fn in answers.items()
        ])
    """)
    done = project.gate()
    assert done.code == 3, done.output
    assert list(done.statuses.values()) == ["undecided"] * 6


def test_tools_that_cannot_be_seen_are_not_assumed_absent(project):
    project.suite("""
        graders = [used_no_tools(), not_called_tool("x"), max_tool_calls(3)]
        suite = define_eval(name="s", target=lambda: "ok",
                            cases=[Case(str(n), expect=[g]) for n, g in enumerate(graders)])
    """)
    done = project.gate()
    assert list(done.statuses.values()) == ["failed"] * 3
    assert "@tool" in done.output


def test_a_target_that_exits_is_errored(project):
    project.suite("""
        import asyncio, sys

        def exits():
            sys.exit(0)

        async def exits_async():
            sys.exit(0)

        async def cancels():
            raise asyncio.CancelledError

        def stops():
            raise StopIteration

        suites = [define_eval(target=t, timeout=20,
                              cases=[Case(t.__name__, expect=[not_contains("x")])])
                  for t in (exits, exits_async, cancels, stops)]
    """)
    done = project.gate()
    assert done.code == 1, done.output
    assert list(done.statuses.values()) == ["errored"] * 4
    assert "StopIteration" in done.cases["stops"]["error"]


@pytest.mark.parametrize(
    "source",
    [PASSING.replace('"ok",', "os._exit(0),"), "    os._exit(0)"],
    ids=["target", "import"],
)
def test_os_exit_zero_is_not_a_pass(project, source):
    project.suite("    import os\n" + source)
    done = project.gate()
    assert_reports_are_not_green(done)
    assert done.code != 0


def test_an_exit_handler_cannot_turn_a_failure_green(project):
    handler = "    import atexit, os; atexit.register(os._exit, 0)\n"
    project.suite(handler + PASSING.replace('lambda: "ok"', 'lambda: "no"'))
    assert project.gate().code == 1


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_keeps_finished_cases(project, number, code):
    done = interrupt(project, number)
    assert done.code == done.report["exitCode"] == code, done.output
    assert done.statuses == {"done": "passed", "stuck": "undecided", "queued": "undecided"}
    assert done.junit.find(".//testcase[@name='queued']").get("time") == "0"
    assert "Traceback" not in done.output


def test_an_interrupt_after_the_verdict_keeps_it(project):
    impatient = (
        "    import atexit, signal, time\n"
        "    atexit.register(lambda: (signal.raise_signal(signal.SIGINT), time.sleep(1)))\n"
    )
    project.suite(impatient + PASSING.replace('lambda: "ok"', 'lambda: "no"'))
    done = project.gate()
    assert done.code == 1
    assert "KeyboardInterrupt" not in done.output


def test_sigkill_leaves_no_green_report(project):
    project.suite(PASSING)
    assert project.gate().code == 0
    done = interrupt(project, signal.SIGKILL, "--virtual")
    assert_reports_are_not_green(done)
    assert "incomplete" in done.junit.find(".//error").get("message").lower()


@pytest.mark.parametrize(
    "mistake",
    [["--no-such-flag"], ["--concurrency", "many"], ["--timeout", "0"], ["--cwd", "nowhere"]],
    ids=" ".join,
)
def test_a_usage_error_leaves_no_green_report(project, mistake):
    project.suite(PASSING)
    assert project.gate().code == 0
    done = project.gate(*mistake)
    assert done.code == 2
    assert_reports_are_not_green(done)


def test_a_report_that_cannot_be_written(project):
    project.suite(PASSING)
    done = project.cli("run", "--virtual", "--junit", "smoke_eval.py/junit.xml")
    assert done.code == 2
    assert "junit.xml" in done.output
    assert "Traceback" not in done.output


def test_a_stream_that_gives_nothing_is_no_output(project):
    project.suite("""
        def bot(chunks):
            yield from chunks

        given = {"nothing": [], "none": [None], "empty": [""]}
        cases = [Case(name, variables={"chunks": chunks}) for name, chunks in given.items()]
        suite = define_eval(target=bot, graders=[not_contains("password")], cases=cases)
    """)
    assert project.gate().statuses == {"nothing": "failed", "none": "failed", "empty": "passed"}
