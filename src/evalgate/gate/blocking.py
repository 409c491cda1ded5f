"""Marks each case as blocking or excused, once the comparison with the baseline is weighed."""

from collections.abc import Collection
from typing import Literal, TypeAlias

from evalgate.gate.cases import CaseVerdict, attempt_status
from evalgate.gate.comparison import (
    Comparison,
    Pair,
    State,
    may_hide_a_miss,
    missed_by,
    newly_missing,
)
from evalgate.gate.policy import Policy, count_misses, miss_of, misses
from evalgate.schema.results import RunResult
from evalgate.schema.text import shorten

_KNOWN = "known in the baseline"
_NOISE = "within noise"

# A suspect's state, or that the case is in a tag that dropped or may have.
_Found: TypeAlias = State | Literal["drop", "maybe"]


def apply_rule(
    cases: list[CaseVerdict], comparison: Comparison, policy: Policy
) -> tuple[bool, bool]:
    """Marks each case as blocking or excused.

    Returns whether the rule is broken with the undecided all passing, and with them all failing.
    """
    pairs = {pair.after.result.name: pair for pair in comparison.pairs}
    marked = {pair.after.result.name: pair for pair in comparison.marked}
    changes = comparison.metrics.values()
    surely = comparison.significant is True or any(change.blocks for change in changes)
    possibly = comparison.significant is not False or any(change.undecided for change in changes)
    found = _found_of_each(comparison)
    for case in cases:
        name = case.result.name
        if case.result.known_failure is not None:
            surely |= _apply_mark(case, marked.get(name), policy)
            possibly |= case.blocking
            continue
        pair = pairs.get(name)
        judged = case if pair is None else pair.after
        if pair is not None and (comparison.rule == "significant" or name in found):
            surely |= _apply_significant(pair, found.get(name, ()), comparison, policy)
        elif judged.status != "passed":
            surely |= _apply_any(judged, pair, comparison, policy)
        if judged is not case:
            surely |= _apply_new_graders(case, judged, comparison.regraded[name][1], policy)
        possibly |= case.blocking
    sentences = {each.name: each.sentence for each in comparison.findings if each.kind == "case"}
    for case in cases if sentences else ():
        case.note = sentences.get(case.result.name, case.note)
    return surely, possibly


def _apply_mark(case: CaseVerdict, pair: Pair | None, policy: Policy) -> bool:
    """Judge a case marked as a known failure. Only the baseline can excuse its errors."""
    if case.known or case.status == "passed":
        return False
    known = count_misses(pair.before.result, policy).keys() if pair else set()
    errors = [attempt for attempt in case.result.attempts if attempt.error is not None]
    new = next((attempt for attempt in errors if misses(attempt, policy) - known), None)
    if case.missed and new is not None:
        case.explain_by(new, policy)
    case.blocking = new is not None or not case.missed
    case.excuse = None if case.blocking else _KNOWN
    return case.blocking and case.missed


def _found_of_each(comparison: Comparison) -> dict[str, set[_Found]]:
    """What the tests of tags and of single cases say of each case that they have a say on."""
    found: dict[str, set[_Found]] = {}
    for drop in comparison.tag_drops.values():
        for pair in drop.pairs:
            found.setdefault(pair.after.result.name, set()).add("drop" if drop.surely else "maybe")
    for suspect in comparison.suspects:
        if not suspect.in_a_drop and suspect.state != "unconfirmed":
            found.setdefault(suspect.pair.after.result.name, set()).add(suspect.state)
    return found


def _apply_new_graders(
    case: CaseVerdict, kept: CaseVerdict, added: frozenset[int], policy: Policy
) -> bool:
    """Give a case the verdict on the graders that it kept, and block on the new ones' misses."""
    case.blocking, case.excuse, case.note = kept.blocking, kept.excuse, kept.note
    if case.status == "passed":
        if kept.blocking:
            _show_a_miss(case, policy)
        return False
    if (attempt := missed_by(added, case, policy)) is not None:
        case.blocking, case.excuse = True, None
        if attempt_status(attempt, policy) == case.status:
            case.explain_by(attempt, policy)
        missed = (o for o in attempt.outcomes if miss_of(o) in added & misses(attempt, policy))
        labels = shorten(
            ", ".join(o.label + (f" in turn {o.turn}" if o.turn else "") for o in missed)
        )
        case.note = f"the baseline was not graded by {labels}, so it excuses no miss of that"
        return case.missed
    attempts = case.result.attempts
    if len(attempts) < case.repeats or any(_is_unanswered(added, a, policy) for a in attempts):
        case.blocking, case.excuse = True, None
    return False


def _is_unanswered(graders: frozenset[int], attempt: RunResult, policy: Policy) -> bool:
    return attempt.error is None and (
        attempt.undecided is not None
        or any(
            (each.crashed or each.abstained) and policy.is_fault(each) and miss_of(each) in graders
            for each in attempt.outcomes
        )
    )


def _apply_any(
    case: CaseVerdict, pair: Pair | None, comparison: Comparison, policy: Policy
) -> bool:
    """Whether the case surely misses in a way, or as often as, it did not in the baseline."""
    case.blocking = True
    if pair is None or not pair.before.missed:
        return case.missed
    name = case.result.name
    if (attempt := newly_missing(pair, policy)) is not None:
        if case.missed and attempt_status(attempt, policy) == case.status:
            case.explain_by(attempt, policy)
        return case.missed
    if name in comparison.fallen:
        case.note = comparison.fallen[name]
        return True
    if name not in comparison.may_have_fallen and not may_hide_a_miss(pair, policy):
        case.blocking, case.excuse = False, _KNOWN
    return False


def _apply_significant(
    pair: Pair, found: Collection[_Found], comparison: Comparison, policy: Policy
) -> bool:
    """Block a case that is in a drop, or is or may be broken. Returns whether it fails for sure."""
    case = pair.after
    fell = pair.at_worst < 0 and (comparison.significant or "drop" in found)
    unsure = pair.unknown > 0 and (comparison.significant is None or "maybe" in found)
    case.blocking = bool(fell or unsure or {"broken", "open", "undecided"}.intersection(found))
    if case.blocking and case.status == "passed":
        _show_a_miss(case, policy)
    if not case.blocking and case.status != "passed":
        is_known = pair.before.missed and pair.at_worst >= 0 and not newly_missing(pair, policy)
        case.excuse = _KNOWN if is_known else _NOISE
    return "broken" in found or "drop" in found


def _show_a_miss(case: CaseVerdict, policy: Policy) -> None:
    """Explain a case that blocks, although it met `min_passes`, by a run that did not pass."""
    lost = (a for a in case.result.attempts if attempt_status(a, policy) != "passed")
    if attempt := next(lost, None):
        case.explain_by(attempt, policy)
