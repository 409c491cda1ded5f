"""Shortens, quotes and escapes text for messages and terminals."""

import re

from evalgate.schema.jsonvalue import Json, readable
from evalgate.schema.secrets import mask

_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def shorten(text: str, limit: int = 200) -> str:
    text = mask(text)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def shorten_middle(text: str, limit: int) -> str:
    """Masks and shortens text, keeping both ends."""
    text = mask(text)
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} […{len(text) - 2 * half:,} characters left out…] {text[-half:]}"


def quote(value: Json, limit: int = 200) -> str:
    """A JSON value on one line, as it would be typed."""
    return shorten(readable(value), limit)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def printable(text: str) -> str:
    """Masked text with no colour codes, and no control characters but newline and tab."""
    text = mask(text)
    if not _UNPRINTABLE.search(text):
        return text
    # Masked again, because a colour code may have split a secret.
    text = mask(_COLOUR.sub("", text)).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")
