"""Histograms, the cases behind them, and the tree of a run's spans."""

from hypothesis import given
from hypothesis import strategies as st
from support.measures import ERRORED, OUTAGE, labelled

from evalgate.gate.verdict import Policy, decide_suite
from evalgate.reports.distributions import histogram
from evalgate.reports.pages.charts import histogram_plot
from evalgate.reports.pages.spans import entries_alike, folds, span_tree
from evalgate.reports.slices import between, case_values, in_cell, label_key


@given(st.lists(st.floats(-1e100, 1e100) | st.integers(-3, 20), min_size=1))
def test_each_value_is_in_the_one_bar_that_opens_it(values):
    bins = histogram(values)
    filled = [each for each in bins if each["count"]]
    opened = [between(values, each["least"], each["greatest"]) for each in filled]
    assert [*map(len, opened)] == [each["count"] for each in filled]
    assert sorted(at for each in opened for at in each) == [*range(len(values))]
    assert len(histogram_plot(bins, "m", {}).bars) <= 12


def test_whole_numbers_get_a_bar_each():
    counts = [(each["start"], each["count"]) for each in histogram([1, 5, 5.0, 2])]
    assert counts == [(1, 1), (2, 1), (3, 0), (4, 0), (5, 2)]


def test_a_cell_holds_each_case_once_with_the_repeat_that_gave_its_label():
    odd = "two\nlines " * 100
    suite = labelled("aab", [["a", "b", "B"], [OUTAGE, odd, "a"], [ERRORED, "b", "b"]])
    cells = case_values(decide_suite(suite, Policy()))["cells"]
    assert in_cell(cells, "a", "a") == {0: (0, "a"), 1: (2, "a")}
    assert in_cell(cells, "a", "b") == {0: (1, "b")}
    assert in_cell(cells, "a", label_key(odd)) == in_cell(cells, "a", None) == {1: (1, odd)}
    assert in_cell(cells, "b", None) == {2: (0, "(errored)")}


def depths(nodes, depth=0):
    for node in nodes:
        yield node.span["id"], depth
        yield from depths(node.children, depth + 1)


def steps(*parents):
    return [
        {"type": "span", "id": f"s{at}", "position": at, "parent": f"s{parent}"}
        for at, parent in enumerate(parents)
    ]


@given(st.lists(st.integers(-1, 12), max_size=12))
def test_every_span_is_shown_once_whatever_its_parent(parents):
    shown = sorted(name for name, _ in depths(span_tree(steps(*parents), [])))
    assert shown == sorted(f"s{at}" for at in range(len(parents)))


def test_a_very_deep_trace_keeps_its_order():
    shown = [*depths(span_tree(steps(*range(-1, 2999)), []))]
    assert shown == [(f"s{at}", min(at, 12)) for at in range(3000)]


def test_only_runs_of_spans_that_show_nothing_are_folded():
    spans = steps(-1, 0, 0, -1, -1, 4, -1)
    assert [size for size, _ in folds(span_tree(spans, []))] == [0]
    spans[5]["error"] = "timed out"
    assert [size for size, _ in folds(span_tree(spans, []))] == [4, 0, 0]


def test_two_runs_differ_where_an_output_does_or_one_ends():
    def run(*outputs):
        made = [{"name": "s", "position": at, "output": each} for at, each in enumerate(outputs)]
        return {"steps": made, "toolCalls": []}

    others = (run("a", "b"), run("a", "c"), run("a", "b", "c"), run())
    assert [entries_alike(run("a", "b"), other) for other in others] == [None, 1, 2, 0]
