"""Lays out histograms, and variants by score and cost. Places are percentages of the plot."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from evalgate.reports.distributions import HistogramBin, round_step
from evalgate.reports.tables import MAX_ROWS
from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import JsonObject

_MAX_TICKS = 5
# How near two points may stand, across and down, before their numbers would overlap.
_CROWDED = (7, 7)


class Tick(NamedTuple):
    label: str
    at: float


class Bar(NamedTuple):
    counted: HistogramBin
    label: str
    x: float
    width: float
    height: float


@dataclass(frozen=True, slots=True)
class Histogram:
    bars: list[Bar]
    ticks: list[Tick]
    # The bounds of the metric's thresholds. One outside the plot has no place.
    bounds: list[tuple[str, float | None]]


def histogram_plot(bins: Sequence[HistogramBin], name: str, measures: JsonObject) -> Histogram:
    """Lay out a metric's bins. `measures` holds the keys of `measures_report`."""
    low, high = bins[0]["start"], bins[-1]["end"]
    is_discrete = bins[0]["start"] == bins[0]["end"]
    width, tallest = 100 / len(bins), max(each["count"] for each in bins)
    bars = [
        Bar(each, _span(each), at * width, width, each["count"] and max(share, 2))
        for at, each in enumerate(bins)
        for share in [100 * each["count"] / tallest]
    ]

    def place(value: float) -> float | None:
        if not low <= value <= high:
            return None
        if is_discrete:
            return (value - low + 0.5) * width
        return 100 * (value - low) / (high - low)

    marks = [each["start"] for each in bins] + ([] if is_discrete else [high])
    every = 1 if is_discrete and high < 100 else math.ceil((len(marks) - 1) / _MAX_TICKS) or 1
    specs = zip(measures.get("thresholds", ()), measures.get("thresholdDetails", ()), strict=True)
    return Histogram(
        bars,
        [Tick(_number(mark), place(mark) or 0) for mark in marks[::every]],
        [
            (threshold["label"], place(spec[key]))
            for threshold, spec in specs
            if spec.get("name") == name
            for key in ("atLeast", "atMost")
            if spec.get(key) is not None
        ],
    )


def _span(counted: HistogramBin) -> str:
    return " to ".join(dict.fromkeys(map(_number, (counted["start"], counted["end"]))))


def _number(value: float) -> str:
    return f"{value:z,.10g}"


class Dot(NamedTuple):
    number: int
    variant: JsonObject
    x: float
    y: float
    # The ends of the score's interval.
    span: tuple[float, float]
    # How many earlier dots stand so near that its number must move aside.
    crowd: int


@dataclass(frozen=True, slots=True)
class Scatter:
    is_by_cost: bool
    dots: list[Dot]
    ticks: list[Tick]
    # Each variant that has no dot, and why.
    left_out: list[tuple[str, str]]


def variants_plot(variants: Sequence[JsonObject]) -> Scatter:
    """Plot score against cost, or against latency if no variant has a cost."""
    variants = variants[:MAX_ROWS]
    is_by_cost = any(each["costUsdPerCase"] is not None for each in variants)
    placed, left_out = [], []
    for each in variants:
        amount = each["costUsdPerCase"] if is_by_cost else each["latencyMs"]["median"]
        if each["score"] is None:
            left_out.append((each["variant"], "no case was decided"))
        elif amount is None:
            left_out.append((each["variant"], f"no {'cost' if is_by_cost else 'time'} is known"))
        else:
            placed.append((each, amount))
    most = max((amount for _, amount in placed), default=0)
    step = round_step(most / 4) if most > 1e-12 else 1
    steps = math.floor(most / step) + 1
    dots: list[Dot] = []
    for number, (each, amount) in enumerate(placed, 1):
        x, y = 100 * amount / step / steps, 100 - 100 * each["score"]
        crowd = sum(abs(d.x - x) < _CROWDED[0] and abs(d.y - y) < _CROWDED[1] for d in dots)
        low, high = (100 - 100 * end for end in each["interval"])
        dots.append(Dot(number, each, x, y, (low, high), crowd))
    unit = "${}" if is_by_cost else "{} ms"
    ticks = [
        Tick(unit.format(f"{step * count:,.12f}".rstrip("0").rstrip(".")), 100 * count / steps)
        for count in range(steps + 1)
    ]
    return Scatter(is_by_cost, dots, ticks, left_out)
