"""Scores as text."""

import pytest

from evalgate.reports.numbers import score_text
from evalgate.reports.tables import figure


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.99996, "0.99996"),
        (-0.999999996, "-0.999999996"),
        (4.00002, "4.00002"),
        (sum([0.1] * 3) / 0.3, "1"),
        (2 / 3, "0.6667"),
        (-0.0, "0"),
        (1e-9, "1e-09"),
        (12345.6, "12,346"),
        (1e100, "1e+100"),
    ],
)
def test_a_score_is_rounded_but_never_to_a_whole_number_that_it_misses(value, text):
    assert score_text(value) == text


def test_a_figure_just_below_one_is_not_one():
    assert [figure(value) for value in (0.99996, 1.0)] == ["0.99996", "1.0000"]
