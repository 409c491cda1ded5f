import re
import shutil
import signal

import pytest
from support.project import REPO, Project
from support.provider import Fail, verdict

STALE = '{"format": 1, "exitCode": 0}'
WEAK = """
suite = define_eval(name="s", target=lambda: "Paris", cases=[Case("a", expect=[no_error()])])
"""
MIXED = """
import contextlib, pathlib, threading

@tool
def lookup(): return "found"

def reply(say, calls=False):
    with open("calls.txt", "a") as log: log.write("x")
    if calls: lookup()
    if say == "down": raise Unavailable("the index is down")
    if say == "boom": raise ValueError("boom")
    return say

def case(name, say, *expect, calls=False, **more):
    return Case(name, variables={"say": say, "calls": calls}, expect=expect, **more)

mixed = define_eval(name="mixed", target=reply, repeats=3, cases=[
    case("tight", "Paris", contains("Paris"), called_tool("lookup"), calls=True),
    case("loose", "Rome\\n::add-mask::x", not_contains("banana"), calls=True),
    case("soft", "Oslo", no_error(), contains("Oslo").soft()),
    case("length", "Bern", length(min_chars=1)),
    case("crashes", {"n": 1}, check(lambda run: run.output["n"] == 1)),
    case("silent", "", no_error()),
    case("wrong", "Lima", contains("Quito")),
    case("boom", "boom", no_error()),
    case("down", "down", no_error()),
])
twins = define_eval(name="twins", target=reply, graders=[contains("yes")], cases=[
    case("twin-a", "yes", expected="yes"), case("twin-b", "yes!", expected="yes"),
])

state, lock = {}, threading.Lock()

@contextlib.contextmanager
def fresh(case):
    with lock:
        state["rows"] = []
        yield
        state.clear()

def insert(say):
    state["rows"].append(say)
    return reply(say)

fixed = define_eval(name="fixed", target=insert, around_case=fresh, concurrency=1, cases=[
    Case("row", variables={"say": "a"}, expect=[check(lambda run: state["rows"] == ["a"])]),
    Case("open", variables={"say": "b"}, expect=[check(lambda run: "rows" in state)]),
])
"""
JUDGED = """
suite = define_eval(name="j", target=lambda city: f"It is {city}-town", cases=[
    Case(c, variables={"city": c}, expect=[no_error(), judge("Names the city.")]) for c in "AB"
])
"""


def audit(project, *args, **options):
    return project.cli("audit", "--json", project.root / "report.json", *args, **options)


def fates(case):
    return {mutation["name"]: mutation["result"] for mutation in case["mutations"]}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("audit"))
    project.suite(MIXED)
    return audit(project)


def test_only_cases_that_pass_every_broken_version_are_weak(mixed):
    assert mixed.code == mixed.report["exitCode"] == 1, mixed.output
    weak = [name for name, status in mixed.statuses.items() if status == "weak"]
    assert weak == ["loose", "soft", "silent", "row", "open"]
    assert re.search(r"WEAK smoke_eval.py:\d+  mixed › loose", mixed.stdout)
    assert 'contains("Oslo") objects but is soft' in mixed.stdout


def test_survivors_and_idle_graders_are_named(mixed):
    assert fates(mixed.cases["length"]) == {
        "emptyOutput": "caught",
        "refusal": "survived",
        "otherOutput": "survived",
    }
    assert "a refusal survives in: length" in mixed.stdout
    assert mixed.report["suites"][0]["idleGraders"] == ['not_contains("banana")', "no_error()"]


def test_a_mutation_applies_only_where_it_changes_the_run(mixed):
    assert list(fates(mixed.cases["tight"]).values()) == ["caught"] * 4
    assert list(fates(mixed.cases["silent"])) == ["refusal", "otherOutput"]
    assert list(fates(mixed.cases["twin-a"])) == ["emptyOutput", "refusal"]


def test_a_grader_that_crashes_on_a_broken_run_did_not_pass_it(mixed):
    assert set(fates(mixed.cases["crashes"]).values()) == {"caught"}


def test_a_case_that_does_not_pass_is_not_audited(mixed):
    left_out = {name: case["status"] for name, case in mixed.cases.items() if case["reason"]}
    assert left_out == {"wrong": "failed", "boom": "errored", "down": "undecided"}
    assert mixed.report["auditedCases"] == mixed.report["totalCases"] - 3


def test_checks_run_inside_the_fixture_and_lost_state_is_not_a_catch(mixed):
    assert fates(mixed.cases["open"])["otherOutput"] == "survived"
    assert "otherOutput" not in fates(mixed.cases["row"])
    assert "was not tried on 1 case" in mixed.stdout


def test_each_target_is_called_once_and_nothing_is_stored(mixed):
    assert len((mixed.root / "calls.txt").read_text()) == mixed.report["totalCases"]
    assert not (mixed.root / ".evalgate").exists()


@pytest.mark.slow
def test_the_examples_pass(project):
    generated = shutil.ignore_patterns(".evalgate", "__pycache__")
    shutil.copytree(REPO / "examples", project.root / "examples", ignore=generated)
    done = audit(project, "--cwd", "examples")
    assert done.code == 0, done.output
    assert set(done.statuses.values()) == {"sound"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "code"),
    [(["-k", "soft", "--strict"], 0), (["-k", "wrong"], 2), (["-k", "down"], 3), (["nope"], 2)],
)
def test_exit_codes(project, args, code):
    project.suite(MIXED)
    project.write("report.json", STALE)
    done = audit(project, *args)
    assert done.code == done.report["exitCode"] == code, done.output


@pytest.mark.slow
def test_a_target_that_the_server_runs_is_refused(project, provider):
    project.suite(WEAK.replace('lambda: "Paris"', '{"flow": "far"}'))
    done = audit(project, env={"EVALGATE_URL": provider.url, "EVALGATE_API_KEY": "a-test-key"})
    assert done.code == 2
    assert "the server runs it" in done.report["errors"][0]["message"]


@pytest.mark.slow
def test_judge_calls_are_announced_before_the_first(project, provider):
    project.suite(JUDGED)
    told = []

    def judge(call):
        if call.number == provider.calls[0].number:
            told.append(process.stdout.readline())
        return verdict("pass" if "-town" in call.text else "fail")

    provider.script(judge)
    process = project.start("audit", "--json", "report.json", env=provider.env())
    process.wait(60)
    done = project.finish(process)
    assert told == ["Auditing j will make 8 judge calls.\n"]
    assert len(provider.calls) == done.report["judgeCalls"] == 8
    assert list(fates(done.cases["A"]).values()) == ["caught", "caught", "survived"]


@pytest.mark.slow
def test_a_judge_that_is_down_catches_nothing(project, provider):
    project.suite(JUDGED)
    provider.script(lambda call: verdict("pass") if "-town" in call.text else Fail(503))
    done = audit(project, env=provider.env("openai") | {"EVALGATE_MAX_RETRIES": "0"})
    assert done.code == 3, done.output
    assert "no verdict on an empty output" in done.cases["A"]["reason"]


@pytest.mark.slow
def test_a_case_that_is_weak_because_its_judge_abstains_says_why(project):
    project.suite("""
        def policy(transcript):
            verdict = "pass" if "Hello" in transcript else "insufficient_evidence"
            return {"reasoning": "Cannot tell.", "verdict": verdict}

        cases = [Case("a", expect=[judge("Greets.", judge_flow_id="policy")])]
        suite = define_eval(name="s", target=lambda: "Hello", cases=cases)
    """)
    (hint,) = audit(project).cases["a"]["hints"]
    assert "gave no verdict" in hint
    assert "Cannot tell." in hint


@pytest.mark.slow
def test_a_check_that_meets_an_outage_catches_nothing(project):
    project.suite("""
        def asks_a_service(run):
            if run.text != "Paris":
                raise Unavailable("the checker is down")
            return True

        cases = [Case("a", expect=[check(asks_a_service)])]
        suite = define_eval(name="s", target=lambda: "Paris", cases=cases)
    """)
    done = audit(project)
    assert done.code == 3, done.output
    assert set(fates(done.cases["a"]).values()) == {"undecided"}


@pytest.mark.slow
def test_the_judge_cannot_read_an_agents_real_answer_in_its_steps(project, provider):
    project.suite("""
        agent = define_agent(name="a", model="openai:gpt-4o-mini", system_prompt="Answer.")
        suite = define_eval(target=agent, graders=[judge("Names the city.")], cases=[
            Case("a", messages=[{"role": "user", "content": "Capital?"}])])
    """)
    provider.script(
        lambda c: verdict("pass" if "Paris" in c.text else "fail") if c.is_judge else "Paris"
    )
    done = audit(project, env=provider.env("openai"))
    assert list(fates(done.cases["a"]).values()) == ["caught"] * 2, done.output


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, 3)])
def test_an_audit_that_is_stopped_leaves_no_green_report(project, number, code):
    stop = f"__import__('os').kill(__import__('os').getpid(), {number:d})"
    project.suite(WEAK.replace('"Paris"', f"{stop} or __import__('time').sleep(30)"))
    project.write("report.json", STALE)
    done = audit(project)
    assert done.code in (130, -signal.SIGKILL)
    assert done.report["exitCode"] == code


@pytest.mark.slow
def test_an_apps_own_model_calls_are_observed_as_in_a_run(project, provider):
    project.suite("""
        import httpx, os

        def app():
            body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Capital?"}]}
            url, key = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
            headers = {"authorization": f"Bearer {key}"}
            reply = httpx.post(f"{url}/chat/completions", json=body, headers=headers)
            return reply.json()["choices"][0]["message"]["content"]

        graders = [contains("Paris"), used_no_tools(), max_tokens(1000)]
        suite = define_eval(target=app, cases=[Case("a", expect=graders)])
    """)
    provider.script(lambda call: "Paris")
    done = audit(project, env=provider.env("openai"))
    assert (done.code, done.statuses) == (0, {"a": "sound"}), done.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("written", "returned"),
    [({"city": "Paris"}, "value"), ('{ "city":"Paris" }', "loads(value)"), ("Paris ", "value[:5]")],
)
def test_the_judge_cannot_read_a_parsed_or_trimmed_answer_in_its_step(
    project, provider, written, returned
):
    provider.script(lambda call: verdict("pass" if "Paris" in call.text else "fail"))
    project.suite(f"""
        from json import loads

        @flow("f")
        async def f(ctx):
            value = await ctx.step.run("write", lambda: {written!r})
            return {returned}

        suite = define_eval(target=f, cases=[Case("a", expect=[judge("Names the capital.")])])
    """)
    done = project.cli("audit", env=provider.env("openai"))
    assert "2 of 2 broken runs caught" in done.output


@pytest.mark.slow
def test_an_audit_keeps_to_the_budget_and_makes_no_call_under_replay(project, provider):
    project.suite(JUDGED)
    provider.script(verdict("pass"))
    done = audit(project, env=provider.env() | {"EVALGATE_REPLAY": "."})
    assert (done.code, provider.calls) == (2, [])
    assert "no recording holds" in done.report["errors"][0]["message"]

    limits = {"EVALGATE_MAX_COST": "0.0000001", "EVALGATE_CONCURRENCY": "1"}
    done = audit(project, env=provider.env() | limits)
    assert (done.code, len(provider.calls)) == (3, 1), done.output
