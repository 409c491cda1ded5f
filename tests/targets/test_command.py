"""`command_target`, on real programs."""

import json
import signal
import socket
import sys
from pathlib import Path

import pytest
from support.server import wait_until

from evalgate import DefinitionError, command_target
from evalgate.definitions.catalog import Catalog
from evalgate.targets.base import TargetName

SECRET = "tok-4417-Zr4Qx2Lm9"
SHELL = """
def sh(name, line, *expect, **more):
    case = Case(name, expect=expect or [no_error()], **more)
    return define_eval(name=name, target=command_target(name, ["sh", "-c", line]), cases=[case])
"""
# Three children: a plain one, one whose parent has gone, and one in a session of its own.
FAMILY = (
    "echo $$ >> pids; sleep 90 & echo $! >> pids; (sleep 90 & echo $! >> pids); "
    "setsid sleep 90 & echo $! >> pids; echo waiting >&2; wait"
)


def pids(project):
    path = project.root / "pids"
    return path.read_text().split() if path.exists() else []


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def test_input_goes_in_and_output_is_the_answer(project):
    project.suite(f"""{SHELL}
from pathlib import Path
def gives(output):
    return check(lambda run: run.output == output)
ASKED = {{"variables": {{"q": "é $(touch made)"}}, "messages": [dict(role="user", content="Hi")]}}
def heard_all(run):
    said = [m["content"] for m in run.output["messages"] if m["role"] == "user"]
    return said == ["a", "b"] and run.output["sessionId"] == run.session_id

echo = sh("echo", "cat", gives(ASKED), **ASKED)
talk = sh("talk", "cat", check(heard_all), turns=["a", "b"])
text = sh("text", r"printf '\\357\\273\\2771.50\\r\\n'", gives("1.50"))
deaf = sh("deaf", "echo hi", gives("hi"), variables={{"q": "x" * 3_000_000}})
noisy = sh("noisy", "head -c 3000000 /dev/zero >&2; echo hi", gives("hi"))
piped = sh("piped", "(sleep 0.1; echo hi) &", gives("hi"))
literal = define_eval(
    target=command_target("literal", ("echo", "$HOME; *", Path("a b"))),
    cases=[Case("literal", expect=[gives("$HOME; * a b")])],
)
""")
    done = project.gate()
    assert (done.code, len(done.cases)) == (0, 7), done.output
    assert not (project.root / "made").exists()


def test_a_failure_is_the_programs_unless_it_reports_an_outage(project):
    project.suite(f"""{SHELL}
crash = sh("crash", "echo an answer; seq 100000 >&2; echo key $SHOP_TOKEN >&2; exit 3")
quiet = sh("quiet", "echo only here; exit 1")
down = sh("down", "echo try later >&2; exit 75")
killed = sh("killed", "kill -9 $$")
binary = sh("binary", r"printf '\\377'")
endless = sh("endless", "yes")
missed = sh("missed", "echo a clue >&2; echo no", contains("yes"))
blind = sh("blind", "echo hi", not_called_tool("refund"))
""")
    done = project.gate(env={"SHOP_TOKEN": SECRET})
    errored = dict.fromkeys(("crash", "quiet", "killed", "binary", "endless"), "errored")
    assert done.statuses == errored | {"down": "undecided", "missed": "failed", "blind": "failed"}
    for name, said in {
        "crash": "100000\\nkey [masked:SHOP_TOKEN]",
        "quiet": "sh exited with status 1: only here",
        "down": "sh exited with status 75: try later",
        "killed": "killed by signal 9",
        "binary": "not UTF-8",
        "endless": "past the limit of 10 MiB",
    }.items():
        assert said in json.dumps(done.cases[name])
    assert "a clue" in done.output
    assert "key [masked:SHOP_TOKEN]" in done.output
    assert SECRET not in done.output + json.dumps(done.report)
    assert "Traceback" not in done.output


@pytest.mark.slow
def test_the_timeout_kills_the_program_and_its_children(project):
    project.suite(f"{SHELL}\nslow = sh('slow', {FAMILY!r})")
    done = project.gate("--timeout", "3")
    assert done.statuses == {"slow": "errored"}
    assert "timed out after 3 s" in done.output
    assert "waiting" in done.output
    assert len(pids(project)) == 4
    wait_until(lambda: all(map(is_gone, pids(project))), 10)


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_a_signal_kills_the_program_and_its_children(project, number):
    project.suite(f"{SHELL}\nslow = sh('slow', {FAMILY!r})")
    gate = project.start("run", "--virtual")
    wait_until(lambda: len(pids(project)) == 4)
    gate.send_signal(number)
    assert project.finish(gate).code == 128 + number
    wait_until(lambda: all(map(is_gone, pids(project))), 10)


@pytest.mark.slow
def test_a_child_that_holds_the_output_open_does_not_hold_up_the_case(project):
    project.suite(
        f"{SHELL}\nleft = sh('left', 'sleep 90 & echo $! > pids; echo hi', contains('hi'))"
    )
    done = project.gate()
    assert done.code == 0, done.output
    wait_until(lambda: is_gone(*pids(project)), 10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argv", "case", "flags", "said"),
    [
        (["no-such-program"], "", [], "cannot start 'no-such-program': it is not on PATH"),
        (["sh -c true"], "", [], "Give each argument its own item"),
        (["./absent"], "", [], "there is no program at"),
        (["./smoke_eval.py"], "", [], "chmod +x"),
        (["cat"], 'tool_mocks=[{"toolName": "find", "output": 1}]', [], "inside the program"),
        (["cat"], "", ["--max-cost", "1"], "--max-cost cannot take effect"),
    ],
)
def test_a_bad_set_up_is_refused_before_any_case(project, argv, case, flags, said):
    project.suite(f"""{SHELL}
first = sh("first", "touch ran")
second = define_eval(target=command_target("app", {argv}),
    cases=[Case("a", expect=[no_error()], {case})], recorded_tool_mode="continue")
""")
    done = project.gate(*flags)
    assert done.code == 2, done.output
    assert said in " ".join(done.output.split())
    assert not (project.root / "ran").exists()


@pytest.mark.slow
def test_a_script_whose_interpreter_is_missing_is_a_bad_set_up(project):
    project.write("agent", "#!/no/such/interpreter\n").chmod(0o755)
    project.suite(
        'suite = define_eval(target=command_target("app", ["./agent"]), '
        'cases=[Case("a", expect=[no_error()])])'
    )
    done = project.gate()
    assert (done.code, "#!" in done.output) == (2, True), done.output


def test_a_column_that_looks_like_the_answer_is_not_sent(project):
    project.write("cases.csv", "question,answer\nWhy?,Because\n")
    project.suite(
        'suite = define_eval(target=command_target("app", ["cat"]), '
        'cases=load_cases("cases.csv"), graders=[no_error()])'
    )
    done = project.gate()
    assert (done.code, "looks like the answer" in done.output) == (2, True), done.output


@pytest.mark.slow
def test_a_replay_says_that_it_does_not_cover_the_program(project, provider):
    provider.script("Paris")
    project.write(
        "agent.py",
        """
        import httpx, os
        asked = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "France?"}]}
        print(httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=asked).text)
        """,
    )
    project.write("recordings/.keep", "")
    project.suite(
        f'suite = define_eval(target=command_target("app", [{sys.executable!r}, "agent.py"]), '
        'cases=[Case("a", expect=[contains("Paris")])])'
    )
    done = project.gate(env=provider.env("openai") | {"EVALGATE_REPLAY": "recordings"})
    assert done.code == 0, done.output
    assert "cannot take effect" in done.report["suites"][0]["warnings"][0]


def test_no_definition_from_outside_can_name_a_program():
    step = {"type": "command_target", "name": "call", "config": {"argv": ["true"]}}
    saved = {
        "id": "f",
        "type": "flow",
        "name": "app",
        "definition": {"name": "app", "steps": [step]},
    }
    with pytest.raises(DefinitionError, match="command_target"):
        Catalog(saved=[saved]).for_requests().find_target(TargetName("flow", "app"))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"argv": "node agent.js"}, "No shell reads it"),
        ({"argv": []}, "argv must be a list"),
        ({"argv": [""]}, "argv must be a list"),
        ({"argv": ["node", 3]}, r"argv\[1\] must be text or a path, not int"),
        ({"argv": ["node", "a\0"]}, "NUL"),
        ({"name": ["node"]}, "takes a name first"),
        ({"otel": "no"}, "True or False"),
    ],
)
def test_bad_arguments_are_refused(arguments, said):
    with pytest.raises(DefinitionError, match=said):
        command_target(**{"name": "app", "argv": ["cat"]} | arguments)


# Sends a span for the tool in argv[1]. A second argument gives it a parent that never comes.
SENDER = """
import json, os, sys, urllib.request
_, trace, parent, _ = os.environ["TRACEPARENT"].split("-")
said = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": sys.argv[1]}
span = {
    "traceId": trace, "spanId": os.urandom(8).hex(), "name": "tool",
    "parentSpanId": "ab" * 8 if sys.argv[2:] else parent,
    "startTimeUnixNano": "1000000", "endTimeUnixNano": "2000000",
    "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in said.items()],
}
body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
url = os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"}))
"""


@pytest.mark.slow
def test_the_spans_of_a_child_that_outlives_the_program_count(project):
    (project.root / "send.py").write_text(SENDER)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    project.env |= {"EVALGATE_OTLP_PORT": str(port), "EVALGATE_OTLP_WAIT": "8"}
    project.suite("""
import sys
from evalgate import not_called_tool
send = f"{sys.executable} send.py"
lines = {
    "harmless": f"{send} find; sleep 0.3 &",
    "late": f"{send} find; (sleep 1.5; {send} refund) >/dev/null 2>&1 &",
    "stuck": f"{send} find; sleep 90 &",
    "orphan": f"{send} find lost",
}
program = command_target("p", ["sh", "-c", "cut -d'|' -f2 | sh"], otel=True)
cases = [Case(name, variables={"line": f"|{line}|"}) for name, line in lines.items()]
suite = define_eval(name="p", target=program, cases=cases, graders=[not_called_tool("refund")])
""")
    done = project.gate()
    assert done.statuses == {
        "harmless": "passed",
        "late": "failed",
        "stuck": "undecided",
        "orphan": "undecided",
    }, done.output
    assert "stop or wait for its children" in done.output
    assert "flush its spans before it exits" in done.output
