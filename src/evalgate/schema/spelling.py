"""Tells a misspelt name from a different one."""

import functools
import re
from collections.abc import Iterable

_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_LONGEST_NAME = 200


def near_miss(name: str, choices: Iterable[str]) -> str | None:
    """Find the choice that `name` is probably a misspelling of.

    This is strict, since its callers refuse the name: `get_user` is no slip for `set_user`, nor
    `unlock` for `lock`, nor `search_v1` for `search_v2`.
    """
    if len(name) > _LONGEST_NAME:
        return None
    near = [(n, c) for c in choices if c != name and (n := _slips(name, c)) is not None]
    return min(near)[1] if near else None


@functools.lru_cache(4096)
def _slips(name: str, choice: str) -> int | None:
    """Count the edits between two names, whatever their case and separators."""
    ours, theirs = _words(name), _words(choice)
    if not ours or re.findall(r"\d+", name) != re.findall(r"\d+", choice):
        return None
    if "".join(ours) == "".join(theirs):
        return 0
    if len(ours) != len(theirs):
        return 1 if _word_slips("".join(ours), "".join(theirs)) == 1 else None
    edits = [_word_slips(*pair) for pair in zip(ours, theirs, strict=True)]
    total = sum(filter(None, edits))
    return total if None not in edits and total <= 2 else None


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _BOUNDARY.split(name) if word]


def _word_slips(one: str, other: str) -> int | None:
    if one == other:
        return 0
    short, long = sorted((one, other), key=len)
    if long in (f"{short}s", f"{short}es", f"{short[:-1]}ies"):
        return 1
    if len(long) < 3:
        return None
    # In a short word, another letter makes another word.
    same_start = one[0] == other[0]
    replacing = len(long) >= (4 if same_start else 5)
    for edits in (1, 2) if same_start and len(short) >= 8 else (1,):
        if _within(one, other, edits, replacing):
            return edits
    return None


def _within(one: str, other: str, edits: int, replacing: bool) -> bool:
    """Whether few edits suffice. An edit adds, drops or replaces a letter, or swaps two."""
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    if not (one and other and edits):
        return max(len(one), len(other)) <= edits
    rests = [(one[1:], other), (one, other[1:])]
    if replacing:
        rests.append((one[1:], other[1:]))
    if one[:2] == other[1::-1]:
        rests.append((one[2:], other[2:]))
    return any(_within(*rest, edits - 1, replacing) for rest in rests)
