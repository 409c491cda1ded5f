"""The statistics, against SciPy."""

import math
import random

import numpy
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, fisher_exact, hypergeom

from evalgate.gate.statistics import (
    Table,
    exact_test,
    holm,
    least_p_value,
    pass_hat_k,
    sign_test,
    tarone,
    wilson_interval,
)

quick = settings(max_examples=25, deadline=None, derandomize=True)


def scipy_p(worse, better):
    return binomtest(worse, worse + better, alternative="greater").pvalue


@pytest.mark.slow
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


@st.composite
def tables(draw, most):
    before, now = draw(st.integers(0, most)), draw(st.integers(0, most))
    return Table(draw(st.integers(0, before)), before, draw(st.integers(0, now)), now)


@settings(quick, max_examples=150)
@given(tables(12) | tables(1000))
@example(Table(1, 10, 10, 10))
@example(Table(0, 400, 400, 400))
def test_one_case_is_fishers_test_in_scipy(table):
    missed_before, before, missed_now, now = table
    rows = [[missed_now, now - missed_now], [missed_before, before - missed_before]]
    wanted = fisher_exact(rows, alternative="greater").pvalue
    assert exact_test([table]) == pytest.approx(wanted, rel=1e-9, abs=1e-300)


def convolved(cases):
    """The distribution of the misses now, from SciPy's for each case."""
    chances = numpy.ones(1)
    for missed_before, before, missed_now, now in cases:
        if before and now:
            misses = hypergeom.pmf(range(now + 1), before + now, missed_before + missed_now, now)
            chances = numpy.convolve(chances, misses)
        else:
            chances = numpy.concatenate([numpy.zeros(missed_now), chances])
    return chances


@settings(quick, max_examples=60)
@given(st.lists(tables(10), max_size=25))
def test_many_cases_agree_with_scipys_distributions_convolved(cases):
    chances = convolved(cases)
    seen = sum(case.missed_now for case in cases)
    assert exact_test(cases) == pytest.approx(chances[seen:].sum(), rel=1e-9, abs=0)
    assert least_p_value(cases) == pytest.approx(chances[chances > 0][-1], rel=1e-9, abs=0)


@pytest.mark.parametrize("miss_rate", [0.15, 0.2, 0.23, 0.5])
def test_a_large_suite_keeps_its_digits(miss_rate):
    rng = random.Random(1)
    cases = [
        Table(sum(rng.random() < 0.2 for _ in range(3)), 3, missed, 10)
        for missed in (sum(rng.random() < miss_rate for _ in range(10)) for _ in range(500))
    ]
    wanted = convolved(cases)[sum(case.missed_now for case in cases) :].sum()
    assert exact_test(cases) == pytest.approx(wanted, rel=1e-9, abs=0)


def test_ten_thousand_cases_with_one_miss_each_are_binomial():
    cases = [Table(0, 1, 1, 5)] * 8400 + [Table(1, 1, 0, 5)] * 1600
    wanted = binomtest(8400, 10_000, 5 / 6, alternative="greater").pvalue
    assert exact_test(cases) == pytest.approx(wanted, rel=1e-9)


def test_one_run_a_side_is_the_sign_test_and_a_tie_with_alpha_is_exact():
    cases = [Table(0, 1, 1, 1)] * 9 + [Table(1, 1, 0, 1)] * 10 + [Table(1, 1, 1, 1)] * 5
    assert exact_test(cases) == sign_test(9, 10)
    assert exact_test([Table(0, 3, 3, 3)]) == least_p_value([Table(0, 3, 3, 3)]) == 0.05


@quick
@given(st.lists(st.floats(0, 0.1), max_size=12))
def test_tarone_shares_alpha_among_the_fewest_tests_that_it_can(least):
    shares = next(k for k in range(1, 14) if sum(p < 0.05 / k for p in least) <= k)
    assert tarone(least, 0.05) == 0.05 / shares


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
