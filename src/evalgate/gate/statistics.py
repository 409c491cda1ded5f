"""How far a score can be trusted."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

# The 97.5th percentile of the standard normal distribution.
_Z = 1.959963984540054
# Far more than a float holds, and few enough to keep each step of a long sum cheap.
_PRECISION_BITS = 256


def wilson_interval(passed: int, total: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a pass rate. With no cases, any rate is possible."""
    if total == 0:
        return 0.0, 1.0
    centre = passed + _Z**2 / 2
    spread = _Z * math.sqrt(passed * (total - passed) / total + _Z**2 / 4)
    scale = total + _Z**2
    low = 0.0 if passed == 0 else (centre - spread) / scale
    high = 1.0 if passed == total else (centre + spread) / scale
    return low, high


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


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjusted p-values, in the order given."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted
