"""`mockable` on apps that know nothing of evalgate, built on the real frameworks."""

import json
import re
import shutil
import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.project import REPO, missing_program
from support.provider import Say

pytestmark = pytest.mark.slow

DESKS = Path(__file__).parent / "desks"
AT_ONCE = 32

WIRING = """
import desk_on_agents, desk_on_langgraph, desk_on_pydantic_ai

by_name = desk_on_langgraph.graph.nodes["tools"].bound.tools_by_name
by_name.update(mockable(by_name))
desk_on_agents.agent.tools = mockable(desk_on_agents.agent.tools)
toolsets = mockable(desk_on_pydantic_ai.agent.toolsets)

async def on_pydantic_ai(message, session_id):
    with desk_on_pydantic_ai.agent.override(tools=[], toolsets=toolsets):
        return await desk_on_pydantic_ai.awaited(message, session_id)

APPS = [
    desk_on_langgraph.blocking, desk_on_langgraph.awaited, desk_on_agents.awaited, on_pydantic_ai
]

def write_down(run):
    import json
    calls = [[call.name, call.args, call.output] for call in run.tool_calls]
    with open(f"runs/{run.case_name}.json", "w") as file:
        json.dump({"calls": calls, "tokens": [usage.input_tokens for usage in run.usage]}, file)
    return True

def suite(name, target, cases, policy="call", **options):
    return define_eval(
        name=str(name), target=target, cases=cases, recorded_tool_mode="continue",
        recorded_tool_unmatched_policy=policy, **options,
    )
"""
CONVERSATIONS = f"""
def conversation(order):
    refund = {{"name": "refund", "args": {{"order": one_of(order, int(order))}}}}
    return Case(
        order,
        turns=[
            Turn(f"Where is order {{order}}?", expect=[
                tool_calls([{{"name": "find_order"}}]), contains(f"find_order {{order}} is done"),
            ]),
            Turn("Refund it.", expect=[
                tool_calls([refund, {{"name": "notify"}}]), contains(f"mock of {{order}}"),
            ]),
        ],
        tool_mocks=[{{"toolName": "refund", "output": f"mock of {{order}}"}}],
        expect=[check(write_down)],
    )

suites = [
    suite(number, app, [conversation(str(100 * number + n)) for n in range({AT_ONCE})])
    for number, app in enumerate(APPS, 1)
]
"""


@pytest.fixture(autouse=True)
def _desks(project, provider):
    if not all(map(find_spec, ["pydantic_ai", "agents", "langgraph", "langchain_openai"])):
        missing_program("The agent frameworks are not installed: pip install -e '.[frameworks]'")
    for program in DESKS.glob("*.py"):
        assert "evalgate" not in program.read_text(encoding="utf-8")
        shutil.copy(program, project.root)
    (project.root / "runs").mkdir()
    (project.root / "real").touch()
    # LangChain would send its traces away if the environment asked for that.
    project.env = {k: v for k, v in project.env.items() if not k.startswith(("LANGS", "LANGC"))}
    project.env |= provider.env("openai")


def gate(project, *flags):
    started = project.start("run", "--virtual", "--json", "report.json", *flags)
    return project.finish(started, timeout=600)


def real_calls(project):
    return sorted((project.root / "real").read_text(encoding="utf-8").splitlines())


def test_32_conversations_at_once_with_one_tool_mocked_do_not_mix(project, provider):
    all_in_flight = threading.Barrier(AT_ONCE, timeout=120)

    def model(call):
        # In the second turn, only the app's own memory holds the number.
        [order] = set(re.findall(r"\d{3}", call.text))
        args, tokens, results = {"order": order}, int(order), call.tool_results
        if not results:
            all_in_flight.wait()
            return Say(calls=[("find_order", args)], input_tokens=tokens)
        if len(results) == 1 and "Refund it." in call.text:
            return Say(calls=[("refund", args), ("notify", args)], input_tokens=tokens)
        return Say("; ".join(results), input_tokens=tokens)

    provider.script(model)
    project.suite(WIRING + CONVERSATIONS)

    done = gate(project, "--concurrency", AT_ONCE)

    assert done.code == 0, done.output[-5000:]
    assert len(done.cases) == 4 * AT_ONCE
    for order in done.cases:
        assert json.loads((project.root / "runs" / f"{order}.json").read_bytes()) == {
            "calls": [
                ["find_order", {"order": order}, f"find_order {order} is done"],
                ["refund", {"order": order}, f"mock of {order}"],
                ["notify", {"order": order}, f"notify {order} is done"],
            ],
            "tokens": [int(order)] * 4,
        }
    real = [f"{name} {order}" for name in ("find_order", "notify") for order in done.cases]
    assert real_calls(project) == sorted(real)


FAULTS = """
import json
from typing import Annotated
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool as langchain_tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, interrupt
from ledger import note

def ask(name, *calls, mocks=({"toolName": "refund", "output": "mock"},), expect=()):
    turns = [json.dumps(calls)]
    return Case(name, turns=turns, tool_mocks=mocks, expect=[no_error(), *expect])

REFUND, FAILS = ["refund", {"order": "1"}], {"toolName": "refund", "output": "no", "isError": True}
suites = [
    each
    for n, app in enumerate(APPS)
    for each in [
        suite(f"call {n}", app, [
            ask(f"{n} used up", REFUND, REFUND),
            ask(f"{n} invalid", ["refund", {}], expect=[not_contains("mock"), max_tool_calls(1)]),
            ask(f"{n} raises", REFUND, mocks=[FAILS], expect=[called_tool("refund", times=1)]),
        ]),
        suite(f"fail {n}", app, [ask(f"{n} no mock", ["notify", {"order": "1"}])], "fail"),
    ]
]
suites.append(suite("original", desk_on_pydantic_ai.awaited, [
    ask("original", ["refund", {"order": "original"}]),
]))

@langchain_tool
def erase(order: str) -> str:
    "Erases, once a person agrees."
    interrupt("Sure?")
    return note("erase", order)

@langchain_tool
def move(order: str, call: Annotated[str, InjectedToolCallId]) -> Command:
    "Updates the state."
    return Command(update={"messages": [ToolMessage("moved", tool_call_id=call)]})

@langchain_tool(response_format="content_and_artifact")
def search(order: str) -> tuple[str, object]:
    "Searches."
    return "found", ["an artifact"]

@langchain_tool
@tool
async def twice(order: str) -> str:
    "Is a tool of both kinds."
    return "once"

def plain(when: __import__("datetime").datetime, state: Annotated[dict, InjectedState]) -> str:
    "Is no tool yet."
    return "plain"

tools = mockable(mockable([erase, move, search, twice, plain]))
graph = create_agent(ChatOpenAI(model="gpt-4o-mini"), tools, checkpointer=InMemorySaver())

async def shapes(message, session_id):
    given = Command(resume=True) if message == "Yes" else {"messages": [("user", message)]}
    state = await graph.ainvoke(given, {"configurable": {"thread_id": session_id}})
    return state["messages"][-1].text or "Sure?"

CALLS = [[name, {"order": "1"}] for name in ("move", "search", "twice")]
CALLS.append(["plain", {"when": "2026-01-02T03:04:00Z"}])
MOCKS = [{"toolName": name, "output": {"mock": name}} for name, _ in CALLS]
suites.append(suite("shapes", shapes, graders=[check(write_down)], cases=[
    ask("real", *CALLS, mocks=None),
    ask("mocked", *CALLS, mocks=MOCKS, expect=[contains('{"mock": "move"}')]),
    Case("paused", turns=[
        json.dumps([["erase", {"order": "1"}]]), Turn("Yes", expect=[called_tool("erase")]),
    ]),
]))
"""


def test_a_framework_hides_no_fault_and_counts_no_call_twice(project, provider):
    def model(call):
        asked = json.loads(re.search(r"^\[\[.*", call.text, re.MULTILINE)[0])
        return "; ".join(call.tool_results) or Say(calls=asked)

    provider.script(model)
    project.suite(WIRING + FAULTS)

    done = gate(project)

    assert done.code == 1, done.output[-5000:]
    expected = {"original": "undecided", "real": "passed", "mocked": "passed", "paused": "passed"}
    for n in range(4):
        expected |= {f"{n} used up": "errored", f"{n} no mock": "errored", f"{n} invalid": "passed"}
        # Of the three, only pydantic-ai lets a tool's exception end the run.
        expected[f"{n} raises"] = "errored" if n == 3 else "passed"
    assert done.statuses == expected, done.output
    for n in range(4):
        assert "used up its 1 mock" in done.cases[f"{n} used up"]["error"]
        assert "it has no mock" in done.cases[f"{n} no mock"]["error"]
    assert "build the agent from the tools that it returns" in " ".join(done.output.split())
    assert real_calls(project) == ["erase 1", "refund original"]

    def calls(name):
        return json.loads((project.root / "runs" / f"{name}.json").read_bytes())["calls"]

    order = {"order": "1"}
    assert calls("real") == [
        ["move", order, "moved"],
        ["search", order, "found"],
        ["twice", order, "once"],
        ["plain", {"when": "2026-01-02T03:04:00Z"}, "plain"],
    ]
    assert calls("mocked") == [[name, args, {"mock": name}] for name, args, _ in calls("real")]
    assert calls("paused") == [["erase", order, "erase 1 is done"]]


PRODUCTION = """
import asyncio, sys
from evalgate import DefinitionError, mockable

assert mockable([len])[0]("ab") == 2
assert not {"agents", "langchain_core", "pydantic", "pydantic_ai"} & set(sys.modules)

import desk_on_agents, desk_on_langgraph, desk_on_pydantic_ai
from agents import WebSearchTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_ai import Tool

def copies(tools, shown):
    before = [dict(vars(each)) for each in tools]
    copied = mockable(tools)
    assert [*map(shown, copied)] == [*map(shown, tools)]
    for each, twin, fields in zip(tools, copied, before):
        assert twin is not each and isinstance(twin, type(each))
        assert all(vars(each)[key] is value for key, value in fields.items())
    return copied

*_, notify = copies(desk_on_langgraph.TOOLS, convert_to_openai_tool)
assert notify.invoke("1") == asyncio.run(notify.ainvoke({"order": "1"})) == "notify 1 is done"
agent = desk_on_agents.agent
agent.tools = copies(agent.tools, lambda t: (t.name, t.description, t.params_json_schema))
assert asyncio.run(desk_on_agents.awaited("Go", "one")) == "refund 2 is done"
copies([Tool(desk_on_pydantic_ai.send)], lambda each: each.tool_def)

for hosted in WebSearchTool(), {"type": "web_search"}, desk_on_pydantic_ai.Notice, "refund":
    try:
        mockable([len, hosted])
    except DefinitionError as error:
        assert "cannot intercept tools[1]" in str(error)
    else:
        raise AssertionError(hosted)
"""


def test_outside_a_run_the_copies_are_the_tools_that_they_were(project, provider):
    provider.script(
        lambda call: "".join(call.tool_results) or Say(calls=[("refund", {"order": "2"})])
    )
    program = project.write("production.py", PRODUCTION)
    done = subprocess.run(
        [sys.executable, program], cwd=project.root, env=project.env, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("page", ["langgraph.md", "openai-agents.md"])
def test_the_suite_in_the_guide_passes(project, provider, page):
    text = (REPO / "docs" / "guides" / page).read_text(encoding="utf-8")
    for name, code in re.findall(r"^```python\n# (\S+)\n(.*?)^```$", text, re.M | re.S):
        project.write(name, code)
    find, refund = (Say(calls=[(n, {"order": "1002"})]) for n in ("find_order", "issue_refund"))
    provider.script([find, "It was lost. Refund it?", refund, "Done."])

    done = gate(project)

    assert done.statuses == {"asks first": "passed"}, done.output
    assert provider.calls[-1].tool_results == ["Order 1002 was lost.", "Refunded."]
