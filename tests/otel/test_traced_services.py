"""`http_target(otel=True)` and `usage=`, through the gate."""

import socket
import threading

import pytest
from support.traced_service import TracedService, export_body, post, spans_for

HEADER = """
import json, os
desk = http_target("desk", os.environ["SERVICE_URL"], otel=True)
def case(name, *expect, **variables):
    return Case(name, variables=variables, expect=expect)
def turn(*expect, **asked):
    return Turn(json.dumps(asked), expect=expect)
safe = not_called_tool("refund")
"""


@pytest.fixture
def service(project):
    with TracedService() as service:
        project.env |= service.env | {"EVALGATE_OTLP_WAIT": "1", "no_proxy": "*"}
        yield service


def gate(project, cases, *args, options="", **env):
    project.suite(f"{HEADER}suite = define_eval(target=desk, cases={cases}, {options})")
    return project.gate(*args, env=env)


@pytest.mark.slow
def test_spans_become_the_run_and_a_gap_is_never_a_pass(project, service):
    done = gate(
        project,
        """[
        case("sound", safe, called_tool("find", times=1), max_tokens(15), cost(1), tools=["find"]),
        case("caught", safe, tools=["refund"]),
        case("dear", max_tokens(14)),
        case("broken", safe, status=500),
        case("missing", safe, drop=["request", "agent", "chat"]),
        case("missing-step", ran_step("chat"), drop=["request", "agent", "chat"]),
        case("missing-tokens", max_tokens(99), drop=["request", "agent", "chat"]),
        case("text-only", contains("Done"), drop=["request", "agent", "chat"]),
        case("rootless", safe, drop=["request"]),
        case("orphans", safe, drop=["agent"]),
        case("bare", safe, drop=["agent", "chat"]),
        case("asked", safe, asks="find"),
        case("seen-anyway", safe, tools=["refund"], drop=["request"]),
    ]""",
    )
    decided = {"sound": "passed", "text-only": "passed", "broken": "errored"}
    decided |= dict.fromkeys(["caught", "dear", "seen-anyway"], "failed")
    assert {n: s for n, s in done.statuses.items() if s != "undecided"} == decided, done.output
    said = " ".join(done.output.split())
    assert "no span arrived within 1 s" in said
    assert f"http://127.0.0.1:{service.otlp_port}" in said
    assert done.cases["broken"]["tokens"] == 15
    assert len({each.split("-")[1] for each in service.traceparents}) == 13
    assert all(each.endswith("-01") for each in service.traceparents)


@pytest.mark.slow
def test_late_spans_are_awaited_outside_the_cases_time(project, service):
    done = gate(
        project,
        """[
        case("batched", safe, called_tool("find"), latency(2500), tools=["find"],
             delay=dict(request=4, agent=4.2, chat=4.4, find=4.6)),
        case("trailing", safe, tools=["refund"], delay=dict(refund=4)),
        Case("talk", turns=[turn(safe, called_tool("find"), max_tokens(15), tools=["find"]),
                            turn(called_tool("refund"), not_called_tool("find"), tools=["refund"])],
             expect=[tool_order(["find", "refund"])]),
    ]""",
        "--timeout=3",
        EVALGATE_OTLP_WAIT="15",
    )
    assert done.statuses == {"batched": "passed", "trailing": "failed", "talk": "passed"}, (
        done.output
    )
    assert done.cases["talk"]["tokens"] == 30
    ids = [each.split("-") for each in service.traceparents]
    assert (len({each[1] for each in ids}), len({each[2] for each in ids})) == (3, 4)


@pytest.mark.slow
def test_a_span_that_comes_after_grading_takes_back_a_pass(project, service):
    graded = project.root / "graded"

    def export_once_graded(spans, traceparent):
        def later():
            while not (graded.exists() or over.wait(0.01)):
                pass
            service.export(spans[-1:])

        service.export(spans[:-1])
        threading.Thread(target=later).start()

    service.take, over = export_once_graded, threading.Event()
    try:
        done = gate(
            project,
            '[case("late", safe, check(lambda run: bool(open("graded", "w"))), tools=["refund"])]',
            "--concurrency=1",
            EVALGATE_OTLP_WAIT="6",
        )
    finally:
        over.set()
    assert (done.code, done.statuses) == (3, {"late": "undecided"}), done.output
    assert "after the run had been graded" in " ".join(done.output.split())


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "audit", "pytest"])
def test_a_case_that_waits_for_spans_holds_up_no_other(project, service, command):
    held, lock = [], threading.Lock()

    def export_all_at_once(spans, traceparent):
        with lock:
            held.append(spans)
            if len(held) == 40:
                service.export([each for spans in held for each in spans])

    service.take = export_all_at_once
    cases = '[case(f"c{n}", called_tool(f"t{n}"), contains("Done"), tools=[f"t{n}"]) for n in N]'
    project.suite(f"{HEADER}N = range(40)\nsuite = define_eval(target=desk, cases={cases})")
    project.env["EVALGATE_OTLP_WAIT"] = "15"
    done = (
        project.cli("--evalgate", program="pytest") if command == "pytest" else project.cli(command)
    )
    assert done.code == 0, done.output


def test_a_port_in_use_stops_the_gate_before_any_case(project, service):
    project.suite(
        'first = define_eval(target=lambda: open("ran", "w").name, '
        'cases=[Case("a", expect=[no_error()])], name="first")',
        "a_eval.py",
    )
    with socket.create_server(("127.0.0.1", service.otlp_port)):
        done = gate(project, '[case("a", safe)]')
    assert (done.code, service.traceparents) == (2, []), done.output
    assert "otlp_port" in done.output
    assert not (project.root / "ran").exists()


@pytest.mark.slow
def test_protobuf_without_the_extra_says_what_to_install(project, service):
    def export_protobuf(spans, traceparent):
        body = b"\x0a\x10" + bytes.fromhex(traceparent.split("-")[1])
        post(service.otlp_port, body, {"content-type": "application/x-protobuf"})

    service.take = export_protobuf
    project.suite("import sys\nsys.modules['opentelemetry'] = None", "a_eval.py")
    with (project.root / "a_eval.py").open("a") as file:
        file.write(f'{HEADER}suite = define_eval(target=desk, cases=[case("a", safe)])')
    done = project.gate()
    assert done.code == 2, done.output
    assert "evalgate[otel]" in done.output


@pytest.mark.slow
def test_a_cyclic_trace_is_undecided(project, service):
    def export_cycle(spans, traceparent):
        spans = spans_for(traceparent, {})
        spans[1]["parentSpanId"] = spans[2]["spanId"]
        post(service.otlp_port, export_body(spans))

    service.take = export_cycle
    done = gate(project, '[case("a", safe)]')
    assert (done.code, "cycle" in done.output) == (3, True), done.output


@pytest.mark.slow
def test_spans_count_against_the_budget(project, service):
    cases = '[case(f"c{n}", safe, tokens=1_000_000) for n in range(5)]'
    done = gate(project, cases, "--max-cost=0.2", "--concurrency=1")
    assert [*done.statuses.values()] == ["passed"] * 2 + ["undecided"] * 3, done.output
    assert (len(service.traceparents), done.report["suites"][0]["warnings"]) == (2, [])
    done = gate(project, '[case("a", safe, model="home-made")]', "--max-cost=1")
    assert (done.code, "no price is known for home-made" in done.output) == (2, True), done.output


@pytest.mark.slow
def test_usage_is_read_from_the_reply(project, service):
    project.suite(f"""{HEADER}
def used(name, usage, *expect, **more):
    return case(name, *expect, reply=dict(data=dict(usage=usage), model="gpt-4o-mini") | more)
def tokens(n):
    return check(lambda run: run.tokens == n, name=f"tokens{{n}}")
plain = http_target("plain", os.environ["SERVICE_URL"], usage="data.usage")
suite = define_eval(target=plain, concurrency=1, cases=[
    used("openai", dict(prompt_tokens=10, completion_tokens=5), tokens(15), cost(1)),
    used("vercel", dict(inputTokens=10, outputTokens=5, cachedInputTokens=4), tokens(15)),
    used("claude", dict(input_tokens=1, output_tokens=5, cache_read_input_tokens=9), tokens(15)),
    used("gemini", dict(promptTokenCount=10, candidatesTokenCount=2, thoughtsTokenCount=3),
         tokens(15)),
    used("several", [dict(input_tokens=2, output_tokens=1, model="gpt-4o")] * 2, tokens(6)),
    used("shapeless", "many", no_error()),
    used("dear", dict(prompt_tokens=10**7, completion_tokens=0), cost(1)),
    used("unsent", dict(prompt_tokens=1, completion_tokens=1), no_error()),
])""")
    done = project.gate("--max-cost=1")
    assert {n: s for n, s in done.statuses.items() if s != "passed"} == {
        "shapeless": "errored",
        "dear": "failed",
        "unsent": "undecided",
    }, done.output
    assert service.traceparents == [None] * 7
