"""What the results are judged by."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Outcome

if TYPE_CHECKING:
    from evalgate.gate.verdict import SuiteVerdict

Rule: TypeAlias = Literal["any", "significant"]


@dataclass(frozen=True, slots=True)
class Baseline:
    """An earlier run, each suite judged on its own and under the flags of that run."""

    suites: list[SuiteVerdict]
    # None when the report does not say, and its cases do not show it.
    strict: bool | None
    # The file or run id, as typed.
    label: str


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
    def of_stored(cls, run: JsonObject) -> Policy:
        """The policy that a stored suite run was graded under."""
        return cls(run["strict"], run["requireVerdicts"])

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
