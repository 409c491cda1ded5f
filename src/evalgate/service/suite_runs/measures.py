"""Types the metrics and thresholds in replies, and the thresholds that a suite run keeps."""

from collections.abc import Iterable, Mapping

from typing_extensions import TypedDict

from evalgate.schema.codec import encode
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
