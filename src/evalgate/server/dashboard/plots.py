"""Lays out a trend's suite runs in a plot. Places are percentages, so a plot fits any width."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from evalgate.schema.jsonvalue import JsonObject

# Keeps the first and last points clear of the edges.
_MARGIN = 4
_ROUND_STEPS = (1, 2, 3, 5, 10)


@dataclass(frozen=True)
class Point:
    run: JsonObject
    value: float
    x: float
    y: float
    # The ends of the score's interval.
    span: tuple[float, float] | None = None


@dataclass(frozen=True)
class Plot:
    # Oldest first.
    points: list[Point]
    # Each a label and its y.
    ticks: list[tuple[str, float]]

    @property
    def line(self) -> list[Point]:
        return [point for point in self.points if not why_aside(point.run)]


def trend_plots(newest: list[JsonObject]) -> dict[str, Plot]:
    """Lay out the plots. Suite runs are spaced evenly, each with the same x in every plot."""
    placed = _placed([run for run in newest if run["score"] is not None])
    scores = [
        Point(run, run["score"], x, _y(run["score"]), (_y(low), _y(high)))
        for run, x in placed
        for low, high in [run["interval"]]
    ]
    return {
        "score": Plot(scores, [(f"{share:.0%}", _y(share)) for share in (0, 0.25, 0.5, 0.75, 1)]),
        "cost": _from_zero(placed, "costUsd", _dollars),
        "latency": _from_zero(placed, "latencyMs", _time),
    }


def sparkline(newest: list[JsonObject]) -> list[Point]:
    whole = [run for run in newest if run["score"] is not None and not why_aside(run)]
    return [Point(run, run["score"], x, _y(run["score"])) for run, x in _placed(whole)]


def why_aside(run: JsonObject) -> str | None:
    """Say why a suite run measured something else, so that a trend's line skips it."""
    if run["filtered"]:
        return "filtered"
    if run["status"] == "failed":
        return "aborted"
    return "undecided" if run["verdict"] == "undecided" else None


def _placed(newest: list[JsonObject]) -> list[tuple[JsonObject, float]]:
    if len(newest) == 1:
        return [(newest[0], 50)]
    gap = (100 - 2 * _MARGIN) / (len(newest) - 1)
    return [(run, round(_MARGIN + at * gap, 2)) for at, run in enumerate(reversed(newest))]


def _from_zero(
    placed: list[tuple[JsonObject, float]], key: str, label: Callable[[float], str]
) -> Plot:
    known = [(run, x) for run, x in placed if run[key] is not None]
    step = _round_step(max((run[key] for run, _ in known), default=0) / 4)
    points = [Point(run, run[key], x, _y(run[key] / step / 4)) for run, x in known]
    return Plot(points, [(label(step * count), _y(count / 4)) for count in range(5)])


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
