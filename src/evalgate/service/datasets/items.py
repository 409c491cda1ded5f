"""Compares two eval sets item by item."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import isclose
from typing import Literal, NamedTuple, get_args

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.schema.jsonvalue import Json
from evalgate.service.runs.listing import listed_replies
from evalgate.service.runs.scores import ScoreDifference, differences, totals_by_name
from evalgate.service.vendors.duraton import RunReply
from evalgate.store import datasets
from evalgate.store.datasets import EvalSet, ItemScore
from evalgate.store.runs import SUCCEEDED
from evalgate.store.scores import ScoreTotal

# In the order in which items are listed.
Change = Literal["worse", "undecided", "better", "changed", "unpaired", "same"]
CHANGES: tuple[Change, ...] = get_args(Change)


class ItemPair(TypedDict):
    itemId: str
    position: int
    input: Json
    expected: Json
    change: Change
    base: RunReply | None
    candidate: RunReply | None
    scores: list[ScoreDifference]


@dataclass(slots=True)
class _Side:
    """One run of an item."""

    run_id: str
    # None if it says nothing of the flow: it is unfinished, cancelled or met an outage.
    succeeded: bool | None
    scores: dict[str, list[ItemScore]] = field(default_factory=dict)


class Compared(NamedTuple):
    item_id: str
    change: Change
    base: _Side | None
    candidate: _Side | None


def compare_items(
    connection: Connection, base: EvalSet, candidate: EvalSet, score: str | None
) -> tuple[list[Compared], list[str]]:
    """Say how each item changed, the worse first, and which scores decided that."""
    before, after = _sides(connection, base.id), _sides(connection, candidate.id)
    ids = datasets.item_ids(connection, base.dataset_id, max(base.run_count, candidate.run_count))
    deciding = _deciding([*before.values(), *after.values()]) if score is None else {score}
    pairs = ((item_id, before.get(item_id), after.get(item_id)) for item_id in ids)
    compared = [
        Compared(item, _change(old, new, deciding, score), old, new) for item, old, new in pairs
    ]
    return sorted(compared, key=lambda each: CHANGES.index(each.change)), sorted(deciding)


def count_changes(compared: list[Compared]) -> dict[str, int]:
    counts = Counter(each.change for each in compared)
    return {change: counts[change] for change in CHANGES}


def item_pairs(connection: Connection, page: list[Compared]) -> list[ItemPair]:
    items = datasets.items_by_id(connection, [each.item_id for each in page])
    ids = [side.run_id for each in page for side in (each.base, each.candidate) if side]
    runs = listed_replies(connection, ids)
    return [
        {
            "itemId": item_id,
            "position": items[item_id].position,
            "input": items[item_id].content["input"],
            "expected": items[item_id].content["expected"],
            "change": change,
            "base": runs[base.run_id] if base else None,
            "candidate": runs[candidate.run_id] if candidate else None,
            "scores": differences(*(totals_by_name(_totals(side)) for side in (base, candidate))),
        }
        for item_id, change, base, candidate in page
    ]


def _sides(connection: Connection, set_id: str) -> dict[str, _Side]:
    by_item, by_run = {}, {}
    for run_id, item_id, status, summary in datasets.item_runs(connection, set_id):
        errored = summary and summary.get("error") and not summary.get("misconfigured")
        succeeded = True if status == SUCCEEDED else False if errored else None
        by_item[item_id] = by_run[run_id] = _Side(run_id, succeeded)
    for score in datasets.item_scores(connection, set_id):
        by_run[score.run_id].scores.setdefault(score.name, []).append(score)
    return by_item


def _deciding(sides: list[_Side]) -> set[str]:
    """Choose the scores that lie within 0 and 1, or else all that have values.

    Any other is as likely a length or a time, of which less is no worse.
    """
    valued: set[str] = set()
    unbounded: set[str] = set()
    # A few scores from people must not displace those that every run has.
    automatic: set[str] = set()
    for side in sides:
        for name, scores in side.scores.items():
            for score in scores:
                if score.value is not None:
                    (valued if 0 <= score.value <= 1 else unbounded).add(name)
                    if score.source != "human":
                        automatic.add(name)
    bounded = valued - unbounded
    return bounded if bounded & automatic else valued | unbounded


def _change(
    base: _Side | None, candidate: _Side | None, deciding: set[str], only: str | None
) -> Change:
    """Decide by an error, then by the true-or-false scores, then by the numbers."""
    if base is None or candidate is None:
        return "unpaired"
    if base.succeeded is None or candidate.succeeded is None:
        return "undecided"
    if base.succeeded != candidate.succeeded:
        return "worse" if base.succeeded else "better"
    # Whether each score that moved fell, kept apart by whether it is a boolean.
    fell: dict[bool, list[bool]] = defaultdict(list)
    differs = lacking = False
    for name in base.scores.keys() | candidate.scores.keys() if only is None else [only]:
        old, new = base.scores.get(name, []), candidate.scores.get(name, [])
        if not (old and new):
            # People score a few runs only, so what one side lacks of theirs is no gap.
            if only is not None or any(score.source != "human" for score in old + new):
                differs = True
                lacking |= name in deciding and (bool(old) or only is not None)
            continue
        before, after = _mean(old), _mean(new)
        if before is None or after is None:
            differs |= _categories(old) != _categories(new)
        elif not isclose(before, after, rel_tol=1e-12):
            differs = True
            if name in deciding:
                fell[all(each.data_type == "boolean" for each in old + new)].append(after < before)
    moves = fell[True] or fell[False]
    if any(moves):
        return "worse"
    if lacking:
        return "undecided"
    return "better" if moves else "changed" if differs else "same"


def _mean(scores: list[ItemScore]) -> float | None:
    values = [score.value for score in scores if score.value is not None]
    return sum(values) / len(values) if values else None


def _categories(scores: list[ItemScore]) -> set[str | None]:
    return {score.string_value for score in scores}


def _totals(side: _Side | None) -> list[ScoreTotal]:
    totals = []
    for name, scores in side.scores.items() if side else ():
        values: dict[str | None, list[float | None]] = defaultdict(list)
        for score in scores:
            category = score.string_value if score.data_type == "categorical" else None
            values[category].append(score.value)
        for category, each in values.items():
            known = [value for value in each if value is not None]
            totals.append(ScoreTotal(name, category, len(each), len(known), sum(known)))
    return totals
