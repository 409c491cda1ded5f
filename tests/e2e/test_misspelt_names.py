"""A misspelt name, a lost suite or a repeated flag never removes a check."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalgate import Client
from evalgate.schema.refusals import Invalid
from evalgate.schema.spelling import near_miss


def errors(done):
    return "\n".join(f"{error['file']}: {error['message']}" for error in done.report["errors"])


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("mesage", "message"),
        ("messgae", "message"),
        ("Message", "message"),
        ("dryrun", "dry_run"),
        ("dryRun", "dry_run"),
        ("issue_refunds", "issue_refund"),
        ("isue-refnd", "issue_refund"),
        ("queries", "query"),
        ("ids", "id"),
    ],
)
def test_a_slip_is_a_near_miss(name, meant):
    assert near_miss(name, ["other", meant]) == meant


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("get_user", "set_user"),
        ("unlock_account", "lock_account"),
        ("search_v1", "search_v2"),
        ("min_tokens", "max_tokens"),
        ("user_id", "user_ip"),
        ("decrypt", "encrypt"),
        ("expected_tone", "tone"),
        ("x", "y"),
    ],
)
def test_another_word_is_no_near_miss(name, other):
    assert near_miss(name, [other]) is None
    assert near_miss(other, [name]) is None


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("abcdefgh", min_size=4, max_size=12), st.integers(0, 11))
def test_any_dropped_letter_is_a_near_miss(word, at):
    at %= len(word)
    assert near_miss(word[:at] + word[at + 1 :], [word]) == word


PRELUDE = """
    import dataclasses
    import pydantic

    @tool
    def issue_refund(order_id: str) -> str:
        "Refunds."
        return "done"

    def one(name, target, *expect, **case):
        cases = [Case(name, expect=expect or [no_error()], **case)]
        return define_eval(name=name, target=target, cases=cases)

    def bot(message="hello"):
        record_messages([])
        return message

    def rest(message="hello", **more):
        return more.get("messages_") or message

    def recorded():
        call = {"name": "close_account", "arguments": '{"user_id": 7}'}
        calls = [{"id": "1", "type": "function", "function": call}]
        record_messages([{"role": "assistant", "content": None, "tool_calls": calls}])
        return "ok"
"""


@pytest.mark.slow
def test_near_misses_are_refused_before_any_case_runs(project):
    project.suite(
        PRELUDE
        + """
    class Options(pydantic.BaseModel):
        dry_run: bool = False

    @dataclasses.dataclass
    class Line:
        quantity: int = 1

    def nested(options: Options | None = None, lines: list[Line] = ()):
        return "ok"

    @flow("f")
    async def code_flow(ctx, dry_run: bool = False):
        return ctx.event.name

    agent = define_agent(name="a", model="openai:m", tools=[issue_refund])
    step = {"type": "execute-agent", "name": "ask", "config": {"agentId": "a"}}
    declared = define_flow(name="d", steps=[step])
    turn = [{"role": "user", "content": "Hi"}]
    suites = [
        one("function", bot, variables={"mesage": "x"}),
        one("kwargs", rest, variables={"mesage": "x"}),
        one("conversation", bot, messages=turn),
        one("flow", code_flow, variables={"dryRun": True}),
        one("model", nested, variables={"options": {"dryrun": True}}),
        one("dataclass", nested, variables={"lines": [{"quantty": 2}]}),
        one("agent", agent, variables={"mesage": "x"}, messages=turn),
        one("declared", declared, variables={"mesage": "x", "answer": "y"}),
        one("tool", bot, not_called_tool("issue_refunds")),
        one("never", agent, called_tool("issueRefund", times=0), messages=turn),
        one("declared tool", declared, not_called_tool("isue_refund"), messages=turn),
    ]
    """
    )
    env = {"OPENAI_API_KEY": "made-up-0123456789", "OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}
    done = project.gate(env=env)
    assert done.code == 2
    meant = dict.fromkeys(["function", "kwargs", "conversation", "agent", "declared"], "message")
    meant |= {"flow": "dry_run", "model": "dry_run", "dataclass": "quantity"}
    meant |= dict.fromkeys(["tool", "never", "declared tool"], "issue_refund")
    said = {e["message"].split("'")[1]: e["message"] for e in done.report["errors"]}
    assert said.keys() == meant.keys(), errors(done)
    for suite, name in meant.items():
        assert f"Did you mean {name!r}?" in said[suite]


@pytest.mark.slow
def test_similar_names_that_are_meant_stay_green(project):
    project.suite(
        PRELUDE
        + """
    @tool
    def issue_refunds():
        return "all"

    def reads(run):
        return run.variables["massage"] == "Thai"

    suites = [
        one("both given", bot, variables={"message": "a", "massage": "b"}),
        one("for a check", bot, check(reads), variables={"massage": "Thai"}),
        one("read from kwargs", rest, variables={"messages_": "x"}),
        one("unrelated", bot, variables={"category": "x"}),
        one("two tools", bot, not_called_tool("issue_refunds")),
        one("another tool", bot, not_called_tool("delete_account")),
        one("apart", recorded, called_tool("close_account"), not_called_tool("close_accounts")),
    ]
    """
    )
    done = project.gate()
    assert done.code == 0, done.output
    assert len(done.statuses) == 7


@pytest.mark.parametrize(
    ("grader", "meant"),
    [
        ('not_called_tool("close_acount")', "close_account"),
        ('called_tool("close_account", args={"userid": 7}, times=0)', "user_id"),
    ],
)
def test_a_tool_known_only_from_its_call_is_matched_too(project, grader, meant):
    project.suite(f"{PRELUDE}\n    suite = one('s', recorded, {grader})")
    done = project.gate()
    assert done.code == 2
    assert f"Did you mean {meant!r}?" in errors(done)


HELPERS = """
    from evalgate import *

    def make(name):
        return define_eval(name=name, target=lambda: name, cases=[Case("a", expect=[no_error()])])

    def pick(name):
        return {each: make(each) for each in ("picked", "spare")}[name]

    shared, unused = make("shared"), make("unused")
"""


@pytest.mark.slow
def test_a_suite_that_is_lost_is_refused(project):
    project.write("helpers.py", HELPERS)
    project.suite("from b_eval import suite", "a_eval.py")
    project.suite(
        """\
        from helpers import make
        cases = [Case("a", expect=[no_error()])]
        suite = define_eval(name="rebound", target=print, cases=cases)
        define_eval(name="unassigned", target=print, cases=cases)
        for name in ("looped", "last"):
            suite = make(name)
        """,
        "b_eval.py",
    )
    done = project.gate()
    assert done.code == 2
    assert [line.partition(", which")[0] for line in errors(done).splitlines()] == [
        "b_eval.py: Line 4 defines the suite 'rebound'",
        "b_eval.py: Line 5 defines the suite 'unassigned'",
        "b_eval.py: Line 7 defines the suite 'looped'",
    ]


@pytest.mark.slow
def test_suites_of_helpers_are_not_lost(project):
    project.write("helpers.py", HELPERS)
    project.suite("""
        import dataclasses
        from helpers import make, pick, shared

        suites = [make("listed"), pick("picked"), dataclasses.replace(make("copied"), repeats=2)]
    """)
    done = project.gate()
    assert done.code == 0, done.output
    assert len(done.report["suites"]) == 4


@pytest.mark.slow
def test_a_run_is_not_started_on_a_misspelt_input(project, monkeypatch):
    project.write(
        "refunding.py",
        """
        from evalgate import flow

        @flow("refund", triggers=[{"event": "asked"}])
        async def refund(ctx, order: str, dry_run: bool = False):
            return "dry" if dry_run else "refunded"
        """,
    )
    slip = {"order": "1", "dryrun": True}
    done = project.cli(
        "runs", "trigger", "refund", "--app", "refunding", "--input", json.dumps(slip)
    )
    assert done.code == 2
    assert "Did you mean 'dry_run'?" in done.stderr

    monkeypatch.chdir(project.root)
    with Client(apps=["refunding"]) as client:
        dataset = client.datasets.create(name="orders")
        client.datasets.add_item(dataset["id"], input=slip)
        for start in (
            lambda: client.events.send("asked", data=slip),
            lambda: client.datasets.run_eval(dataset["id"], workflow="refund"),
        ):
            with pytest.raises(Invalid, match="Did you mean 'dry_run'"):
                start()
    assert "refund" not in project.cli("runs", "list").stdout


THREE = """
    cases = [Case(name, variables={"name": name}) for name in ("broken", "fine", "other")]
    suite = define_eval(name="s", target=lambda name: name, graders=[contains("i")], cases=cases)
"""


@pytest.mark.slow
def test_each_keyword_selects_and_must_match(project):
    project.suite(THREE)
    done = project.gate("-k", "broken", "-k", "FINE")
    assert (done.code, done.statuses) == (1, {"broken": "failed", "fine": "passed"})
    assert "2 cases" in project.cli("list", "-k", "broken", "-kfine").stdout
    done = project.gate("-k", "borken", "-k", "fine")
    assert done.code == 2
    assert "Did you mean 'broken'?" in errors(done)


@pytest.mark.slow
def test_a_repeated_flag_is_refused_and_leaves_no_green_report(project):
    project.suite(THREE)
    reports = [project.write(name, '{"exitCode": 0}') for name in ("a.json", "b.json")]
    done = project.cli("run", "--virtual", "-k", "fine", "--json", "a.json", "--json=b.json")
    assert done.code == 2
    assert "--json takes one value" in done.stderr
    assert all(json.loads(report.read_text())["exitCode"] for report in reports)
    done = project.cli("runs", "trigger", "f", "--input", "{}", "--input", "{}")
    assert "--input takes one value" in done.stderr
    assert project.gate("-k", "fine", "--strict", "--no-strict").code == 0


@pytest.mark.parametrize(
    "words", [("--label", "--strict"), ("--exclude-tag", "--timeout=5"), ("-k", "-q")]
)
def test_a_flag_is_not_taken_as_the_value_of_another(project, words):
    project.suite(THREE)
    done = project.gate("-k", "fine", *words)
    assert (done.code, done.report["exitCode"]) == (2, 2)
    assert f"{words[0]} needs a value, and is followed by the flag {words[1]}" in done.stderr


@pytest.mark.slow
def test_a_value_may_begin_with_a_dash(project):
    project.suite(THREE)
    for words in (["--label=--strict"], ["--label", "-1"], ["--label", "--no such flag"]):
        assert project.gate("-k", "fine", *words).code == 0


@pytest.mark.slow
def test_a_misspelt_variable_is_refused(project):
    project.suite(THREE)
    done = project.gate("-k", "fine", env={"EVALGATE_STRCT": "1"})
    assert done.code == 2
    assert "Did you mean EVALGATE_STRICT?" in done.output
    others = {"EVALGATE_MODE": "ci", "EVALGATE_MODEL": "", "EVALGATE_TEAM": "a"}
    assert project.gate("-k", "fine", env=others).code == 0


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.slow
def test_more_repeats_ask_for_the_same_share_of_passes(project, stored):
    project.suite("""
        answers = iter("yyynnn")
        cases = [Case("a", expect=[contains("y")])]
        suite = define_eval(
            name="s", target=lambda: next(answers), cases=cases, repeats=3, min_passes=2
        )
    """)
    done = project.gate("--repeats", "6", stored=stored)
    assert (done.code, done.report["suites"][0]["minPasses"]) == (1, 4)
    if stored:
        assert "failed" in project.cli("history").stdout


@pytest.mark.slow
def test_a_suite_that_stays_on_its_own_model_does_not_pass_for_another(project):
    project.suite("""
        def fixed():
            record_usage("gpt-4o", 1, 1)
            return "ok"

        cases = [Case("a", expect=[no_error()])]
        moved = define_eval(name="moved", target=lambda: current_model("gpt-4o"), cases=cases)
        plain = define_eval(name="plain", target=lambda: "ok", cases=cases)
        stays = define_eval(name="stays", target=fixed, cases=cases)
    """)
    done = project.gate("--model", "openai:other")
    assert done.code == 2
    assert "suite 'stays' ran on" in errors(done)
    assert project.gate("--model", "openai:other", "moved", "plain").code == 0
