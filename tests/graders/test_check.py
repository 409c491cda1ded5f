import asyncio
import copy

import pytest

from evalgate import check
from evalgate.graders.parse import grader_from_wire
from evalgate.schema.errors import GraderError
from evalgate.schema.run import Expected, Run, ToolCall


def grade(fn, run=None):
    return asyncio.run(check(fn).grade(run or Run(text="hi")))


async def greets(run):
    return run.text == "hi"


def test_answers():
    assert grade(greets) == (True, "")
    assert grade(lambda run: (True, "fine")) == (True, "fine")
    assert grade(lambda run: (False, "rude")) == (False, "rude")
    assert grade(lambda run: False) == (False, "expected True, but the check returned False")


def test_a_failed_assert_shows_its_message_or_its_line():
    def explained(run):
        raise AssertionError("too short")

    def bare(run):
        raise AssertionError  # shown

    assert grade(explained) == (False, "too short")
    assert grade(bare) == (False, "failed: raise AssertionError  # shown")


@pytest.mark.parametrize("answer", [None, float("nan"), 1, 0, "yes", [True], (1, "a"), (True, 1)])
def test_any_other_value_is_a_grader_error(answer):
    with pytest.raises(GraderError, match="; return "):
        grade(lambda run: answer)


def test_an_unawaited_coroutine_is_a_grader_error():
    with pytest.raises(GraderError, match="never awaited"):
        grade(lambda run: greets(run))


def test_other_exceptions_are_left_to_the_runner():
    with pytest.raises(KeyError):
        grade(lambda run: run.variables["absent"])


def test_a_check_cannot_alter_the_run():
    def meddle(run):
        for part in (run.variables["a"], run.output, run.expected, run.tool_calls[0].args):
            part.clear()
        run.tool_calls.clear()
        return True

    run = Run(
        variables={"a": [1]},
        output=[1],
        expectation=Expected(json=[1]),
        tool_calls=[ToolCall("a", {"b": 1})],
    )
    before = copy.deepcopy(run)
    assert grade(meddle, run).passed
    assert run == before


def test_a_check_from_the_wire_grades_once_bound():
    unbound = grader_from_wire(check(greets, name="polite").soft().wire)
    bound = unbound.bound(greets)
    assert bound.wire == {"kind": "code", "name": "polite", "severity": "soft"}
    assert asyncio.run(bound.grade(Run(text="hi"))).passed
    with pytest.raises(GraderError, match="no function"):
        asyncio.run(unbound.grade(Run()))
