"""Scores added up by name, and the difference between two such totals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from evalgate.schema.jsonvalue import Json, JsonObject


@dataclass
class _Total:
    count: int = 0
    valued: int = 0
    sum: float = 0.0
    categories: Counter[str] = field(default_factory=Counter)


def totals_by_name(parts: Iterable[Sequence[Json]]) -> list[JsonObject]:
    """A part is a name, a category or None, a count, how many have a value, and their sum."""
    totals: dict[str, _Total] = defaultdict(_Total)
    for name, category, count, valued, added in parts:
        total = totals[name]
        total.count += count
        total.valued += valued
        total.sum += added or 0.0
        if category is not None:
            total.categories[category] += count
    return [_reply(name, totals[name]) for name in sorted(totals)]


def differences(base: list[JsonObject], candidate: list[JsonObject]) -> list[JsonObject]:
    """A name that one side lacks, or that has no values, has no delta."""
    before, after = ({total["name"]: total for total in side} for side in (base, candidate))
    return [
        _difference(name, before.get(name, {}), after.get(name, {}))
        for name in sorted(before.keys() | after.keys())
    ]


def _reply(name: str, total: _Total) -> JsonObject:
    average = total.sum / total.valued if total.valued else None
    reply: JsonObject = {"name": name, "avg": average, "count": total.count}
    if total.categories:
        reply["categories"] = dict(sorted(total.categories.items()))
    return reply


def _difference(name: str, base: JsonObject, candidate: JsonObject) -> JsonObject:
    before, after = base.get("avg"), candidate.get("avg")
    difference = {
        "name": name,
        "base": before,
        "candidate": after,
        "delta": None if before is None or after is None else after - before,
        "baseCount": base.get("count", 0),
        "candidateCount": candidate.get("count", 0),
    }
    if "categories" in base or "categories" in candidate:
        difference["baseCategories"] = base.get("categories", {})
        difference["candidateCategories"] = candidate.get("categories", {})
    return difference
