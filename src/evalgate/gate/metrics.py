"""Reads each case's value of a metric from its runs, and summarises a suite's metrics."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import field, replace
from functools import lru_cache
from typing import NamedTuple, Self

from evalgate.gate.aggregates import Total, mean_interval
from evalgate.gate.cases import CaseVerdict
from evalgate.graders.labels import class_key
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import suggestion
from evalgate.schema.limits import MAX_VALUE
from evalgate.schema.results import CaseResult, Problem, RunResult, SuiteResult
from evalgate.schema.scores import ASSERTION_KIND
from evalgate.schema.text import shorten
from evalgate.schema.thresholds import BUILT_INS, OF_VALUES, UNBOUNDED, Range

LATENCY = "latency_ms"
_BUILT_IN: dict[str, Callable[[RunResult], float | None]] = {
    # Rounded as a report rounds it. A run that was not timed has a time of zero.
    LATENCY: lambda run: max(round(run.duration_ms, 3), 0.0) or None,
    "cost_usd": lambda run: run.cost_usd,
    "tokens": lambda run: run.tokens,
}


@dataclass(frozen=True, slots=True)
class MetricSummary:
    """A metric over a suite's cases. An errored run counts as the worst value, if there is one."""

    mean: float | None
    interval: tuple[float, float] | None
    # The cases in the mean, and each one's value by its name.
    count: int
    values: dict[str, float]
    # The cases that should have a value and have none.
    missing: int = 0


class Runs(NamedTuple):
    """A case's runs: the values that they gave, and how many errored or gave none."""

    values: Sequence[float]
    errored: int
    missing: int

    def filled(self, errored: float, missing: float | None = None) -> Sequence[float]:
        """Every run's value, given those of the errored and the missing. None leaves those out."""
        if not (self.errored or self.missing):
            return self.values
        unknown = [] if missing is None else [missing] * self.missing
        return [*self.values, *[errored] * self.errored, *unknown]

    def mean(self, errored: float, missing: float | None = None) -> float | None:
        if self.errored and math.isinf(errored):
            return errored
        values = self.filled(errored, missing)
        return math.fsum(values) / len(values) if values else None


@dataclass(slots=True)
class Column:
    """One metric's possible values, and what each case that counts for it gave."""

    low: float
    high: float
    # By case: the mean of its runs if they all gave a value, and otherwise the runs.
    whole: dict[str, float] = field(default_factory=dict)
    gaps: dict[str, Runs] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.whole) + len(self.gaps)

    def among(self, names: Collection[str]) -> Self:
        whole = {name: value for name, value in self.whole.items() if name in names}
        gaps = {name: runs for name, runs in self.gaps.items() if name in names}
        return replace(self, whole=whole, gaps=gaps)

    def ends(self, sign: int) -> tuple[float, float]:
        """The worst and the best value. `sign` is 1 if more is better, and -1 if less is."""
        return (self.low, self.high) if sign > 0 else (self.high, self.low)

    def values(self, errored: float, missing: float | None = None) -> dict[str, float]:
        """Each case's mean, with its gaps filled as `Runs.filled` fills them."""
        means = ((name, runs.mean(errored, missing)) for name, runs in self.gaps.items())
        return self.whole | {name: mean for name, mean in means if mean is not None}


def read_columns(suite: SuiteResult, cases: Sequence[CaseVerdict]) -> dict[str, Column]:
    """Read the graders' metrics, then the scores and built-ins that a threshold names."""
    graded = dict.fromkeys(
        n for names in dict.fromkeys(c.result.measures for c in cases) for n in names
    )
    named = dict.fromkeys(
        spec.name
        for spec in suite.thresholds
        if spec.name and spec.measure in OF_VALUES and not spec.skipped
    )
    columns = {}
    for name in graded | named:
        # A score or a built-in is expected of every case, and a metric of those with its grader.
        counted = [c for c in cases if name in c.result.measures] if name in graded else cases
        columns[name] = _read_column(suite, counted, name)
    return columns


def _read_column(suite: SuiteResult, cases: Iterable[CaseVerdict], name: str) -> Column:
    low, high = _range(suite, name)
    column = Column(-math.inf if low is None else low, math.inf if high is None else high)
    for case in cases:
        result = case.result
        if case.repeats == 1 and result.attempts:
            value = _value(result, result.attempts[0], name)
            if value is not None:
                column.whole[result.name] = value
                continue
        runs = runs_of(case, name)
        if runs.errored or runs.missing:
            column.gaps[result.name] = runs
        else:
            column.whole[result.name] = math.fsum(runs.values) / case.repeats
    return column


def _range(suite: SuiteResult, name: str) -> Range:
    if known := suite.ranges.get(name) or BUILT_INS.get(name):
        return known
    is_label = any(c.expected_label is not None and name in c.measures for c in suite.cases)
    return (0, 1) if is_label else UNBOUNDED


def runs_of(case: CaseVerdict, name: str) -> Runs:
    """Read one metric from a case's runs. Those that were planned and never ran are missing."""
    attempts = case.result.attempts
    if (
        case.repeats == 1
        and attempts
        and (only := _value(case.result, attempts[0], name)) is not None
    ):
        return Runs((only,), 0, 0)
    values = [value for run in attempts if (value := _value(case.result, run, name)) is not None]
    errored = sum(run.error is not None for run in attempts)
    return Runs(values, errored, case.repeats - len(values) - errored)


def _value(case: CaseResult, run: RunResult, name: str) -> float | None:
    """A run's value, if it has one. That of a label is 1 if it is right, and otherwise 0."""
    if run.error is not None or run.undecided is not None:
        return None
    value: float | str | None = None
    if name in case.measures:
        for outcome in run.outcomes:
            if outcome.name == name and not outcome.crashed:
                value = outcome.value
                break
        # The turns' outcomes come last, but for failed assertions.
        last = run.outcomes[-1] if run.outcomes else None
        if last and (last.turn or last.kind == ASSERTION_KIND) and not isinstance(value, str):
            value = _mean_of_turns(run, name)
    else:
        value = _BUILT_IN[name](run) if name in _BUILT_IN else run.values.get(name)
    if isinstance(value, str):
        expected = case.expected_label
        return None if expected is None else _is_right(value, expected)
    return value if value is not None and -MAX_VALUE <= value <= MAX_VALUE else None


def _mean_of_turns(run: RunResult, name: str) -> float | None:
    """Average one value for each turn that has the metric, and one for the case if it has."""
    values: dict[int | None, float | str | None] = {}
    for outcome in run.outcomes:
        if outcome.name == name and values.get(outcome.turn) is None:
            values[outcome.turn] = None if outcome.crashed else outcome.value
    known = [value for value in values.values() if isinstance(value, int | float)]
    return math.fsum(known) / len(known) if known and len(known) == len(values) else None


@lru_cache(maxsize=4096)
def _is_right(predicted: str, expected: str) -> float:
    return float(class_key(predicted) == class_key(expected))


def direction(suite: SuiteResult, name: str) -> int:
    """1 if more of a metric is better and -1 if less is, going by its thresholds."""
    bounds = [spec for spec in suite.thresholds if spec.name == name]
    return -1 if bounds and all(spec.at_least is None for spec in bounds) else 1


def summarise(column: Column, sign: int) -> MetricSummary:
    values = column.values(column.ends(sign)[0])
    if column.gaps:
        values = {name: value for name, value in values.items() if math.isfinite(value)}
    numbers = values.values()
    interval = mean_interval(numbers, column.low, column.high)
    missing = len(column) - len(values)
    return MetricSummary(Total.of(numbers).mean, interval, len(values), values, missing)


def unknown_scores(suite: SuiteResult, cases: Sequence[CaseVerdict]) -> list[Problem]:
    """Refuse thresholds on a name that no run gave. Only the runs show which scores there are."""
    known = dict.fromkeys([*(name for case in suite.cases for name in case.measures), *_BUILT_IN])
    unknown = [s for s in suite.thresholds if s.name and s.name not in known and not s.skipped]
    if not unknown:
        return []
    runs = [run for case in suite.cases for run in case.attempts]
    finished = sum(run.error is None and run.undecided is None for run in runs)
    # One of the others might have given it.
    if finished < sum(case.repeats for case in cases):
        return []
    known |= dict.fromkeys(name for run in runs for name in run.values)
    return [
        Problem(
            f"{shorten(suite.title)}: {shorten(spec.text)} names no metric of the suite, and no "
            f"run gave a numeric score of that name. {suggestion(spec.name, known)}",
            suite.file,
        )
        for spec in unknown
        if spec.name and spec.name not in known
    ]
