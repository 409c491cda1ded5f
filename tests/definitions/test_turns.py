"""Turns are validated, hashed and read back like the rest of a case."""

import itertools

import pytest

from evalgate import (
    Case,
    DefinitionError,
    Turn,
    contains,
    define_eval,
    label,
    matches_expected,
    no_error,
)
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.suite import input_fingerprint, suite_case
from evalgate.definitions.turns import flat_graders
from evalgate.definitions.wire import suite_from_wire
from evalgate.runner.session import Session


def chat(message):
    return message


@pytest.mark.parametrize(
    ("given", "message", "path"),
    [
        ({"turns": []}, "turns is empty", "input.turns"),
        ({"turns": "Hi"}, "turns must be a list", "input.turns"),
        ({"turns": {"Hi", "Bye"}}, "turns must be a list", "input.turns"),
        ({"turns": Turn("Hi")}, "turns must be a list", "input.turns"),
        ({"turns": itertools.repeat("Hi")}, "limit of 1,000 turns", "input.turns"),
        ({"turns": ["Hi", 3]}, "turn 2: .*must be text", "input.turns[1].message"),
        ({"turns": ["Hi", None]}, "turn 2: .*must be text", "input.turns[1].message"),
        ({"turns": [" "]}, "turn 1: .*not empty", "input.turns[0].message"),
        ({"turns": [{"mesage": "Hi"}]}, "Did you mean 'message'", "input.turns[0].mesage"),
        ({"turns": [{"role": "user"}]}, "goes in messages", "input.turns[0].role"),
        ({"turns": ["Hi"], "variables": {"message": "x"}}, "both", "input.variables.message"),
        ({"turns": ["Hi"], "variables": {"session_id": 1}}, "own", "input.variables.session_id"),
        ({"turns": ["Hi"], "checkpoint": {"forkMessageIndex": 0}}, "both", "input.checkpoint"),
        ({"turns": ["Hi"], "messages": [{"role": "user"}]}, "no reply", "input.messages"),
    ],
)
def test_a_bad_conversation_is_refused_when_it_is_defined(given, message, path):
    with pytest.raises(DefinitionError, match=f"case 'a': .*{message}") as refused:
        Case("a", **given)
    assert refused.value.path == path


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"expect": [matches_expected()]}, "nothing to compare with"),
        ({"expect": [label()], "expected": "spam"}, "cannot grade a turn"),
        ({"expect": [contains]}, "contains"),
        ({"expects": []}, "Did you mean 'expect'"),
    ],
)
def test_a_turn_with_graders_that_cannot_work_is_refused(given, message):
    with pytest.raises(DefinitionError, match=message):
        Turn("Hi", **given)


def test_graders_on_turns_are_enough_and_none_at_all_is_refused():
    define_eval(target=chat, cases=[Case("a", turns=["Hi", Turn("Bye", expect=[no_error()])])])
    with pytest.raises(DefinitionError, match="has no grader"):
        define_eval(target=chat, cases=[Case("a", turns=["Hi"])])


def test_turns_come_back_from_the_definition():
    last = Turn("Bye", expect=[matches_expected().soft()], expected={"text": "a JSON object"})
    case = Case("a", turns=[Turn("Hi"), last], expect=[contains("x")])
    suite = define_eval(target=chat, cases=[case], graders=[no_error()])
    read = suite_from_wire(suite.definition)

    assert read.content_hash == suite.content_hash
    (entry,), (wire,) = read.entries, suite.definition["cases"]
    assert wire["input"]["turns"][0] == "Hi"
    assert entry.grader_turns == (None, None, 2)
    assert [grader.wire for grader in entry.graders] == flat_graders(wire)
    assert entry.case.turns[1].expected == last.expected


def test_a_turns_graders_are_no_part_of_the_input():
    def entry(*turns):
        return suite_case(Case("a", turns=turns), (no_error(),))

    plain, reworded = entry("Hi", "Bye"), entry("Hi", "Ciao")
    first = entry(Turn("Hi", expect=[contains("x")]), "Bye")
    second = entry("Hi", Turn("Bye", expect=[contains("x")]))

    assert len({each.fingerprint for each in (plain, reworded, first, second)}) == 4
    assert plain.input_fingerprint == first.input_fingerprint == input_fingerprint(second.wire)
    assert plain.input_fingerprint != reworded.input_fingerprint
    assert first.grader_keys != second.grader_keys


@pytest.mark.parametrize(
    ("target", "variables", "message"),
    [
        (lambda question="": "", {}, "could not receive a turn.*it takes question"),
        (lambda **anything: "", {}, "could not receive a turn"),
        (lambda session_id: "", {}, "could not receive a turn"),
        (lambda message, shop: "", {}, "needs 'shop'"),
        (lambda message, dry_run=False: "", {"dryRun": True}, "Did you mean 'dry_run'"),
        (lambda messages: "", {"messages": []}, "cannot be a variable too"),
    ],
)
def test_a_function_that_could_not_take_the_turns_is_refused_by_the_plan(
    target, variables, message
):
    case = Case("a", variables=variables, turns=["Hi"], expect=[no_error()])
    suite = define_eval(name="s", target=target, cases=[case])
    with pytest.raises(DefinitionError, match=message):
        Session().plan(suite, suite.entries, Catalog())
