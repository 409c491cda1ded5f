"""Masks the secrets of the environment, in each of their spellings."""

import functools
import json
import os
import re
from binascii import b2a_base64
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from evalgate.schema.jsonvalue import Json
from evalgate.schema.secret_shapes import (
    declared_names,
    is_ordinary,
    is_stand_in,
    secret_parts,
    whole_secret,
)

MARKER = "[masked:"

_MIN_LENGTH = 8
# Of what is left of a secret beside an ellipsis.
_MIN_REMNANT, _MAX_REMNANT = 6, 200
# What a vendor's keys all start with, such as "sk-ant-api03-".
_PUBLIC_START = r"(?:[a-z]+\d{0,2}[-_:/.]+)*"

_names: dict[str, str] = {}
# Spellings named after a variable that only contains them, until one is found that equals them.
_contained: set[str] = set()
# These only grow, so a thread can read them while another adds to them.
_spellings: list[str] = []
_by_ending: dict[str, list[str]] = {}
# Every spelling has an unbroken word this long. Most text has none, and needs no search.
_shortest_word = b"w" * 64
_AS_WORDS = re.sub(rb"[\w+/-]", b"w", bytes(range(256)))


def learn_secrets(overridden: Mapping[str, str | None] | None = None) -> None:
    """Reads the environment again, or the values of a .env file. A secret stays one."""
    if overridden is None:
        for name, value in [*os.environ.items()]:
            _learn(name, value)
        return
    for name, written in overridden.items():
        found = (whole_secret(name, written or ""), *secret_parts(name, written or ""))
        for secret in found:
            # One word that is not in use is a stand-in, such as "password".
            if not (secret.isalpha() and len(secret) <= 12 and is_ordinary(secret)):
                _add(secret, name, is_part=True)


def declare_secret(variable: str) -> None:
    """Masks this variable's value, now and whenever it is set, whatever its name."""
    if variable not in declared_names:
        declared_names.add(variable)
        _learn.cache_clear()
        learn_secrets()


def add_secrets(names: dict[str, str]) -> None:
    """Masks each key from now on, under the name that it maps to."""
    for secret, name in names.items():
        _add(secret, name)


def known_secrets() -> dict[str, str]:
    """List each spelling with its name, for `add_spellings` in another process."""
    return dict(_names)


def add_spellings(names: Mapping[str, str]) -> None:
    global _shortest_word
    for spelling, name in names.items():
        longest = max(re.findall(b"w*", _words(spelling)))
        _shortest_word = min(_shortest_word, longest)
        is_new = spelling not in _names
        _names[spelling] = name
        if is_new:
            _spellings.append(spelling)
            _by_ending.setdefault(spelling[-_MIN_LENGTH:], []).append(spelling)


@functools.lru_cache(maxsize=4096)
def _learn(name: str, value: str) -> None:
    # pytest puts the name of each test, and so of each case, in a variable.
    if len(value) >= _MIN_LENGTH and name != "PYTEST_CURRENT_TEST":
        _add(whole_secret(name, value), name)
        for part in secret_parts(name, value):
            _add(part, name, is_part=True)


def _add(secret: str, name: str, *, is_part: bool = False) -> None:
    if len(secret) < _MIN_LENGTH or is_stand_in(secret):
        return
    for spelling in _spell(secret):
        if spelling not in _names or (spelling in _contained and not is_part):
            add_spellings({spelling: name})
            (_contained.add if is_part else _contained.discard)(spelling)


def _spell(secret: str) -> Iterator[str]:
    """Spell the secret as typed, and as it looks inside JSON, a repr, a URL or Base64."""
    yield secret
    yield json.dumps(secret)[1:-1]
    yield json.dumps(secret, ensure_ascii=False)[1:-1]
    yield repr(secret)[1:-1]
    yield quote(secret, safe="", errors="replace")
    data = secret.encode(errors="replace")
    # Base64 depends on what comes before, such as a user's name, but only in three ways.
    for offset in range(3):
        encoded = b2a_base64(bytes(offset) + data).decode()
        yield encoded[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]


def mask(text: str, spared: Container[str] = ()) -> str:
    """Replace each secret by a marker, except the spellings in `spared`."""
    if len(text) < _MIN_LENGTH or not _spellings:
        return text
    if len(text) >= len(_shortest_word) and _shortest_word in _words(text):
        candidates = _spellings if len(_spellings) < 4 * len(text) + 100 else _ending_in(text)
        for secret in sorted([s for s in candidates if s in text], key=len, reverse=True):
            text = text if secret in spared else text.replace(secret, _stand_in(secret))
    return _mask_remnants(text) if "..." in text or "…" in text else text


def plain_words() -> set[str]:
    """List the secrets that are spelt like one ordinary word."""
    return {s for s in _spellings if re.fullmatch("[A-Za-z][a-z]{,14}", s)}


def _words(text: str) -> bytes:
    return text.encode("utf-8", "replace").translate(_AS_WORDS)


def _ending_in(text: str) -> Iterable[str]:
    """Narrow the search when there are many secrets, as when each case sets its own token."""
    endings = (text[at : at + _MIN_LENGTH] for at in range(len(text) - _MIN_LENGTH + 1))
    return dict.fromkeys(secret for ending in endings for secret in _by_ending.get(ending, ()))


def _stand_in(secret: str) -> str:
    return f"{MARKER}{_names[secret]}]"


def _mask_remnants(text: str) -> str:
    """Mask the start or end of a secret that pydantic, or the like, cut with an ellipsis."""
    pieces = re.split(r"(\.\.\.|…)", text)
    ends = {piece[-_MAX_REMNANT:] for piece in pieces[:-1]}
    near = "\n".join(ends | {piece[:_MAX_REMNANT] for piece in pieces[1:]})
    cut = [s for s in _spellings if s[:_MIN_REMNANT] in near or s[-_MIN_REMNANT:] in near]
    if not cut:
        return text
    for at in range(1, len(pieces), 2):
        is_value = "input_value=" in pieces[at - 1][-40:]
        start, secret = max((_overlap(pieces[at - 1], s), s) for s in cut)
        if _is_telling(secret[:start], is_value):
            pieces[at - 1] = pieces[at - 1][:-start] + _stand_in(secret)
        end, secret = max((_overlap(s, pieces[at + 1]), s) for s in cut)
        if _is_telling(pieces[at + 1][:end], is_value):
            pieces[at + 1] = _stand_in(secret) + pieces[at + 1][end:]
    return "".join(pieces)


def _overlap(left: str, right: str) -> int:
    """Measure the longest end of `left` that starts `right`; 0 if it is too short to count."""
    start = right[:_MIN_REMNANT]
    at = left.find(start, max(0, len(left) - len(right))) if len(start) == _MIN_REMNANT else -1
    while at >= 0 and not right.startswith(left[at:]):
        at = left.find(start, at + 1)
    return 0 if at < 0 else len(left) - at


def _is_telling(remnant: str, is_value: bool) -> bool:
    """Whether this part of a secret is more than what prose might hold by chance."""
    if is_value or not remnant:
        return bool(remnant)
    own = re.sub(f"^{_PUBLIC_START}", "", remnant)
    return not is_ordinary(remnant) and (len(own) >= _MIN_REMNANT or len(remnant) >= 20)


def mask_json(value: Json) -> Json:
    if not _spellings:
        return value
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {mask(key): mask_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_json(item) for item in value]
    return value


def _watch_environment() -> None:
    """Learn each variable as it is set, since it may be gone again before anything is printed."""
    put = os.putenv

    # Every change to `os.environ` calls it.
    @functools.wraps(put)
    def putenv(name: Any, value: Any, /) -> None:
        put(name, value)
        _learn(os.fsdecode(name), os.fsdecode(value))

    os.putenv = putenv


learn_secrets()
_watch_environment()
