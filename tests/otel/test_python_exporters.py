"""Python services under real instrumentations and exporters, with default batching."""

import re
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version

import pytest
from support.project import REPO, missing_program
from support.provider import Say
from support.traced_service import free_port

pytestmark = pytest.mark.slow

SERVICE = REPO / "tests/apps/programs/instrumented_service.py"
PACKAGES = {
    "opentelemetry": "opentelemetry-instrumentation-genai-openai",
    "openinference": "openinference-instrumentation-openai",
}
CONTENT = {
    "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "span_only",
}
SUITE = """
    import os
    suite = define_eval(target=http_target("orders", os.environ["URL"], otel=True), cases=[
        Case(f"order-{n}", variables={"question": f"Where is order {n}?"}, expect=[
            contains(f"Order {n} has"), called_tool("look_up", args={"order": n}, times=1),
            max_tool_calls(1), not_called_tool("refund"), cost(0.01),
        ])
        for n in range(32)
    ])
"""


def reply(call):
    order = int(re.search(r"order (\d+)", call.text)[1])
    if call.tool_results:
        return Say(f"Order {order} has shipped.", input_tokens=200 + order, output_tokens=7)
    return Say(None, [("look_up", {"order": order})], input_tokens=100 + order, delay=0.2)


@pytest.mark.parametrize(
    ("arguments", "env", "status"),
    [
        (["opentelemetry"], CONTENT, "passed"),
        (["opentelemetry", "--tool-spans"], {}, "passed"),
        # With neither content nor spans of tools, which tools ran is unknown.
        (["opentelemetry"], {}, "undecided"),
        (["openinference"], {"OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}, "passed"),
    ],
)
def test_32_cases_at_once_get_their_own_calls_and_tokens(project, provider, arguments, env, status):
    try:
        version(PACKAGES[arguments[0]])
    except PackageNotFoundError:
        missing_program(f"{PACKAGES[arguments[0]]} is not installed")
    provider.script(reply)
    project.suite(SUITE)
    port = free_port()
    project.env = {k: v for k, v in project.env.items() if not k.startswith("OTEL_")}
    project.env["no_proxy"] = "*"
    env = env | provider.env("openai") | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}
    command = [sys.executable, SERVICE, *arguments]
    with subprocess.Popen(command, env=project.env | env, stdout=subprocess.PIPE) as service:
        try:
            url = f"http://127.0.0.1:{int(service.stdout.readline())}/chat"
            done = project.gate(
                "--concurrency=32", env={"URL": url, "EVALGATE_OTLP_PORT": str(port)}
            )
        finally:
            service.kill()
    assert done.statuses == {f"order-{n}": status for n in range(32)}, done.output
    assert [case["tokens"] for case in done.cases.values()] == [312 + 2 * n for n in range(32)]
