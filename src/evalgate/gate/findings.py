"""Words the findings: tags that dropped, cases that broke, and thresholds that were loosened."""

import heapq
import math
from collections.abc import Sequence

from evalgate.gate.broken import Suspect
from evalgate.gate.comparison import Comparison, Finding, FindingStatus, TagDrop
from evalgate.gate.explain import how_often
from evalgate.schema.text import one_line, plural, quote, shorten
from evalgate.schema.thresholds import ThresholdSpec

_NAMED = 3
_MAX_NAME = 80
_MAX_CAUSE = 500
# The most urgent first.
_STATUSES: dict[str, FindingStatus] = {
    "broken": "failed",
    "open": "undecided",
    "undecided": "undecided",
    "unconfirmed": "unconfirmed",
    "flaky": "noise",
}


def findings_of(comparison: Comparison) -> list[Finding]:
    """List the findings, the most urgent first. A flaky case is one only if it took reruns."""
    where = f"on {_name(comparison.branch)}" if comparison.branch else "in the baseline"
    found = [_of_tag(tag, drop, where) for tag, drop in sorted(comparison.tag_drops.items())]
    found += [
        Finding("case", _STATUSES[each.state], each.pair.after.result.name, _of_case(each, where))
        for each in comparison.suspects
        if each.misses and not each.in_a_drop and (each.state != "flaky" or each.reruns)
    ]
    order = [*_STATUSES.values()]
    return sorted(found, key=lambda finding: order.index(finding.status))


def _name(text: str) -> str:
    return one_line(shorten(text, _MAX_NAME))


def _of_case(suspect: Suspect, where: str) -> str:
    missed, runs, _, _ = suspect.pair.decided
    name = _name(suspect.pair.after.result.name)
    counts = (
        f"{name} passed {runs - missed:,} of {runs:,} {where} and missed {suspect.misses:,} of "
        f"{suspect.runs:,} here"
    )
    if suspect.state == "broken":
        return f"{counts}. That is too many for chance: it is broken."
    if suspect.state == "flaky":
        return f"{counts}. It passed when run again, so it is not broken."
    if suspect.state == "unconfirmed":
        return (
            f"{counts}. That may be chance: it would take {suspect.needed:,} misses in a row to "
            "show that it is broken, and reruns are off."
        )
    cause = f": {one_line(shorten(suspect.cause, _MAX_CAUSE))}" if suspect.cause else "."
    return f"{counts}. It may be broken, but the runs that would tell are undecided{cause}"


def _of_tag(tag: str, drop: TagDrop, where: str) -> Finding:
    tables = (pair.decided for pair in drop.pairs)
    missed_before, before, missed_now, now = map(sum, zip(*tables, strict=True))
    counts = (
        f"The {plural(len(drop.pairs), 'case')} tagged {quote(tag, _MAX_NAME)} passed "
        f"{before - missed_before:,} of {plural(before, 'run')} {where} and {now - missed_now:,} "
        f"of {now:,} here"
    )
    if not drop.surely:
        sentence = f"{counts}. Whether that is a real drop depends on their undecided runs."
        return Finding("tag", "undecided", tag, sentence)
    worst = heapq.nsmallest(_NAMED, drop.pairs, key=lambda pair: pair.at_worst)
    names = ", ".join(_name(pair.after.result.name) for pair in worst if pair.at_worst < 0)
    sentence = f"{counts}. By chance that comes up {how_often(drop.p_value)}: it is a real drop."
    return Finding("tag", "failed", tag, f"{sentence} Start with {names}." if names else sentence)


def loosened_thresholds(
    before: Sequence[ThresholdSpec], after: Sequence[ThresholdSpec]
) -> list[Finding]:
    """Name each threshold of the baseline that now asks for less, or is gone."""
    found = []
    for old in before:
        alike = [new for new in after if new.subject == old.subject]
        binding = [new for new in alike if new.severity == "gate" or old.severity == "soft"]
        (low, high), (least, most) = _bounds([old]), _bounds(binding)
        if least >= low and most <= high:
            continue
        now = " and ".join(new.text + ".soft()" * (new.severity == "soft") for new in alike)
        change = f"loosened to {now}" if alike else "removed"
        sentence = one_line(f"Since the baseline, the threshold {old.text} was {change}.")
        found.append(Finding("threshold", "loosened", old.text, sentence))
    return found


def _bounds(specs: Sequence[ThresholdSpec]) -> tuple[float, float]:
    """The least and the greatest value that meets them all."""
    return (
        max((spec.at_least for spec in specs if spec.at_least is not None), default=-math.inf),
        min((spec.at_most for spec in specs if spec.at_most is not None), default=math.inf),
    )
