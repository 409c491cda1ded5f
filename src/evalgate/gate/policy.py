"""Defines what results are judged by: the policy, its rule for abstentions, and kinds of miss."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, Self, TypeAlias

from evalgate.schema.broken_turns import is_of_finished_turn
from evalgate.schema.dataclass import dataclass
from evalgate.schema.results import CaseResult, Outcome, RunResult, SuiteResult
from evalgate.schema.scores import ASSERTION_KIND
from evalgate.schema.secrets import mask

Rule: TypeAlias = Literal["any", "significant"]
# A grader's index, or a kind of miss and its name.
Miss: TypeAlias = int | tuple[str, str]

# The share of alpha for tests that take in cases added in the store. It is kept back even when
# there are none, so that adding one never loosens a test of the checkout's own.
ADDED_SHARE = 0.1

_UNGRADED: Miss = ("ungraded", "")
_PARTICULARS = r"""(?s)(?<!\w)(["'])(?:\\.|.)*?(?:\1|$)|\w+://\S+|(?<!answered )\b\d+(?:[.,]\d+)*"""
_END_OF_CLAUSE = r"[:;.]\s|\n|, and "
_BOUND = r"\.at_(least|most)\([^()]*\)$"
_JUDGE_KIND = "ai"
# Fewer abstained cases than this are the exception, however small the suite.
_FEWEST = 3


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
    # Whether cases that may be broken are run again. One that then lacks its reruns is undecided.
    confirm: bool = False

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


def policy_for(cases: Sequence[CaseResult], policy: Policy) -> Policy:
    """The policy that decides a suite's cases. It requires verdicts if abstaining is the rule."""
    if policy.require_verdicts or not any(
        policy.lacks_verdict(outcome)
        for case in cases
        for attempt in case.attempts
        for outcome in attempt.outcomes
        if outcome.verdict
    ):
        return policy
    why = _why_required(cases, policy) or _why_required([c for c in cases if not c.added], policy)
    return replace(policy, require_verdicts=True, why_verdicts=why) if why else policy


def _why_required(cases: Sequence[CaseResult], policy: Policy) -> str | None:
    judged = [runs for case in cases if (runs := _abstentions_by_run(case, policy))]
    if any(map(any, judged)) and not any(_was_decided(case, policy) for case in cases):
        return "no gate in this suite decided anything"
    # With repeats, one abstention in a case's many runs is still the exception.
    abstained = sum(2 * sum(runs) >= len(runs) for runs in judged)
    if abstained >= _FEWEST and 2 * abstained > len(judged):
        return f"a gating judge abstained on {abstained:,} of the {len(judged):,} judged cases"
    return None


def _abstentions_by_run(case: CaseResult, policy: Policy) -> list[bool]:
    """For each run with a gating judge, whether one abstained."""
    judges = (
        [outcome for outcome in attempt.outcomes if _is_judge(outcome) and policy.gates(outcome)]
        for attempt in case.attempts
    )
    return [any(map(policy.lacks_verdict, outcomes)) for outcomes in judges if outcomes]


def _is_judge(outcome: Outcome) -> bool:
    return outcome.kind == _JUDGE_KIND or outcome.verdict is not None


def _was_decided(case: CaseResult, policy: Policy) -> bool:
    return any(
        policy.gates(outcome)
        and not (outcome.crashed or outcome.abstained or _only_measured(outcome))
        for attempt in case.attempts
        if attempt.error is None
        for outcome in attempt.outcomes
    )


def _only_measured(outcome: Outcome) -> bool:
    """Whether it is a metric with no bound, which passes whatever its value."""
    return outcome.name is not None and outcome.passed and not re.search(_BOUND, outcome.label)


def as_reported(text: str) -> str:
    """A name or a message as a JSON report spells it."""
    return mask(text).encode(errors="backslashreplace").decode()


@lru_cache(maxsize=4096)
def error_type(error: str) -> str:
    """The exception's class, which starts its message.

    Our own errors, such as a timeout, name no class. Theirs is the first clause, less the quoted
    text, addresses and numbers that vary from run to run. An HTTP status is kept.
    """
    general = re.sub(_PARTICULARS, "…", as_reported(error) or "the target failed")
    return re.split(_END_OF_CLAUSE, general, maxsplit=1)[0]


def miss_of(outcome: Outcome) -> Miss:
    # Only the assertions that failed are listed, so their positions vary.
    if outcome.kind == ASSERTION_KIND:
        return ASSERTION_KIND, as_reported(outcome.label)
    return outcome.grader_index


def misses(attempt: RunResult, policy: Policy) -> set[Miss]:
    if attempt.error is not None:
        return {("error", error_type(attempt.error)), *_misses_of_turns(attempt, policy)}
    if not attempt.outcomes and attempt.undecided is None:
        return {_UNGRADED}
    return {miss_of(outcome) for outcome in _gating_misses(attempt, policy)}


def _gating_misses(attempt: RunResult, policy: Policy) -> list[Outcome]:
    return [
        outcome
        for outcome in attempt.outcomes
        if not (outcome.passed or outcome.crashed or outcome.abstained) and policy.gates(outcome)
    ]


def _misses_of_turns(attempt: RunResult, policy: Policy) -> set[Miss]:
    """The misses before a conversation's error, and the graded turns that it cut off."""
    return {
        miss_of(outcome) if is_of_finished_turn(outcome, attempt) else ("turn", str(outcome.turn))
        for outcome in _gating_misses(attempt, policy)
        if outcome.turn
    }


def echoes(attempt: RunResult, policy: Policy) -> set[Miss]:
    """The failed assertions that only repeat what a gating grader says of the same run."""
    failed = [outcome for outcome in attempt.outcomes if not (outcome.passed or outcome.crashed)]
    said = {o.reasoning for o in failed if o.kind != ASSERTION_KIND and policy.gates(o)} - {""}
    return {
        miss_of(outcome)
        for outcome in failed
        # An assertion's reason ends with its file and line, in brackets.
        if outcome.kind == ASSERTION_KIND and outcome.reasoning.rpartition(" (")[0] in said
    }


def count_misses(case: CaseResult, policy: Policy) -> Counter[Miss]:
    """How many of the case's runs had each."""
    return Counter(miss for attempt in case.attempts for miss in misses(attempt, policy))
