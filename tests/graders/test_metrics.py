import asyncio
import enum
import functools
import json
import re
from decimal import Decimal
from fractions import Fraction
from types import ModuleType

import numpy as np
import pytest

import evalgate as g
from evalgate.definitions.catalog import Catalog
from evalgate.graders.parse import grader_from_wire
from evalgate.runner.grading import grade, reads_calls, withhold
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import as_text, canonical, lenient_json
from evalgate.schema.run import Expected, Run


def count_words(run):
    return len(run.text.split())


def first_word(run):
    return run.text.split()[0]


def count_calls(run):
    return len(run.tool_calls)


def build(source):
    return eval(source, globals() | {name: getattr(g, name) for name in g.__all__})


def run_of(output="two words", expected=None, **rest):
    text = "" if output is None else as_text(lenient_json(output, "the output"))
    return Run(
        output=output, text=text, expectation=g.Case("c", expected=expected).expected, **rest
    )


def outcome_of(grader, run=None, timeout=60):
    return asyncio.run(grade(run or run_of(), [grader], timeout))[0]


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        (3, 3),
        (0, 0),
        (-0.5, -0.5),
        ((2, "why"), 2),
        (np.int64(3), 3),
        (np.float64(0.25), 0.25),
        (np.float32(0.1), 0.1),
        (Decimal("1.5"), 1.5),
        (Fraction(1, 4), 0.25),
    ],
)
def test_a_number_is_a_value_and_passes_without_a_bound(answer, value):
    outcome = outcome_of(g.metric("m", lambda run: answer))
    assert (outcome.name, outcome.value, outcome.passed, outcome.crashed) == (
        "m",
        value,
        True,
        False,
    )
    assert type(outcome.value) is float


@pytest.mark.parametrize(
    "answer",
    [
        *(True, np.True_, (False, "why"), None, "1", [1], np.ones(2), 1j, (1, 2), (1, "a", "b")),
        *(float("nan"), float("inf"), np.float32("nan"), Decimal("sNaN"), 10**400),
    ],
    ids=lambda answer: repr(answer)[:20],
)
def test_anything_else_is_a_grader_error_and_never_zero(answer):
    outcome = outcome_of(g.metric("m", lambda run: answer).at_most(5))
    assert (outcome.name, outcome.value, outcome.passed, outcome.crashed) == (
        "m",
        None,
        False,
        True,
    )
    assert "; return " in outcome.reasoning


def test_a_metric_that_raises_or_hangs_keeps_its_name_and_has_no_value():
    async def hangs(run):
        await asyncio.Event().wait()

    def asserts(run):
        raise AssertionError("no")

    for fn, timeout, said in ((hangs, 0.01, "did not finish"), (asserts, 60, "AssertionError")):
        outcome = outcome_of(g.metric("m", fn), timeout=timeout)
        assert (outcome.name, outcome.value, outcome.crashed) == ("m", None, True)
        assert said in outcome.reasoning


@pytest.mark.parametrize("source", ['metric("m", count_words)', "label()", "mrr()"])
def test_an_errored_run_is_not_measured(source):
    grader = build(source)
    outcome = outcome_of(grader, run_of(None, "a", error="boom", context_ids=["a"]))
    assert (outcome.name, outcome.value, outcome.passed) == (grader.metric_name, None, False)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (0.2, None),
        (0.1 + 0.2, None),
        (0.1, "expected m to be at least 0.2, but it is 0.1: why"),
        (0.3000001, "expected m to be at most 0.3, but it is 0.3000001: why"),
    ],
)
def test_bounds_are_inclusive_and_a_miss_keeps_its_value(value, said):
    async def fn(run):
        return value, "why"

    outcome = outcome_of(g.metric("m", fn).at_least(0.2).at_most(0.3))
    assert (outcome.value, outcome.passed, outcome.reasoning) == (value, not said, said or "why")


def test_a_value_that_an_unseen_call_could_change_is_withheld():
    graders = [g.metric("calls", count_calls).at_least(1), g.metric("words", count_words)]
    run = run_of(missed_calls={"refund": "it ran in the background"})
    calls, words = withhold(run, graders, asyncio.run(grade(run, graders, 60)))
    assert (calls.crashed, calls.value, words.crashed, words.value) == (True, None, False, 2)
    assert (reads_calls((*graders,)), reads_calls((graders[1],))) == (True, False)


class Intent(enum.Enum):
    FRAUD = "fraud"


@pytest.mark.parametrize(
    ("output", "expected", "value", "is_right"),
    [
        (" Fraud\n", "FRAUD ", "Fraud", True),
        ("can’t pay", "Can't pay", "can’t pay", True),
        ("fraud.", "fraud", "fraud.", False),
        ("", "fraud", "", False),
        (Intent.FRAUD, "fraud", "fraud", True),
        (True, "TRUE", "true", True),
        (True, 1, "true", False),
        (0, "0", "0", True),
        (1.0, 1, "1", True),
        (np.int64(2), 2.0, "2", True),
        (np.False_, False, "false", True),
    ],
)
def test_a_label_is_the_predicted_class_and_gates_only_with_a_bound(
    output, expected, value, is_right
):
    run = run_of(output, expected)
    for grader in (g.label(), g.label(lambda _: output)):
        bare, bounded = outcome_of(grader, run), outcome_of(grader.at_least(1), run)
        assert (bare.name, bare.value, bare.passed) == ("label", value, True)
        assert (bounded.value, bounded.passed, bounded.crashed) == (value, is_right, False)
        assert bounded.reasoning.startswith("expected") != is_right


def test_no_output_is_a_wrong_label_and_a_miss():
    outcome = outcome_of(g.label(), run_of(None, "fraud"))
    assert (outcome.value, outcome.passed, outcome.crashed) == ("", False, False)


@pytest.mark.parametrize("answer", [None, {"intent": "a"}, ["a"], float("nan")])
def test_what_cannot_be_a_class_is_a_grader_error(answer):
    outcomes = [outcome_of(g.label(lambda run: answer), run_of("a", "a"))]
    if isinstance(answer, dict | list):
        outcomes.append(outcome_of(g.label(), run_of(answer, "a")))
    assert {(outcome.value, outcome.crashed) for outcome in outcomes} == {(None, True)}


@pytest.mark.parametrize(
    "expected", [None, " ", ["a"], {"a": 1}, "a" * 201, Expected(any_of=["a", "b"])]
)
def test_a_label_needs_one_expected_class(expected):
    with pytest.raises(DefinitionError, match=r"label\(\).* (has nothing|needs one class)"):
        g.define_eval(
            target=count_words,
            graders=[g.label().at_least(1)],
            cases=[g.Case("c", expected=expected)],
        )


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ('metric("words", count_words).at_least(1).at_most(2.5)', "words"),
        ("label()", "label"),
        ('label(first_word, name="intent").at_least(1)', "intent"),
        ("precision_at_k(5)", "precision@5"),
        ("recall_at_k(5).at_least(0.8)", "recall@5"),
        ('ndcg_at_k(10, name="rank")', "rank"),
        ("mrr()", "mrr"),
        ("average_precision()", "average_precision"),
    ],
)
def test_a_metric_survives_the_wire_and_reads_as_typed(source, name):
    grader = build(source).soft()
    read = grader_from_wire(json.loads(canonical(grader.wire)))
    assert read.wire == grader.wire
    assert {(each.label, each.metric_name) for each in (grader, read)} == {(source, name)}


def test_a_file_may_spell_a_bound_either_way():
    wire = {"kind": "recall_at_k", "k": 5, "atLeast": 1}
    assert g.recall_at_k(5.0).at_least(1.0).wire == wire
    assert grader_from_wire({"kind": "recall_at_k", "k": 5, "at_least": 1}).wire == wire


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('metric(count_words, "words")', "name comes first"),
        ('metric("", count_words)', "not empty"),
        ('metric("a\\nb", count_words)', "one line"),
        ('metric("m", None)', "a function"),
        ('metric("m", lambda: 1)', "one argument"),
        ('metric("m", mrr())', "needs no metric()"),
        ('label("fraud")', "a function"),
        ("recall_at_k(0)", "1 or more"),
        ("recall_at_k(2.5)", "whole number"),
        ("recall_at_k(True)", "an int"),
        ("recall_at_k(5, at_least=1)", "is a method"),
        ("mrr().at_least(80)", "from 0 up to 1"),
        ("mrr().at_least(0.6).at_most(0.5)", "swap them"),
        ('mrr().at_least("0.5")', "an int or a float"),
        ('mrr().at_most(float("nan"))', "finite"),
        ('grader_from_wire({"kind": "mrr", "atleast": 1})', "Did you mean 'atLeast'"),
        ('grader_from_wire({"kind": "mrr", "minimum": 1})', "minimum"),
        ('grader_from_wire({"kind": "mrr", "atLeast": 1, "at_least": 1})', "drop one"),
        ('grader_from_wire({"kind": "ndcg_at_k"})', "needs the key 'k'"),
        ('grader_from_wire({"kind": "metric"})', "name must be text"),
        ('grader_from_wire({"kind": "label", "fn": 1})', "fn must be text"),
    ],
)
def test_a_metric_that_makes_no_sense_is_refused(source, message):
    with pytest.raises(DefinitionError, match=re.escape(message)):
        build(source)


def catalog_of(**members):
    module = ModuleType(__name__)
    vars(module).update(members)
    return Catalog([module]).for_requests()


def test_a_saved_metric_finds_its_function_by_either_name():
    declared = g.metric("words", count_words)
    saved, typed = map(grader_from_wire, (declared.wire, {"kind": "metric", "name": "words"}))
    assert "no function here" in outcome_of(saved).reasoning
    for grader, catalog in (
        (saved, catalog_of(count_words=count_words)),
        (typed, catalog_of(a=declared)),
    ):
        assert outcome_of(grader.bound(catalog.function_for(grader.code))).value == 2


@pytest.mark.parametrize(
    "fn",
    [
        functools.partial(count_words),
        functools.wraps(count_words)(lambda run: 2 * count_words(run)),
    ],
)
def test_a_wrapper_is_never_replaced_by_the_function_inside_it(fn):
    saved = grader_from_wire(g.metric("words", fn).wire)
    with pytest.raises(ConfigError, match="the metric 'words' has no function here"):
        catalog_of(count_words=count_words).function_for(saved.code)
