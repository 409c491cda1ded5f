"""The Node example, on the real Vercel AI SDK and OpenTelemetry exporter, with default batching."""

import re
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack

import httpx
import pytest
from support.project import REPO, missing_program
from support.provider import Fail, Say
from support.server import wait_until

pytestmark = pytest.mark.slow

EXAMPLE = REPO / "examples" / "node"
CASES = 32
PROGRAM = 'command_target("orders", ["node", "cli.js"], otel=True)'
SUITE = """
def case(n):
    def is_its_own(run):
        calls = [(call.name, call.args) for call in run.tool_calls]
        tokens = [(usage.input_tokens, usage.output_tokens) for usage in run.usage]
        return calls == [("lookup_order", {{"order_id": str(n)}})] and tokens == [(n, 1), (n, 2)]

    asked = [{{"role": "user", "content": f"Where is order {{n}}?"}}]
    graders = [check(is_its_own), contains(f"Order {{n}}"), not_called_tool("issue_refund")]
    return Case(str(n), messages=asked, expect=graders)

suite = define_eval(target={target}, cases=[case(2000 + n) for n in range({count})])
"""


@pytest.fixture
def example(project, provider):
    """Makes `project` a copy of the example, with a free port for the gate's receiver."""
    if not shutil.which("node"):
        missing_program("node is not installed")
    if not (EXAMPLE / "node_modules" / "ai").is_dir():
        missing_program("the example's packages are absent; run npm install in examples/node")
    generated = shutil.ignore_patterns("node_modules", ".evalgate", "__pycache__")
    shutil.copytree(EXAMPLE, project.root, ignore=generated, dirs_exist_ok=True)
    (project.root / "node_modules").symlink_to(EXAMPLE / "node_modules")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    project.env = {k: v for k, v in project.env.items() if not k.startswith("OTEL_")}
    project.env |= provider.env("openai") | {"EVALGATE_OTLP_PORT": str(port), "no_proxy": "*"}
    provider.script(agent)
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}


@pytest.fixture
def start_service(project):
    def start(env):
        process = running.enter_context(
            subprocess.Popen(
                ["node", "server.js"],
                cwd=project.root,
                env=project.env | env | {"PORT": "0"},
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        running.callback(process.kill)
        return re.search(r"http://\S+", process.stdout.readline())[0] + "/chat"

    with ExitStack() as running:
        yield start


def agent(call):
    """Looks an order up, and refunds it if it is asked to, or if it came late."""
    if "down" in call.text:
        return Fail(503, headers={"retry-after-ms": "1"})
    number = re.search(r"[Oo]rder (\d+)", call.text)[1]
    order, step = {"order_id": number}, len(call.tool_results)
    tokens = {"input_tokens": int(number) if number >= "2" else 10, "output_tokens": step + 1}
    if not step:
        return Say(calls=[("lookup_order", order)], **tokens)
    if step == 1 and re.search("Please refund|came late", call.text):
        return Say(calls=[("issue_refund", order)], **tokens)
    return Say(f"Order {number}: {call.tool_results[-1]}", **tokens)


def test_cases_at_once_each_get_their_own_calls_and_tokens(
    project, provider, example, start_service
):
    together = threading.Barrier(CASES, timeout=60)

    def once_all_have_asked(call):
        together.wait()
        return agent(call)

    provider.script(once_all_have_asked)
    target = f'http_target("orders", {start_service(example)!r}, output="answer", otel=True)'
    project.suite(SUITE.format(target=target, count=CASES))

    done = project.gate("smoke_eval.py", "--concurrency", CASES)

    assert done.code == 0, done.output
    assert list(done.statuses.values()) == ["passed"] * CASES
    assert done.report["tokens"] == sum(2 * (2000 + n) + 3 for n in range(CASES))
    assert done.report["costUsd"] > 0


def test_each_program_gets_its_own_trace_whatever_the_environment_says(project, provider, example):
    project.suite(
        SUITE.format(target=PROGRAM, count=3)
        + f"""
def looked_up(n):
    return Turn(f"Where is order {{n}}?", expect=[called_tool("lookup_order", times=1)])

more = define_eval(name="more", target={PROGRAM}, graders=[no_error()], cases=[
    Case("talk", turns=[looked_up(1001), looked_up(1002)],
         expect=[called_tool("lookup_order", times=2)]),
    Case("outage", turns=["down"]),
    Case("invalid", messages=[]),
])
"""
    )
    elsewhere = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{provider.url}/v1/traces",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
    }

    done = project.gate("smoke_eval.py", env=elsewhere)

    passed = dict.fromkeys(("2000", "2001", "2002", "talk"), "passed")
    assert done.statuses == passed | {"outage": "undecided", "invalid": "errored"}, done.output


def test_a_program_that_does_not_flush_its_spans_cannot_pass(project, example):
    program = project.root / "cli.js"
    program.write_text(program.read_text().replace("await sdk.shutdown()", "process.exit()"))
    project.suite(SUITE.format(target=PROGRAM, count=1))
    done = project.gate("smoke_eval.py")
    assert (done.code, done.statuses) == (3, {"2000": "undecided"}), done.output


def test_a_production_trace_turns_the_gate_red_as_in_the_guide(
    project, provider, example, start_service, serve
):
    server, quick = serve(), {"OTEL_BSP_SCHEDULE_DELAY": "100"}
    project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    suite = project.root / "orders_eval.py"
    url = start_service(example | quick)
    suite.write_text(suite.read_text().replace("http://127.0.0.1:3000/chat", url))
    done = project.gate(stored=True)
    assert (done.code, len(done.cases)) == (0, 2), done.output

    key = server.make_key(scopes=["EVALS:WRITE"])
    deployed = start_service(
        quick
        | {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{server.url}/v1/traces",
            "OTEL_EXPORTER_OTLP_TRACES_HEADERS": f"Authorization=Bearer%20{key}",
        }
    )
    asked = {"messages": [{"role": "user", "content": "Order 1002 came late"}]}
    httpx.post(deployed, json=asked, trust_env=False, timeout=60).raise_for_status()

    def production_run():
        listed = project.cli("runs", "list", "--flow", "orders").stdout
        ids = dict.fromkeys(re.findall(r"run_\w+", listed))
        return next((i for i in ids if "came late" in project.cli("runs", "show", i).stdout), None)

    name, grader = "no unasked refund", '{"kind": "not_called_tool", "name": "issue_refund"}'
    run = wait_until(production_run, 45)
    captured = project.cli("suites", "capture", "orders", run, "--name", name, "--grader", grader)
    assert captured.code == 0, captured.output

    done = project.gate(stored=True)
    assert done.code == 1, done.output
    assert done.statuses == {"status": "passed", "refund": "passed", name: "failed"}
