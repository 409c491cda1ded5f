"""Serves one case's recording while the case runs, and explains a miss."""

import copy
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalgate.llm.recordings import files
from evalgate.llm.recordings.entries import Entry, RecordedRequest
from evalgate.schema.jsonvalue import Json, readable
from evalgate.schema.text import plural, shorten

_MAX_SHOWN = 5
_BEFORE, _WIDTH = 40, 160
_ABSENT = "(absent)"


def nearest_difference(asked: RecordedRequest, recorded: Sequence[RecordedRequest]) -> str:
    now = dict(_leaves(asked.to_json(), ""))
    candidates = (_changes(dict(_leaves(other.to_json(), "")), now) for other in recorded)
    changes = min(candidates, key=lambda c: (len(c), -sum(_shared(old, new) for _, old, new in c)))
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


def _shared(old: str, new: str) -> int:
    """Measure the common prefix."""
    differing = (i for i, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(old), len(new)))


def _window(text: str, start: int) -> str:
    return ("…" if start else "") + shorten(text[start:], _WIDTH)


class CaseRecording:
    def __init__(self, root: Path, suite: str, case: str | None) -> None:
        self.path = files.path_of(root, suite, case)
        found = files.read(self.path) or files.Recording(suite, case)
        self._recording = files.Recording(suite, case, found.entries, found.providers)
        self._unserved = _by_request(found.entries)
        self._is_changed = False

    def rewound(self) -> "CaseRecording":
        """Make a copy that serves every entry again, the new ones too. It is never saved."""
        again = copy.copy(self)
        again._unserved = _by_request(self._recording.entries)
        return again

    def holds(self, repeat: int, asked: RecordedRequest) -> bool:
        return bool(self._unserved.get((repeat, asked.key)))

    def take(self, repeat: int, asked: RecordedRequest) -> Entry | None:
        """Serve the next matching entry, so that identical requests get their replies in order."""
        waiting = self._unserved.get((repeat, asked.key))
        if waiting is None and "?" in asked.url:
            waiting = self._unserved.get((repeat, asked.key_without_lookalikes))
        return waiting.popleft() if waiting else None

    def add(self, entry: Entry, instead_of: Entry | None) -> None:
        entries = self._recording.entries
        if instead_of is None:
            entries.append(entry)
        elif entry.is_masked:
            return
        else:
            entries[entries.index(instead_of)] = entry
        self._is_changed = True

    @property
    def providers(self) -> list[str] | None:
        return self._recording.providers

    def note_providers(self, providers: list[str]) -> None:
        self._recording.providers = providers
        self._is_changed = True

    def unused(self, below_repeat: int | None) -> list[Entry]:
        return [
            entry
            for (repeat, _), waiting in self._unserved.items()
            if below_repeat is None or repeat < below_repeat
            for entry in waiting
        ]

    def save(self) -> None:
        if self._is_changed and self._recording.entries:
            files.write(self.path, self._recording)
        self._is_changed = False

    def prune(self, unwanted: Sequence[Entry]) -> None:
        gone = set(unwanted)
        self._recording.entries = [e for e in self._recording.entries if e not in gone]
        if self._recording.entries:
            files.write(self.path, self._recording)
        else:
            files.remove(self.path)

    def explain_miss(self, repeat: int, asked: RecordedRequest, model: str) -> str:
        recording = self._recording
        who = "around_suite" if recording.case is None else f"case {shorten(recording.case)!r}"
        own = [entry for entry in recording.entries if entry.repeat == repeat]
        if not recording.entries:
            why = "No call of this case was recorded."
        elif not own:
            why = f"Repeat {repeat + 1} was not recorded; record with as many --repeats."
        elif times := sum(entry.asked.key == asked.key for entry in own):
            why = f"This request was recorded {plural(times, 'time')}, and is now made more often."
        else:
            left = [entry for entry in self.unused(None) if entry.repeat == repeat]
            why = nearest_difference(asked, [entry.asked for entry in left or own])
        return (
            f"replay miss in {shorten(recording.suite)}, {who}: a call to {shorten(model)} is not "
            f"in {self.path}\n{why}\nRun with --record in place of --replay, and commit the result."
        )

    def explain_masked(self, model: str) -> str:
        return (
            f"replay miss: the reply from {shorten(model)} in {self.path} held the value of a "
            "secret-looking variable, which was masked, so it cannot be replayed as it was. The "
            "file names it, as [masked:NAME]. Keep the value out of the reply, or unset or change "
            "the variable, and run with --record."
        )


def _by_request(entries: Sequence[Entry]) -> dict[tuple[int, str], deque[Entry]]:
    grouped: defaultdict[tuple[int, str], deque[Entry]] = defaultdict(deque)
    for entry in entries:
        grouped[entry.repeat, entry.asked.key].append(entry)
    return grouped
