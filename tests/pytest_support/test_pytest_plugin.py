"""`pytest --evalgate`, run as a user would on small projects."""

import signal
import time
from xml.etree import ElementTree

import pytest

SUITE = """
    import asyncio, contextlib, contextvars, os

    DATABASE = contextvars.ContextVar("database")
    LOOP = []

    def note(text):
        with open("log", "a") as log:
            print(text, file=log)

    note("imported")

    @contextlib.asynccontextmanager
    async def database():
        note("enter")
        DATABASE.set("up")
        LOOP.append(asyncio.get_running_loop())
        yield
        note("leave")
        if os.environ.get("BREAK_TEARDOWN"):
            raise RuntimeError("still in use")

    @contextlib.contextmanager
    def row(case):
        note(case.name)
        yield

    async def echo(text):
        assert DATABASE.get() == "up" and LOOP == [asyncio.get_running_loop()]
        if text == "down":
            raise Unavailable("the index is down")
        if text == "hang":
            await asyncio.sleep(100)
        if text == "quit":
            os._exit(0)
        return text

    suite = define_eval(
        name="echo",
        target=echo,
        graders=[contains("ok")],
        cases=[Case(name, variables={{"text": text}}) for name, text in {cases!r}.items()],
        around_suite=database,
        around_case=row,
        {options}
    )
"""
MIXED = {"first": "ok", "second": "no", "third": "ok", "fourth": "ok"}


def write_suite(project, cases, options="", name="smoke_eval.py"):
    return project.suite(SUITE.format(cases=cases, options=options), name)


def run(project, *args, **options):
    report = f"--junitxml={project.root / 'junit.xml'}"
    return project.cli("--evalgate", report, *args, program="pytest", **options)


def outcomes(done):
    tests = ElementTree.parse(done.root / "junit.xml").iter("testcase")
    return {test.get("name"): test[0].tag if len(test) else "passed" for test in tests}


def log(project):
    return (project.root / "log").read_text().split()


@pytest.fixture(autouse=True)
def only_our_plugins(project):
    project.env |= {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "evalgate.pytest_plugin",
    }


@pytest.mark.slow
def test_without_the_flag_the_installed_plugin_collects_and_imports_nothing(project):
    del project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"], project.env["PYTEST_PLUGINS"]
    write_suite(project, MIXED)
    project.write(
        "test_light.py",
        """
        import sys
        def test_light():
            assert [m for m in sys.modules if m.startswith("evalgate.")] == [
                "evalgate.pytest_plugin"
            ]
        """,
    )
    done = project.cli(program="pytest")
    assert (done.code, "1 passed" in done.stdout) == (0, True), done.output
    assert not (project.root / "log").exists()


@pytest.mark.slow
def test_each_case_is_a_test_with_the_failure_text_of_the_command(project):
    write_suite(project, MIXED | {"outage": "down", "slow": "hang", "a::b": "quit"})
    project.write("pyproject.toml", "[tool.evalgate]\ntimeout = 0.5\n")
    done = run(project, "smoke_eval.py")
    assert done.code == 1, done.output
    assert outcomes(done) == dict.fromkeys(["first", "third", "fourth"], "passed") | dict.fromkeys(
        ["second", "outage", "slow", "a:b"], "failure"
    )
    events = log(project)
    assert (events[:2], events[-1], len(events)) == (["imported", "enter"], "leave", 10)
    assert not (project.root / ".evalgate").exists()
    text = done.junit.find(".//testcase[@name='second']/failure").text
    assert text == project.gate("-k", "second").junit.find(".//failure").text.replace(
        " --virtual", ""
    )


@pytest.mark.slow
def test_x_stops_at_the_failure_and_leaves_the_fixture(project):
    write_suite(project, MIXED)
    assert run(project, "-x").code == 1
    assert log(project) == ["imported", "enter", "first", "second", "leave"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "selection",
    [
        ["-k", "first or third"],
        ["smoke_eval.py::echo::first", "smoke_eval.py::echo::third"],
    ],
)
def test_only_the_selected_cases_run(project, selection):
    write_suite(project, MIXED)
    done = run(project, *selection)
    assert done.code == 0, done.output
    assert sorted(log(project)) == ["enter", "first", "imported", "leave", "third"]


@pytest.mark.parametrize(
    ("min_score", "flags", "code", "second"),
    [
        (0.75, ["-x"], 0, "skipped"),
        pytest.param(0.8, [], 1, "failure", marks=pytest.mark.slow),
        pytest.param(0.75, ["-p", "xdist", "-n2"], 0, "skipped", marks=pytest.mark.slow),
        pytest.param(0.8, ["-p", "xdist", "-n2"], 1, "failure", marks=pytest.mark.slow),
    ],
)
def test_min_score_decides_whether_a_miss_fails(project, min_score, flags, code, second):
    write_suite(project, MIXED, f"min_score={min_score}")
    done = run(project, *flags)
    assert (done.code, outcomes(done)["second"]) == (code, second), done.output
    assert sorted(e for e in log(project) if e != "imported") == sorted([*MIXED, "enter", "leave"])


@pytest.mark.slow
def test_repeats_run_each_case_again(project):
    write_suite(project, {"first": "ok"}, "repeats=3")
    assert run(project).code == 0
    assert log(project) == ["imported", "enter", "first", "first", "first", "leave"]


@pytest.mark.slow
def test_a_teardown_that_raises_fails_the_session(project):
    write_suite(project, {"first": "ok"})
    done = run(project, env={"BREAK_TEARDOWN": "1"})
    assert done.code == 1
    assert "the around_suite fixture raised RuntimeError: still in use" in done.stdout


@pytest.mark.parametrize(
    "flags", [[], pytest.param(["-p", "xdist", "-n2"], marks=pytest.mark.slow)]
)
def test_load_failures_and_duplicate_names_are_collection_errors(project, flags):
    write_suite(project, MIXED, name="a_eval.py")
    write_suite(project, {"other": "ok"}, name="b_eval.py")
    project.write("c_eval.py", "import not_installed")
    project.write("old_eval.py", "raise RuntimeError('excluded')")
    project.write("pyproject.toml", '[tool.evalgate]\nexclude = ["old_*"]\n')
    done = run(project, *flags)
    assert done.code == (1 if flags else 2), done.output
    assert outcomes(done) == {"b_eval": "error", "c_eval": "error"}
    assert "Two different suites are named 'echo'" in done.stdout
    assert "enter" not in log(project)


@pytest.mark.slow
def test_no_suite_is_an_error_even_beside_passing_tests(project):
    project.write("test_fine.py", "def test_fine(): assert 1")
    done = run(project)
    assert (done.code, "nothing would be checked" in done.stdout) == (2, True)


@pytest.mark.slow
def test_suites_outside_testpaths_run_with_their_own_imports(project):
    project.write("pyproject.toml", '[tool.pytest.ini_options]\ntestpaths = ["tests"]\n')
    project.write("tests/conftest.py", "import helpers")
    project.write("tests/test_own.py", "def test_own(): assert __import__('helpers').X == 'tests'")
    for folder in ("tests", "one", "build"):
        project.write(f"{folder}/helpers.py", f"X = {folder!r}")
    for folder in ("one", "build"):
        project.suite(
            f"""
            import helpers
            def read():
                return helpers.X + __import__("helpers").X
            case = Case({folder!r}, expect=[contains({folder * 2!r})])
            suite = define_eval(name={folder!r}, target=read, cases=[case])
            """,
            f"{folder}/same_eval.py",
        )
    done = run(project)
    assert outcomes(done) == dict.fromkeys(["test_own", "one", "build"], "passed"), done.output


@pytest.mark.slow
def test_a_missing_key_stops_once(project):
    project.suite(
        """
        agent = define_agent(name="helper", model="openai:gpt-4o-mini", system_prompt="Help.")
        hello = [{"role": "user", "content": "Hello"}]
        cases = [Case(name, messages=hello, expect=[contains("ok")]) for name in "abc"]
        suites = [define_eval(name=name, target=agent, cases=cases) for name in "xy"]
        """
    )
    done = run(project)
    assert done.code == 2, done.output
    assert len(outcomes(done)) == 1
    assert "OPENAI_API_KEY" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 2), (signal.SIGTERM, 143)])
def test_a_signal_leaves_the_fixture(project, number, code):
    write_suite(project, {"slow": "hang"})
    process = project.start("--evalgate", program="pytest")
    while process.poll() is None and not (
        (project.root / "log").exists() and "slow" in log(project)
    ):
        time.sleep(0.05)
    process.send_signal(number)
    done = project.finish(process)
    assert (done.code, log(project)[-1]) == (code, "leave"), done.output


@pytest.mark.slow
def test_a_model_that_no_target_reads_fails_here_as_in_the_command(project):
    write_suite(project, {"first": "ok"})
    project.write("pyproject.toml", '[tool.evalgate]\nmodel = "openai:other"\n')
    tested, gated = run(project), project.gate()
    assert (tested.code, gated.code) == (1, 2)
    assert "the target never read it" in tested.stdout
    assert "the target never read it" in gated.stdout + gated.stderr
