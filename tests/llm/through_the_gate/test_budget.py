"""--max-cost."""

import json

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


def test_calls_stop_at_the_budget_and_replayed_ones_are_free(project, provider):
    project.suite(SUITE.format(grader=JUDGE))
    provider.script(lambda call: verdict("pass") if call.is_judge else "ok")
    flags, env = ("--max-cost", 0.3, "--record", "tapes"), provider.env("openai") | PRICED
    done = project.gate(*flags, env=env)
    assert (done.code, len(provider.calls)) == (3, 3)
    assert done.statuses == {"a": "passed", "b": "undecided", "c": "undecided"}
    assert "the budget of $0.3 is spent" in done.cases["c"]["error"]
    assert (project.gate(*flags, env=env).code, len(provider.calls)) == (0, 6)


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
