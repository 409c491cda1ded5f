"""What the results are judged by."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

from evalgate.schema.results import Outcome, SuiteResult

Rule: TypeAlias = Literal["any", "significant"]


@dataclass(frozen=True, slots=True)
class Baseline:
    """Earlier results, with the flags that they were judged under."""

    suites: list[SuiteResult]
    strict: bool
    # The file or suite run id, as typed.
    label: str
    require_verdicts: bool = False


@dataclass(frozen=True, slots=True)
class Policy:
    strict: bool = False
    require_verdicts: bool = False
    baseline: Baseline | None = None
    regression: Rule = "any"
    alpha: float = 0.05
    # Whether a suite of the baseline, or most of its cases, may be gone.
    allow_removed: bool = False
    # Why one suite requires verdicts although they were not asked for.
    why_verdicts: str | None = None

    @classmethod
    def of_stored(cls, suite_run: Mapping[str, Any]) -> Self:
        """The policy that a stored suite run was graded under."""
        return cls(suite_run["strict"], suite_run["requireVerdicts"])

    def gates(self, outcome: Outcome) -> bool:
        return self.strict or outcome.severity == "gate"

    def lacks_verdict(self, outcome: Outcome) -> bool:
        """Whether this is a judge that abstained, and whose `fail` would have counted."""
        return outcome.abstained and not outcome.passed and self.gates(outcome)

    def is_fault(self, outcome: Outcome) -> bool:
        """Whether an outcome that is not a plain pass keeps its case from passing."""
        if outcome.abstained:
            return self.require_verdicts and self.lacks_verdict(outcome)
        return self.gates(outcome)
