"""The shape that a JSON report must have to be read back. Unknown keys are left alone."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from evalgate.schema.limits import MAX_CASES, MAX_REPEATS
from evalgate.schema.results import EnsureResult, JudgeVerdict, Severity, Status, TargetType

_Count = Annotated[int, Field(ge=0, lt=2**63)]
_Amount = Annotated[float, Field(ge=0, lt=2**63)]
_Repeats = Annotated[int, Field(ge=1, le=MAX_REPEATS)]


class _Shape(BaseModel):
    model_config = ConfigDict(strict=True, alias_generator=to_camel, defer_build=True)


class EvidenceShape(_Shape):
    kind: str
    index: int
    description: str = ""


class UsageShape(_Shape):
    model: str
    input_tokens: _Count | None
    output_tokens: _Count | None
    cost_usd: _Amount | None


class OutcomeShape(_Shape):
    grader_index: _Count
    kind: str
    passed: bool
    severity: Severity
    label: str | None = None
    crashed: bool | None = None
    reasoning: str | None = None
    verdict: JudgeVerdict | None = None
    evidence: list[EvidenceShape] | None = None
    model: str | None = None
    usage: list[UsageShape] | None = None


class AttemptShape(_Shape):
    status: Status
    outcomes: list[OutcomeShape]
    error: str | None = None
    undecided: str | None = None
    output_excerpt: str | None = None
    duration_ms: _Amount | None = None
    model: str | None = None
    tokens: _Count | None = None
    cost_usd: _Amount | None = None
    judge_tokens: _Count | None = None
    judge_cost_usd: _Amount | None = None


class CaseShape(AttemptShape):
    name: str
    fingerprint: str
    passed: bool | None = None
    passes: _Count | None = None
    repeats: _Repeats = 1
    file: str | None = None
    line: _Count | None = None
    tags: list[str] | None = None
    attempts: list[AttemptShape] | None = None
    added: bool = False


class DriftShape(_Shape):
    name: str
    change: str


class ComparisonShape(_Shape):
    removed: list[str] = Field(default_factory=list)


class SuiteShape(_Shape):
    name: str
    cases: list[CaseShape] = Field(max_length=MAX_CASES)
    total_cases: _Count | None = None
    file: str | None = None
    suite_id: str | None = None
    run_id: str | None = None
    ensure: EnsureResult | None = None
    target_type: TargetType = "flow"
    min_score: Annotated[float, Field(ge=0, le=1)] = 1.0
    min_passes: _Repeats | None = None
    drift: list[DriftShape] | None = None
    warnings: list[str] | None = None
    comparison: ComparisonShape | None = None


class ErrorShape(_Shape):
    message: str
    removal: bool = False
    file: str | None = None


class ReportShape(_Shape):
    exit_code: Literal[0, 1, 2, 3, 130, 143]
    suites: list[SuiteShape]
    errors: list[ErrorShape] = Field(default_factory=list)
    strict: bool | None = None
    require_verdicts: bool = False
    narrowed: bool = False
    duration_ms: _Amount = 0.0
