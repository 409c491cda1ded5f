"""The words for what gates a whole suite: its thresholds, and metrics that got worse."""

from collections.abc import Sequence

from evalgate.gate.verdict import CaseVerdict, SuiteVerdict, Verdict
from evalgate.reports.failure import field_line, in_variant, indent, place, rerun_command
from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Outcome, RunResult, SuiteResult
from evalgate.schema.text import one_line, printable, shorten
from evalgate.schema.thresholds import ThresholdStatus

_MAX_WORST = 3


@dataclass(frozen=True, slots=True)
class SuiteCheck:
    """A threshold, or a metric's fall since the baseline, as the verdict decided it."""

    suite: SuiteResult
    name: str
    status: ThresholdStatus
    blocking: bool
    reason: str
    file: str | None
    line: int | None = None
    worst: Sequence[tuple[CaseVerdict, float | str | None]] = ()
    # The metric that a mean or a percentile reads.
    reads: str | None = None
    # The metric, if this is a fall.
    metric: str | None = None

    @property
    def fails(self) -> bool:
        return self.blocking and self.status == "failed"

    @property
    def title(self) -> str:
        return f"{shorten(self.suite.title)} › {self.name}"


def checks_of(suite: SuiteVerdict) -> list[SuiteCheck]:
    """Every threshold, then each metric that fell significantly or may have."""
    result, checks = suite.result, []
    for each in suite.thresholds:
        spec = each.spec
        file, line = (spec.file, spec.line) if spec.file else (result.file, None)
        found = (each.status, each.blocking, each.reason)
        checks.append(SuiteCheck(result, spec.text, *found, file, line, each.worst, spec.name))
    for metric, change in suite.comparison.metrics.items() if suite.comparison else ():
        if change.reason:
            status: ThresholdStatus = "undecided" if change.undecided else "failed"
            found = (status, change.blocks or change.undecided, change.reason)
            name = f"change in {shorten(metric)}"
            bound = change.spec
            file, line = (bound.file, bound.line) if bound and bound.file else (result.file, None)
            checks.append(SuiteCheck(result, name, *found, file, line, metric=metric))
    return checks


def unmet_checks(verdict: Verdict) -> list[SuiteCheck]:
    """Those that failed or are undecided: the ones that fail their suite first, warnings last."""
    every = (check for suite in verdict.suites for check in checks_of(suite))
    unmet = (check for check in every if check.status in ("failed", "undecided"))
    return sorted(unmet, key=lambda check: (not check.fails, not check.blocking))


def describe_check(check: SuiteCheck, command: str) -> str:
    """A heading, the value and the bound, and where the worst cases are and what they said."""
    word = "FAIL" if check.fails else "UNDECIDED" if check.blocking else "WARN"
    heading = f"{word} {place(check.file, check.line)}{check.title}"
    lines = [one_line(heading), indent(check.reason, 2)]
    for case, value in check.worst[:_MAX_WORST]:
        result = case.result
        where = place(result.file or check.suite.file, result.line)
        lines.append(one_line(f"  {where}{shorten(result.name, 80)}"))
        if attempt := _attempt_behind(case, check.reads, value):
            for outcome in attempt.outcomes:
                if outcome.reasoning and _gave(outcome, check.reads, value):
                    lines.append(f"    {one_line(shorten(outcome.reasoning, 400))}")
            lines.append(f"    {one_line(shorten(_gist(attempt), 160))}")
    if check.suite.file is not None:
        rerun = rerun_command(in_variant(command, check.suite), check.suite.file, "")
        lines.append(f"  rerun:  {printable(rerun)}")
    return "\n".join(lines)


def describe_disagreement(suite: SuiteResult, found: JsonObject) -> str:
    """A calibration's case on which the grader and the label differ, from `measures_report`."""
    where = place(found["file"] or suite.file, found["line"])
    lines = [
        one_line(f"DISAGREES {where}{shorten(suite.title)} › {shorten(found['name'])}"),
        one_line(f"  labelled {found['expected']}, and the grader said {found['predicted']}"),
    ]
    if found["reasoning"]:
        lines.append(indent(found["reasoning"], 4, 1000))
    return "\n".join([*lines, field_line("output:", found["outputExcerpt"] or "(empty)")])


def _gave(outcome: Outcome, metric: str | None, value: float | str | None) -> bool:
    """Whether this outcome is a value of the metric, or is the predicted label."""
    if metric is None:
        return isinstance(value, str) and outcome.value == value
    return outcome.name == metric and outcome.value is not None


def _attempt_behind(
    case: CaseVerdict, metric: str | None, value: float | str | None
) -> RunResult | None:
    """The repeat nearest to this value, or else the one that explains the case."""
    attempts = case.result.attempts
    giving = [(o.value, a) for a in attempts for o in a.outcomes if _gave(o, metric, value)]
    if giving and value is not None:
        return min(giving, key=lambda pair: _distance(pair[0], value))[1]
    broken = (a for a in attempts if a.error is not None or a.undecided is not None)
    return next(broken, None) or case.attempt


def _distance(one: float | str | None, other: float | str) -> float:
    return abs(one - other) if isinstance(one, int | float) and not isinstance(other, str) else 0


def _gist(attempt: RunResult) -> str:
    crashes = (o for o in attempt.outcomes if o.name and o.crashed)
    crash = next((f"{o.name}: grader error: {o.reasoning}" for o in crashes), None)
    output = f"output: {attempt.output_excerpt or '(empty)'}"
    return attempt.error or attempt.undecided or crash or output
