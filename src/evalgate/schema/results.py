"""What is kept of graded runs, and what the verdict is computed from.

Everything here is already masked, and small: whole outputs and traces go to the store.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from evalgate.schema.errors import ExitCode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.run import Usage

Severity: TypeAlias = Literal["gate", "soft"]
Status: TypeAlias = Literal["passed", "failed", "errored", "undecided"]
TargetType: TypeAlias = Literal["flow", "agent"]
EnsureResult: TypeAlias = Literal["created", "updated", "unchanged"]
JudgeVerdict: TypeAlias = Literal["pass", "fail", "insufficient_evidence"]

_SCORES: dict[JudgeVerdict | None, int] = {"pass": 5, "fail": 1}


@dataclass(frozen=True, slots=True)
class Evidence:
    """A `message` or `tool_call` that a judge cited, and what that index points to."""

    kind: str
    index: int
    description: str


@dataclass(slots=True)
class Outcome:
    """What one grader said of one run. A grader that `crashed` neither passed nor missed."""

    grader_index: int
    kind: str
    # The grader as it would be typed, such as `contains("refund")`.
    label: str
    severity: Severity
    passed: bool
    reasoning: str = ""
    crashed: bool = False
    # The rest is a judge's. `usage` includes the replies that could not be used.
    verdict: JudgeVerdict | None = None
    evidence: Sequence[Evidence] = ()
    model: str | None = None
    usage: Sequence[Usage] = ()
    # Why a check crashed, for the audit. It is not stored.
    met_an_outage: bool = False

    @property
    def score(self) -> int | None:
        return _SCORES.get(self.verdict)

    @property
    def abstained(self) -> bool:
        """A judge that broke has this verdict too, and counts as a crash."""
        return self.verdict == "insufficient_evidence" and not self.crashed


@dataclass(slots=True)
class RunResult:
    """One graded run of a case. `error` and `undecided` mean what they do on `Run`."""

    outcomes: list[Outcome] = field(default_factory=list)
    output_excerpt: str = ""
    error: str | None = None
    undecided: str | None = None
    traceback: str = ""
    printed: str = ""
    duration_ms: float = 0.0
    model: str | None = None
    tokens: int | None = None
    cost_usd: float | None = None
    judge_tokens: int | None = None
    judge_cost_usd: float | None = None
    # Model calls, the judges' too, that were served from a recording.
    replayed_calls: int = 0
    # For the HTML report, while its budget lasts: the input, output and trace, cut to size.
    detail: JsonObject | None = None


@dataclass(slots=True)
class CaseResult:
    """A selected case. With no attempt it never finished, and is undecided."""

    name: str
    fingerprint: str
    tags: tuple[str, ...] = ()
    # Where the case is written, relative to the working folder.
    file: str | None = None
    line: int | None = None
    attempts: list[RunResult] = field(default_factory=list)
    # Whether it was added in the store. Such a case can make a verdict stricter, never laxer.
    added: bool = False


@dataclass(slots=True)
class SuiteResult:
    name: str
    target_type: TargetType
    cases: list[CaseResult]
    file: str | None = None
    min_score: float = 1.0
    suite_id: str | None = None
    run_id: str | None = None
    ensure: EnsureResult | None = None
    drift: list[JsonObject] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    repeats: int = 1
    # None means all of them.
    min_passes: int | None = None

    @property
    def replayed_calls(self) -> int:
        return sum(attempt.replayed_calls for case in self.cases for attempt in case.attempts)


@dataclass(slots=True)
class Problem:
    """Something wrong with the invocation rather than with a case."""

    message: str
    file: str | None = None
    exit_code: ExitCode = ExitCode.MISCONFIGURED


@dataclass(slots=True)
class Results:
    """All that one invocation found."""

    suites: list[SuiteResult] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # INTERRUPTED or TERMINATED, when a signal cut the invocation short.
    interrupted: ExitCode | None = None
    # Whether filters cover a case, given its suite's name, its own and its tags. None covers all.
    selected: Callable[[str, str, Sequence[str]], bool] | None = None
    duration_ms: float = 0.0
