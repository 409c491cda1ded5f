import shutil
import sqlite3
from contextlib import closing

import pytest
from support.project import REPO
from support.provider import MODELS

pytestmark = pytest.mark.slow

APP = """
import dataclasses, os, pathlib
from evalgate import flow, tool

refunds = []
BANNED = ["darn"]

@dataclasses.dataclass
class Order:
    total: int

@tool
def look_up(key):
    return key

def desk(say):
    with pathlib.Path("calls").open("a") as log:
        log.write(say + "\\n")
    if say == "refund":
        refunds.append(say)
    if say == "raise":
        raise KeyError(say)
    if say == "down":
        from evalgate import Unavailable
        raise Unavailable("the shop is down")
    if say in ("tool", "secret tool"):
        look_up(os.environ["SHOP_TOKEN"] if say == "secret tool" else "7")
    answers = {"order": Order(3), "none": None, "json": {"n": 1}, "leak": os.environ["SHOP_TOKEN"]}
    return answers.get(say, say)

@flow("scoring")
async def scoring(ctx, say):
    await ctx.score("length", len(say))
    await ctx.asserts.equals(say)
    return say
"""
# A case's input, its arguments when stored and when regraded, its status then, and the reason.
PLAIN = "expect=[no_error()]"
ROWS = {
    "fixed grader": ("hi", "expect=[contains('ho')]", "expect=[contains('hi')]", "passed", ""),
    "new miss": ("hi", PLAIN, "expect=[contains('ho')]", "failed", ""),
    "fixed label": (
        "hi",
        "expected='ho', expect=[matches_expected()]",
        "expected='hi', expect=[matches_expected()]",
        "passed",
        "",
    ),
    "errored": ("raise", PLAIN, PLAIN, "errored", "KeyError"),
    "none": ("none", PLAIN, "expect=[not_contains('x')]", "failed", ""),
    "json": ("json", PLAIN, "expect=[check(lambda run: run.output == {'n': 1})]", "passed", ""),
    "trace": ("tool", PLAIN, "expect=[not_called_tool('look_up')]", "failed", ""),
    "constant": ("hi", PLAIN, "expect=[check(lambda r: r.text not in BANNED)]", "passed", ""),
    "masked, unread": ("secret tool", PLAIN, "expect=[contains('tool')]", "passed", ""),
    "object as text": ("order", PLAIN, "expect=[contains('3')]", "passed", ""),
    "mocks": ("tool", PLAIN, PLAIN + ", tool_mocks=[]", "undecided", "mocks have changed"),
    "outage": ("down", PLAIN, PLAIN, "undecided", "the shop is down"),
    "masked": ("leak", PLAIN, "expect=[not_contains('k9')]", "undecided", "masked"),
    "masked call": (
        "secret tool",
        PLAIN,
        "expect=[check(lambda run: 'k9' not in str(run.tool_calls))]",
        "undecided",
        "masked",
    ),
    "object": (
        "order",
        PLAIN,
        "expect=[check(lambda run: isinstance(run.output, dict))]",
        "undecided",
        "Order",
    ),
    "state": ("refund", PLAIN, "expect=[check(lambda run: not refunds)]", "undecided", "`refunds`"),
    "file": (
        "hi",
        PLAIN,
        "expect=[check(lambda run: not os.path.exists('x'))]",
        "undecided",
        "`exists`",
    ),
}


def write_suites(project, column, changed, extra=""):
    cases = "".join(
        f"Case({name!r}, variables={{'say': {row[0]!r}}}, {row[column]}),\n"
        for name, row in ROWS.items()
    )
    cases += f"Case('input', variables={{'say': {changed!r}}}, {PLAIN}), {extra}"
    project.suite(
        "import os\nfrom shop import *\n"
        f"a = define_eval(target=desk, recorded_tool_mode='continue', cases=[{cases}])\n"
        f"b = define_eval(target=scoring, graders=[scored('length', at_least={column})], cases=["
        "Case('scores', variables={'say': 'hi'}, expected='hi'),"
        "Case('asserts', variables={'say': 'hi'}, expected='ho'),"
        f"Case('self-scored', variables={{'say': 'a'}}, expected={changed!r})],"
        f"thresholds=[mean('length').at_least({column})])"
    )


def test_each_case_is_regraded_faithfully_or_not_at_all(project, database_url):
    project.env |= {"SHOP_TOKEN": "k9Zr4TqLw82hXv0PmB7s", "EVALGATE_DB": database_url}
    project.write("shop.py", APP)
    write_suites(project, 1, "a")
    first = project.gate("--label", "first try", stored=True).report["suites"]
    calls = (project.root / "calls").read_text()
    write_suites(project, 2, "b", f"Case('new', variables={{'say': 'hi'}}, {PLAIN})")

    wanted = {name: row[3:] for name, row in ROWS.items()} | {
        "input": ("undecided", "input or its mocks have changed"),
        "new": ("undecided", "new or was filtered out"),
        "scores": ("passed", ""),
        "asserts": ("failed", ""),
        "self-scored": ("undecided", "scored itself"),
    }
    # The second time, `last` is the first regrade.
    for _ in range(2):
        done = project.cli("regrade", "--json", "report.json")
        assert done.code == 1, done.output
        assert done.statuses == {name: status for name, (status, _) in wanted.items()}
        for name, (_, reason) in wanted.items():
            assert reason in (done.cases[name]["error"] or ""), name
        suites = done.report["suites"]
        assert [suite["regradeOf"] for suite in suites] == [suite["runId"] for suite in first]
    assert (project.root / "calls").read_text() == calls
    history = project.cli("history").stdout
    assert (history.count("(regrade)"), history.count("first try")) == (4, 6)
    assert project.cli("regrade", "--case", "fixed grader").code == 0
    assert project.cli("regrade", "--case", "new").code == 3


VERDICT = '{"reasoning": "fine", "verdict": "pass", "evidence": []}'
JUDGED = f"""
desk = define_agent(name="desk", model={MODELS["openai"]!r}, system_prompt="Be brief.")
suite = define_eval(target=desk, repeats=2, graders=[%s], thresholds=[mean("tokens").at_most(15)],
                    cases=[Case("a", variables={{"message": "Hi"}})])
"""


def test_only_judges_are_paid_and_recordings_of_the_target_stay(project, provider):
    provider.script(lambda call: VERDICT if "polite" in call.text else "Hello")
    project.env |= provider.env("openai", "anthropic") | {"EVALGATE_PRUNE": "1"}
    project.suite(JUDGED % "contains('Hello')")
    assert project.gate("--record", "tapes", stored=True).code == 0
    provider.calls.clear()

    project.suite(JUDGED % f"judge('Is polite.', model={MODELS['anthropic']!r})")
    assert project.cli("regrade", "--replay", "tapes").code == 2
    assert project.cli("regrade", "--max-cost", "1e-9", "--concurrency", "1").code == 3
    provider.calls.clear()
    done = project.cli("regrade", "--record", "tapes", "--json", "report.json")
    assert (done.code, len(provider.calls)) == (0, 2), done.output
    assert (done.report["tokens"], done.report["judgeTokens"]) == (None, 30)
    assert done.report["suites"][0]["thresholds"][0]["value"] == 15
    assert project.cli("compare", "report.json", "report.json").code == 0

    project.env = {name: value for name, value in project.env.items() if "API_KEY" not in name}
    assert project.cli("regrade", "--replay", "tapes").code == 0
    assert project.gate("--replay", "tapes").code == 0
    project.suite(JUDGED % "contains('Hello')")
    assert project.cli("regrade").code == 0
    assert len(provider.calls) == 2


FIXTURE = """
import contextlib, types
shop = types.SimpleNamespace(stock=5)

@contextlib.contextmanager
def stocked(case):
    open("entered", "a").close()
    shop.stock = 0
    yield

suite = define_eval(name="s", target=lambda: "ok", around_case=stocked, cases=[
    Case("state", expect=[check(lambda run: shop.stock > 0)]),
    Case("pure", expect=[check(lambda run: run.text == "ok")]),
])
"""


def test_a_fixture_is_not_entered_and_its_state_is_not_guessed(project):
    project.suite(FIXTURE)
    assert project.gate(stored=True).statuses == {"state": "failed", "pure": "passed"}
    (project.root / "entered").unlink()
    done = project.cli("regrade", "--json", "report.json")
    assert (done.code, done.statuses) == (3, {"state": "undecided", "pure": "passed"})
    assert not (project.root / "entered").exists()


ECHO = """
a = define_eval(name="a", target=lambda: "hi", cases=[Case("x", expect=[contains("hi")])])
b = define_eval(name="b", target=lambda: %r, cases=[
    Case("y", expect=[contains("hi")]), Case("z", expect=[no_error()]),
])
"""


@pytest.mark.parametrize("remote", [False, True], ids=["local", "server"])
def test_last_is_a_whole_command_and_never_its_own_baseline(project, serve, remote):
    if remote:
        server = serve()
        project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    project.suite(ECHO % "hi")
    for command in (["regrade"], ["show", "last"], ["run", "--baseline", "last"]):
        done = project.cli(*command)
        assert (done.code, "no run is stored" in done.output) == (2, True), done.output
    good = [suite["runId"] for suite in project.gate(stored=True).report["suites"]]
    assert all(run_id in project.cli("show", "last").stdout for run_id in good)

    project.suite(ECHO % "ho")
    bad = project.gate("--baseline", "last", stored=True)
    assert bad.code == 1, bad.output
    run_id = bad.report["suites"][1]["runId"]
    assert project.cli("compare", "last", "last").code == 1
    assert project.cli("compare", "last", "report.json").code == 1
    assert project.cli("regrade", "--baseline", "last").code == 1
    assert project.cli("regrade", "--baseline", "last").code == 1
    own = project.cli("regrade", run_id, "--baseline", run_id)
    assert (own.code, "is being judged" in own.output) == (2, True)
    assert "succeeded" in project.cli("runs", "show", "last").stdout


RESUMED = """
import os

def answer(n):
    if n == 1 and os.environ.get("DOWN"):
        raise Unavailable("down")
    return "no" if n == 0 and os.environ.get("BROKEN") else "yes"

cases = [Case(f"c{n}", variables={"n": n}) for n in range(3)]
suite = define_eval(target=answer, graders=[contains("yes")], cases=cases, min_score=0.6)
"""


def test_a_resumed_run_is_not_compared_with_its_own_first_half(project):
    project.suite(RESUMED)
    assert project.cli("run").code == 0
    project.env["BROKEN"] = "1"
    assert project.cli("run", env={"DOWN": "1"}).code == 3
    assert project.cli("run", "--resume").code == 0
    assert project.cli("compare", "last", "last").code == 1


TWO = """
import asyncio, contextlib, os, signal

async def stop_in(place):
    if os.environ.get("STOP") == place:
        os.kill(os.getpid(), signal.SIGINT)
        await asyncio.sleep(0.5)

async def answer(say):
    await stop_in(say)
    return say

@contextlib.asynccontextmanager
async def fixture():
    yield
    await stop_in("clean-up")

def suite(name, wanted, *said):
    cases = [Case(say, variables={"say": say}) for say in said]
    shared = dict(target=answer, min_score=0.5, around_suite=fixture)
    return define_eval(name=name, graders=[contains(wanted)], cases=cases, **shared)

first = suite("first", "o", "go", "stop")
second = suite("second", os.environ.get("WANTED", "h"), "hi")
"""


@pytest.mark.parametrize("place", ["stop", "clean-up"])
def test_suites_that_a_stopped_run_never_reached_leave_its_regrade_undecided(project, place):
    project.suite(TWO)
    assert project.cli("run", "--concurrency", "1", env={"STOP": place}).code == 130
    done = project.cli("regrade", "--json", "report.json")
    assert (done.code, "no result of 1 suite: second" in done.output) == (3, True), done.output
    (suite,) = done.report["suites"]
    assert suite["status"] == "passed"
    assert project.cli("regrade", "--case", "go").code == 0
    assert project.cli("regrade", suite["regradeOf"]).code == 0


@pytest.mark.parametrize("remote", [False, True], ids=["local", "server"])
def test_a_filtered_regrade_hides_no_suite_from_the_next_and_misses_are_listed(
    project, serve, remote
):
    if remote:
        server = serve()
        project.env |= {"EVALGATE_URL": server.url, "EVALGATE_API_KEY": server.key}
    project.suite(TWO)
    assert project.cli("run").code == 0
    assert project.cli("regrade", "--case", "go").code == 0
    assert project.cli("regrade", env={"WANTED": "x"}).code == 1
    assert project.cli("regrade").code == 0
    assert project.gate("--failed", stored=True).statuses == {"hi": "passed"}


def test_a_run_of_the_first_release_is_regraded_or_undecided(project, provider):
    released = REPO / "tests/release/fixtures/v0.1"
    shutil.copytree(released / "project", project.root, dirs_exist_ok=True)
    with closing(sqlite3.connect(project.root / "old.db")) as database:
        database.executescript((released / "store.sql").read_text("utf-8"))
        ids = dict(database.execute("SELECT name, id FROM suite_runs"))
    provider.script(lambda call: VERDICT)
    project.env |= provider.env("anthropic") | {"EVALGATE_DB": "sqlite:///old.db"}
    done = project.cli("regrade", ids["agent:desk"])
    assert (done.code, len(provider.calls)) == (0, 1), done.output
    done = project.cli("regrade", ids["flow:shout"])
    assert (done.code, "without its assertions" in done.output) == (3, True), done.output


FLAKY = """
import os

def answer(n):
    return "no" if n == 0 and os.environ.get("BROKEN") else "yes"

cases = [Case(f"c{n}", variables={"n": n}) for n in range(6)]
suite = define_eval(target=answer, graders=[contains("yes")], cases=cases)
"""


def test_a_broken_case_is_confirmed_only_by_stored_reruns(project):
    project.suite(FLAKY)
    assert project.cli("run", "--repeats", 5, "--json", "main.json").code == 0
    gate = ("--baseline", "main.json", "--regression", "significant")
    assert project.cli("run", *gate, env={"BROKEN": "1"}).code == 1
    done = project.cli("regrade", *gate, "--json", "report.json")
    assert (done.code, done.report["suites"][0]["comparison"]["broken"]) == (1, ["c0"])
    assert project.cli("compare", "main.json", "last", *gate[2:]).code == 1
    assert project.cli("run", *gate, "--no-confirm", env={"BROKEN": "1"}).code == 0
    assert project.cli("regrade", *gate).code == 3
