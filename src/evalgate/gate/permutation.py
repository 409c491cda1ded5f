"""An exact permutation test of paired values, which assumes nothing about their distribution."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TypeAlias

from evalgate.gate.statistics import sign_test

# The falls that one case could equally well have shown with no real change. The first is the real.
Falls: TypeAlias = tuple[float, ...]

# Cases are rearranged in groups, if alone they would have over 2 ** this many arrangements.
_MAX_BITS = 200
# The falls are rounded to a grid with about this many steps from the least sum to the greatest.
_STEPS = 8192
# Two values this close, relatively, differ only by rounding.
_SAME = 1e-9
# A change this small, relatively, is a tie: single precision, or another processor, gives as much.
_TIE = 1e-6


def falls(before: Sequence[float], after: Sequence[float]) -> Falls:
    """How far a case's mean fell, and then how far it would have with its runs rearranged.

    With equal repeats the two sides swap, which flips the sign. With unequal ones, a skewed value
    falls more often than it rises, or less, so the runs are rotated through the sides instead.
    Empty if no rearrangement makes a difference.
    """
    old, new = len(before), len(after)
    if old == new:
        first, second = math.fsum(before) / old, math.fsum(after) / new
        same = math.isclose(first, second, rel_tol=_TIE)
        return () if same else (first - second, second - first)
    runs = [*before, *after]
    if math.isclose(min(runs), max(runs), rel_tol=_TIE):
        return ()
    sums, total = [0.0, *accumulate(runs + runs)], math.fsum(runs)
    kept = (sums[start + old] - sums[start] for start in range(old + new))
    return tuple(each / old - (total - each) / new for each in kept)


def permutation_test(cases: Iterable[Falls]) -> float:
    """The share of all arrangements in which the falls add up to as much as they do, or more.

    Rounding to a grid and grouping the cases do not depend on which arrangement is the real one,
    so the test stays exact. Groups go by the order of the cases.
    """
    moving = [each for each in cases if each]
    if not moving:
        return 1.0
    size = abs(moving[0][0])
    if all(len(each) == 2 and math.isclose(abs(each[0]), size, rel_tol=_SAME) for each in moving):
        fell = sum(each[0] > 0 for each in moving)
        return sign_test(fell, len(moving) - fell)
    groups = _grouped(moving)
    if not (step := math.fsum(max(group) - min(group) for group in groups) / _STEPS):
        return 1.0
    # The digits of one long integer count the arrangements with each sum.
    arrangements = math.prod(map(len, groups))
    width = arrangements.bit_length() + 1
    counts, seen = 1, 0
    for group in sorted(groups, key=lambda group: max(group) - min(group)):
        least = min(group)
        # No group is rounded away: beside one outlier, many small falls still count.
        steps = [
            max(round(gap / step), int(gap > step * _SAME))
            for gap in (each - least for each in group)
        ]
        seen += steps[0]
        counts = sum((counts << each * width) * times for each, times in Counter(steps).items())
    # Modulo the base less one, a number is the sum of its digits.
    return (counts >> seen * width) % ((1 << width) - 1) / arrangements


def _grouped(cases: list[Falls]) -> list[Falls]:
    """Deal the cases into few enough groups, in each of which they are rearranged in step."""
    size = math.ceil(sum(math.log2(len(each)) for each in cases) / _MAX_BITS)
    alike: dict[int, list[Falls]] = {}
    for each in cases:
        alike.setdefault(len(each), []).append(each)
    return [
        tuple(map(math.fsum, zip(*members[start::count], strict=True)))
        for members in alike.values()
        for count in [math.ceil(len(members) / size)]
        for start in range(count)
    ]
