"""Column types, keys and ids that behave alike on SQLite and PostgreSQL."""

import hashlib
import json
import os
import re
import time

from sqlalchemy import Dialect, Text, TypeDecorator

from evalgate.schema.jsonvalue import Json

# PostgreSQL refuses NUL and no driver encodes a surrogate. The backslash makes it reversible.
_UNSTORABLE = re.compile(r"[\\\x00\ud800-\udfff]")
_ESCAPED = re.compile(r"\\u([0-9a-f]{4})")
_to_ascii_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
# Cheaper than `json.loads`, which looks for white space that is never written here.
_from_json = json.JSONDecoder().raw_decode


class ExactText(TypeDecorator[str]):
    """Text that reads back as it was written, whatever characters it holds."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _UNSTORABLE.sub(_escape, value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _ESCAPED.sub(_unescape, value)


class JsonText(TypeDecorator[Json]):
    """JSON as ASCII text. PostgreSQL's own JSON types refuse NUL and lone surrogates."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Json, dialect: Dialect) -> str:
        return _to_ascii_json(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Json:
        return value and _from_json(value)[0]


def name_key(name: str) -> str:
    """What a name is indexed by: PostgreSQL cannot index long text."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def new_id(prefix: str) -> str:
    """Starts with the time, so new rows land at the end of an index however long the history."""
    return f"{prefix}_{time.time_ns() // 1_000_000:011x}{os.urandom(7).hex()}"


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[1], 16))
