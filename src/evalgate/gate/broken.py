"""Tells a broken case from a flaky one, by how many times in a row it misses.

A case is picked because it missed, and its reruns stop at the first pass. Neither biases the test,
which bounds the chance of the whole story before any of it has happened: that a case would pass so
often in the baseline and then miss its first n runs here, whatever its true pass rate.
"""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from evalgate.gate.cases import attempt_status
from evalgate.gate.comparison import Pair, State
from evalgate.gate.policy import Policy
from evalgate.gate.statistics import exact_test
from evalgate.schema.dataclass import dataclass
from evalgate.schema.limits import MAX_RERUNS

# A reliable case missed at most one in this many of the baseline's runs.
_RELIABLE = 5


@dataclass(slots=True)
class Suspect:
    """A case that may be broken, and what its runs here show."""

    pair: Pair
    state: State
    # Its decided runs here that count, and the reruns among them.
    misses: int
    runs: int
    reruns: int = 0
    # The misses in a row that rule out chance.
    needed: int = 0
    # Why a rerun was not decided.
    cause: str | None = None
    # Whether it is one of many in a drop, which fails the suite whatever its reruns show.
    in_a_drop: bool = False


class _Limits(NamedTuple):
    """What rules out chance for one case."""

    # The misses in a row, by the misses in the baseline. Those that are out of reach are left out.
    streaks: dict[int, int]
    # The level of Fisher's test of its planned runs, or 0 if they are too few.
    fisher: float


@lru_cache(maxsize=1024)
def _limits(runs_before: int, repeats: int, level: float) -> _Limits:
    """Share one case's level equally between the ways in which it can be found broken."""
    if runs_before < 2:
        return _Limits({}, 0.0)
    reliable = range(runs_before // _RELIABLE + 1)
    each = level / (len(reliable) + 1)
    has_fisher = repeats > 1 and 1 / math.comb(runs_before + repeats, repeats) < each
    each = each if has_fisher else level / len(reliable)
    streaks = {}
    for missed in reliable:
        for streak in range(1, repeats + MAX_RERUNS + 1):
            if _chance_of_streak(missed, runs_before, streak) < each:
                streaks[missed] = streak
                break
    return _Limits(streaks, each * has_fisher)


def _chance_of_streak(missed_before: int, runs_before: int, streak: int) -> float:
    """The most that the chance can be of this baseline and then so many misses in a row.

    That is at the pass rate which the runs show when they are pooled.
    """
    passes, misses = runs_before - missed_before, missed_before + streak
    rate = passes / (passes + misses)
    ways = math.log(math.comb(runs_before, missed_before))
    return math.exp(ways + passes * math.log(rate) + misses * math.log1p(-rate))


def can_confirm(runs_before: int, repeats: int, level: float) -> bool:
    """Whether a case that passed all these runs of the baseline could be shown to be broken."""
    limits = _limits(runs_before, repeats, level)
    return bool(limits.streaks or limits.fisher)


def repeats_needed(repeats: int, level: float) -> int:
    """The fewest repeats of the baseline with which a case could be shown to be broken."""
    return next(runs for runs in count(2) if can_confirm(runs, repeats, level))


def examine(pair: Pair, level: float, policy: Policy) -> Suspect | None:
    """Test one case, with this chance of a false alarm. None if it cannot be found broken."""
    after = pair.after
    if after.passes == after.repeats:
        return None
    missed_before, runs_before, misses, runs = pair.decided
    limits = _limits(runs_before, after.repeats, level)
    needed = limits.streaks.get(missed_before, 0)
    suspect = Suspect(pair, "flaky", misses, runs, needed=needed)
    if limits.fisher and exact_test([pair.table(0)]) < limits.fisher:
        suspect.state = "broken"
    elif needed and misses == runs:
        suspect.state = _follow_reruns(suspect, policy)
    elif not needed:
        return _if_undecided(suspect, limits.fisher)
    if suspect.state in ("flaky", "unconfirmed"):
        return _if_undecided(suspect, limits.fisher) or suspect
    return suspect


def _if_undecided(suspect: Suspect, fisher: float) -> Suspect | None:
    """The suspect, if its planned runs would show it broken had the undecided ones missed."""
    pair = suspect.pair
    if not (fisher and pair.unknown and exact_test([pair.table(pair.unknown)]) < fisher):
        return None
    suspect.state = "undecided"
    return suspect


def _follow_reruns(suspect: Suspect, policy: Policy) -> State:
    """Count the reruns of a case that has not passed here, up to the one that settles it."""
    reruns = suspect.pair.after.result.reruns
    stalled = False
    # An abstention never ends the reruns, since a shard cannot know if verdicts will be required.
    lenient = replace(policy, require_verdicts=False)
    for run in reruns:
        if suspect.misses >= suspect.needed:
            break
        status = attempt_status(run, lenient)
        stalled = status == "undecided"
        suspect.cause = run.undecided or next(
            (o.reasoning for o in run.outcomes if o.crashed), None
        )
        # A pass in which a judge abstained shows nothing either way.
        if stalled or (status == "passed" and any(map(policy.lacks_verdict, run.outcomes))):
            continue
        suspect.runs += 1
        suspect.reruns += 1
        if status == "passed":
            return "flaky"
        suspect.misses += 1
    if suspect.misses >= suspect.needed:
        return "broken"
    if stalled or len(reruns) >= MAX_RERUNS:
        return "undecided"
    if policy.confirm:
        return "open" if suspect.misses else "undecided"
    if suspect.misses + suspect.pair.unknown >= suspect.needed:
        return "undecided"
    return "unconfirmed"
