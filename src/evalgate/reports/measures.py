"""A suite's metrics, thresholds and classification as JSON, for the report and the store."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from evalgate.gate.policy import as_reported
from evalgate.gate.verdict import Comparison, SuiteVerdict
from evalgate.schema.codec import encode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.secrets import mask_json

if TYPE_CHECKING:
    from evalgate.gate.classification import Classification, Disagreement
    from evalgate.gate.thresholds import ThresholdVerdict


def measures_report(suite: SuiteVerdict) -> JsonObject:
    """The keys that a suite gains from what it measures. Each is there only when set."""
    result, found = suite.result, suite.classification
    report = {
        "metrics": {
            as_reported(name): {
                "mean": each.mean,
                "interval": each.interval and list(each.interval),
                "count": each.count,
            }
            for name, each in suite.metrics.items()
        },
        "missingValues": {
            as_reported(name): each.missing for name, each in suite.metrics.items() if each.missing
        },
        "ranges": {as_reported(name): list(ends) for name, ends in result.ranges.items()},
        "thresholds": [
            {"label": as_reported(each.spec.text), "value": each.value, "status": each.status}
            for each in suite.thresholds
        ],
        "thresholdDetails": [_threshold(each) for each in suite.thresholds],
        "calibration": result.calibration,
        "confusion": found and _confusion(found),
        "classification": found and _classification(found, result.calibration),
    }
    return {key: value for key, value in report.items() if value}


def changes_report(comparison: Comparison) -> JsonObject:
    """How each metric moved since the baseline, over the paired cases."""
    return {
        as_reported(name): {
            "before": change.before,
            "after": change.after,
            "count": change.count,
            "pValue": change.p_value,
            "blocks": change.blocks,
            "undecided": change.undecided,
            "reason": as_reported(change.reason),
        }
        for name, change in comparison.metrics.items()
    }


def _threshold(threshold: ThresholdVerdict) -> JsonObject:
    finding = {"blocking": threshold.blocking, "reason": threshold.reason}
    record: JsonObject = mask_json(encode(threshold.spec) | finding)
    return record


def _confusion(found: Classification) -> JsonObject:
    """Adds up the labels that masking makes alike."""
    rows: dict[str, Counter[str]] = {}
    for expected, counts in found.confusion.items():
        row = rows.setdefault(as_reported(expected), Counter())
        for predicted, count in counts.items():
            row[as_reported(predicted)] += count
    return {expected: dict(row) for expected, row in rows.items()}


def _classification(found: Classification, is_calibration: bool) -> JsonObject:
    report: JsonObject = {
        "accuracy": found.accuracy,
        "f1": found.f1,
        "kappa": found.kappa,
        "count": found.count,
        "missing": found.missing,
        "majority": found.majority and as_reported(found.majority),
        "majorityShare": found.majority_share,
        "classes": {
            as_reported(name): {
                "precision": each.precision,
                "recall": each.recall,
                "f1": each.f1,
                "support": each.support,
            }
            for name, each in found.classes.items()
        },
    }
    if is_calibration:
        report["disagreements"] = mask_json([*map(_disagreement, found.disagreements)])
    return report


def _disagreement(found: Disagreement) -> JsonObject:
    case, attempt = found.case.result, found.attempt
    reasons = (each.reasoning for each in attempt.outcomes if isinstance(each.value, str))
    return {
        "name": case.name,
        "file": case.file,
        "line": case.line,
        "expected": found.expected,
        "predicted": found.predicted,
        "reasoning": attempt.error or next(reasons, ""),
        "outputExcerpt": attempt.output_excerpt,
    }
