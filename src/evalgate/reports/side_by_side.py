"""The table of a suite's variants, as JSON and laid out for the other formats."""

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
        "interval": standing.interval,
        "metrics": {as_reported(name): each.mean for name, each in suite.metrics.items()},
        "costUsdPerCase": standing.cost_usd,
        "latencyMs": {"median": standing.median_ms, "p95": standing.p95_ms},
        "difference": difference
        and {
            "finding": difference.finding,
            "pairedCases": difference.paired_cases,
            "betterCases": difference.better_cases,
            "worseCases": difference.worse_cases,
            "pValue": difference.p_value,
            "adjustedPValue": difference.adjusted_p_value,
        },
    }


def variants_table(group: SideBySide) -> Table:
    shown = group.standings[:MAX_ROWS]
    names = dict.fromkeys(n for each in shown for n in each.suite.metrics if n not in _BUILT_IN)
    metrics = list(names)[:_MAX_METRICS]
    headers = ["Variant", "Verdict", "Passed", "Score", "95% interval", *map(quoted, metrics)]
    headers += ["Cost a case", "Median latency", "p95", "Against the first"]
    last, tones = len(headers) - 1, {}
    for row, each in enumerate(shown):
        tones[row, 1] = _TONES[each.suite.status]
        tones[row, last] = _TONES.get(each.difference.finding, "") if each.difference else ""
    notes = [rest_note(len(group.standings))]
    if any(each.decided_cases < each.suite.total_cases for each in shown):
        notes.append("Scores and comparisons leave out the undecided cases.")
    if (more := len(names) - len(metrics)) > 0:
        notes.append(f"Each variant's own table has {plural(more, 'more metric')}.")
    rows = [_row(each, metrics) for each in shown]
    return Table("Variants", headers, rows, range(2, last), "\n".join(filter(None, notes)), tones)


def _row(standing: Standing, metrics: list[str]) -> list[str]:
    suite, score, interval = standing.suite, standing.score, standing.interval
    passed = f"{suite.passed_cases:,}/{standing.decided_cases:,}"
    if undecided := suite.total_cases - standing.decided_cases:
        passed = f"{passed}, " if standing.decided_cases else ""
        passed += f"{undecided:,} undecided"
    times = (standing.median_ms, standing.p95_ms)
    return [
        quoted(suite.result.variant or "", 100),
        SUITE_LABELS[suite.status],
        passed,
        _UNKNOWN if score is None else score_digits(score, suite.result.min_score),
        _UNKNOWN if interval is None else f"{interval[0]:.2f}-{interval[1]:.2f}",
        *(_metric(standing, name) for name in metrics),
        _cost(standing),
        *(_UNKNOWN if each is None else duration_text(each) for each in times),
        _finding(standing.difference),
    ]


def _metric(standing: Standing, name: str) -> str:
    if (found := standing.suite.metrics.get(name)) is None or found.mean is None:
        return _UNKNOWN
    share = f" ({found.count:,} of {found.count + found.missing:,})" if found.missing else ""
    return figure(found.mean) + share


def _cost(standing: Standing) -> str:
    if (cost := standing.cost_usd) is not None:
        return "< $0.000001" if 0 < cost < 1e-6 else dollars(cost)
    called = any(run.model for case in standing.suite.result.cases for run in case.attempts)
    return "unknown" if called else _UNKNOWN


def _finding(difference: Difference | None) -> str:
    if difference is None:
        return ""
    words, p = difference.finding.replace("_", " "), difference.adjusted_p_value
    return words if p is None else f"{words} ({'p < 0.001' if p < 0.001 else f'p = {p:.3f}'})"
