"""--max-cost."""

import json

import pytest
from support.provider import Raw, verdict

SUITE = """
@flow("ask")
async def ask(ctx, prompt):
    try:
        return (await ctx.step.ai.generate("q", model="openai:house", prompt=prompt)).text
    except Exception:
        return "caught"

suite = define_eval(target=ask, graders=[{grader}], concurrency=1, cases=[
    Case(name, variables={{"prompt": name}}) for name in "abc"
])
"""
JUDGE = 'judge("It helps.", model="openai:house")'
# A scripted reply reads 10 tokens, so each call costs $0.10.
PRICED = {"EVALGATE_PRICES": json.dumps({"openai:house": {"input": 10_000, "output": 0}})}


@pytest.mark.slow
def test_calls_stop_at_the_budget_and_replayed_ones_are_free(project, provider):
    project.suite(SUITE.format(grader=JUDGE))
    provider.script(lambda call: verdict("pass") if call.is_judge else "ok")
    flags, env = ("--max-cost", 0.3, "--record", "tapes"), provider.env("openai") | PRICED
    done = project.gate(*flags, env=env)
    assert (done.code, len(provider.calls)) == (3, 3)
    assert done.statuses == {"a": "passed", "b": "undecided", "c": "undecided"}
    assert "the budget of $0.3 is spent" in done.cases["c"]["error"]
    assert (project.gate(*flags, env=env).code, len(provider.calls)) == (0, 6)


ASIDE = """
import contextlib, os, httpx

def ask(*_):
    asked = {"model": "house", "messages": [{"role": "user", "content": "Ready?"}]}
    return httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=asked).is_success

@contextlib.contextmanager
def warm(*_):
    yield ask()

def broken():
    raise ValueError(ask())

cases = [Case("a", expect=[check(ask), cost(0.15)])]
whole = define_eval(name="whole", target=ask, cases=cases, around_suite=warm, around_case=warm)
unstarted = define_eval(name="unstarted", target=ask, cases=cases, around_suite=broken)
"""


@pytest.mark.slow
def test_the_totals_hold_the_calls_of_checks_and_fixtures(project, provider):
    project.suite(ASIDE.replace("target=ask", "target=lambda: str(ask())"))
    provider.script("ok")
    done = project.gate("--max-cost", 9, env=provider.env("openai") | PRICED)
    spent = {s["name"]: (s["status"], s["tokens"], s["judgeTokens"]) for s in done.report["suites"]}
    assert spent == {"whole": ("passed", 45, 15), "unstarted": ("undecided", 15, None)}, done.output
    total = done.report["costUsd"] + done.report["judgeCostUsd"]
    assert (len(provider.calls), round(total, 6)) == (5, 0.5)


@pytest.mark.slow
def test_an_unpriced_model_is_refused_before_it_is_called(project, provider):
    for grader, started in [(JUDGE, False), ("no_error()", True)]:
        project.suite(SUITE.format(grader=grader))
        done = project.gate("--max-cost", 1, env=provider.env("openai"))
        assert (done.code, provider.calls, "Running" in done.stdout) == (2, [], started)
        assert "no price is known for openai:house" in done.stdout


def test_a_reply_without_usage_cannot_slip_past(project, provider):
    project.suite(SUITE.format(grader="no_error()"))
    provider.script(Raw({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}))
    done = project.gate("--max-cost", 1, env=provider.env("openai") | PRICED)
    assert (done.code, len(provider.calls)) == (2, 1)
    assert "reported no usage" in done.stdout
