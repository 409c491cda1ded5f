"""Finds the one JSON value in an output that also holds prose or a code fence."""

from collections.abc import Iterator
from itertools import islice

from evalgate.graders.reading import NotJson, read_json
from evalgate.schema.jsonvalue import Json
from evalgate.schema.lazy_regex import lazy_regex
from evalgate.schema.text import quote

_STRING = r'"(?:[^"\\\n]|\\.)*+'
_SCALAR = rf'{_STRING}"|-?\d[\d.eE+-]*+|true|false|null'
_START = lazy_regex(
    rf"(?:```|~~~)(?i:json)?\s*+(?P<scalar>{_SCALAR})\s*+(?:```|~~~)"
    # After a name or a bracket, `[0]` is an index.
    r"|(?P<index>(?<=[\w\])])\[\d*+\])"
    r"|[{\[]"
)
_TOKEN = lazy_regex(rf'{_STRING}"?|(?P<open>[{{\[])|(?P<close>[}}\]])')
# Tells an attempt at JSON, even a broken one, from `{placeholder}` and `[link text]`.
_ATTEMPT = lazy_regex(
    r"""\{\s*+(?:["'\u201c}/]|\w++\s*+:)"""
    r"""|\[\s*+(?:["'\u201c{\[\]]|(?:-?\d[\d.eE+-]*+|true|false|null)\s*+[,\]])"""
    r"|[{\[][ \t\r]*+\n"
)
_FOOTNOTE_OR_CHECKBOX = lazy_regex(r"\[(?:\d{1,3}| )\]")
_LINE_END = lazy_regex(r"[ \t\r.`]*+(?:\n|\Z)")
_CONTINUATION = lazy_regex(rf'\s*+(?:[}}\]]|,\s*+{_STRING}"\s*+:)')


def extract_json(text: str) -> Json:
    """Read the output as JSON, or else the one value in it. Takes linear time."""
    try:
        return read_json(text)
    except NotJson:
        found = list(islice(_candidates(text), 2))
    if not found:
        raise NotJson("it holds no JSON object, list or fenced value")
    if len(found) > 1:
        first, second = (quote(each, 60) for each in found)
        raise NotJson(f"it holds several candidate values, such as {first} and {second}")
    try:
        return read_json(found[0])
    except NotJson as error:
        raise NotJson(f"in {quote(found[0], 60)}, {error.cause}") from None


def _candidates(text: str) -> Iterator[str]:
    """Yield each outermost attempt at JSON, so that no piece of a broken value is taken for it."""
    position, balanced = 0, True
    while found := _START.search(text, position):
        start, position = found.span()
        if found["scalar"]:
            yield found["scalar"]
        elif found["index"]:
            continue
        elif _ATTEMPT.match(text, start):
            position = _end_of_brackets(text, start) or len(text)
            if rest := _CONTINUATION.match(text, position):
                position = rest.end()
            if not _is_markup(text, start, position):
                yield text[start:position]
        elif balanced:
            # A bracket in prose that never closes costs a scan to the end, so only one may.
            end = _end_of_brackets(text, start)
            balanced, position = end is not None, end or position
            if text.find('":', start, position) >= 0:
                yield text[start:position]


def _end_of_brackets(text: str, start: int) -> int | None:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += bool(token["open"]) - bool(token["close"])
        if depth == 0:
            return token.end()
    return None


def _is_markup(text: str, start: int, end: int) -> bool:
    """Whether this is a `[1]` or `[ ]` in a sentence, and not alone or after a colon."""
    if not _FOOTNOTE_OR_CHECKBOX.fullmatch(text, start, end):
        return False
    before = text[max(start - 20, 0) : start].rstrip(" \t`")
    return not (before[-1:] in ("", ":", "\n") and _LINE_END.match(text, end))
