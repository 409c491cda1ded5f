"""Lays out a trend's suite runs in a plot. Places are percentages, so a plot fits any width."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from evalgate.schema.jsonvalue import JsonObject

# Keeps the first and last points clear of the edges.
_MARGIN = 4
_ROUND_STEPS = (1, 2, 3, 5, 10)
# Figures that say nothing of how good the answers were, or no more than the score.
_NO_QUALITY = re.compile(r'^pass_rate\(|\("(latency_ms|cost_usd)"')


@dataclass(frozen=True)
class Point:
    run: JsonObject
    value: float
    x: float
    y: float
    # The y of each end of the value's interval.
    span: tuple[float, float] | None = None
    # The thresholds that the value failed.
    unmet: list[str] = field(default_factory=list)


class Limit(NamedTuple):
    """A threshold's bound, over the successive suite runs that had it."""

    left: float
    right: float
    y: float


@dataclass(frozen=True)
class Plot:
    # Oldest first.
    points: list[Point]
    # Each a label and its y.
    ticks: list[tuple[str, float]]
    # The inconclusive suite runs, which have an x and no value.
    gaps: list[tuple[JsonObject, float]]
    limits: list[Limit] = field(default_factory=list)
    # The newest bounds in words, such as "at least 0.8".
    bounds: str = ""


_Placed = list[tuple[JsonObject, float]]


def trend_plots(newest: list[JsonObject]) -> dict[str, Plot]:
    """Lay out the plots. Suite runs are spaced evenly, each with the same x in every plot."""
    placed, gaps = _closed(newest)
    rates = [
        Point(run, run["passShare"], x, _y(run["passShare"]), (_y(low), _y(high)))
        for run, x in placed
        for low, high in [run["passShareInterval"]]
    ]
    shares = [(f"{share:.0%}", _y(share)) for share in (0, 0.25, 0.5, 0.75, 1)]
    costs = [(r, x, r["costUsd"] / r["repeats"]) for r, x in placed if r["costUsd"] is not None]
    times = [(r, x, r["latencyMs"]) for r, x in placed if r["latencyMs"] is not None]
    return {
        "score": Plot(rates, shares, gaps),
        "cost": _from_zero(costs, gaps, _dollars),
        "latency": _from_zero(times, gaps, _time),
    }


def figure_names(newest: list[JsonObject]) -> list[str]:
    """List the metrics and thresholds that have a value to plot, the newest run's first."""
    placed, _ = _closed(newest)
    figures = (figure for run, _ in reversed(placed) for figure in run["figures"])
    return [*dict.fromkeys(figure["name"] for figure in figures if figure["value"] is not None)]


def figure_plot(newest: list[JsonObject], name: str) -> Plot:
    """Lay out one of `figure_names`, on a scale that takes in its intervals and its bounds."""
    placed, gaps = _closed(newest)
    found = [
        (run, x, figure)
        for run, x in placed
        for figure in run["figures"]
        if figure["name"] == name and figure["value"] is not None
    ]
    if name.startswith("pass_rate("):
        # Like the score, it falls with more repeats.
        found = [each for each in found if each[0]["repeats"] == found[-1][0]["repeats"]]
    values = [
        value
        for _, _, figure in found
        for value in (figure["value"], *(figure["interval"] or ()), *_bounds(figure))
    ]
    low, step, steps = _scale(min(values), max(values))

    def y_of(value: float) -> float:
        return _y((value / steps - low / steps) / step)

    points = [
        Point(
            run,
            figure["value"],
            x,
            y_of(figure["value"]),
            figure["interval"] and (y_of(figure["interval"][0]), y_of(figure["interval"][1])),
            [each["label"] for each in figure["thresholds"] if each["status"] == "failed"],
        )
        for run, x, figure in found
    ]
    # Each suite run's bounds reach halfway to its neighbours.
    places = [point.x for point in points]
    edges = [0, *((left + right) / 2 for left, right in pairwise(places)), 100]
    limits: list[Limit] = []
    for (left, right), (_, _, figure) in zip(pairwise(edges), found, strict=True):
        for y in dict.fromkeys(map(y_of, _bounds(figure))):
            if joined := next((each for each in limits if each[1:] == (left, y)), None):
                limits.remove(joined)
            limits.append(Limit(joined.left if joined else left, right, y))
    ticks = [(f"{round(low / step + n) * step:z,.6g}", _y(n / steps)) for n in range(steps + 1)]
    words = (
        f"{text} {threshold[key]:,.12g}"
        for threshold in found[-1][2]["thresholds"]
        for key, text in (("atLeast", "at least"), ("atMost", "at most"))
        if threshold[key] is not None
    )
    return Plot(points, ticks, gaps, limits, ", ".join(words))


def leading_figure(newest: list[JsonObject]) -> tuple[str, list[Point]] | None:
    """Name and lay out the first gated figure, if every score is 100% and so says nothing."""
    scored = [run for run in newest if run["score"] is not None]
    if not scored or any(run["score"] < 1 for run in scored):
        return None
    for figure in scored[0]["figures"]:
        name = figure["name"]
        if figure["thresholds"] and figure["value"] is not None and not _NO_QUALITY.search(name):
            return name, figure_plot(scored, name).points
    return None


def sparkline(newest: list[JsonObject]) -> list[Point]:
    placed = _placed([run for run in newest if run["passShare"] is not None])
    return [Point(run, run["passShare"], x, _y(run["passShare"])) for run, x in placed]


def _bounds(figure: JsonObject) -> list[float]:
    ends = (each[key] for each in figure["thresholds"] for key in ("atLeast", "atMost"))
    return [end for end in ends if end is not None]


def _closed(newest: list[JsonObject]) -> tuple[_Placed, _Placed]:
    """Place the closed suite runs: those with a score, and those without."""
    placed = _placed([run for run in newest if run["verdict"]])
    return (
        [(run, x) for run, x in placed if run["passShare"] is not None],
        [(run, x) for run, x in placed if run["passShare"] is None],
    )


def _placed(newest: list[JsonObject]) -> _Placed:
    if len(newest) == 1:
        return [(newest[0], 50)]
    gap = (100 - 2 * _MARGIN) / (len(newest) - 1)
    return [(run, round(_MARGIN + at * gap, 2)) for at, run in enumerate(reversed(newest))]


def _from_zero(
    known: list[tuple[JsonObject, float, float]], gaps: _Placed, label: Callable[[float], str]
) -> Plot:
    step = _round_step(max((value for _, _, value in known), default=0) / 4)
    points = [Point(run, value, x, _y(value / step / 4)) for run, x, value in known]
    return Plot(points, [(label(step * count), _y(count / 4)) for count in range(5)], gaps)


def _scale(least: float, most: float) -> tuple[float, float, int]:
    """Choose an axis that holds both: its lowest tick, a round step, and the number of steps."""
    # A flat line gets a scale too coarse to show rounding as a change.
    step = _round_step(max(most / 4 - least / 4, abs(most) / 100))
    first, last = math.floor(round(least / step, 9)), math.ceil(round(most / step, 9))
    if first == last and first:
        first, last = first - 1, last + 1
    return first * step, step, max(last - first, 1)


def _round_step(least: float) -> float:
    if least < 1e-9:
        return 1
    unit = 10.0 ** math.floor(math.log10(least))
    return unit * next((step for step in _ROUND_STEPS if step * unit >= least), 10)


def _y(share: float) -> float:
    return round(100 - 100 * share, 2)


def _dollars(amount: float) -> str:
    if 0 < amount < 100 and round(amount, 2) == round(amount, 10):
        return f"${amount:.2f}"
    return "$" + f"{amount:,.10f}".rstrip("0").rstrip(".")


def _time(ms: float) -> str:
    if 0 < ms < 0.1:
        return f"{ms * 1000:g} µs"
    return f"{ms / 1000:g} s" if ms >= 1000 else f"{ms:g} ms"
