"""Types the metrics and thresholds in replies, and the thresholds that a suite run keeps."""

from collections.abc import Iterable, Mapping

from typing_extensions import TypedDict

from evalgate.schema.codec import encode, restore
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.secrets import mask_json
from evalgate.schema.thresholds import Range, ThresholdSpec, ThresholdStatus
from evalgate.store.suite_runs import BlockingThreshold, Criteria


class MetricFigure(TypedDict):
    mean: float | None
    interval: list[float] | None
    count: int


class ThresholdFigure(TypedDict):
    label: str
    value: float | None
    status: ThresholdStatus


class Measures(TypedDict, total=False):
    """A suite run's figures, as in a JSON report. Each key is there only when set."""

    metrics: dict[str, MetricFigure]
    missingValues: dict[str, int]
    ranges: dict[str, list[float | None]]
    thresholds: list[ThresholdFigure]
    thresholdDetails: list[JsonObject]
    calibration: bool
    confusion: dict[str, dict[str, int]]
    classification: JsonObject


class FigureBound(TypedDict):
    label: str
    atLeast: float | None
    atMost: float | None
    status: ThresholdStatus


class Figure(TypedDict):
    """A metric's mean, or whatever else a threshold bounds, as a trend plots it."""

    # As a threshold would name it, such as `mean("mrr")`.
    name: str
    value: float | None
    interval: list[float] | None
    thresholds: list[FigureBound]


def figures(measures: Measures) -> list[Figure]:
    """List each metric's mean and each threshold's value once, those with a threshold first."""
    found: dict[str, Figure] = {}
    for name, metric in measures.get("metrics", {}).items():
        key = ThresholdSpec("mean", name).subject
        mean, interval = metric["mean"], metric["interval"]
        found[key] = Figure(name=key, value=mean, interval=interval, thresholds=[])
    pairs = zip(measures.get("thresholds", ()), measures.get("thresholdDetails", ()), strict=True)
    for threshold, details in pairs:
        spec, label, status = (
            restore(ThresholdSpec, details),
            threshold["label"],
            threshold["status"],
        )
        if not spec.skipped:
            own = Figure(name=spec.subject, value=threshold["value"], interval=None, thresholds=[])
            found.setdefault(spec.subject, own)["thresholds"].append(
                {"label": label, "atLeast": spec.at_least, "atMost": spec.at_most, "status": status}
            )
    return sorted(found.values(), key=lambda figure: not figure["thresholds"])


def make_criteria(
    thresholds: Iterable[ThresholdSpec], ranges: Mapping[str, Range], *, calibration: bool
) -> Criteria:
    return {
        "thresholds": mask_json([*map(encode, thresholds)]),
        "ranges": {name: list(ends) for name, ends in ranges.items()},
        "calibration": calibration,
    }


def blocking_thresholds(measures: Measures) -> list[BlockingThreshold]:
    pairs = zip(measures.get("thresholds", ()), measures.get("thresholdDetails", ()), strict=True)
    return [
        {"label": figure["label"], "status": figure["status"], "reason": details["reason"]}
        for figure, details in pairs
        if details["blocking"]
    ]
