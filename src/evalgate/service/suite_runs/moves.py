"""Finds the cases whose gated values moved between two suite runs."""

from collections.abc import Iterable
from typing import NotRequired

from sqlalchemy import Connection
from typing_extensions import TypedDict

from evalgate.gate.metrics import LATENCY
from evalgate.gate.thresholds import bounds_of
from evalgate.schema.codec import restore
from evalgate.schema.thresholds import ThresholdSpec
from evalgate.service.suite_runs.decisions import Decision
from evalgate.service.suite_runs.slices import read_values

# They differ in every run, and so would list every case.
_NOISY = (LATENCY, "cost_usd")
# Means over different numbers of repeats differ by rounding.
_ROUNDING = 1e-9


class ValueMove(TypedDict):
    metric: str
    before: float
    after: float
    # Negative if it got worse.
    gain: float
    # If the values are the shares of its runs that gave this label.
    expectedLabel: NotRequired[str]


def value_moves(
    connection: Connection, base: Decision, head: Decision, names: Iterable[str]
) -> dict[str, list[ValueMove]]:
    """Give the named cases that moved, each with its worst move first. Both runs must have them."""
    old, new = read_values(connection, base), read_values(connection, head)
    labels = new.get("labelMetrics", ())
    columns = [
        (metric, sign, old["values"][metric], new["values"][metric])
        for metric, sign in (_directions(head) | dict.fromkeys(labels, 1)).items()
        if metric in old.get("values", ()) and metric in new.get("values", ())
    ]
    if not columns:
        return {}
    was_at, is_at = ({name: at for at, name in enumerate(d.tally.names)} for d in (base, head))
    found: dict[str, list[ValueMove]] = {}
    for name in names:
        then, now = was_at[name], is_at[name]
        if base.tally.fingerprints[then] != head.tally.fingerprints[now]:
            continue
        for metric, sign, earlier, later in columns:
            before, after = earlier[then], later[now]
            if before is None or after is None or abs(after - before) < _ROUNDING:
                continue
            move = ValueMove(
                metric=metric, before=before, after=after, gain=sign * (after - before)
            )
            if metric in labels and "expectedLabel" in head.selected[now]:
                move["expectedLabel"] = head.selected[now]["expectedLabel"]
            found.setdefault(name, []).append(move)
    return {name: sorted(moves, key=lambda move: move["gain"]) for name, moves in found.items()}


def _directions(decision: Decision) -> dict[str, int]:
    """1 if more is better and -1 if less is, for each metric whose thresholds all agree."""
    signs: dict[str, set[int]] = {}
    for details in decision.measures.get("thresholdDetails", ()):
        spec = restore(ThresholdSpec, details)
        if spec.name and spec.name not in _NOISY:
            signs.setdefault(spec.name, set()).update(sign for sign, _ in bounds_of(spec))
    return {name: min(each) for name, each in signs.items() if len(each) == 1}
