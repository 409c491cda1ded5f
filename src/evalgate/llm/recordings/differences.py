"""Says how a request differs from the nearest one that was recorded."""

from collections.abc import Iterator, Sequence

from evalgate.llm.recordings.entries import RecordedRequest
from evalgate.schema.jsonvalue import Json, readable
from evalgate.schema.text import shorten

_MAX_SHOWN = 5
_BEFORE, _WIDTH = 40, 160
_ABSENT = "(absent)"


def nearest_difference(asked: RecordedRequest, recorded: Sequence[RecordedRequest]) -> str:
    now = dict(_leaves(asked.to_json(), ""))
    candidates = (_changes(dict(_leaves(other.to_json(), "")), now) for other in recorded)
    changes = min(candidates, key=lambda found: (len(found), -_shared_text(found)))
    lines = ["It differs from the nearest recorded request in:"]
    for place, before, after in changes[:_MAX_SHOWN]:
        start = max(0, _shared(before, after) - _BEFORE)
        lines += [
            f"  {shorten(place)}",
            f"    recorded: {_window(before, start)}",
            f"    now:      {_window(after, start)}",
        ]
    if len(changes) > _MAX_SHOWN:
        lines.append(f"  and {len(changes) - _MAX_SHOWN:,} more")
    return "\n".join(lines)


def _leaves(value: Json, place: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, f"{place}.{key}" if place else key)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _leaves(item, f"{place}[{index}]")
    else:
        yield place, readable(value)


def _changes(before: dict[str, str], after: dict[str, str]) -> list[tuple[str, str, str]]:
    sides = ((p, before.get(p, _ABSENT), after.get(p, _ABSENT)) for p in after | before)
    return [(place, old, new) for place, old, new in sides if old != new]


def _shared_text(changes: list[tuple[str, str, str]]) -> int:
    return sum(_shared(old, new) for _, old, new in changes)


def _shared(old: str, new: str) -> int:
    """Measure the common prefix."""
    differing = (i for i, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(old), len(new)))


def _window(text: str, start: int) -> str:
    return ("…" if start else "") + shorten(text[start:], _WIDTH)
