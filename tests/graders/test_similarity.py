"""`similarity()` by the user's function and by a provider's model."""

import asyncio
import math
import random

import numpy
import pytest
from support.provider import KEYS, Fail, Hang, Raw, Vectors

from evalgate import Case, DefinitionError, Expected, define_eval, similarity
from evalgate.graders.parse import grader_from_wire
from evalgate.llm.gateway import Models
from evalgate.runner.grading import grade
from evalgate.schema.run import Run
from evalgate.targets.base import ModelOptions, Runtime, enter_runtime

OPENAI = "openai:text-embedding-3-small"
GOOGLE = "google:gemini-embedding-001"
POINTS = {"east": [2, 0], "north": [0, 3], "near": [3, 4], "west": [-1, 0]}
OPENING = "Our shop sells many things. " * 40


def by_points(texts):
    return [POINTS[text] for text in texts]


async def by_points_later(texts):
    return by_points(texts)


def letters(text):
    return [text.count(letter) for letter in "abcdefghijklmnopqrstuvwxyz."]


def outcome_of(grader, output, expected="east", timeout=30):
    async def work():
        models = Models(max_retries=1)
        enter_runtime(Runtime(models, None, None, timeout, ModelOptions()))
        wanted = expected if isinstance(expected, Expected) else Expected(text=expected)
        run = Run(expectation=wanted, output=output, text=output or "")
        try:
            return await grade(run, [grader], timeout)
        finally:
            await models.close()

    return asyncio.run(work())[0]


@pytest.fixture
def served(provider, monkeypatch):
    for name, value in provider.env().items():
        monkeypatch.setenv(name, value)
    provider.script(lambda call: Vectors(by_points(call.inputs)))
    return provider


@pytest.mark.parametrize(
    "embed",
    [
        by_points,
        by_points_later,
        lambda texts: by_points_later(texts),
        lambda texts: numpy.array(by_points(texts), dtype="float32"),
        lambda texts: (numpy.array(POINTS[text]) for text in texts),
    ],
)
def test_vectors_may_come_in_any_usual_form(embed):
    assert outcome_of(similarity(embed=embed), " near\n").value == 0.6


@pytest.mark.parametrize(
    ("expected", "value"),
    [
        (Expected(text="west"), -0.6),
        (Expected(any_of=["west", "north", "east"]), 0.8),
        (Expected(json={"relevant": ["d1"], "text": "north"}), 0.8),
        (Expected(json={"relevant": ["d1"], "answer": "east"}), 0.6),
        (Expected(text='{"relevant": ["d1"], "text": "north"}'), 0.8),
        (Expected(text="east", json=["d1"]), 0.6),
    ],
)
def test_the_nearest_answer_counts(expected, value):
    assert outcome_of(similarity(embed=by_points), "near", expected).value == value


def test_cosines_agree_with_numpy_and_an_equal_text_scores_one():
    chance = random.Random(3)
    for _ in range(20):
        scale = 10.0 ** chance.randint(-100, 100)
        drawn = {text: [chance.gauss(0, scale) for _ in range(50)] for text in "ab"}
        grader = similarity(embed=lambda texts, drawn=drawn: [drawn[text] for text in texts])
        a, b = (numpy.array(each) / numpy.linalg.norm(each) for each in drawn.values())
        assert outcome_of(grader, "a", "b").value == pytest.approx(a @ b, abs=1e-11)
        assert outcome_of(grader.at_least(1), "a", "a").value == 1


@pytest.mark.parametrize(
    ("returned", "reason"),
    [
        ([[0, 0], [1, 0]], "a vector of zeros"),
        ([[], []], "an empty vector"),
        ([[1, math.nan], [1, 0]], "holds nan"),
        ([[1, 0], [math.inf, 0]], "holds inf"),
        ([[1, 10**400], [1, 0]], "a very large integer"),
        ([["1", "0"], [1, 0]], "holds '1'"),
        ([[True], [True]], "holds True"),
        ([[1, 0]], "1 item for 2 texts"),
        ([[1, 0], [1, 0, 0]], "different sizes: 2 and 3"),
        ([0.5, 0.5], "0.5 in place of a vector"),
        ({"a": [1], "b": [1]}, "type dict"),
        (None, "returned None"),
    ],
)
def test_unusable_vectors_are_a_grader_error(returned, reason):
    outcome = outcome_of(similarity(embed=lambda texts: returned), "near")
    assert (outcome.crashed, outcome.value, outcome.name) == (True, None, "similarity")
    assert reason in outcome.reasoning


def test_no_output_scores_zero_and_embeds_nothing():
    grader = similarity(embed=lambda texts: 1 / 0)
    graded = [
        outcome_of(grader, " "),
        outcome_of(grader.at_least(0.1), ""),
        outcome_of(grader, None),
    ]
    assert [(o.value, o.passed, o.crashed) for o in graded] == [
        (0, True, False),
        (0, False, False),
        (0, False, False),
    ]
    assert "takes 100,000" in outcome_of(grader, "x" * 100_001).reasoning


def test_a_function_is_held_to_the_timeout():
    grader = similarity(embed=lambda texts: asyncio.Event().wait())
    assert "did not finish" in outcome_of(grader, "near", timeout=0.05).reasoning


def test_a_model_that_reads_only_the_beginning_gets_pieces():
    grader = similarity(embed=lambda texts: [letters(text[:300]) for text in texts])
    assert outcome_of(grader, OPENING + "zzz " * 300, OPENING + "kkk " * 300).value < 0.5


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: similarity(model="anthropic:claude-haiku-4-5"), "has no embedding models"),
        (lambda: similarity(model="minilm"), "names no known provider"),
        (lambda: similarity(model=OPENAI, embed=by_points), "drop one"),
        (lambda: similarity(embed=OPENAI), "write model="),
        (lambda: similarity(embed=lambda a, b: 0), "a list of texts"),
        (lambda: similarity().at_least(80), "from -1 up to 1"),
        (lambda: grader_from_wire({"kind": "similarity", "model": OPENAI, "embed": "f"}), "drop"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(DefinitionError, match=message):
        build()


@pytest.mark.parametrize("expected", [None, {"relevant": ["d1"]}, Expected(facts=["a"])])
def test_a_case_needs_an_answer(expected):
    with pytest.raises(DefinitionError, match="nothing to compare with"):
        define_eval(
            target=by_points,
            cases=[Case("a", expected=expected, expect=[similarity().at_least(0)])],
        )


def test_the_wire_form_names_the_function():
    grader = similarity(embed=by_points).at_least(0.5)
    assert grader.wire == {"kind": "similarity", "embed": "by_points", "atLeast": 0.5}
    saved = grader_from_wire(grader.wire)
    assert (saved.wire, saved.label) == (grader.wire, "similarity(embed=by_points).at_least(0.5)")
    assert outcome_of(saved, "near").crashed
    assert outcome_of(saved.bound(by_points), "near").value == 0.6


@pytest.mark.parametrize(("model", "price"), [(OPENAI, 0.02), (GOOGLE, 0.15)])
def test_a_provider_is_retried_and_priced(served, model, price):
    served.script([Fail(429, headers={"retry-after": "0"}), Vectors([[3, 4], [1, 0]], 1000)])
    outcome = outcome_of(similarity(model=model), "near")
    assert (outcome.value, outcome.model) == (0.6, model)
    assert [(u.tokens, u.cost_usd) for u in outcome.usage] == [(1000, pytest.approx(price / 1000))]
    assert [call.inputs for call in served.calls] == [["near", "east"]] * 2


@pytest.mark.slow
def test_the_request_is_that_of_googles_own_client(served):
    from google import genai

    outcome_of(similarity(model=GOOGLE), "near")
    with genai.Client(api_key=KEYS["google"], http_options={"base_url": served.url}) as client:
        read = client.models.embed_content(model="gemini-embedding-001", contents=["near", "east"])
    ours, theirs = served.calls
    assert (ours.model, ours.inputs) == (theirs.model, theirs.inputs)
    assert ours.body["requests"][0]["model"] == theirs.body["requests"][0]["model"]
    assert [each.values for each in read.embeddings] == [[3, 4], [2, 0]]


def test_vectors_are_matched_by_index_and_secrets_are_not_sent(served):
    rows = [(2, [0, 1]), (0, [3, 4]), (1, [1, 0])]
    served.script(Raw({"data": [{"index": index, "embedding": row} for index, row in rows]}))
    outcome = outcome_of(similarity(model=OPENAI), KEYS["google"], Expected(any_of=["a", "b"]))
    assert (outcome.value, outcome.reasoning) == (0.8, 'the nearest expected answer is "b"')
    assert KEYS["google"] not in served.calls[0].inputs[0]


@pytest.mark.parametrize(
    ("reply", "timeout", "is_outage"),
    [
        (Fail(503, headers={"retry-after": "0"}), 30, True),
        (Hang(), 0.1, True),
        (Fail(400, "bad input"), 30, False),
        (Vectors([[1, 0]]), 30, False),
    ],
)
def test_a_failing_provider_gives_no_value(served, reply, timeout, is_outage):
    served.script(reply)
    outcome = outcome_of(similarity(model=OPENAI), "near", timeout=timeout)
    assert (outcome.crashed, outcome.value, outcome.met_an_outage) == (True, None, is_outage)


def test_a_text_that_a_provider_finds_too_long_is_sent_in_pieces(served):
    def reply(call):
        if max(map(len, call.inputs)) > 300 or len(call.inputs) > 32:
            return Fail(400, "This model's maximum context length is 64 tokens")
        return Vectors([letters(text) for text in call.inputs])

    served.script(reply)
    outcome = outcome_of(similarity(model=OPENAI), "aaa " * 2000 + "bbb " * 2000, "a")
    assert outcome.value == pytest.approx(math.sqrt(0.5), abs=0.01)


@pytest.mark.slow
def test_embeddings_are_recorded_replayed_and_budgeted(project, provider):
    project.suite(f"""
        def bot():
            return "near"
        suite = define_eval(
            target=bot, graders=[similarity(model="{OPENAI}").at_least(0.7)], concurrency=1,
            cases=[Case("east", expected="east"), Case("north", expected="north")])
    """)
    provider.script(lambda call: Vectors(by_points(call.inputs), 1_000_000))
    env = provider.env("openai")
    assert "OPENAI_API_KEY" in (keyless := project.gate()).output
    assert keyless.code == 2

    recorded = project.gate("--record", "calls", env=env, stored=True)
    replayed = project.gate("--replay", "calls", env={"OPENAI_BASE_URL": env["OPENAI_BASE_URL"]})
    for done in (recorded, replayed):
        assert (done.code, len(provider.calls)) == (1, 2), done.output
    assert replayed.statuses == {"east": "failed", "north": "passed"}
    assert replayed.report["suites"][0]["judgeCostUsd"] == pytest.approx(0.04)

    spent = project.gate("--max-cost", "0.01", env=env)
    assert (spent.statuses["north"], len(provider.calls)) == ("undecided", 3)
    provider.script(Fail(503, headers={"retry-after": "0"}))
    assert project.gate(env=env).code == 3
    provider.script(Fail(401))
    assert project.gate(env=env).code == 2
