"""Puts users' and models' text into messages. Secrets are masked before anything is cut."""

from evalgate.schema.jsonvalue import Json, readable
from evalgate.schema.secrets import mask


def shorten(text: str, limit: int = 200) -> str:
    text = mask(text)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def shorten_middle(text: str, limit: int) -> str:
    """Keeps both ends, for text whose conclusion matters as much as its start."""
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
