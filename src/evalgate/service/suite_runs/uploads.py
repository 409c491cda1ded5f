"""Defines the requests that record an external suite run. Importing them loads no pydantic."""

from dataclasses import field
from typing import Annotated, Literal, Self

from evalgate.definitions.thresholds import as_thresholds
from evalgate.graders.base import Grader
from evalgate.graders.metrics import Metric
from evalgate.schema.dataclass import dataclass
from evalgate.schema.fields import LOCAL, Check, Count, Id, Limits, Number, Text
from evalgate.schema.limits import MAX_CASES, MAX_GRADERS, MAX_REPEATS
from evalgate.schema.results import RunResult, Severity, Shard, TurnNumber
from evalgate.schema.secrets import mask
from evalgate.schema.thresholds import ThresholdSpec


@dataclass(frozen=True, slots=True)
class CaseGrader:
    """The fields of a grader that its outcomes are checked against."""

    kind: Text
    severity: Severity = "gate"
    threshold: float | None = None
    # A metric's name and bounds.
    name: Text | None = None
    at_least: Number | None = None
    at_most: Number | None = None
    # The turn that it grades. None is the whole run.
    turn: TurnNumber | None = None

    @classmethod
    def of(cls, grader: Grader, turn: int | None = None) -> Self:
        if isinstance(grader, Metric):
            name = mask(grader.metric_name)
            bounds = grader.minimum, grader.maximum
            return cls(grader.kind, grader.severity, None, name, *bounds, turn)
        return cls(grader.kind, grader.severity, grader.wire.get("threshold"), turn=turn)


@dataclass(slots=True)
class PlannedCase:
    name: Text
    fingerprint: Text = ""
    tags: list[Text] = field(default_factory=list)
    file: Text | None = None
    line: Count | None = None
    added: bool = False
    # By default, those of the saved case.
    graders: Annotated[list[CaseGrader], Limits(max_length=MAX_GRADERS)] | None = None
    # The class that its `label` grader expects. By default, the saved case's.
    expected_label: Text | None = None
    input_fingerprint: Text | None = None
    grader_keys: Annotated[list[Text], Limits(max_length=MAX_GRADERS)] | None = None
    # Why it is expected to miss. Without `graders`, by default the saved case's.
    known_failure: Text | None = None


@dataclass(slots=True)
class ReportedDrift:
    name: Text
    change: Literal["added", "edited", "disabled", "deleted"]


def _named_once(cases: list[PlannedCase]) -> list[PlannedCase]:
    if len({case.name for case in cases}) < len(cases):
        raise ValueError("two cases have one name")
    return cases


def _well_formed(thresholds: list[ThresholdSpec]) -> list[ThresholdSpec]:
    as_thresholds(thresholds)
    return thresholds


_Cases = Annotated[
    list[PlannedCase], Limits(min_length=1, max_length=MAX_CASES), Check(_named_once)
]


@dataclass(slots=True)
class StartRun:
    suite_id: Id
    content_hash: Id | None = None
    strict: bool | None = None
    require_verdicts: bool | None = None
    repeats: Annotated[int, Limits(ge=1, le=MAX_REPEATS)] | None = None
    file: str | None = None
    idempotency_key: Id | None = None
    min_score: Annotated[float, Limits(ge=0, le=1)] | None = None
    cases: _Cases | None = None
    drift: list[ReportedDrift] | None = None
    warnings: list[str] | None = None
    # By default, those of the saved suite.
    thresholds: Annotated[list[ThresholdSpec], Check(_well_formed)] | None = None
    label: Text | None = None
    commit: Text | None = None
    branch: Text | None = None
    model: Text | None = None
    invocation: Id | None = None
    regrade_of: Id | None = None
    variant: Text | None = None
    shard: Shard | None = None


@dataclass(slots=True)
class AddResults:
    run_id: Id
    results: list[RunResult]


@dataclass(slots=True)
class FinishRun:
    run_id: Id
    undecided: str | None = None
    warnings: list[str] | None = None
    # Whether the target never read the `model` that the run began with.
    model_unused: bool | None = None
    # All that was sent, which spares a service in the same process from reading it back.
    sent: Annotated[list[RunResult] | None, LOCAL] = None
