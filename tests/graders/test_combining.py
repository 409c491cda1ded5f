import asyncio
import json

import pytest
from support.provider import Fail, Vectors, verdict

import evalgate as g
from evalgate.graders.parse import read_grader
from evalgate.runner.grading import grade
from evalgate.schema.errors import DefinitionError
from evalgate.schema.run import Run

A, B = g.contains("a"), g.contains("b")


def outcome(grader, output="a", **more):
    text = output if isinstance(output, str) else "" if output is None else json.dumps(output)
    return asyncio.run(grade(Run(output=output, text=text, **more), [grader], 60))[0]


@pytest.mark.parametrize(
    ("grader", "output", "passed"),
    [
        (g.negate(B), "a", True),
        (g.negate(A), "a", False),
        (g.negate(B), None, False),
        (g.negate(g.cost(1)), "a", False),
        (g.weighted([A, g.cost(1)], at_least=0.5), "a", False),
        (g.weighted([A, B], at_least=0.5), "a", True),
        (g.weighted([A, B], weights=[1, 2], at_least=0.5), "a", False),
        (g.weighted([A, A, B], weights=[0.7, 0.1, 0.2], at_least=0.8), "a", True),
        (g.weighted([B, g.metric("m", lambda run: 0.8)], at_least=0.4), "a", True),
        (g.weighted([B, g.metric("m", lambda run: 0.7)], at_least=0.4), "a", False),
        (g.contains("it's", exact=True), "IT'S", True),
        (g.contains("it's", exact=True), "it\u2019s", False),
        (g.contains_all(["a\nb"], exact=True), '"a\\nb"', False),
        (g.contains('{"a":1}', exact=True), {"a": 1.0}, True),
        (g.starts_with("a", exact=True), " a", False),
        (g.equals("a", exact=True), "a\n", False),
        (g.equals(["'"], exact=True), '["\u2019"]', False),
        (g.regex(r"\d$", javascript=True), "1\n", False),
        (g.regex(r"^[^\D][\S]{2}$", javascript=True), "1\U0001f600", True),
        (g.contains_json(), 'See {x} and {"a": 1}.', True),
        (g.contains_json(), "Dear {name}", False),
        (g.contains_json(lenient=True), "{a: 1 // one\n", True),
        (g.contains_json({"required": ["b"]}), '{"a": {"b": 1}}', False),
    ],
    ids=lambda value: getattr(value, "label", None),
)
def test_the_verdict(grader, output, passed):
    found = outcome(grader, output)
    assert (found.passed, found.crashed) == (passed, False)


def test_a_miss_says_which_members_lost_the_score():
    found = outcome(g.weighted([A, B], weights=[1, 3], at_least=0.5))
    assert 'but it is 0.25: contains("b") scored 0 (expected the output' in found.reasoning


def test_a_crash_or_an_error_never_becomes_a_pass():
    broken = g.check(lambda run: 1 / 0)
    assert outcome(g.negate(broken)).crashed
    assert outcome(g.weighted([A, broken], at_least=0.5)).crashed
    assert outcome(g.negate(B), unknown={"output": "it was not exported"}).crashed
    assert not outcome(g.negate(B), error="boom").passed


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"negate": "used_no_tools"}, "cannot be combined"),
        ({"negate": "similarity"}, "is a metric"),
        ({"negate": {"contains": "a", "soft": True}}, "is soft"),
        ({"negate": {"check": "os:getcwd"}}, "cases are data"),
        ({"weighted": [], "at_least": 1}, "needs graders"),
        ({"weighted": ["valid_json"], "at_least": 0}, "above 0"),
        ({"weighted": ["valid_json"], "at_least": 1, "weights": [1, 2]}, "a weight for each"),
        ({"weighted": [{"kind": "code", "name": n} for n in "ab"], "at_least": 1}, "one function"),
        ({"regex": "(?i)a", "javascript": True}, "JavaScript does not take"),
        ({"regex": "a++", "javascript": True}, "JavaScript does not take"),
    ],
)
def test_what_makes_no_sense_is_refused(data, message):
    with pytest.raises(DefinitionError, match=message):
        read_grader(data)


def test_a_case_cannot_give_one_name_to_two_references():
    graders = [g.similarity(to="a").at_least(0.5), g.similarity(to="b").at_least(0.5)]
    with pytest.raises(DefinitionError, match="two different metrics"):
        g.define_eval(name="s", target=lambda: "a", cases=[g.Case("c", expect=graders)])


@pytest.mark.slow
def test_a_model_that_gives_no_answer_leaves_the_case_undecided(project, provider):
    def reply(call):
        if "embed" in call.model:
            return Vectors([[1, text.count("cat")] for text in call.inputs])
        if "broken" in call.text:
            return Fail(400)
        if call.is_judge:
            return verdict("insufficient_evidence" if "vague" in call.text else "fail")
        return json.dumps({"questions": ["A cat?", "A dog?"]})

    provider.script(reply)
    project.suite("""
        near = judges.answer_relevance("cat", embedding_model="openai:text-embedding-3-small")
        suite = define_eval(name="s", target=lambda say: say, cases=[
            Case(say, variables={"say": say}, expect=[grader]) for say, grader in [
                ("clear", negate(judge("Is rude."))),
                ("vague", negate(judge("Is rude."))),
                ("broken", negate(judge("Is rude."))),
                ("near", near.at_least(0.85)),
                ("far", near.at_least(0.86)),
                ("also broken", near.at_most(0.5)),
            ]
        ])
    """)
    assert project.gate(env=provider.env("openai")).statuses == {
        "clear": "passed",
        "vague": "undecided",
        "broken": "undecided",
        "near": "passed",
        "far": "failed",
        "also broken": "undecided",
    }
