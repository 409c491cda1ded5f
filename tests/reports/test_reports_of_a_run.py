"""The reports as the installed command leaves them."""

import json
import shlex

import pytest
import xmlschema
from support.project import shared_file

SECRET = "sk-live-4f9a8b7c6d5e"
AWKWARD = r"""
    import os

    def echo(text):
        print("::add-mask::printed ##[error]printed")
        if text == "raise":
            raise RuntimeError(os.environ["OPENAI_API_KEY"])
        return text.replace("KEY", os.environ["OPENAI_API_KEY"])

    texts = {
        "controls": "\x1b[31mred\x1b[0m \0 \ud800 \uffff ]]>",
        "commands": "x\n::add-mask::x\n ##[error]x",
        "日本語": "こんにちは",
        "secret": "KEY",
        "-raises": "raise",
    }
    cases = [Case(name, variables={"text": text}) for name, text in texts.items()]
    suites = [
        define_eval(name=name, target=echo, graders=[contains("absent")], cases=cases)
        for name in ("one", "two")
    ]
"""
PASSING = """
    def bot():
        return "hello"

    suite = define_eval(target=bot, cases=[Case("greets", expect=[contains("hello")])])
"""


@pytest.mark.parametrize(
    "env", [{"GITHUB_ACTIONS": "true"}, {"PYTHONIOENCODING": "cp1252"}, {"LC_ALL": "C"}]
)
def test_awkward_text_reaches_every_report_as_text(project, env):
    project.suite(AWKWARD)
    done = project.gate(env={"OPENAI_API_KEY": SECRET, **env})
    assert done.code == done.report["exitCode"] == 1, done.output
    assert done.cases["日本語"]["outputExcerpt"] == "こんにちは"
    assert len({(c.get("classname"), c.get("name")) for c in done.junit.iter("testcase")}) == 10
    files = [(project.root / name).read_text("utf-8") for name in ("junit.xml", "report.json")]
    assert not any(SECRET in text for text in [done.output, *files])
    assert "##[" not in done.output
    assert not any(line.strip().startswith("::add-mask") for line in done.output.splitlines())
    xmlschema.validate(done.junit, shared_file("data/junit-10.xsd"))


@pytest.mark.slow
def test_the_rerun_line_runs_that_case(project):
    project.suite(AWKWARD)
    project.env["OPENAI_API_KEY"] = SECRET
    lines = project.gate().stdout.splitlines()
    rerun = next(line for line in lines if "rerun:" in line and "-raises" in line)
    again = project.cli(*shlex.split(rerun)[2:], "--json", "report.json")
    assert again.statuses == {"-raises": "errored"}


@pytest.mark.slow
def test_a_killed_run_leaves_no_green_file(project):
    project.suite(PASSING)
    assert project.gate().code == 0
    project.suite("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    done = project.gate()
    assert done.report["incomplete"]
    assert done.junit.find(".//error") is not None


def test_an_unwritable_report_is_exit_2_and_said_once(project):
    project.suite(PASSING)
    (project.root / "junit.xml").mkdir()
    done = project.gate()
    assert done.code == done.report["exitCode"] == 2
    assert done.output.count("--junit: cannot write") == 1


def test_a_report_can_go_to_standard_error(project):
    project.suite(PASSING)
    done = project.cli("run", "--virtual", "--json", "/dev/stderr")
    assert json.loads(done.stderr)["exitCode"] == done.code == 0


def test_a_closed_pipe_does_not_change_the_exit_code(project):
    project.suite(PASSING)
    with project.start("run", "--virtual") as process:
        process.stdout.close()
        assert process.wait(timeout=120) == 0
