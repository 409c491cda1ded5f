from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalgate as g
from evalgate.schema.run import Run, Step, ToolCall

STEPS = Run(has_trace=True, steps=[Step("draft", "prompt"), Step("send", id="s2")])


def calls(*made):
    listed = [ToolCall(call, {}) if isinstance(call, str) else ToolCall(*call) for call in made]
    return Run(has_trace=True, tool_calls=listed)


def get(**args):
    return {"name": "get", "args": args}


@pytest.mark.parametrize(
    "grader",
    [
        g.called_tool("a", times=0),
        g.not_called_tool("a"),
        g.used_no_tools(),
        g.max_tool_calls(1),
        g.tool_calls([], allow_extra=True),
        g.tool_order(["a"]),
        g.ran_step("a"),
        g.step_order(["a"]),
        g.completed(),
    ],
    ids=repr,
)
def test_no_trace_is_a_miss(grader):
    finding = grader.grade(Run())
    assert not finding.passed
    assert "record_messages([])" in finding.reasoning


@pytest.mark.parametrize(
    ("grader", "run", "reason"),
    [
        (g.called_tool("get", args={"a": 1}), calls(("get", {"a": 1.0, "b": 2})), ""),
        (
            g.called_tool("get", args={"a": "1"}),
            calls(("get", {"a": "2", "b": 2})),
            'get was called once, with a "2"',
        ),
        (g.called_tool("get", args={"a": None}), calls("get"), "with no a"),
        (g.called_tool("get", args={"a": 1}, times=1), calls(("get", {"a": 1}), "get"), ""),
        (g.called_tool("get", times=0), calls("get"), "called once"),
        (g.called_tool("get"), calls("put"), "1 call: put once"),
        (g.not_called_tool("a"), calls("b"), ""),
        (g.not_called_tool("a"), calls("a", "a"), "called twice"),
        (g.used_no_tools(), calls(), ""),
        (g.used_no_tools(), calls("a"), "a once"),
        (g.max_tool_calls(2), calls("a", "b"), ""),
        (g.max_tool_calls(1), calls("a", "b"), "made 2 calls"),
        (g.tool_order(["a", "b"]), calls("b", "a", "c", "b"), ""),
        (g.tool_order(["a", "a"]), calls("a", "b"), "a after a, but the calls were: a, b"),
        (g.tool_calls([]), calls("a"), "called but not expected: a"),
        (g.tool_calls([get(a=1)], allow_extra=True), calls(("get", {"a": 2})), "get with a 2"),
        (g.tool_calls([{"name": "a"}, get()], ordered=True), calls("get", "a"), "were: get, a"),
        (g.ran_step("prompt"), STEPS, ""),
        (g.ran_step("other"), STEPS, "draft (prompt), send (code)"),
        (g.step_order(["draft", "s2"]), STEPS, ""),
        (g.step_order(["draft", "prompt"]), STEPS, "prompt after draft"),
        (g.completed(), STEPS, ""),
        (g.completed(), Run(has_trace=True, error="timed out"), "timed out"),
    ],
)
def test_trace_graders(grader, run, reason):
    finding = grader.grade(run)
    assert finding.passed == (not reason)
    assert reason in finding.reasoning


@pytest.mark.parametrize(
    "grader", [g.called_tool("ping", times=2), g.tool_calls([{"name": "ping"}] * 2)]
)
def test_twice_means_twice(grader):
    assert [grader.grade(calls(*["ping"] * n)).passed for n in (1, 2, 3)] == [False, True, False]


def test_a_vague_expectation_does_not_take_the_call_a_precise_one_needs():
    run = calls(("get", {"id": 1}), ("get", {"id": 2}))
    assert g.tool_calls([{"name": "get"}, get(id=1)]).grade(run).passed


@pytest.mark.parametrize("durations", [(1, 9), (9, 1)])
def test_the_order_of_finishing_does_not_matter(durations):
    made = [ToolCall(name, {}, duration_ms=ms) for name, ms in zip("ab", durations, strict=True)]
    assert g.tool_order(["a", "b"]).grade(Run(has_trace=True, tool_calls=made)).passed


@pytest.mark.parametrize(
    ("wanted", "made"), [(True, 1), ([False], [0]), ({"a": 1}, {"a": 1, "b": 2})]
)
def test_argument_values_are_compared_as_json(wanted, made):
    run = calls(("get", {"n": made}))
    assert not g.called_tool("get", args={"n": wanted}).grade(run).passed
    assert not g.tool_calls([get(n=wanted)]).grade(run).passed


def test_calls_that_share_an_id_each_count():
    run = calls(("get", {"id": 1}, "call_0"), ("get", {"id": 2}, "call_0"))
    assert g.tool_calls([get(id=2), get(id=1)]).grade(run).passed


def test_broken_arguments_count_as_a_call_and_fit_no_argument_check():
    run = calls(("get", '{"id": 1'))
    assert g.called_tool("get").grade(run).passed
    assert g.tool_calls([{"name": "get"}]).grade(run).passed
    for grader in (g.called_tool("get", args={}), g.tool_calls([get(id=1)])):
        assert "not a JSON object" in grader.grade(run).reasoning


@pytest.mark.parametrize("ordered", [False, True])
def test_ten_thousand_calls(ordered):
    wanted = [{"name": "get"}] * 5000 + [get(id=n) for n in range(5000)]
    made = [("get", {"id": n % 5000}) for n in range(10_000)]
    assert g.tool_calls(wanted, ordered=ordered).grade(calls(*made)).passed


def test_one_pairing_may_move_thousands_of_others():
    wanted = [get(**{f"k{n}": 1}) for n in range(5000)]
    made = [("get", {f"k{n}": 1, f"k{n - 1}": 1}) for n in range(5001)]
    grader = g.tool_calls([*wanted, get(last=1)])
    made[0][1]["last"] = made[1][1]["last"] = 1
    assert grader.grade(calls(*made)).passed


ARGUMENTS = st.lists(st.dictionaries(st.sampled_from("abc"), st.just(1)), max_size=5)


@pytest.mark.slow
@settings(max_examples=300)
@given(ARGUMENTS, ARGUMENTS, st.booleans(), st.booleans())
def test_pairing_agrees_with_trying_every_way(wanted, made, ordered, allow_extra):
    possible = (allow_extra or len(wanted) == len(made)) and any(
        all(args.items() <= made[index].items() for args, index in zip(wanted, choice, strict=True))
        for choice in permutations(range(len(made)), len(wanted))
        if not ordered or list(choice) == sorted(choice)
    )
    grader = g.tool_calls(
        [get(**args) for args in wanted], ordered=ordered, allow_extra=allow_extra
    )
    assert grader.grade(calls(*[("get", args) for args in made])).passed == possible
