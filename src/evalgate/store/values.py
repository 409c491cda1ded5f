"""Makes keys and ids, and converts text and JSON to what both databases can hold."""

import hashlib
import json
import os
import re
import time
from typing import NamedTuple

from evalgate.schema.jsonvalue import Json, compact_encoder

# PostgreSQL refuses NUL and no driver encodes a surrogate. The backslash makes it reversible.
_UNSTORABLE = re.compile(r"[\\\x00\ud800-\udfff]")
_ESCAPED = re.compile(r"\\u([0-9a-f]{4})")
# Cheaper than `json.loads`, which looks for white space that is never written here.
_decode = json.JSONDecoder().raw_decode
_encode = compact_encoder(sort_keys=False, allow_nan=True)


class Dumped(NamedTuple):
    """A value for a JSON column that is text already, since many rows share it."""

    text: str


def dump_json(value: Json) -> str:
    return value.text if type(value) is Dumped else _encode(value)


def load_json(stored: str | None) -> Json:
    return stored and _decode(stored)[0]


def dump_text(text: str | None) -> str | None:
    return _UNSTORABLE.sub(_escape, text) if text and _UNSTORABLE.search(text) else text


def load_text(stored: str | None) -> str | None:
    return _ESCAPED.sub(_unescape, stored) if stored and "\\" in stored else stored


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[1], 16))


def name_key(name: str) -> str:
    """Hash a name for an index, since PostgreSQL cannot index long text."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def new_id(prefix: str) -> str:
    """Make an id that starts with the time, so that new rows land at the end of an index."""
    return f"{prefix}_{time.time_ns() // 1_000_000:011x}{os.urandom(7).hex()}"


def sendable(given_id: str) -> str | None:
    """Give None, which equals nothing, for what is no id and a driver may refuse to send."""
    return given_id if given_id.isprintable() else None


def containing(text: str) -> str:
    """Make the pattern that finds the text, for `LIKE ... ESCAPE '/'`."""
    return "%{}%".format(text.replace("/", "//").replace("%", "/%").replace("_", "/_"))
