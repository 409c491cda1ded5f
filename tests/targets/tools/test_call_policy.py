"""Under the policy "call", a tool with no mock runs for real, and a mocked one never does."""

import pytest
from support.provider import MODELS, Say

SHOP = """
import sys
from evalgate import mockable

def note(what):
    with open("real", "a") as file:
        file.write(what + "\\n")
    return "real"

def find(who: str):
    return note(f"find {who}")

def refund(who: str):
    return note(f"refund {who}")

TOOLS = mockable({"find": find, "refund": refund, "both": lambda who: attempt("refund", who)})

def attempt(name, who):
    try:
        return TOOLS[name](who)
    except Exception:
        return "caught"

if __name__ == "__main__":
    print(attempt(*sys.argv[1:]))
"""
PRELUDE = """
import subprocess, sys
from concurrent.futures import ThreadPoolExecutor
import shop

def mock(output="mock", **more):
    return {"toolName": "refund", "output": output, **more}

def case(who, names, mocks, expected="?", **more):
    variables = {"names": names.split(), "who": who}
    return Case(who, variables=variables, tool_mocks=mocks, expected=expected, **more)

def suite(target, cases, policy="call", **more):
    return define_eval(
        target=target, cases=cases, graders=[matches_expected()], recorded_tool_mode="continue",
        recorded_tool_unmatched_policy=policy, **more,
    )
"""


def real_calls(project):
    return sorted((project.root / "real").read_text().splitlines())


@pytest.mark.slow
def test_only_a_name_with_no_mock_runs(project, provider):
    project.write("shop.py", SHOP)
    project.suite(
        PRELUDE
        + f"""
def desk(names, who):
    with ThreadPoolExecutor(1) as pool:
        return " ".join(pool.submit(shop.attempt, name, who).result() for name in names)

by_input = [mock("other"), mock("chosen", input={{"who": one_of("x", "picked")}})]
code = suite(desk, [
    case("mixed", "find refund", [mock()], "real mock", expect=[tool_order(["find", "refund"])]),
    case("inside", "both", [mock()], "mock"),
    case("picked", "refund refund", by_input, "chosen other"),
    case("unlike", "refund", [mock(input={{"who": "someone else"}})], "mock"),
    case("none", "refund", [], "real"),
    case("used up", "refund refund", [mock()], "mock caught"),
])
clerk = define_agent(name="clerk", model={MODELS["openai"]!r}, tools=[shop.find, shop.refund])
ask = {{"variables": {{"message": "Go"}}, "tool_mocks": [mock()]}}
agent = suite(clerk, [Case("agent", expected="real mock", **ask)])
"""
    )
    both = Say(calls=[("find", {"who": "agent"}), ("refund", {"who": "agent"})])
    provider.script(lambda call: " ".join(call.tool_results) or both)

    done = project.gate(env=provider.env("openai"))

    assert [name for name, s in done.statuses.items() if s != "passed"] == ["used up"], done.output
    assert "used up its 1 mock" in done.cases["used up"]["error"]
    assert real_calls(project) == ["find agent", "find mixed", "refund none"]


@pytest.mark.slow
def test_a_child_process_runs_only_what_no_replay_mocks(project):
    project.write("shop.py", SHOP)
    project.suite(
        PRELUDE
        + """
def desk(names, who):
    return subprocess.check_output([sys.executable, "shop.py", *names, who], text=True).strip()

strict = suite(desk, [case("strict", "find", [mock()], "caught")], "fail", name="a")
lenient = suite(desk, name="b", cases=[
    case("free", "find", [mock()], "real", expect=[called_tool("find", times=1)]),
    case("mocked", "refund", [mock()], "caught"),
])
"""
    )
    done = project.gate()
    assert done.statuses == {"strict": "errored", "free": "passed", "mocked": "errored"}
    assert real_calls(project) == ["find free"]


def test_a_copy_that_is_thrown_away_is_refused_before_anything_runs(project):
    project.suite(
        """
def refund():
    open("real", "w").close()

mockable([refund])
suite = define_eval(
    target=refund, recorded_tool_mode="continue", recorded_tool_unmatched_policy="call",
    cases=[Case("a", tool_mocks=[{"toolName": "refund"}], expect=[no_error()])],
)
"""
    )
    done = project.gate()
    assert done.code == 2
    assert "what mockable() returned for it is not used" in done.output
    assert not (project.root / "real").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("then", "now", "code"), [("call", "call", 0), ("call", "fail", 3), ("fail", "call", 3)]
)
def test_a_regrade_under_another_policy_is_undecided(project, then, now, code):
    project.write("shop.py", SHOP)
    text = """
def desk(names, who):
    return shop.attempt(*names, who)

checked = suite(desk, [case("a", "find", [mock()], "real")], {!r})
"""
    project.suite(PRELUDE + text.format(then))
    project.gate(stored=True)
    project.suite(PRELUDE + text.format(now))
    done = project.cli("regrade")
    assert done.code == code, done.output
