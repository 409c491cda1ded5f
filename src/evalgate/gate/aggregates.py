"""Means, their intervals and percentiles, for a suite's metrics and an eval set's scores alike."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from evalgate.gate.statistics import t_quantile, wilson_interval


class Total(NamedTuple):
    """How many values there are, and their sum. The store adds an eval set's up in SQL."""

    values: int
    sum: float

    @classmethod
    def of(cls, values: Collection[float]) -> Self:
        return cls(len(values), math.fsum(values))

    @classmethod
    def merged(cls, parts: Iterable[tuple[int, float]]) -> Self:
        every = list(parts)
        return cls(sum(count for count, _ in every), math.fsum(total for _, total in every))

    @property
    def mean(self) -> float | None:
        """None with no values: nothing measured is not 0."""
        return self.sum / self.values if self.values else None


def mean_interval(
    values: Collection[float], low: float = -math.inf, high: float = math.inf
) -> tuple[float, float] | None:
    """The 95% interval of the mean of values that lie between `low` and `high`.

    It is Wilson's if each is 0 or 1, and otherwise Student's t. One value says nothing about the
    spread, so its interval is the whole range, or None if that has no end.
    """
    count, total = Total.of(values)
    if not count:
        return None
    if all(value in (0, 1) for value in values):
        return wilson_interval(round(total), count)
    if count == 1:
        return (low, high) if math.isfinite(high - low) else None
    mean = total / count
    error = math.dist([*values], [mean] * count) / math.sqrt(count * (count - 1))
    reach = t_quantile(count - 1) * error
    return min(max(mean - reach, low), mean), max(min(mean + reach, high), mean)


def percentile(values: Iterable[float], p: float) -> float:
    """Interpolate linearly, as NumPy does. Beside an infinite value, the result is that value."""
    ordered = sorted(values)
    # Rounded, so that a rank which is whole takes nothing from its neighbour.
    rank = round(p * (len(ordered) - 1) / 100, 9)
    below, above = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    if math.isinf(below) or math.isinf(above):
        return below if math.isinf(below) else above
    return below + (above - below) * (rank % 1)
