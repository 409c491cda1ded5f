"""Finds the words that differ between two outputs, in bounded time and space."""

import re
from bisect import bisect_left
from difflib import SequenceMatcher
from typing import NamedTuple

from evalgate.schema.text import printable, shorten_middle

_WORD = re.compile(r"\w{1,40}\s{0,40}|\S\s{0,40}|\s{1,40}")
_WORD_END = re.compile(r"\w{0,40}\Z")
_WORD_START = re.compile(r"\w{0,40}")
# Matching is worse than quadratic, so only this many words from the first difference are matched.
_MAX_WORDS = 500
_MAX_PIECE = 2000
# Below this share of common words, marking them would only add noise.
_LEAST_ALIKE = 0.3


class Piece(NamedTuple):
    old: str
    new: str
    changed: bool


def word_diff(old: str, new: str) -> list[Piece]:
    """Diff two texts. A long piece loses its middle, so each change keeps its context."""
    old, new = printable(old), printable(new)
    if old == new:
        return [_piece(old, new)]
    start = _common_start(old, new)
    start = start[:-40] + _WORD_END.sub("", start[-40:])
    old, new = old[len(start) :], new[len(start) :]
    end = _WORD_START.sub("", _common_start(old[::-1], new[::-1])[::-1], count=1)
    old, new = old[: len(old) - len(end)], new[: len(new) - len(end)]
    pieces = [(start, start), *_matched(old, new), (end, end)]
    return [_piece(*pair) for pair in pieces if any(pair)]


def _common_start(old: str, new: str) -> str:
    length = bisect_left(range(len(old)), True, key=lambda end: not new.startswith(old[: end + 1]))
    return old[:length]


def _matched(old: str, new: str) -> list[tuple[str, str]]:
    before, after = (_WORD.findall(text[: _MAX_WORDS * 20])[:_MAX_WORDS] for text in (old, new))
    matcher = SequenceMatcher(None, before, after)
    if matcher.ratio() < _LEAST_ALIKE:
        return [(old, new)]
    pairs = [
        ("".join(before[old_from:old_to]), "".join(after[new_from:new_to]))
        for _, old_from, old_to, new_from, new_to in matcher.get_opcodes()
    ]
    return [*pairs, (old[sum(map(len, before)) :], new[sum(map(len, after)) :])]


def _piece(old: str, new: str) -> Piece:
    return Piece(shorten_middle(old, _MAX_PIECE), shorten_middle(new, _MAX_PIECE), old != new)
