"""What `define_eval` refuses, and what its hash depends on."""

import datetime
import hashlib
import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from evalgate import (
    Case,
    Expected,
    Suite,
    contains,
    define_eval,
    matches_expected,
    no_error,
    numeric,
    regex,
)
from evalgate.schema.errors import DefinitionError


def bot(**variables):
    return "ok"


def suite(**changes):
    return define_eval(**{"target": bot, "cases": [Case("a")], "graders": [no_error()]} | changes)


def with_value(value):
    return suite(cases=[Case("a", variables={"v": value})])


def nested(depth):
    return [nested(depth - 1)] if depth else []


REFUSALS = {
    "no cases": (lambda: suite(cases=[]), "case"),
    "no grader": (lambda: suite(graders=[]), "grader"),
    "one name twice": (lambda: suite(cases=[Case("twin"), Case("twin")]), "twin"),
    "suite key": (lambda: suite(grader=[]), "'graders'"),
    "case key": (lambda: suite(cases=[{"name": "a", "expects": []}]), "'expect'"),
    "input key": (lambda: suite(cases=[{"name": "a", "input": {"variable": {}}}]), "'variables'"),
    "builder not called": (lambda: suite(graders=[no_error]), r"no_error\(\)"),
    "pattern": (lambda: suite(graders=[regex("(")]), "pattern"),
    "no expected": (lambda: suite(graders=[matches_expected()]), "expected"),
    "no expected number": (lambda: suite(graders=[numeric()]), "expected"),
    "object": (lambda: with_value(object()), "not JSON"),
    "nan": (lambda: with_value(float("nan")), "not JSON"),
    "unnamed lambda": (lambda: suite(target=lambda: ""), "name"),
    "not a target": (lambda: suite(target=3), "target"),
    "score above 1": (lambda: suite(min_score=80), "min_score"),
    "nan score": (lambda: suite(min_score=float("nan")), "min_score"),
    "timeout": (lambda: suite(timeout=0), "timeout"),
    "concurrency": (lambda: suite(concurrency=0), "concurrency"),
    "repeats": (lambda: suite(repeats=0), "repeats"),
    "depth": (lambda: with_value(nested(101)), "100"),
    "size": (lambda: with_value("x" * (10 * 2**20 + 1)), "10 MiB"),
    "graders": (lambda: suite(graders=[no_error()] * 201), "200"),
    "cases": (lambda: suite(cases=({"name": str(n)} for n in range(100_001))), "100,000"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_refusal(name):
    define, said = REFUSALS[name]
    with pytest.raises(ValueError, match=said):
        define()


def test_default_names():
    assert suite().definition["name"] == "flow:bot"
    assert suite(target={"agent": "helper"}).definition["name"] == "agent:helper"


def test_a_case_has_the_suites_graders_and_then_its_own():
    (case,) = suite(cases=[Case("a", expect=[contains("x")])]).definition["cases"]
    assert [grader["kind"] for grader in case["expect"]] == ["no_error", "contains"]


def test_dates_become_iso_text():
    assert with_value(datetime.date(2024, 5, 1)).definition == with_value("2024-05-01").definition


def test_the_hash_is_pinned():
    pinned = suite(cases=[Case("é", variables={"n": 1}, expected="x", expect=[contains("x")])])
    assert pinned.content_hash == "0ce5575913eca70ac87886a2a57337e74967e2cdd3f3b44a14653fec6b9548d4"


@pytest.mark.parametrize(
    "same",
    [
        {"virtual": True},
        {"min_score": 1},
        {"name": "flow:bot"},
        {"timeout": 5, "concurrency": 2},
        {"cases": [{"name": "a", "input": {"variables": {}}, "tags": []}]},
        {"graders": [no_error().soft().gate()]},
    ],
    ids=lambda same: next(iter(same)),
)
def test_the_hash_ignores(same):
    assert suite(**same).content_hash == suite().content_hash


def test_every_other_change_has_its_own_hash():
    changes = [
        {},
        {"name": "other"},
        {"min_score": 0.5},
        {"target": {"flow": "other"}, "name": "flow:bot"},
        {"graders": [no_error().soft()]},
        {"graders": [contains("x")]},
        {"graders": [contains("x", case_sensitive=True)]},
        {"cases": [Case("b")]},
        {"cases": [Case("a"), Case("b")]},
        {"cases": [Case("b"), Case("a")]},
        {"cases": [Case("a", tags=["t"])]},
        {"cases": [Case("a", expected="1")]},
        {"cases": [Case("a", expected=1)]},
        {"cases": [Case("a", expected=True)]},
        {"cases": [Case("a", expected=Expected(facts=["1"]))]},
        {"cases": [Case("a", messages=[{"role": "user", "content": "Hi"}])]},
    ]
    assert len({suite(**change).content_hash for change in changes}) == len(changes)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)


def keys_reversed(value):
    if isinstance(value, dict):
        return {key: keys_reversed(value[key]) for key in reversed(value)}
    return [keys_reversed(item) for item in value] if isinstance(value, list) else value


@pytest.mark.slow
@given(json_values)
def test_the_hash_is_of_the_definition_in_any_key_order(value):
    text = json.dumps(with_value(value).definition, sort_keys=True, separators=(",", ":"))
    assert (
        with_value(keys_reversed(value)).content_hash == hashlib.sha256(text.encode()).hexdigest()
    )


@given(json_values, json_values)
def test_different_values_hash_differently(one, other):
    assume(json.dumps(one, sort_keys=True) != json.dumps(other, sort_keys=True))
    assert with_value(one).content_hash != with_value(other).content_hash


def test_a_suite_built_without_define_eval_is_refused():
    with pytest.raises(DefinitionError, match="define_eval"):
        Suite("a", str.upper, [Case("one")])
