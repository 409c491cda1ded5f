"""Renders HTML from templates, with filters such as a word-by-word diff."""

import functools
import json
import re
from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, datetime
from difflib import SequenceMatcher
from importlib import resources
from typing import NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from evalgate.reports.numbers import score_text
from evalgate.reports.pages.charts import histogram_plot, variants_plot
from evalgate.reports.pages.spans import entries_alike, folds, span_tree
from evalgate.reports.spend import dollars
from evalgate.reports.tables import figure, measurements_of
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import plural, printable, shorten, shorten_middle

_WORD = re.compile(r"\w{1,40}\s{0,40}|\S\s{0,40}|\s{1,40}")
_WORD_END = re.compile(r"\w{0,40}\Z")
_WORD_START = re.compile(r"\w{0,40}")
# Matching is worse than quadratic, so only this many words from the first difference are matched.
_MAX_WORDS = 500
_MAX_PIECE = 2000
# Below this share of common words, marking them would only add noise.
_LEAST_ALIKE = 0.3
_UNKNOWN = "–"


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


def render(template: str, /, **values: object) -> str:
    return environment().get_template(template).render(values)


@functools.cache
def asset(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text("utf-8")


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return _UNKNOWN if value is None else value


def _pretty(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _beside_turns(outcomes: Sequence[JsonObject], turns: Sequence[JsonObject]) -> list[JsonObject]:
    """Leave out the plain passes of turns, which the chat shows."""
    return [
        each
        for each in outcomes
        if not (0 < (each.get("turn") or 0) <= len(turns) and each["passed"]) or each.get("verdict")
    ]


def _percent(share: float | None) -> str:
    """Format a share, rounded down so that a suite run with a miss never reads 100%."""
    return _UNKNOWN if share is None else f"{int(share * 1000 + 1e-9) / 10:g}%"


def _duration(ms: float | None) -> str:
    if ms is None:
        return _UNKNOWN
    return f"{ms / 1000:,.1f} s" if ms >= 1000 else f"{ms:.0f} ms" if ms >= 10 else f"{ms:.1f} ms"


def _usd(amount: float | None) -> str:
    return _UNKNOWN if amount is None else dollars(amount)


def _when(timestamp: str | None) -> str:
    if timestamp is None:
        return _UNKNOWN
    return f"{datetime.fromisoformat(timestamp).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


@functools.cache
def environment() -> Environment:
    made = Environment(
        loader=PackageLoader("evalgate.reports.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters.update(
        pretty=_pretty,
        percent=_percent,
        duration=_duration,
        usd=_usd,
        when=_when,
        plural=plural,
        shorten=shorten,
        clip=shorten_middle,
        word_diff=word_diff,
        beside_turns=_beside_turns,
        figure=figure,
        score=score_text,
        histogram_plot=histogram_plot,
        variants_plot=variants_plot,
        span_tree=span_tree,
        folds=folds,
        entries_alike=entries_alike,
        measurements=measurements_of,
        segment=lambda text: quote(text, safe="", errors="surrogatepass"),
    )
    return made
