"""What a suite's cases measure, and whether its thresholds have that to read."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from evalgate.definitions.fields import inside
from evalgate.graders.base import Grader
from evalgate.graders.labels import class_key, expected_label, label
from evalgate.graders.metrics import Metric
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.jsonvalue import canonical, readable
from evalgate.schema.secrets import mask
from evalgate.schema.spelling import near_miss
from evalgate.schema.text import quote, shorten
from evalgate.schema.thresholds import (
    BUILT_INS,
    OF_LABELS,
    OF_VALUES,
    UNBOUNDED,
    Range,
    ThresholdSpec,
)
from evalgate.targets.base import TargetName
from evalgate.targets.flows.flow import Flow

if TYPE_CHECKING:
    from evalgate.definitions.suite import Suite, SuiteCase

_BOUNDS = ("atLeast", "atMost", "severity")


class Measured(NamedTuple):
    """The metrics among a case's graders."""

    metrics: tuple[Metric, ...]
    names: tuple[str, ...]
    has_label: bool


@functools.lru_cache(maxsize=256)
def measured_by(graders: tuple[Grader, ...]) -> Measured:
    """Pick out the metrics. Cached, since most of a suite's cases share their graders."""
    metrics = tuple(grader for grader in graders if isinstance(grader, Metric))
    names = tuple(dict.fromkeys(mask(each.metric_name) for each in metrics))
    return Measured(metrics, names, any(isinstance(each, label) for each in metrics))


def expected_class(entry: "SuiteCase") -> str | None:
    return expected_label(entry.case.expected) if measured_by(entry.graders).has_label else None


def metrics_of(entries: Iterable["SuiteCase"]) -> dict[str, Metric]:
    """The first metric of each name."""
    found: dict[str, Metric] = {}
    for graders in dict.fromkeys([entry.graders for entry in entries]):
        for each in measured_by(graders).metrics:
            found.setdefault(mask(each.metric_name), each)
    return found


def ranges_of(entries: Iterable["SuiteCase"]) -> dict[str, Range]:
    """The possible values of each numeric metric."""
    metrics = metrics_of(entries).items()
    return {name: each.value_range for name, each in metrics if not isinstance(each, label)}


def thresholds_for(suite: "Suite", entries: Sequence["SuiteCase"]) -> list[ThresholdSpec]:
    """The suite's thresholds for a run of these cases. One that needs the others is skipped."""
    if not suite.thresholds:
        return []
    if entries is suite.entries:
        return [*suite.thresholds]
    chosen, whole = _Cases(entries), _Cases(suite.entries)
    return [
        replace(spec, skipped=f"the filter left out {gap.left_out}")
        if (gap := chosen.gap(spec, whole.metrics)) and not whole.gap(spec, whole.metrics)
        else spec
        for spec in suite.thresholds
    ]


def threshold_warnings(suite: "Suite", entries: Sequence["SuiteCase"]) -> list[str]:
    warnings = []
    for spec in thresholds_for(suite, entries):
        if spec.skipped:
            warnings.append(f"{spec.text} was skipped: {spec.skipped}")
        elif spec.measure == "pass_rate" and not _has_a_gate(_tagged(suite.entries, spec.tag)):
            warnings.append(
                f"{spec.text} counts only errors: its cases' graders measure, and fail none. "
                "Give a metric .at_least(x), or gate on mean(), accuracy() or recall()."
            )
    return warnings


def check_measures(suite: "Suite") -> None:
    """Refuse clashing metric names, a threshold with nothing to read, and a suite with no gate."""
    unmarked = [entry for entry in suite.entries if not entry.case.known_failure]
    if suite.entries and not unmarked:
        raise DefinitionError(
            "every case is a known failure, so nothing would be checked. Add a case that must "
            "pass, or remove a known_failure.",
            path="cases",
        )
    cases = _Cases(suite.entries)
    if not cases.metrics and not suite.thresholds:
        return
    _check_names(suite.entries, cases.metrics)
    ranges = ranges_of(suite.entries) | BUILT_INS
    for index, spec in enumerate(suite.thresholds):
        with inside(f"thresholds[{index}]", spec.text):
            if gap := cases.gap(spec, cases.metrics):
                raise DefinitionError(gap.fault, path=gap.key)
            if spec.name is not None:
                _check_name(spec.name, suite, cases.metrics)
            _check_bounds(spec, _range(spec, ranges))
    # A pass rate of cases that cannot fail is no gate.
    gates = (spec for spec in suite.thresholds if spec.measure != "pass_rate")
    if not _has_a_gate(unmarked) and not any(_bites(s, _range(s, ranges)) for s in gates):
        name, first = next(iter(cases.metrics.items()), ("latency_ms", None))
        example = "accuracy()" if isinstance(first, label) else f"mean({readable(shorten(name))})"
        raise DefinitionError(
            "nothing in it could fail: its graders only measure, and no bound rules out a value. "
            f"Add thresholds=[{example}.at_least(...)], or give a metric .at_least(x) or "
            ".at_most(x).",
            path="thresholds",
        )


class _Gap(NamedTuple):
    """What some cases lack for a threshold: as a filter's doing, and as the suite's fault."""

    left_out: str
    fault: str
    key: str = ""


class _Cases:
    """Some of a suite's cases, and what they hold for a threshold to read."""

    def __init__(self, entries: Sequence["SuiteCase"]) -> None:
        self._entries = entries
        self.metrics = metrics_of(entries)
        self._classes: dict[str | None, dict[str, str]] = {}

    def gap(self, spec: ThresholdSpec, defined: dict[str, Metric]) -> _Gap | None:
        """Find what is lacking. A name that is not among `defined` is known only by running."""
        entries, which = _tagged(self._entries, spec.tag), "case"
        if spec.tag is not None:
            tag = quote(spec.tag)
            which = f"case tagged {tag}"
            if not entries:
                tags = {each for entry in self._entries for each in entry.case.tags}
                hint = shorten(suggestion(shorten(spec.tag), tags), 600)
                return _Gap(f"every {which}", f"no case has the tag {tag}. {hint}", "tag")
        if spec.measure in OF_LABELS:
            if spec.tag not in self._classes:
                labels = filter(None, map(expected_class, entries))
                self._classes[spec.tag] = {class_key(each): each for each in set(labels)}
            return _class_gap(spec, self._classes[spec.tag], which)
        if spec.name in defined and not any(
            spec.name in measured_by(entry.graders).names for entry in entries
        ):
            has = f"has the metric {quote(spec.name)}"
            return _Gap(f"every {which} that {has}", f"no {which} {has}", "name")
        return None


def _class_gap(spec: ThresholdSpec, classes: dict[str, str], which: str) -> _Gap | None:
    if not classes:
        fault = f"it reads the label() grader, which no {which} has. Add it to graders=[...]."
        return _Gap(f"every {which} that has a label()", fault)
    if spec.label is not None and class_key(spec.label) not in classes:
        expects = f"expects the class {quote(spec.label)}"
        hint = shorten(suggestion(shorten(spec.label), classes.values()), 600)
        return _Gap(f"every {which} that {expects}", f"no {which} {expects}. {hint}", "class")
    if spec.measure == "kappa" and len(classes) == 1:
        only = quote(next(iter(classes.values())))
        fault = f"every {which} expects {only}, and kappa needs two classes. Add cases of another."
        return _Gap(f"every class but {only}, and kappa needs two", fault)
    return None


def _tagged(entries: Sequence["SuiteCase"], tag: str | None) -> Sequence["SuiteCase"]:
    return entries if tag is None else [entry for entry in entries if tag in entry.case.tags]


def _has_a_gate(entries: Iterable["SuiteCase"]) -> bool:
    graders = (grader for entry in entries for grader in entry.graders)
    return any(not isinstance(grader, Metric) or grader.can_fail for grader in graders)


def _check_names(entries: Sequence["SuiteCase"], firsts: dict[str, Metric]) -> None:
    """Refuse two metrics whose values would be taken for one's."""
    remedy = 'Give one another name="...".'
    for name in firsts.keys() & BUILT_INS.keys():
        raise DefinitionError(
            f"{firsts[name].label} has the name of the built-in {quote(name)}. Rename it.",
            path="graders",
        )
    if len(labels := [each for each in firsts.values() if isinstance(each, label)]) > 1:
        raise DefinitionError(
            f"it has both {labels[0].label} and {labels[1].label}, and a suite has one confusion "
            "matrix. Put each in a suite of its own.",
            path="graders",
        )
    for graders in dict.fromkeys(entry.graders for entry in entries):
        own: dict[str, Metric] = {}
        for each in measured_by(graders).metrics:
            name = mask(each.metric_name)
            twin, first = own.setdefault(name, each), firsts[name]
            # From case to case, one function may close over other values.
            if (
                _function(twin) != _function(each)
                or any(twin.wire.get(key) != each.wire.get(key) for key in each.references)
                or (first is not each and _identity(first) != _identity(each))
            ):
                raise DefinitionError(
                    f"two different metrics are named {quote(name)}: {first.label} and "
                    f"{each.label}. {remedy}",
                    path="graders",
                )


def _function(metric: Metric) -> object:
    return metric.code.fn if metric.code else None


def _identity(metric: Metric) -> tuple[str, object]:
    """What it measures, whatever its bounds."""
    function = _function(metric)
    function = getattr(function, "func", function)
    ignored = (*_BOUNDS, "name", *metric.references)
    arguments = {key: value for key, value in metric.wire.items() if key not in ignored}
    return canonical(arguments), getattr(function, "__code__", type(function))


def _check_name(name: str, suite: "Suite", metrics: dict[str, Metric]) -> None:
    if isinstance(metrics.get(name), label):
        raise DefinitionError(
            "a label is a class, not a number. Gate on accuracy(), f1() or kappa().", path="name"
        )
    if name in metrics or name in BUILT_INS:
        return
    # Only a flow scores itself, and what it scores is known only once it has run.
    if not isinstance(suite.target, Flow | TargetName) or near_miss(name, metrics):
        hint = shorten(suggestion(shorten(name), {*metrics, *BUILT_INS}), 600)
        raise DefinitionError(f"no metric is named {quote(name)}. {hint}", path="name")


def _range(spec: ThresholdSpec, ranges: dict[str, Range]) -> Range:
    if spec.measure in OF_VALUES:
        return ranges.get(spec.name or "", UNBOUNDED)
    return (-1, 1) if spec.measure == "kappa" else (0, 1)


def _check_bounds(spec: ThresholdSpec, possible: Range) -> None:
    """Refuse a bound outside the possible values, such as a percentage in place of a share."""
    low, high = possible
    for key, bound in (("atLeast", spec.at_least), ("atMost", spec.at_most)):
        if bound is None:
            continue
        too_high = high is not None and bound > high
        if too_high or (low is not None and bound < low):
            fate = "never hold" if too_high == (key == "atLeast") else "never fail"
            ends = (("at least", low), ("at most", high))
            span = " and ".join(f"{words} {end:g}" for words, end in ends if end is not None)
            remedy = "Change the bound."
            if high == 1 and 1 < bound <= 100:
                remedy = f"For {bound:g}%, write {bound / 100:g}."
            raise DefinitionError(f"it could {fate}: the value is {span}. {remedy}", path=key)


def _bites(spec: ThresholdSpec, possible: Range) -> bool:
    """Whether some possible value misses it."""
    return spec.at_least not in (None, possible[0]) or spec.at_most not in (None, possible[1])
