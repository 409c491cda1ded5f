"""The tests of the rule `significant`, and how they share alpha.

Each family of tests has a fixed share, so their false alarms add up to no more than alpha. A family
that has nothing it could test passes its share on. That never depends on how this run went.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalgate.gate.broken import can_confirm, examine, repeats_needed
from evalgate.gate.comparison import READINGS, Comparison, MetricTest, Pair, TagDrop, own_pairs
from evalgate.gate.explain import fall_sentence
from evalgate.gate.policy import ADDED_SHARE, Policy
from evalgate.gate.statistics import Table, exact_test, holm, least_p_value, tarone

_TAGS_SHARE = 0.1
_CASES_SHARE = 0.15
# More suspects than this in one drop are not worth their reruns.
_FEW_SUSPECTS = 5
# The share of alpha below which a drop is plain.
_PLAIN = 0.01


class _Group(NamedTuple):
    """The paired cases of one tag, or with no tag those of the suite."""

    comparison: Comparison
    tag: str | None
    pairs: list[Pair]


def weigh_drops(comparisons: list[Comparison], policies: Sequence[Policy], policy: Policy) -> None:
    """Test the suites, and their metrics, tags and cases. `policies` are the suites' own."""
    alpha = policy.alpha
    suites = len(policy.baseline.suites) if policy.baseline else len(comparisons)
    case_levels = {False: alpha * _CASES_SHARE, True: alpha * ADDED_SHARE / 2}
    per_suite = {added: level / max(suites, 1) for added, level in case_levels.items()}
    tested: set[bool] = set()
    for comparison, own in zip(comparisons, policies, strict=True):
        tested |= _examine_cases(comparison, per_suite, own)
    for_cases, for_added_cases = (case_levels[each] * (each in tested) for each in (False, True))
    for_tags = alpha * (_TAGS_SHARE + _CASES_SHARE) - for_cases
    tags = [tag for each in comparisons for tag in _tags(each, own_pairs(each.pairs), for_tags)]
    broad = alpha * (1 - ADDED_SHARE) - for_cases - for_tags * bool(tags)

    metrics = [test for each in comparisons for test in each.metric_tests if test.gates]
    _weigh_suites(comparisons, [test for test in metrics if not test.added], broad, alpha)
    _weigh_groups(tags, [], for_tags, alpha)
    for_added = alpha * ADDED_SHARE - for_added_cases
    with_added = [group for each in comparisons for group in _with_added(each, for_added)]
    _weigh_groups(with_added, [test for test in metrics if test.added], for_added, alpha)
    for comparison in comparisons:
        _mark_those_in_a_drop(comparison, alpha * _PLAIN / max(suites, 1))


def _examine_cases(comparison: Comparison, levels: dict[bool, float], policy: Policy) -> set[bool]:
    """Find the suspects. Returns whether own cases (False) and added ones (True) could be tested.

    Every case of the baseline has a share, since sharing among the reliable or the missing ones
    alone would reward luck. So a filter or a shard also asks as much as the whole run does.
    """
    each = {added: levels[added] / count for added, count in comparison.baseline_sizes.items()}
    designs = set()
    for pair in comparison.pairs:
        before, added = pair.before, pair.before.result.added
        designs.add((added, before.passes + before.failures - before.unjudged, pair.after.repeats))
        if suspect := examine(pair, each[added], policy):
            comparison.suspects.append(suspect)
    tested = {added for added, runs, repeats in designs if can_confirm(runs, repeats, each[added])}
    needs = [repeats_needed(now, each[added]) for added, _, now in designs if added not in tested]
    comparison.repeats_needed = max(needs, default=None)
    return tested


def _weigh_suites(
    comparisons: list[Comparison], metrics: list[MetricTest], level: float, alpha: float
) -> None:
    """Apply Holm's correction, once with every undecided run passing and once missing."""
    least = [each.least_p_value for each in comparisons]
    share = tarone([*least, *(test.least_p_value for test in metrics)], level)
    for comparison in comparisons:
        comparison.level, comparison.too_small = level, comparison.least_p_value >= share
        comparison.rule = "any" if comparison.too_small else "significant"
    tested = [each for each in comparisons if not each.too_small]
    # A metric that no case changed could not be significant however its runs were arranged.
    metrics = [test for test in metrics if test.moved and test.least_p_value < share]
    readings = [_p_values(own_pairs(each.pairs)) for each in tested]
    readings += [(test.p_value, test.at_best, test.at_worst) for test in metrics]
    adjusted = [*zip(*map(holm, zip(*readings, strict=True)), strict=True)]
    for comparison, (seen, best, worst) in zip(tested, adjusted, strict=False):
        comparison.adjusted_p_value = seen
        comparison.tested_suites, comparison.tested_metrics = len(tested), len(metrics)
        comparison.significant = True if best < level else None if worst < level else False
    for test, (seen, best, worst) in zip(metrics, adjusted[len(tested) :], strict=True):
        if worst < level:
            _report_fall(test, best < level, alpha, seen, len(readings))


def _p_values(pairs: list[Pair]) -> tuple[float, float, float]:
    """Of the decided runs, then with the undecided ones all passing and all missing."""
    seen = exact_test(pair.decided for pair in pairs)
    if not any(pair.unknown for pair in pairs):
        return seen, seen, seen
    best, worst = (exact_test(map(reading, pairs)) for reading in READINGS)
    return seen, best, worst


def _report_fall(test: MetricTest, surely: bool, alpha: float, adjusted: float, tests: int) -> None:
    change = test.change
    if not change.blocks:
        change.blocks, change.undecided = surely, not surely
        change.reason = fall_sentence(test, alpha, adjusted, tests)


def _tags(comparison: Comparison, pairs: list[Pair], level: float) -> Iterator[_Group]:
    """The tags with enough runs ever to reach the level. The whole suite is no tag."""
    tagged: dict[str, list[Pair]] = {}
    for pair in pairs:
        for tag in set(pair.after.result.tags):
            tagged.setdefault(tag, []).append(pair)
    # Tags on the very same cases are one test.
    seen = {tuple(map(id, pairs))}
    for tag, members in sorted(tagged.items()):
        if (key := tuple(map(id, members))) not in seen and _rarest(members) < level:
            seen.add(key)
            yield _Group(comparison, tag, members)


def _rarest(pairs: list[Pair]) -> float:
    """The least p-value that so many runs could give."""
    designs = Counter((pair.before.repeats, pair.after.repeats) for pair in pairs)
    return math.prod((1 / math.comb(old + new, new)) ** n for (old, new), n in designs.items())


def _with_added(comparison: Comparison, level: float) -> Iterator[_Group]:
    """The suite and its tags once more, wherever they hold cases that were added in the store."""
    if comparison.too_small or not comparison.has_added_cases:
        return
    yield _Group(comparison, None, comparison.pairs)
    for group in _tags(comparison, comparison.pairs, level):
        if any(pair.after.result.added for pair in group.pairs):
            yield group


def _weigh_groups(
    groups: list[_Group], metrics: list[MetricTest], level: float, alpha: float
) -> None:
    """Share the level by Tarone's method: a group whose runs hardly differ takes none of it."""
    groups = [group for group in groups if not group.comparison.too_small]
    ends = [_least_p_values(group.pairs) for group in groups]
    fixed = [test.least_p_value for test in metrics if test.moved]
    surely, possibly = (tarone([*(end[at] for end in ends), *fixed], level) for at in (0, 1))
    for (comparison, tag, pairs), (least, _) in zip(groups, ends, strict=True):
        if least >= possibly:
            continue
        seen, best, worst = _p_values(pairs)
        if tag is None and comparison.level:
            scaled = seen * comparison.level / surely
            comparison.adjusted_p_value = min(comparison.adjusted_p_value, scaled)
        if worst >= possibly:
            continue
        if tag is not None:
            known = comparison.tag_drops.get(tag)
            if known is None or (best < surely and not known.surely):
                comparison.tag_drops[tag] = TagDrop(pairs, seen, best < surely)
        elif not comparison.significant:
            comparison.significant = best < surely or None
    for test in metrics:
        if test.at_worst < possibly:
            _report_fall(test, test.at_best < surely, alpha, test.p_value, 1)


def _least_p_values(pairs: list[Pair]) -> tuple[float, float]:
    """The least p-value that these misses could give, at its lowest and highest.

    The two differ only if some runs are undecided.
    """

    def least(table: Table) -> float:
        return least_p_value([table])

    known = [pair.decided for pair in pairs if not pair.unknown]
    fills = [[pair.table(n) for n in range(pair.unknown + 1)] for pair in pairs if pair.unknown]
    return (
        least_p_value([*known, *(min(tables, key=least) for tables in fills)]),
        least_p_value([*known, *(max(tables, key=least) for tables in fills)]),
    )


def _mark_those_in_a_drop(comparison: Comparison, level: float) -> None:
    """When many cases of a plain drop stopped passing, the drop is the finding, and none is rerun.

    Its p-value is so far below any share of alpha that no later suite or shard could overturn it.
    """
    stopped = [s for s in comparison.suspects if s.pair.after.failures and not s.pair.after.passes]
    if len(stopped) <= _FEW_SUSPECTS:
        return
    drops = [drop.pairs for drop in comparison.tag_drops.values() if drop.surely]
    drops += [comparison.pairs] if comparison.significant else []
    plain = (pairs for pairs in drops if exact_test(pair.table(0) for pair in pairs) < level)
    dropped = {id(pair) for pairs in plain for pair in pairs}
    stopped = [suspect for suspect in stopped if id(suspect.pair) in dropped]
    if len(stopped) > _FEW_SUSPECTS:
        for suspect in stopped:
            suspect.in_a_drop = suspect.state != "broken" or suspect.reruns > 0
