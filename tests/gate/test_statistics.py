"""The statistics, against SciPy."""

import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from evalgate.gate.statistics import holm, pass_hat_k, sign_test, wilson_interval

quick = settings(max_examples=25, deadline=None, derandomize=True)


def scipy_p(worse, better):
    return binomtest(worse, worse + better, alternative="greater").pvalue


@quick
@given(st.integers(1, 100_000), st.floats(-8, 30))
@example(100_000, 1.645)
@example(100_000, 0)
def test_the_sign_test_agrees_with_scipy(cases, deviations):
    worse = min(max(round(cases / 2 + deviations * math.sqrt(cases) / 2), 0), cases)
    wanted = scipy_p(worse, cases - worse)
    assert sign_test(worse, cases - worse) == pytest.approx(wanted, rel=1e-9, abs=0)


def test_small_sign_tests_are_exact():
    for cases in range(40):
        for worse in range(cases + 1):
            tail = sum(math.comb(cases, heads) for heads in range(worse, cases + 1))
            assert sign_test(worse, cases - worse) == tail / 2**cases
    assert (sign_test(100_000, 0), sign_test(0, 100_000)) == (0, 1)


@quick
@given(st.integers(1, 100_000), st.floats(0, 1))
def test_the_interval_agrees_with_scipy(total, share):
    passed = round(total * share)
    wanted = binomtest(passed, total).proportion_ci(method="wilson")
    assert wilson_interval(passed, total) == pytest.approx(tuple(wanted), abs=1e-12)


@quick
@given(st.lists(st.floats(0, 0.2), max_size=8))
def test_holm_rejects_what_the_step_down_procedure_does(p_values):
    rejected = []
    for rank, p in enumerate(sorted(p_values)):
        if p * (len(p_values) - rank) >= 0.05:
            break
        rejected.append(p)
    adjusted = zip(p_values, holm(p_values), strict=True)
    assert sorted(p for p, each in adjusted if each < 0.05) == rejected


@quick
@given(st.data(), st.integers(1, 60))
def test_pass_hat_k_is_the_mean_chance_that_k_draws_all_pass(data, repeats):
    passes = data.draw(st.lists(st.integers(0, repeats), min_size=1, max_size=9))
    wanted = [
        sum(math.comb(count, k) for count in passes) / math.comb(repeats, k) / len(passes)
        for k in range(1, repeats + 1)
    ]
    assert pass_hat_k(passes, repeats) == pytest.approx(wanted)
