"""Confidence intervals, pass^k, exact tests and corrections for multiple testing."""

import cmath
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

# The 97.5th percentile of the standard normal distribution.
_Z = 1.959963984540054
# Student's, for 1 to 5 degrees of freedom.
_T = (12.706204736, 4.302652730, 3.182446305, 2.776445105, 2.570581836)
# Far more than a float holds, and few enough to keep each step of a long sum cheap.
_PRECISION_BITS = 256
# A p-value is rounded to this many digits, so that one of exactly 1/20 is not below 0.05.
_DIGITS = 12
# Far steeper than any tail needs.
_MAX_TILT = 64.0
_NEGLIGIBLE = 1e-18

# Independent counts from 0 up: the logarithm of each value's chance, and how many cases share it.
_Strata: TypeAlias = list[tuple[list[float], int]]


class Table(NamedTuple):
    """One case's runs in the baseline and now."""

    missed_before: int
    runs_before: int
    missed_now: int
    runs_now: int

    @property
    def change(self) -> int:
        """Above 0 if the pass rate rose, and below 0 if it fell."""
        return self.missed_before * self.runs_now - self.missed_now * self.runs_before

    @property
    def possible(self) -> range:
        """How many of its misses could have come up now, had they fallen on other runs."""
        missed = self.missed_before + self.missed_now
        return range(max(missed - self.runs_before, 0), min(missed, self.runs_now) + 1)


def wilson_interval(passed: float, total: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a pass rate. With no cases, any rate is possible."""
    if total == 0:
        return 0.0, 1.0
    centre = passed + _Z**2 / 2
    spread = _Z * math.sqrt(passed * (total - passed) / total + _Z**2 / 4)
    scale = total + _Z**2
    low = 0.0 if passed == 0 else (centre - spread) / scale
    high = 1.0 if passed == total else (centre + spread) / scale
    return low, high


def t_quantile(degrees: int) -> float:
    """The 97.5th percentile of Student's t, to 4 digits or more, by Cornish and Fisher's series."""
    if degrees <= len(_T):
        return _T[degrees - 1]
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
        (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
    )
    return _Z + math.fsum(term / degrees**power for power, term in enumerate(terms, 1))


def pass_hat_k(passes: Iterable[int], repeats: int) -> list[float]:
    """For each k up to `repeats`, the mean over cases of C(passes, k) / C(repeats, k)."""
    cases_with = Counter(passes)
    sums = [0.0] * repeats
    for count, cases in cases_with.items():
        chance = 1.0
        for drawn in range(count):
            chance *= (count - drawn) / (repeats - drawn)
            sums[drawn] += cases * chance
    return [total / max(cases_with.total(), 1) for total in sums]


@lru_cache(maxsize=4096)
def sign_test(worse: int, better: int) -> float:
    """The exact chance of `worse` or more heads in `worse + better` tosses of a fair coin."""
    tosses = worse + better
    outcomes: int = 1 << tosses
    if worse > better:
        return _upper_tail(worse, tosses) / outcomes
    return (outcomes - _upper_tail(better + 1, tosses)) / outcomes


def _upper_tail(heads: int, tosses: int) -> int:
    """The sum of C(tosses, i) for i from `heads`, which is past the middle, so the terms shrink."""
    first = math.comb(tosses, heads)
    dropped = max(first.bit_length() - _PRECISION_BITS, 0)
    term, total = first >> dropped, 0
    while term:
        total += term
        term = term * (tosses - heads) // (heads + 1)
        heads += 1
    return total << dropped


def exact_test(tables: Iterable[Table]) -> float:
    """The chance of this many misses now or more, if each case's fell on its runs at random.

    This is the exact one-sided test stratified by case. For one case it is Fisher's, and with one
    run on each side it is the sign test.
    """
    return _exact_test(frozenset(Counter(tables).items()))


def least_p_value(tables: Iterable[Table]) -> float:
    """What `exact_test` would give if as many of these misses as could be were in this run."""
    counts = Counter(tables).items()
    return _rounded(math.exp(math.fsum(_log_chances(table)[-1] * n for table, n in counts)))


@lru_cache(maxsize=4096)
def _exact_test(counts: frozenset[tuple[Table, int]]) -> float:
    moving = sorted((table, n) for table, n in counts if len(table.possible) > 1)
    seen = sum((table.missed_now - table.possible[0]) * n for table, n in moving)
    most = sum((len(table.possible) - 1) * n for table, n in moving)
    if all(table.runs_before == table.runs_now == 1 for table, _ in moving):
        return sign_test(seen, most - seen)
    strata = [(_log_chances(table), n) for table, n in moving]
    excess = sum(-table.change * n / (table.runs_before + table.runs_now) for table, n in moving)
    # The smaller tail keeps more digits. Either way it starts well above the mean.
    if excess > 0.5:
        return _rounded(_tail(strata, seen))
    mirrored = [(chances[::-1], n) for chances, n in strata]
    return _rounded(1 - _tail(mirrored, most - seen + 1)) if seen else 1.0


@lru_cache(maxsize=4096)
def _log_chances(table: Table) -> list[float]:
    """The hypergeometric distribution over `table.possible`."""
    missed = table.missed_before + table.missed_now
    now, before = table.runs_now, table.runs_before
    first = table.possible[0]
    ways = math.comb(now, first) * math.comb(before, missed - first)
    every = math.log(math.comb(before + now, missed))
    chances = []
    for count in table.possible:
        chances.append(math.log(ways) - every)
        ways *= (now - count) * (missed - count)
        ways //= (count + 1) * (before - missed + count + 1)
    return chances


class _Tilted(NamedTuple):
    chances: list[tuple[list[float], int]]
    log_scale: float
    mean: float
    variance: float


def _tilted(strata: _Strata, tilt: float) -> _Tilted:
    """Each chance of a count k multiplied by exp(tilt * k), and scaled to add up to 1 again."""
    tilted, scales, mean, variance = [], [], 0.0, 0.0
    for log_chances, cases in strata:
        logs = [each + tilt * count for count, each in enumerate(log_chances)]
        top = max(logs)
        weights = [math.exp(each - top) for each in logs]
        total = math.fsum(weights)
        chances = [weight / total for weight in weights]
        centre = sum(count * chance for count, chance in enumerate(chances))
        tilted.append((chances, cases))
        scales.append(cases * (top + math.log(total)))
        mean += cases * centre
        variance += cases * sum((k - centre) ** 2 * chance for k, chance in enumerate(chances))
    return _Tilted(tilted, math.fsum(scales), mean, variance)


def _centred(strata: _Strata, mean: int) -> tuple[float, _Tilted]:
    """The tilt that gives about this mean, by Newton's method kept inside a shrinking bracket."""
    low, tilt, high = 0.0, 0.0, _MAX_TILT
    while True:
        found = _tilted(strata, tilt)
        gap = mean - found.mean
        if tilt and abs(gap) < 0.5:
            return tilt, found
        low, high = (tilt, high) if gap > 0 else (low, tilt)
        tilt += gap / max(found.variance, _NEGLIGIBLE)
        if not low < tilt < high:
            tilt = (low + high) / 2


def _tail(strata: _Strata, least: int) -> float:
    """The chance that the counts add up to `least` or more, which is above their mean.

    Convolving 10,000 distributions would take minutes. The sum's distribution is instead read
    from its Fourier transform, which is exact up to rounding. It is first tilted to centre on
    `least`, so that a tiny tail keeps its digits.
    """
    tilt, centred = _centred(strata, least)
    # By Bernstein's inequality, under 1e-18 of the tilted sum lies further from its mean.
    reach = int(10 * math.sqrt(centred.variance)) + 32
    points = 2 * reach + 1
    total = math.expm1(-tilt * reach) / math.expm1(-tilt)
    for step in range(1, reach + 1):
        angle = math.tau * step / points
        turn, transform = cmath.rect(1, angle), cmath.rect(1, -angle * (least % points))
        for chances, cases in centred.chances:
            value = 0j
            for chance in reversed(chances):
                value = value * turn + chance
            transform *= value**cases
        # A hypergeometric count is a sum of coin tosses, so its transform only shrinks from here.
        if abs(transform) < _NEGLIGIBLE:
            break
        ratio = math.exp(-tilt) / turn
        total += 2 * (transform * (1 - ratio**reach) / (1 - ratio)).real
    return math.exp(centred.log_scale - tilt * least) * total / points


def _rounded(p_value: float) -> float:
    return float(f"{p_value:.{_DIGITS}g}")


def tarone(least_p_values: Iterable[float], alpha: float) -> float:
    """Alpha as Bonferroni would share it, but only among the tests that could get below it."""
    shares = 1
    for least in sorted(least_p_values)[1:]:
        if least >= alpha / shares:
            break
        shares += 1
    return alpha / shares


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjusted p-values, in the order given."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted
