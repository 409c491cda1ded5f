import asyncio
import json
import random
import re

import numpy as np
import pytest
import pytrec_eval
from support.project import shared_file

import evalgate as g
from evalgate.runner.grading import grade
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import as_text, lenient_json
from evalgate.schema.run import Expected, Run


def run_of(output, expected):
    text = "" if output is None else as_text(lenient_json(output, "the output"))
    return Run(output=output, text=text, expectation=g.Case("c", expected=expected).expected)


def measures(k):
    return {
        f"P_{k}": g.precision_at_k(k),
        f"recall_{k}": g.recall_at_k(k),
        f"ndcg_cut_{k}": g.ndcg_at_k(k),
        "recip_rank": g.mrr(),
        "map": g.average_precision(),
    }


@pytest.mark.parametrize("k", [1, 3, 10, 50])
def test_the_measures_agree_with_trec_eval(k):
    rng, graders = random.Random(k), measures(k)
    for _ in range(200):
        pool = [f"d{n}" for n in range(rng.randint(1, 40))]
        gains = {each: rng.randint(0, 4) for each in rng.sample(pool, rng.randint(1, len(pool)))}
        gains[rng.choice(pool)] = rng.randint(1, 4)
        retrieved = rng.choices(pool, k=rng.randint(1, 40))
        scores = {each: -float(retrieved.index(each)) for each in retrieved}
        relevant = {each: 1 for each, gain in gains.items() if gain}
        for judged, expected in ((gains, gains), (relevant, list(relevant))):
            theirs = pytrec_eval.RelevanceEvaluator({"q": judged}, graders).evaluate({"q": scores})
            run = run_of(retrieved, expected)
            ours = {name: grader.measure(run).value for name, grader in graders.items()}
            assert ours == pytest.approx(theirs["q"], abs=1e-12), (retrieved, expected)


def test_the_topics_of_trec_evals_own_test():
    topics = map(json.loads, shared_file("data/trec-topics.jsonl").read_text().splitlines())
    graders = [g.average_precision(), g.mrr(), g.precision_at_k(10), g.recall_at_k(100)]
    rows = [
        [each.measure(run_of(t["retrieved"], t["relevant"])).value for each in graders]
        + [
            g.ndcg_at_k(10).measure(run_of(t["retrieved"], t[key])).value
            for key in ("relevant", "gains")
        ]
        for t in topics
    ]
    assert np.round(rows, 4).tolist() == [
        [0.0324, 0.1667, 0.2, 0.0485, 0.1518, 0.0439],
        [0.4175, 1, 0.7, 0.5455, 0.7530, 0.7530],
        [0.0858, 0.0526, 0, 0.9, 0, 0],
    ]


@pytest.mark.parametrize(
    "expected",
    [
        *([7, "b"], ["7", "b", 7.0], {"7": 1, "b": 0.5, "c": 0, "d": -1}, {"7": True, "b": True}),
        {"relevant": [7, "b"], "text": "An answer in words."},
        {"relevant": {"7": 2, "b": 1}},
        {"relevant": "7, b"},
        Expected(text="An answer in words.", json=[7, "b"]),
        *('[7, "b"]', "['7', 'b']", ' {"relevant": [7, "b"]}', "{'7': 2, 'b': 1}"),
        *("7,b", " 7; b; ", "7|b", "7\r\nb"),
    ],
    ids=str,
)
def test_every_spelling_of_the_relevant_ids(expected):
    assert g.average_precision().measure(run_of(["c", "7"], expected)).value == 0.25


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        (None, "needs the relevant ids"),
        (Expected(any_of=["a", "b"]), "needs the relevant ids"),
        *((none, "no relevant id") for none in ([], {}, "", "[]", {"a": 0}, {"relevant": None})),
        ("Refunds take five days.", "cannot read"),
        ("['a' 'b']", "cannot read"),
        ('"a","b"', "cannot read"),
        ('["a", ', "cannot read"),
        ({"a": "high"}, "a number as the gain"),
        ({"answer": "a", "relevent": ["a"]}, 'under "relevant"'),
        *((odd, "text or numbers") for odd in ([None], [True], [["a"]], [""], True)),
    ],
    ids=str,
)
def test_a_case_without_usable_relevant_ids_is_refused(expected, message):
    with pytest.raises(DefinitionError, match=rf"case 'c': mrr\(\).*{re.escape(message)}"):
        g.define_eval(
            target=run_of, graders=[g.mrr().at_least(1)], cases=[g.Case("c", expected=expected)]
        )


@pytest.mark.parametrize(
    "output",
    [["a", "a", " 7"], ("a", 7), np.array([1, 7]), '["a", 7]', [{"id": "a"}, {"id": 7.0}]],
    ids=str,
)
def test_an_output_that_lists_ids_is_the_ranking(output):
    assert g.mrr().measure(run_of(output, "7")).value == 0.5


@pytest.mark.parametrize("output", ["", "7", 7, {"ids": [7]}, {7, 8}, [7, None], [{"text": "7"}]])
def test_a_run_with_no_ranking_is_a_grader_error(output):
    (outcome,) = asyncio.run(grade(run_of(output, [7]), [g.mrr()], 60))
    assert (outcome.name, outcome.value, outcome.crashed) == ("mrr", None, True)
    assert outcome.reasoning.startswith("no ranking")


def test_a_retriever_that_returns_none_misses():
    (outcome,) = asyncio.run(grade(run_of(None, [7]), [g.mrr()], 60))
    assert (outcome.value, outcome.passed, outcome.crashed) == (0, False, False)


def test_a_miss_names_the_ids():
    (outcome,) = asyncio.run(
        grade(run_of(["c", "a", "b"], "a,b"), [g.recall_at_k(2).at_least(1)], 60)
    )
    assert outcome.reasoning == (
        "expected recall@2 to be at least 1, but it is 0.5: found a at 2; missed b"
    )
