"""Tells one way of missing from another, since a baseline excuses only the ways that it had."""

import re
from collections import Counter
from functools import lru_cache
from typing import TypeAlias

from evalgate.gate.policy import Policy
from evalgate.schema.results import CaseResult, Outcome, RunResult
from evalgate.schema.scores import ASSERTION_KIND
from evalgate.schema.secrets import mask

# A grader's index, or a kind of miss and its name.
Miss: TypeAlias = int | tuple[str, str]

_UNGRADED: Miss = ("ungraded", "")
_PARTICULARS = r"""(?s)(?<!\w)(["'])(?:\\.|.)*?(?:\1|$)|\w+://\S+|(?<!answered )\b\d+(?:[.,]\d+)*"""
_END_OF_CLAUSE = r"[:;.]\s|\n|, and "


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
        return {("error", error_type(attempt.error))}
    if not attempt.outcomes and attempt.undecided is None:
        return {_UNGRADED}
    return {
        miss_of(outcome)
        for outcome in attempt.outcomes
        if not (outcome.passed or outcome.crashed or outcome.abstained) and policy.gates(outcome)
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
