"""Builds thresholds, which gate a suite on a figure of all its cases, and their wire form."""

import sys
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from itertools import islice
from typing import Any, NoReturn, TypeAlias, get_args

from evalgate.definitions.fields import Fields, inside, is_number, is_text
from evalgate.graders import arguments
from evalgate.graders.base import Grader
from evalgate.graders.labels import expected_label
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.jsonvalue import JsonObject, readable
from evalgate.schema.limits import MAX_THRESHOLDS, MAX_VALUE
from evalgate.schema.run import Expected
from evalgate.schema.text import shorten
from evalgate.schema.thresholds import OF_VALUES, Measure, ThresholdSpec

_MEASURES = get_args(Measure)
_EXAMPLE = 'mean("recall@5").at_least(0.8)'
_OF_ONE_CLASS = ("f1", "precision", "recall")


@dataclass(frozen=True, repr=False)
class Threshold:
    """A figure of a whole suite. Its methods return a copy."""

    spec: ThresholdSpec

    def at_least(self, bound: float) -> "Threshold":
        """Fail the suite when the figure is below `bound`."""
        return Threshold(replace(self.spec, at_least=self._bound(bound, "at_least")))

    def at_most(self, bound: float) -> "Threshold":
        """Fail the suite when the figure is above `bound`."""
        return Threshold(replace(self.spec, at_most=self._bound(bound, "at_most")))

    def soft(self) -> "Threshold":
        """Make a miss a warning, unless the suite run is strict."""
        return Threshold(replace(self.spec, severity="soft"))

    def gate(self) -> "Threshold":
        """Make a miss fail the suite."""
        return Threshold(replace(self.spec, severity="gate"))

    def __repr__(self) -> str:
        return self.spec.text + (".soft()" if self.spec.severity == "soft" else "")

    def __bool__(self) -> NoReturn:
        """Refuse truth tests: `a and b` would keep only `b`, and never check `a`."""
        raise DefinitionError(
            f"{self!r} is neither true nor false, so `and`, `or` and `not` do not work on it. "
            "List thresholds with commas, and all must hold."
        )

    def _compare(self, other: object) -> NoReturn:
        raise DefinitionError(
            f"{self!r} cannot be compared with < or >; write .at_least(x) or .at_most(x)"
        )

    __lt__ = __le__ = __gt__ = __ge__ = _compare

    def _bound(self, bound: object, method: str) -> float:
        with inside("", self.spec.subject):
            number = arguments.number(bound, method)
            if abs(number) > MAX_VALUE:
                raise arguments.refusal(method, f"within ±{MAX_VALUE:g}", bound)
        return number


ThresholdList: TypeAlias = Iterable[Threshold | ThresholdSpec | Mapping[str, Any]]


def mean(name: str, *, tag: str | None = None) -> Threshold:
    """The mean of a metric, an inline score, `latency_ms`, `cost_usd` or `tokens`."""
    return _threshold("mean", tag, name=name)


def percentile(name: str, p: float, *, tag: str | None = None) -> Threshold:
    """The `p`th percentile, from 0 to 100, of the values that `mean` would read."""
    return _threshold("percentile", tag, name=name, p=p)


def pass_rate(*, tag: str | None = None) -> Threshold:
    """The share of the cases that passed."""
    return _threshold("pass_rate", tag)


def accuracy(*, tag: str | None = None) -> Threshold:
    """The share of the cases whose `label` is the expected one."""
    return _threshold("accuracy", tag)


def f1(label: str | None = None, *, tag: str | None = None) -> Threshold:
    """The F1 score of one class, or with no label the macro average."""
    return _threshold("f1", tag, label=label)


def precision(label: str | None = None, *, tag: str | None = None) -> Threshold:
    """The precision of one class, or with no label the macro average."""
    return _threshold("precision", tag, label=label)


def recall(label: str | None = None, *, tag: str | None = None) -> Threshold:
    """The recall of one class, or with no label the macro average."""
    return _threshold("recall", tag, label=label)


def kappa(*, tag: str | None = None) -> Threshold:
    """Cohen's kappa of the predicted and the expected labels: their agreement beyond chance."""
    return _threshold("kappa", tag)


def _threshold(
    measure: Measure, tag: object, *, name: object = None, p: object = None, label: object = None
) -> Threshold:
    """Validate a builder's arguments, and note the line that called it."""
    caller = sys._getframe(2)
    is_written = caller.f_globals is not globals()
    with inside("", f"{measure}()"):
        return Threshold(
            ThresholdSpec(
                measure,
                name=_name(name) if measure in OF_VALUES else None,
                p=_percent(p) if measure == "percentile" else None,
                label=None if label is None else _class(label),
                tag=None if tag is None else arguments.text(tag, "tag"),
                file=caller.f_code.co_filename if is_written else None,
                line=caller.f_lineno if is_written else None,
            )
        )


def _name(name: object) -> str:
    if isinstance(name, Grader) and (known := name.metric_name):
        raise DefinitionError(f"it takes a metric's name, here {readable(known)}", path="name")
    return arguments.text(name, "name")


def _percent(p: object) -> float:
    number = arguments.number(p, "p")
    if 0 < number < 1:
        raise DefinitionError(
            f"p is in percent, so write {number * 100:g} in place of {number:g}", path="p"
        )
    if not 0 <= number <= 100:
        raise arguments.refusal("p", "from 0 to 100", p)
    return number


def _class(label: object) -> str:
    if (named := expected_label(Expected(json=label))) is None:
        raise arguments.refusal("label", "a class: text, a number or a boolean", label)
    return named


def threshold_to_wire(spec: ThresholdSpec) -> JsonObject:
    """Write a threshold in the form that is hashed, sent and stored: its record's set fields."""
    wire = {
        "measure": spec.measure,
        "name": spec.name,
        "p": spec.p,
        "class": spec.label,
        "tag": spec.tag,
        "atLeast": spec.at_least,
        "atMost": spec.at_most,
        "severity": "soft" if spec.severity == "soft" else None,
    }
    return {key: value for key, value in wire.items() if value is not None}


def threshold_from_wire(wire: Mapping[str, Any]) -> Threshold:
    fields = Fields(wire, "a threshold")
    measure = fields.take("measure", is_text, f"one of {', '.join(_MEASURES)}", required=True)
    if measure not in _MEASURES:
        hint = suggestion(shorten(measure), _MEASURES)
        raise DefinitionError(f"unknown measure {shorten(measure)!r}. {hint}", path="measure")
    given = {}
    if measure in OF_VALUES:
        given["name"] = fields.text("name", required=True)
    if measure == "percentile":
        given["p"] = fields.take("p", is_number, "a number from 0 to 100", required=True)
    if measure in _OF_ONE_CLASS:
        given["label"] = fields.take(
            "class", lambda v: isinstance(v, str | int), "text", also=("label",)
        )
    threshold = _threshold(measure, fields.text("tag"), **given)
    if (least := fields.take("atLeast", is_number, "a number")) is not None:
        threshold = threshold.at_least(least)
    if (most := fields.take("atMost", is_number, "a number")) is not None:
        threshold = threshold.at_most(most)
    severity = fields.take("severity", lambda v: v in ("gate", "soft"), '"gate" or "soft"')
    fields.finish()
    return threshold.soft() if severity == "soft" else threshold


def as_thresholds(items: object) -> tuple[ThresholdSpec, ...]:
    """Read thresholds and their wire forms. Each must have a bound."""
    if items is None:
        return ()
    if isinstance(items, Threshold | Mapping | Grader) or callable(items):
        items = [items]
    # A set's order differs between processes, and the suite's hash would too.
    if isinstance(items, str | bytes | Set) or not isinstance(items, Iterable):
        raise arguments.refusal("thresholds", f"a list, such as [{_EXAMPLE}]", items)
    listed = list(islice(items, MAX_THRESHOLDS + 1))
    if len(listed) > MAX_THRESHOLDS:
        raise DefinitionError(
            f"it is past the limit of {MAX_THRESHOLDS:,} thresholds", path="thresholds"
        )
    specs = []
    for index, item in enumerate(listed):
        with inside(f"thresholds[{index}]", f"thresholds[{index}]"):
            specs.append(_bounded(_as_threshold(item).spec))
    return tuple(specs)


def _as_threshold(item: object) -> Threshold:
    if isinstance(item, Threshold):
        return item
    if isinstance(item, ThresholdSpec):
        return threshold_from_wire(threshold_to_wire(item))
    if isinstance(item, Mapping):
        return threshold_from_wire(item)
    if isinstance(item, Grader):
        name = item.metric_name
        remedy = f"mean({readable(name)})" if name else "pass_rate()"
        raise DefinitionError(
            f"{item.label} is a grader, so it goes in graders=[...]. "
            f"To gate the suite on it, write a threshold such as {remedy}.at_least(...)"
        )
    if callable(item) and (name := getattr(item, "__name__", None)) in _MEASURES:
        raise DefinitionError(f"{name} was not called; write {name}(...).at_least(...)")
    if isinstance(item, list | tuple):
        raise DefinitionError("a list is not a threshold; unpack it with *")
    raise DefinitionError(
        f"{arguments.describe(item)} is not a threshold; use a builder, such as {_EXAMPLE}"
    )


def _bounded(spec: ThresholdSpec) -> ThresholdSpec:
    if spec.at_least is None and spec.at_most is None:
        raise DefinitionError(
            f"{spec.text} has no bound, so it could never fail. Add .at_least(x) or .at_most(x)."
        )
    if spec.at_least is not None and spec.at_most is not None and spec.at_least > spec.at_most:
        raise DefinitionError(f"{spec.text} could never hold. Swap its bounds.", path="atLeast")
    return spec
