"""A threshold as data: a bound on one figure of a whole suite."""

from dataclasses import field
from typing import Annotated, Literal, TypeAlias

from evalgate.schema.dataclass import dataclass
from evalgate.schema.fields import Count, Key, Limits, Number, Text
from evalgate.schema.jsonvalue import readable
from evalgate.schema.text import shorten

Severity: TypeAlias = Literal["gate", "soft"]
Measure: TypeAlias = Literal[
    "mean", "percentile", "pass_rate", "accuracy", "f1", "precision", "recall", "kappa"
]
ThresholdStatus: TypeAlias = Literal["passed", "failed", "undecided", "skipped"]
# The least and the greatest possible value. None is unbounded.
Range: TypeAlias = Annotated[tuple[float | None, float | None], Limits(min_length=2, max_length=2)]

UNBOUNDED: Range = (None, None)
# The values that every run has, with no metric.
BUILT_INS: dict[str, Range] = dict.fromkeys(("latency_ms", "cost_usd", "tokens"), (0, None))
# The measures that read a named value, and those that read the `label` grader.
OF_VALUES = ("mean", "percentile")
OF_LABELS = ("accuracy", "f1", "precision", "recall", "kappa")


@dataclass(frozen=True, slots=True)
class ThresholdSpec:
    """What a threshold measures, on which cases, and its inclusive bounds."""

    measure: Measure
    # For a mean or a percentile: a metric, an inline score or a built-in.
    name: Text | None = None
    p: Annotated[float, Limits(ge=0, le=100)] | None = None
    # The class; None is the macro average. In a report, the key "label" holds `text`.
    label: Annotated[Text | None, Key("class")] = None
    tag: Text | None = None
    at_least: Number | None = None
    at_most: Number | None = None
    severity: Severity = "gate"
    # Why it is not applied to this run, whose filter left out its tag, class or metric.
    skipped: Text | None = None
    # Where it is written. In a result, the file is relative to the working folder.
    file: Text | None = field(default=None, compare=False)
    line: Count | None = field(default=None, compare=False)

    @property
    def is_whole(self) -> bool:
        """Whether it has a bound, and the arguments that its measure needs."""
        return (
            (self.at_least is not None or self.at_most is not None)
            and (bool(self.name) or self.measure not in OF_VALUES)
            and (self.p is not None or self.measure != "percentile")
        )

    @property
    def subject(self) -> str:
        """The builder's call, such as `percentile("latency_ms", 95)`."""
        arguments = [_typed(each) for each in (self.name, self.p, self.label) if each is not None]
        if self.tag is not None:
            arguments.append(f"tag={_typed(self.tag)}")
        return f"{self.measure}({', '.join(arguments)})"

    @property
    def text(self) -> str:
        """The call with its bounds. Like a grader's label, it leaves out the severity."""
        bounds = (("at_least", self.at_least), ("at_most", self.at_most))
        return self.subject + "".join(f".{k}({_typed(v)})" for k, v in bounds if v is not None)


def _typed(value: str | float) -> str:
    return readable(shorten(value)) if isinstance(value, str) else repr(value).removesuffix(".0")
