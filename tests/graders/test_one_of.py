"""`one_of` accepts any of its values, at any depth of a call's arguments."""

from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalgate import Case, DefinitionError, called_tool, one_of, tool_calls
from evalgate.graders.parse import as_graders
from evalgate.schema.run import Run, ToolCall


def run_of(*made):
    return Run(has_trace=True, tool_calls=[ToolCall("book", args) for args in made])


@pytest.mark.parametrize(
    ("wanted", "args", "passes"),
    [
        ({"to": one_of("NYC", "New York")}, {"to": "New York", "seats": 2}, True),
        ({"to": one_of("NYC", "New York")}, {"to": "York"}, False),
        ({"to": one_of("NYC", None)}, {}, False),
        ({"seats": one_of(1, 2)}, {"seats": 2.0}, True),
        ({"seats": one_of(1, 2)}, {"seats": True}, False),
        ({"seats": one_of([1, 2])}, {"seats": 1}, False),
        ({"seats": one_of([1, 2])}, {"seats": [1, 2]}, True),
        ({"legs": [{"to": one_of("a", one_of("b"))}]}, {"legs": [{"to": "b"}]}, True),
        ({"legs": [{"to": one_of("a", "b")}]}, {"legs": [{"to": "b", "via": "c"}]}, False),
        ({"legs": [one_of("a", "b")]}, {"legs": ["a", "b"]}, False),
        (one_of({"to": "NYC"}, {"code": "JFK"}), {"code": "JFK", "seats": 2}, True),
        (one_of({"to": "NYC"}, {"code": "JFK"}), {"code": "NYC"}, False),
        ({"to": {"$oneOf": ["NYC"]}}, {"to": "NYC"}, True),
        ({"to": one_of("NYC")}, {"to": {"$oneOf": ["NYC"]}}, False),
        ({"to": one_of("NYC")}, "not JSON", False),
    ],
)
def test_both_graders_match_alike(wanted, args, passes):
    for grader in called_tool("book", args=wanted), tool_calls([{"name": "book", "args": wanted}]):
        assert grader.grade(run_of(args)).passed is passes


def test_a_file_spells_it_with_a_key_and_a_miss_reads_as_python():
    grader = called_tool("book", args={"to": one_of("NYC", "New York")})
    wire = {"kind": "called_tool", "name": "book", "args": {"to": {"$oneOf": ["NYC", "New York"]}}}
    [read] = as_graders([wire], "expect")
    assert grader.wire == read.wire == wire
    assert read.label == 'called_tool("book", args={"to": one_of("NYC", "New York")})'
    assert read.grade(run_of({"to": "LA"})).reasoning == 'book was called once, with to "LA"'
    listed = tool_calls([{"name": "book", "args": wire["args"]}]).grade(run_of({"to": "LA"}))
    assert 'not called: book {"to": one_of("NYC", "New York")}' in listed.reasoning


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (one_of, "needs a value"),
        (lambda: called_tool("a", args={"x": {"$oneOf": []}}), "args.x.*at least one value"),
        (lambda: called_tool("a", args={"x": [{"$oneOf": "ab"}]}), r"args.x\[0\]"),
        (lambda: called_tool("a", args={"x": {"$oneOf": [1], "y": 2}}), "the only key"),
        (lambda: called_tool("a", args={"x": {"$one_of": [1]}}), "Did you mean"),
        (lambda: called_tool("a", args=one_of({"x": 1}, 2)), "must be a dict"),
        (lambda: called_tool("a", args={"x": one_of(object())}), "not JSON"),
        (lambda: Case("a", variables={"x": one_of(1)}), "works only in"),
        (lambda: Case("a", tool_mocks=[{"toolName": "t", "output": one_of(1)}]), "works only in"),
        (lambda: Case("a", tool_mocks=[{"toolName": "t", "input": {"$oneOf": 1}}]), "only key"),
    ],
)
def test_a_malformed_or_misplaced_one_is_refused(build, cause):
    with pytest.raises(DefinitionError, match=cause):
        build()


values = st.integers(0, 3)


@given(
    st.lists(st.lists(values, min_size=1, max_size=3), max_size=4),
    st.lists(values, max_size=5),
    st.booleans(),
)
def test_calls_pair_whenever_some_pairing_exists(wanted, made, is_nested):
    def args(value):
        return {"x": [value] if is_nested else value}

    calls = [{"name": "book", "args": args(one_of(*each))} for each in wanted]
    exists = any(
        all(value in each for value, each in zip(order, wanted, strict=True))
        for order in permutations(made, len(wanted))
    )
    assert tool_calls(calls, allow_extra=True).grade(run_of(*map(args, made))).passed is exists
