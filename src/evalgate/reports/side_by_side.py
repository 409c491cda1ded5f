"""The table of a suite's variants, as JSON and laid out for the other formats."""

from collections.abc import Sequence

from evalgate.gate.metrics import LATENCY
from evalgate.gate.policy import as_reported
from evalgate.gate.side_by_side import Difference, SideBySide, Standing, side_by_side
from evalgate.gate.verdict import Verdict
from evalgate.reports.spend import dollars
from evalgate.reports.summary import SUITE_LABELS, duration_text, score_digits
from evalgate.reports.tables import MAX_ROWS, Table, figure, quoted, rest_note
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import plural

_MAX_METRICS = 6
# These have columns of their own.
_BUILT_IN = (LATENCY, "cost_usd")
_TONES = {"passed": "good", "failed": "bad", "undecided": "warn", "better": "good", "worse": "bad"}
_UNKNOWN = "n/a"


def variants_report(verdict: Verdict) -> list[JsonObject]:
    return [
        {
            "suite": as_reported(group.suite_name),
            "alpha": group.alpha,
            "variants": [*map(_record, group.standings)],
        }
        for group in side_by_side(verdict)
    ]


def _record(standing: Standing) -> JsonObject:
    suite, difference = standing.suite, standing.difference
    return {
        "variant": as_reported(suite.result.variant or ""),
        "status": suite.status,
        "passedCases": suite.passed_cases,
        "undecidedCases": suite.total_cases - standing.decided_cases,
        "totalCases": suite.total_cases,
        "score": standing.score,
        "interval": standing.interval and list(standing.interval),
        "metrics": {as_reported(name): each.mean for name, each in suite.metrics.items()},
        "costUsdPerCase": standing.cost_usd,
        "latencyMs": {"median": standing.median_ms, "p95": standing.p95_ms},
        "difference": difference and difference_record(difference),
    }


def difference_record(difference: Difference) -> JsonObject:
    return {
        "finding": difference.finding,
        "pairedCases": difference.paired_cases,
        "betterCases": difference.better_cases,
        "worseCases": difference.worse_cases,
        "pValue": difference.p_value,
        "adjustedPValue": difference.adjusted_p_value,
    }


def variant_figures(standing: Standing) -> JsonObject:
    """All that the table and the plot show of a variant. A stored suite run keeps this."""
    suite = standing.suite
    called = any(run.model for case in suite.result.cases for run in case.attempts)
    return _record(standing) | {
        "minScore": suite.result.min_score,
        "costIsUnknown": called and standing.cost_usd is None,
        "metricCases": {
            as_reported(name): [each.count, each.count + each.missing]
            for name, each in suite.metrics.items()
        },
    }


def variants_table(group: SideBySide) -> Table:
    return figures_table([*map(variant_figures, group.standings)])


def figures_table(variants: Sequence[JsonObject]) -> Table:
    """Lay out what `variant_figures` gave."""
    shown = variants[:MAX_ROWS]
    names = dict.fromkeys(n for each in shown for n in each["metrics"] if n not in _BUILT_IN)
    metrics = list(names)[:_MAX_METRICS]
    headers = ["Variant", "Verdict", "Passed", "Score", "95% interval", *map(quoted, metrics)]
    headers += ["Cost a case", "Median latency", "p95", "Against the first"]
    last, tones = len(headers) - 1, {}
    for row, each in enumerate(shown):
        tones[row, 1] = _TONES.get(_status(each), "warn")
        tones[row, last] = _TONES.get((each["difference"] or {}).get("finding", ""), "")
    notes = [rest_note(len(variants))]
    if any(each["undecidedCases"] for each in shown):
        notes.append("Scores and comparisons leave out the undecided cases.")
    if (more := len(names) - len(metrics)) > 0:
        notes.append(f"Each variant's own table has {plural(more, 'more metric')}.")
    rows = [_row(each, metrics) for each in shown]
    return Table("Variants", headers, rows, range(2, last), "\n".join(filter(None, notes)), tones)


def _status(variant: JsonObject) -> str:
    """A baseline may excuse every case of a variant, but with none decided it has not passed."""
    status: str = variant["status"]
    return "undecided" if status == "passed" and variant["score"] is None else status


def _row(variant: JsonObject, metrics: list[str]) -> list[str]:
    score, interval, undecided = variant["score"], variant["interval"], variant["undecidedCases"]
    decided, status = variant["totalCases"] - undecided, _status(variant)
    passed = f"{variant['passedCases']:,}/{decided:,}"
    if undecided:
        passed = f"{passed}, " if decided else ""
        passed += f"{undecided:,} undecided"
    times = (variant["latencyMs"][key] for key in ("median", "p95"))
    return [
        quoted(variant["variant"], 100),
        SUITE_LABELS.get(status, status.upper()),
        passed,
        _UNKNOWN if score is None else score_digits(score, variant["minScore"]),
        _UNKNOWN if interval is None else f"{interval[0]:.2f}-{interval[1]:.2f}",
        *(_metric(variant, name) for name in metrics),
        _cost(variant),
        *(_UNKNOWN if each is None else duration_text(each) for each in times),
        _finding(variant["difference"]),
    ]


def _metric(variant: JsonObject, name: str) -> str:
    if (mean := variant["metrics"].get(name)) is None:
        return _UNKNOWN
    count, due = variant["metricCases"][name]
    return figure(mean) + (f" ({count:,} of {due:,})" if count < due else "")


def _cost(variant: JsonObject) -> str:
    if (cost := variant["costUsdPerCase"]) is not None:
        return "< $0.000001" if 0 < cost < 1e-6 else dollars(cost)
    return "unknown" if variant["costIsUnknown"] else _UNKNOWN


def _finding(difference: JsonObject | None) -> str:
    if difference is None:
        return ""
    words, p = difference["finding"].replace("_", " "), difference["adjustedPValue"]
    return words if p is None else f"{words} ({'p < 0.001' if p < 0.001 else f'p = {p:.3f}'})"
