"""Mocks are served, and a replay never reaches a real tool."""

import pytest
from support.provider import Say

TOOL = """
import dataclasses, pathlib, queue, threading, time
from concurrent.futures import ThreadPoolExecutor

@dataclasses.dataclass
class Order:
    state: str

@tool
def refund(order: int) -> Order:
    pathlib.Path(f"real-{order}").touch()
    return Order("real")

def mock(state, **rest):
    return {"toolName": "refund", "output": {"state": state}, **rest}

def attempt(order):
    try:
        return refund(order).state
    except Exception as error:
        return f"caught {error}"
"""


def real_calls(project):
    return sorted(path.name for path in project.root.glob("real-*"))


def test_mocks_are_served_to_code(project):
    project.suite(
        TOOL
        + """
def shop(orders: list):
    with ThreadPoolExecutor(1) as pool:
        return " ".join(pool.map(attempt, orders))

def case(name, orders, mocks, expected="?"):
    return Case(name, variables={"orders": orders}, tool_mocks=mocks, expected=expected)

graders = [matches_expected()]
suite = define_eval(target=shop, recorded_tool_mode="continue", graders=graders, cases=[
    case("by input", [2, 1, 1], [mock("a"), mock("b", input={"order": 2}), mock("c")], "b a c"),
    case("error", [1], [{"toolName": "refund", "output": "no", "isError": True}], "caught no"),
    case("live", [9], None, "real"),
    case("used up", [1, 1], [mock("a")]),
    case("empty", [1], []),
    case("misfit", [1], [{"toolName": "refund", "output": 3}]),
])
stubbed = define_eval(
    name="stubbed", target=lambda: refund(1), recorded_tool_unmatched_policy="stub",
    recorded_tool_mode="continue",
    cases=[Case("stub", tool_mocks=[], expect=[contains("unavailable")])],
)
"""
    )
    done = project.gate()
    assert list(done.statuses.values()) == ["passed"] * 3 + ["errored"] * 3 + ["passed"], (
        done.output
    )
    assert "used up its 1 mock" in done.cases["used up"]["error"]
    assert "does not fit" in done.cases["misfit"]["error"]
    assert real_calls(project) == ["real-9"]


def test_a_generator_yields_its_mock(project):
    project.suite(
        TOOL
        + """
from collections.abc import AsyncIterator

@tool
def words():
    yield refund(1).state

@tool
async def orders() -> AsyncIterator[Order]:
    yield refund(2)

async def shop():
    return [*words(), *[order.state async for order in orders()]]

def case(name, text, found, expected):
    mocks = [{"toolName": "words", "output": text}, {"toolName": "orders", "output": found}]
    return Case(name, tool_mocks=mocks, expected=expected, expect=[matches_expected()])

suite = define_eval(target=shop, recorded_tool_mode="continue", cases=[
    case("lists", ["a", "b"], [{"state": "c"}, {"state": "d"}], ["a", "b", "c", "d"]),
    case("one value", "ab", {"state": "c"}, ["ab", "c"]),
])
"""
    )
    done = project.gate()
    assert done.statuses == {"lists": "passed", "one value": "passed"}, done.output
    assert real_calls(project) == []


@pytest.mark.slow
def test_no_escape_by_outliving_the_run_or_through_an_older_thread(project):
    project.suite(
        TOOL
        + """
jobs, answers, go = queue.Queue(), queue.Queue(), threading.Event()
threading.Thread(target=lambda: answers.put(attempt(jobs.get())), daemon=True).start()

def late():
    threading.Thread(target=lambda: go.wait() and answers.put(attempt(1))).start()
    return "left going"

def release():
    go.set()
    return answers.get()

def stray():
    jobs.put(2)
    return answers.get()

def suite(fn, **options):
    case = Case(fn.__name__, tool_mocks=[mock("a")], expect=[contains("replay had ended")])
    return define_eval(target=fn, recorded_tool_mode="continue", cases=[case], **options)

suites = [suite(late, timeout=0.2), suite(release), suite(stray)]
"""
    )
    done = project.gate("--concurrency", 1)
    assert done.statuses == {"late": "failed", "release": "passed", "stray": "errored"}, done.output
    assert "belongs to no case" in done.cases["stray"]["error"]
    assert real_calls(project) == []


@pytest.mark.slow
def test_an_agent_replays_a_tool_that_has_no_function(project, provider):
    provider.script(lambda call: "".join(call.tool_results) or Say(calls=[("ship", {"id": 1})]))
    project.write(
        "cases.csv",
        'name,message,tool_mocks\nserved,Hi,"[{""toolName"":""ship"",""output"":""sent""}]"\n'
        "unmatched,Hi,[]\n",
    )
    project.suite("""
        suite = define_eval(
            target=define_agent(name="desk", model="openai:a", tools=["ship"]),
            recorded_tool_mode="continue",
            cases=load_cases("cases.csv", expect=[contains("sent"), called_tool("ship", times=1)]),
        )
    """)
    done = project.gate(env=provider.env("openai"))
    assert done.statuses == {"served": "passed", "unmatched": "errored"}, done.output


def test_mocks_that_would_not_be_served_are_refused(project):
    for name, mode, tool in (("mode", "next_step", "refund"), ("name", "continue", "attempt")):
        suite = f"""
case = Case("c", tool_mocks=[{{"toolName": "{tool}", "output": 1}}], expect=[no_error()])
suite = define_eval(name="{name}", target=lambda: attempt(1), recorded_tool_mode="{mode}", cases=[case])
"""  # noqa: E501
        project.suite(TOOL + suite, f"{name}_eval.py")
    done = project.gate()
    said = " ".join(error["message"] for error in done.report["errors"])
    assert (done.code, real_calls(project)) == (2, [])
    assert '"continue"' in said
    assert "'attempt' cannot be served" in said
