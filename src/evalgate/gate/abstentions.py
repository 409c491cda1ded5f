"""Requires verdicts of a suite's gating judges once their abstentions are the rule."""

from collections.abc import Sequence
from dataclasses import replace

from evalgate.gate.policy import Policy
from evalgate.schema.results import CaseResult, Outcome

_JUDGE_KIND = "ai"
# Fewer abstained cases than this are the exception, however small the suite.
_FEWEST = 3


def policy_for(cases: Sequence[CaseResult], policy: Policy) -> Policy:
    """The policy that decides a suite's cases. It requires verdicts if abstaining is the rule."""
    if policy.require_verdicts or not any(
        outcome.verdict and policy.lacks_verdict(outcome)
        for case in cases
        for attempt in case.attempts
        for outcome in attempt.outcomes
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
        policy.gates(outcome) and not (outcome.crashed or outcome.abstained)
        for attempt in case.attempts
        if attempt.error is None
        for outcome in attempt.outcomes
    )
