"""Decides a suite's thresholds, and says why each one stands as it does.

A missing value is read once as the best that it could be and once as the worst. The threshold is
undecided only if the two answers differ.
"""

import heapq
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from evalgate.gate.aggregates import percentile
from evalgate.gate.cases import CaseVerdict
from evalgate.gate.classification import Classification, Confusion, Labelled, Labels
from evalgate.gate.metrics import Column, MetricSummary, Runs, direction, read_columns, summarise
from evalgate.gate.policy import Policy
from evalgate.graders.labels import class_key
from evalgate.schema.dataclass import dataclass
from evalgate.schema.results import SuiteResult, SuiteStatus
from evalgate.schema.text import plural, quote, shorten
from evalgate.schema.thresholds import OF_LABELS, OF_VALUES, ThresholdSpec, ThresholdStatus

# How many cases a reason names, and the characters of each name.
NAMED = 5
_MAX_NAME = 80
_ORDER = ("failed", "undecided", "passed")
_TITLES = {"f1": "F1", "pass_rate": "pass rate"}


@dataclass(frozen=True, slots=True)
class ThresholdVerdict:
    spec: ThresholdSpec
    # Over the cases that have a value. None if none has, or if an error makes it infinite.
    value: float | None
    status: ThresholdStatus
    # Whether it is a reason why its suite did not pass. A soft one is only under --strict.
    blocking: bool = False
    # The value, the bound and the cases to look at, in masked sentences.
    reason: str = ""
    # Those cases, worst first, each with its value or its predicted label.
    worst: Sequence[tuple[CaseVerdict, float | str | None]] = ()


class _Finding(NamedTuple):
    status: SuiteStatus
    value: float | None
    reason: str
    worst: Sequence[tuple[str, float | str | None]] = ()


class Measures:
    """A suite's metrics and labels, read once from its decided cases."""

    def __init__(self, suite: SuiteResult, cases: Sequence[CaseVerdict]) -> None:
        self.suite, self.cases = suite, cases
        self.columns = read_columns(suite, cases)
        self.labels = Labels(cases)

    def metrics(self) -> dict[str, MetricSummary]:
        return {
            name: summarise(column, direction(self.suite, name))
            for name, column in self.columns.items()
        }

    def classification(self) -> Classification | None:
        return self.labels.classification()

    def thresholds(self, policy: Policy) -> list[ThresholdVerdict]:
        verdicts = []
        for spec in self.suite.thresholds:
            if spec.skipped:
                verdicts.append(ThresholdVerdict(spec, None, "skipped", reason=spec.skipped))
                continue
            status, value, reason, worst = self._decide(spec)
            blocking = status != "passed" and gates(spec, policy)
            cases = {case.result.name: case for case in self.cases} if worst else {}
            named = [(cases[name], each) for name, each in worst]
            verdicts.append(ThresholdVerdict(spec, value, status, blocking, reason, named))
        stored = self.suite.stored_verdict
        for at, kept in enumerate(stored.thresholds if stored else ()):
            found, standing = verdicts[at], ThresholdVerdict(verdicts[at].spec, *kept)
            agrees = found.status == standing.status
            verdicts[at] = replace(standing, worst=found.worst) if agrees else standing
        return verdicts

    def _decide(self, spec: ThresholdSpec) -> _Finding:
        """Decide on all the cases, and on the checkout's own, which must meet it alone."""
        cases = self.cases
        if spec.tag is not None:
            cases = [case for case in cases if spec.tag in case.result.tags]
        if (found := self._decide_on(spec, cases)) is None:
            return _Finding("undecided", None, f"No case of this run counts for {subject(spec)}.")
        own = [case for case in cases if not case.result.added]
        alone = self._decide_on(spec, own) if len(own) < len(cases) else None
        if alone is None or _ORDER.index(alone.status) >= _ORDER.index(found.status):
            return found
        return alone._replace(
            reason=f"{alone.reason} This leaves out the cases added in the store."
        )

    def _decide_on(self, spec: ThresholdSpec, cases: Sequence[CaseVerdict]) -> _Finding | None:
        """None if none of these cases counts."""
        names = {case.result.name for case in cases} if len(cases) < len(self.cases) else None
        if spec.measure in OF_LABELS:
            labelled = [case for case in self.labels.cases if names is None or case.name in names]
            return _of_labels(spec, labelled, self.labels)
        column = _passes(cases) if spec.measure == "pass_rate" else self.columns[spec.name or ""]
        if names is not None:
            column = column.among(names)
        if not column:
            return None
        found = (_of_values(spec, column, sign, bound) for sign, bound in bounds_of(spec))
        return min(found, key=lambda each: _ORDER.index(each.status))


def gates(spec: ThresholdSpec, policy: Policy) -> bool:
    return policy.strict or spec.severity == "gate"


def bounds_of(spec: ThresholdSpec) -> list[tuple[int, float]]:
    """Each bound, with 1 if more is better and -1 if less is."""
    both = (1, spec.at_least), (-1, spec.at_most)
    return [(sign, bound) for sign, bound in both if bound is not None]


def _meets(value: float, sign: int, bound: float) -> bool:
    """Forgives the rounding by which the mean of 0.7, 0.7 and 0.7 is below 0.7."""
    return sign * value >= sign * bound or math.isclose(value, bound, rel_tol=1e-12, abs_tol=1e-15)


def _status(worst: float, best: float, sign: int, bound: float) -> SuiteStatus:
    if _meets(worst, sign, bound):
        return "passed"
    return "undecided" if _meets(best, sign, bound) else "failed"


def _passes(cases: Sequence[CaseVerdict]) -> Column:
    column = Column(0.0, 1.0)
    for case in cases:
        if case.status in ("passed", "failed"):
            column.whole[case.result.name] = float(case.status == "passed")
        else:
            errored = int(case.status == "errored")
            column.gaps[case.result.name] = Runs((), errored, 1 - errored)
    return column


def _statistic(spec: ThresholdSpec, values: Collection[float], sign: int) -> float:
    """The mean or the percentile. An infinitely bad value outweighs an infinitely good one."""
    if spec.p is None:
        return -sign * math.inf if -sign * math.inf in values else math.fsum(values) / len(values)
    if sign > 0:
        return percentile(values, spec.p)
    return 0.0 - percentile((-value for value in values), 100 - spec.p)


def _of_values(spec: ThresholdSpec, column: Column, sign: int, bound: float) -> _Finding:
    worst, best = column.ends(sign)
    known = column.values(worst)
    errored = [name for name, runs in column.gaps.items() if runs.errored]
    missing = [name for name, runs in column.gaps.items() if runs.missing]
    value = _statistic(spec, known.values(), sign) if known else math.nan
    at_worst = at_best = value
    if missing:
        at_worst, at_best = (
            _statistic(spec, column.values(worst, each).values(), sign) for each in (worst, best)
        )
    status = _status(at_worst, at_best, sign, bound)
    shown = value if math.isfinite(value) else None
    parts = [_standing(spec, shown, len(known), sign, bound)]
    if errored:
        counts_as = f"as {number(worst)}" if math.isfinite(worst) else "as worse than any value"
        count = plural(len(errored), "case")
        parts.append(f"{count} errored, which counts {counts_as}: {names_text(errored)}.")
    if missing:
        parts.append(_missing_text(spec, missing, status))
    if status != "failed":
        unknown = [(name, None) for name in missing[:NAMED] if status == "undecided"]
        return _Finding(status, shown, " ".join(parts), unknown)
    # With no value to show, the errors alone are the cause.
    beyond = (name for name, v in known.items() if shown is not None and not _meets(v, sign, bound))
    measured = [name for name in beyond if name in column.whole or not column.gaps[name].errored]
    furthest = heapq.nsmallest(NAMED, measured, key=lambda name: sign * known[name])
    if furthest and spec.measure == "pass_rate":
        parts.insert(1, f"{'Failed' if sign > 0 else 'Passed'}: {names_text(measured)}.")
    elif furthest:
        listed = ", ".join(f"{name_text(name)} ({number(known[name], bound)})" for name in furthest)
        parts.insert(1, f"{'Lowest' if sign > 0 else 'Highest'}: {listed}.")
    named = [*((name, None) for name in errored[:NAMED]), *((n, known[n]) for n in furthest)]
    return _Finding(status, shown, " ".join(parts), named[:NAMED])


def _of_labels(spec: ThresholdSpec, cases: list[Labelled], labels: Labels) -> _Finding | None:
    label = None if spec.label is None else class_key(spec.label)
    if not any(label in (None, case.expected) for case in cases):
        return None
    counts = Confusion.of(cases)
    value = counts.measure(spec.measure, label)
    missing = [case.name for case in cases if None in case.predicted]
    if (ends := counts.bounds(spec.measure, label)) is None:
        only = name_text(labels.spelling[cases[0].expected])
        reason = (
            f"Kappa is undefined when every case expects {only} and none is given another label. "
            "Add cases of another class."
        )
        return _Finding("undecided", None, reason)
    low, high = ends
    status, sign, bound = min(
        (
            (_status(*((low, high) if sign > 0 else (high, low)), sign, bound), sign, bound)
            for sign, bound in bounds_of(spec)
        ),
        key=lambda each: _ORDER.index(each[0]),
    )
    judged = [case for case in cases if _bears_on(case, spec.measure, label)]
    count = sum(case.has_a_label for case in judged)
    parts = [_standing(spec, value, count, sign, bound)]
    worst: dict[str, str | None] = dict.fromkeys(missing[:NAMED] if status == "undecided" else ())
    if status == "failed" and sign > 0:
        if label is None and spec.measure not in ("accuracy", "kappa"):
            parts.append(_weakest_classes(spec.measure, counts, labels))
            judged.sort(key=lambda case: counts.of_class(spec.measure, case.expected))
        elif label is not None and not counts.predicted[label]:
            parts.append("No case was given that label.")
            judged = [case for case in cases if case.expected == label]
        if wrong := labels.disagreements(judged):
            listed = [
                f"{name_text(case.result.name)} ({name_text(got)} for {name_text(expected)})"
                for case, expected, got, _ in wrong[:NAMED]
            ]
            parts.append(f"Wrong labels: {_some(listed, len(wrong))}.")
            worst = {each.case.result.name: each.predicted for each in wrong[:NAMED]}
    if missing:
        parts.append(_missing_text(spec, missing, status))
    return _Finding(status, value, " ".join(parts), [*worst.items()])


def _bears_on(case: Labelled, measure: str, label: str | None) -> bool:
    """Whether a case is among those that a class's measure is a share of."""
    return (
        label is None
        or (measure != "precision" and case.expected == label)
        or (measure != "recall" and label in case.predicted)
    )


def _weakest_classes(measure: str, counts: Confusion, labels: Labels) -> str:
    scores = sorted((counts.of_class(measure, each), each) for each in counts.classes)
    listed = (
        f"{name_text(labels.spelling[each])} "
        f"({number(score)}{'' if each in counts.expected else ', which no case expects'})"
        for score, each in scores[:NAMED]
    )
    return f"Lowest of its {len(scores):,} classes: {', '.join(listed)}."


def subject(spec: ThresholdSpec) -> str:
    """What a threshold bounds, such as "the mean of mrr"."""
    title = _TITLES.get(spec.measure, spec.measure)
    if spec.measure in OF_VALUES:
        title = f"{'the mean' if spec.p is None else f'p{spec.p:g}'} of {shorten(spec.name or '')}"
    elif spec.label is not None:
        title = f"the {title} of {name_text(spec.label)}"
    else:
        title = f"the {'macro ' * (spec.measure in ('f1', 'precision', 'recall'))}{title}"
    return title if spec.tag is None else f"{title} in the tag {name_text(spec.tag)}"


def _standing(spec: ThresholdSpec, value: float | None, count: int, sign: int, bound: float) -> str:
    name, limit = subject(spec), f"{'at least' if sign > 0 else 'at most'} {bound:,.12g}"
    found = (
        "has no value"
        if value is None
        else f"is {number(value, bound)} over {plural(count, 'case')}"
    )
    return f"{name[0].upper()}{name[1:]} {found}, and must be {limit}."


def _missing_text(spec: ThresholdSpec, names: list[str], status: SuiteStatus) -> str:
    one = len(names) == 1
    state = f"{'has' if one else 'have'} no {'label' if spec.measure in OF_LABELS else 'value'}"
    if spec.measure == "pass_rate":
        state = f"{'is' if one else 'are'} undecided"
    effect = "could" if status == "undecided" else "cannot"
    count = plural(len(names), "case")
    text = f"{count} {state}, which {effect} change the result: {names_text(names)}."
    if status == "undecided" and spec.name in ("cost_usd", "tokens"):
        price = ", and its price is known" if spec.name == "cost_usd" else ""
        text += f" A run has one only if a model's usage was seen or recorded{price}."
    return text


def number(value: float, *others: float) -> str:
    """Four digits, or as many as it takes not to read as one of the others."""
    for digits in range(max(4, len(f"{abs(value):.0f}")), 13):
        text = f"{value:,.{digits}g}"
        if all(value == other or text != f"{other:,.{digits}g}" for other in others):
            return text
    return f"{value:,.12g}"


def name_text(name: str) -> str:
    return quote(name, _MAX_NAME)


def names_text(names: Sequence[str]) -> str:
    return _some([*map(name_text, names[:NAMED])], len(names))


def _some(shown: list[str], total: int) -> str:
    rest = total - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")
