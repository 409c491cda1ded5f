"""Pairs a suite's cases with the baseline's, and says what changed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from evalgate.gate.cases import CaseVerdict
from evalgate.gate.policy import Policy, Rule
from evalgate.gate.statistics import sign_test
from evalgate.schema.results import Attempt
from evalgate.schema.secrets import mask

# A miss is a grader's index, or one of these.
_CRASH = -1
_UNKNOWN = -2


class Pair(NamedTuple):
    before: CaseVerdict
    after: CaseVerdict

    def change(self, passes: int) -> int:
        """Above 0 if this many passes are a higher pass rate than the baseline's; below, lower."""
        decided = self.before.passes + self.before.failures
        return passes * decided - self.before.passes * self.after.repeats

    @property
    def at_best(self) -> int:
        return self.change(self.after.repeats - self.after.failures)

    @property
    def at_worst(self) -> int:
        return self.change(self.after.passes)


@dataclass(slots=True)
class Comparison:
    rule: Rule = "any"
    regressed: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    # The baseline's verdict on each case that it has, edited ones too, by the name in this run.
    before: dict[str, CaseVerdict] = field(default_factory=dict)
    # The unedited cases that the baseline decided, and how many pass rates surely fell and rose.
    pairs: list[Pair] = field(default_factory=list)
    worse: int = 0
    better: int = 0
    p_value: float = 1.0
    # After Holm's correction across `tested_suites`, those that the sign test judges.
    adjusted_p_value: float = 1.0
    tested_suites: int = 0
    # Whether p could not fall below alpha even if every paired case got worse.
    too_small: bool = False
    # Whether the drop is significant; None when that hangs on undecided attempts.
    significant: bool | None = False
    # Before and after, over the paired cases: USD to run each once, and mean milliseconds a run.
    cost: tuple[float, float] | None = None
    latency: tuple[float, float] | None = None


def pairing_key(name: str) -> str:
    """A name as a JSON report spells it."""
    return mask(name).encode(errors="backslashreplace").decode()


def compare_cases(
    cases: list[CaseVerdict],
    earlier: list[CaseVerdict],
    policy: Policy,
    is_selected: Callable[[CaseVerdict], bool],
) -> Comparison:
    found = Comparison()
    unmatched = {pairing_key(case.result.name): case for case in earlier}
    for case in cases:
        name = case.result.name
        before = unmatched.pop(pairing_key(name), None)
        if before is None:
            found.added.append(name)
            continue
        found.before[name] = before
        if before.result.fingerprint != case.result.fingerprint:
            found.edited.append(name)
        elif before.status != "undecided":
            found.pairs.append(Pair(before, case))
    found.removed = [case.result.name for case in unmatched.values() if is_selected(case)]
    found.too_small = 0.5 ** len(found.pairs) >= policy.alpha
    if policy.regression == "significant" and not found.too_small:
        found.rule = "significant"
    _count_changes(found, policy)
    found.cost, found.latency = _cost(found.pairs), _latency(found.pairs)
    return found


def _count_changes(found: Comparison, policy: Policy) -> None:
    for pair in found.pairs:
        before, after = pair
        regressed, fixed = pair.at_best < 0, pair.at_worst > 0
        found.worse += regressed
        found.better += fixed
        if found.rule == "any":
            regressed = after.missed and not is_known(pair, policy)
            fixed = before.missed and after.status == "passed"
        if regressed or fixed:
            (found.regressed if regressed else found.fixed).append(after.result.name)
    found.p_value = found.adjusted_p_value = sign_test(found.worse, found.better)


def p_value_of(changes: Iterable[int]) -> float:
    moved = [change < 0 for change in changes if change]
    return sign_test(sum(moved), len(moved) - sum(moved))


def is_known(pair: Pair, policy: Policy) -> bool:
    """Whether the case missed in the baseline, and has no miss now that it lacked then."""
    return pair.before.missed and newly_missing(pair, policy) is None


def newly_missing(pair: Pair, policy: Policy) -> Attempt | None:
    """The first attempt with a miss that no attempt of the baseline had."""
    known = _known_misses(pair.before, policy)
    return next((a for a in pair.after.result.attempts if _misses(a, policy) - known), None)


def may_hide_a_miss(pair: Pair, policy: Policy) -> bool:
    """Whether there would be a new miss if all that is undecided had missed."""
    attempts = pair.after.result.attempts
    unsettled = {
        outcome.grader_index
        for attempt in attempts
        for outcome in attempt.outcomes
        if (outcome.crashed or outcome.abstained) and policy.is_fault(outcome)
    }
    if len(attempts) < pair.after.repeats or any(a.undecided is not None for a in attempts):
        # The case is unedited, so its graders are those that ran in the baseline.
        unsettled |= {
            outcome.grader_index
            for attempt in pair.before.result.attempts
            for outcome in attempt.outcomes
            if policy.gates(outcome)
        } or {_UNKNOWN}
    return bool(unsettled - _known_misses(pair.before, policy))


def _known_misses(case: CaseVerdict, policy: Policy) -> set[int]:
    return {miss for attempt in case.result.attempts for miss in _misses(attempt, policy)}


def _misses(attempt: Attempt, policy: Policy) -> set[int]:
    if attempt.error is not None:
        return {_CRASH}
    return {
        outcome.grader_index
        for outcome in attempt.outcomes
        if not (outcome.passed or outcome.crashed or outcome.abstained) and policy.gates(outcome)
    }


def _ran(case: CaseVerdict) -> list[Attempt]:
    """An attempt cut short by an outage says nothing of the target's cost or speed."""
    return [attempt for attempt in case.result.attempts if attempt.undecided is None]


def _cost(pairs: list[Pair]) -> tuple[float, float] | None:
    """None if no model was called, or a price is unknown."""
    totals, priced = [0.0, 0.0], False
    for pair in pairs:
        sides = _ran(pair.before), _ran(pair.after)
        for side, attempts in enumerate(sides if all(sides) else ()):
            for attempt in attempts:
                if attempt.cost_usd is not None:
                    totals[side] += attempt.cost_usd / len(attempts)
                    priced = True
                elif attempt.model is not None:
                    return None
    return (totals[0], totals[1]) if priced else None


def _latency(pairs: list[Pair]) -> tuple[float, float] | None:
    timed = [sides for pair in pairs if all(sides := (_ran(pair.before), _ran(pair.after)))]
    if not timed:
        return None
    # Rounded as a report rounds them, so that comparing two reports gives the same figures.
    before, after = (
        [round(attempt.duration_ms, 3) for sides in timed for attempt in sides[side]]
        for side in (0, 1)
    )
    return sum(before) / len(before), sum(after) / len(after)
