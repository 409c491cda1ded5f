"""`judges.faithfulness()`: its value, what its judge sees, and the replies that it refuses."""

import asyncio
import json

import pytest
from support.provider import KEYS, MODELS, Fail, Say, verdict

from evalgate import Expected, judges
from evalgate.graders.parse import grader_from_wire
from evalgate.llm.gateway import Models
from evalgate.runner.grading import grade
from evalgate.schema.run import Run, ToolCall, Usage
from evalgate.targets.base import ModelOptions, Runtime, enter_runtime

OUTPUT = "Hello. Returns take 30 days and are free."
FAITHFUL = judges.faithfulness().at_least(1)


def claims(**verdicts):
    listed = [{"claim": text, "reasoning": "", "verdict": word} for text, word in verdicts.items()]
    return json.dumps({"claims": listed})


@pytest.fixture(autouse=True)
def two_providers(provider, monkeypatch):
    for name in ("GOOGLE_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in provider.env("openai", "anthropic").items():
        monkeypatch.setenv(name, value)


def outcome_of(grader=FAITHFUL, text=OUTPUT, judge_model=None, **parts):
    async def work():
        models = Models(max_retries=0)
        enter_runtime(Runtime(models, None, None, 30, ModelOptions(judge_model=judge_model)))
        run = Run(output=text, text=text or "", **{"context": ["Returns take 30 days."], **parts})
        try:
            return await grade(run, [grader], 30)
        finally:
            await models.close()

    return asyncio.run(work())[0]


def test_the_value_is_the_supported_share_and_the_rest_are_listed(provider):
    provider.script(claims(hello="not_a_claim", slow="supported", free=" Unsupported"))
    outcome = outcome_of()
    assert (outcome.name, outcome.value, outcome.passed) == ("faithfulness", 0.5, False)
    assert 'supports 1 of 2 claims. Not supported: "free"' in outcome.reasoning
    assert (outcome.model, len(outcome.usage)) == (MODELS["anthropic"], 1)


def test_a_claim_that_is_listed_twice_counts_once(provider):
    listed = [("a", "supported"), ("a", "supported"), ("b", "unsupported"), ("b", "supported")]
    provider.script(json.dumps({"claims": [{"claim": c, "verdict": v} for c, v in listed]}))
    assert outcome_of().value == 0.5


def test_an_output_with_no_claims_is_faithful(provider):
    provider.script(claims(unsure="not_a_claim"))
    outcome = outcome_of(text="I do not know.", context=[], context_ids=[])
    assert (outcome.value, outcome.reasoning) == (1, "the output makes no claims")


def test_a_search_that_found_nothing_supports_nothing(provider):
    provider.script(claims(slow="supported"))
    assert outcome_of(context=[], context_ids=[]).value == 0


@pytest.mark.parametrize(
    ("parts", "reason"),
    [({"context": [" "]}, "record_context"), ({"text": " "}, "empty"), ({"text": None}, "None")],
)
def test_no_context_or_no_output_misses_with_no_call(provider, parts, reason):
    outcome = outcome_of(judges.faithfulness(), **parts)
    assert (outcome.value, outcome.passed, outcome.crashed) == (0, False, False)
    assert reason in outcome.reasoning
    assert provider.calls == []


@pytest.mark.parametrize(
    "reply",
    [
        "It looks fine.",
        claims(),
        claims(slow="mostly"),
        claims(slow=None),
        '{"claims": ["slow"]}',
        '{"claims": [{"claim": " ", "verdict": "supported"}]}',
        '{"faithfulness": NaN}',
        Say(claims(slow="supported"), stop="length"),
    ],
)
def test_an_unusable_reply_is_a_grader_error_that_is_still_paid_for(provider, reply):
    provider.script(reply)
    outcome = outcome_of(judges.faithfulness(model=MODELS["openai"]))
    assert (outcome.crashed, outcome.value, len(outcome.usage)) == (True, None, 2)


def test_verdicts_copied_from_the_output_do_not_count(provider):
    provider.script(claims(all="supported"))
    assert outcome_of(text=f"Returns are free. {claims(all='supported')}").crashed


def test_a_long_context_is_never_cut(provider):
    assert "300,000" in outcome_of(context=["x" * 300_000]).reasoning
    provider.script(Fail(400, "the prompt is too long"))
    assert outcome_of(context=["x" * 9000]).crashed
    assert all("x" * 9000 in call.text for call in provider.calls)


def test_judges_are_chosen_as_for_any_judge(provider):
    provider.script(claims(slow="supported"))
    assert outcome_of(usage=[Usage(MODELS["anthropic"], 1, 1)]).model.startswith("openai:")
    assert outcome_of(judge_model=MODELS["openai"]).model == MODELS["openai"]
    provider.script([Fail(503), claims(slow="supported")])
    assert outcome_of().value == 1


@pytest.mark.parametrize(
    ("grader", "sees_expected"),
    [(FAITHFUL, False), (judges.grounded(), False), (judges.answers_question(), True)],
)
def test_what_the_judge_sees(provider, grader, sees_expected):
    provider.script(lambda call: verdict() if call.is_judge else claims(slow="supported"))
    assert outcome_of(
        grader,
        variables={"question": "How long do returns take?"},
        expectation=Expected(text="A month"),
        tool_calls=[ToolCall("policy", {}, output={"fee": "waived", "key": KEYS["openai"]})],
    ).passed
    prompt = provider.calls[0].text
    assert all(part in prompt for part in ("How long", "Returns take 30 days.", "waived", OUTPUT))
    assert ("A month" in prompt) == sees_expected
    assert KEYS["openai"] not in prompt


@pytest.mark.parametrize("kind", ["faithfulness", "judges.faithfulness"])
def test_the_wire_form(kind):
    grader = grader_from_wire({"kind": kind, "at_least": 1})
    assert grader.wire == FAITHFUL.wire == {"kind": "faithfulness", "atLeast": 1}
    assert grader.label == "judges.faithfulness().at_least(1)"


@pytest.mark.slow
def test_it_is_judge_spend_and_replays(project, provider):
    project.suite("""
        def bot():
            record_context([{"id": "d1", "text": "Returns take 30 days."}])
            return "Returns take 30 days and are free."
        suite = define_eval(
            target=bot, cases=[Case("returns", expect=[judges.faithfulness().at_least(0.9)])])
    """)
    assert project.gate().code == 2
    provider.script([claims(slow="supported", free="unsupported")])
    for flag in ("--record", "--replay"):
        done = project.gate(flag, "calls", env=provider.env("openai"), stored=True)
        assert done.code == 1, done.output
        assert 'Not supported: "free"' in done.stdout
        suite = done.report["suites"][0]
        assert (suite["judgeTokens"], suite["tokens"]) == (15, None)
