"""Counts a metric's values into the bins of a histogram."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise

from typing_extensions import TypedDict

_BINS = 10
# Whole numbers get a bin each, up to this many.
_WHOLE_BINS = 12
# Values that differ by less than this share of their size are drawn as one.
_ALIKE = 1e-9


class HistogramBin(TypedDict):
    # It holds `start`, and the last one also `end`. They are equal in a bin for one value.
    start: float
    end: float
    count: int
    # The least and greatest value in it, which select exactly its cases.
    least: float | None
    greatest: float | None


def histogram(values: Iterable[float]) -> list[HistogramBin]:
    """Count values into bins of one round width. Empty bins between them are kept."""
    ordered = sorted(values)
    if not ordered:
        return []
    spans = _spans(ordered)
    cuts = [0, *(bisect_left(ordered, start) for start, _ in spans[1:]), len(ordered)]
    return [
        {
            "start": start,
            "end": end,
            "count": stop - first,
            "least": ordered[first] if stop > first else None,
            "greatest": ordered[stop - 1] if stop > first else None,
        }
        for (start, end), (first, stop) in zip(spans, pairwise(cuts), strict=True)
    ]


def _spans(ordered: list[float]) -> list[tuple[float, float]]:
    low, high = ordered[0], ordered[-1]
    if math.isclose(low, high, rel_tol=_ALIKE, abs_tol=1e-300):
        return [(low, low)]
    if high - low < _WHOLE_BINS and all(value == int(value) for value in ordered):
        return [(value, value) for value in range(int(low), int(high) + 1)]
    step = round_step((high - low) / _BINS)
    first, last = math.floor(low / step + _ALIKE), math.ceil(high / step - _ALIKE)
    # Rounded, so that 0.3 falls in the bin from 0.3 although 3 * 0.1 is more.
    return [*pairwise(float(f"{count * step:.14g}") for count in range(first, last + 1))]


def round_step(least: float) -> float:
    """Find the smallest of 1, 2 or 5 times a power of ten that is at least `least`."""
    unit = 10.0 ** math.floor(math.log10(least))
    return unit * next((step for step in (1, 2, 5) if step * unit >= least * (1 - _ALIKE)), 10)
