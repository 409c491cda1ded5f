"""Masks the values of secret-looking environment variables."""

import json
import os
import re
from urllib.parse import quote, urlsplit

from evalgate.schema.jsonvalue import Json

MARKER = "[masked:"

_MIN_LENGTH = 8
_SECRET_NAME = re.compile(
    r"(KEYS?|TOKENS?|(^|_)(PASS|PAT|AUTH|DSN)|_PWD)(_|\d*$)"
    r"|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|AUTHORIZATION"
)
# These say where a secret is kept or how it is used, and are not one.
_ABOUT_A_SECRET = re.compile(r"_(FILE|PATH|DIR|SOCK|NAME|TYPE|METHOD|MODE)$|^GIT_CONFIG_KEY_")

_known: dict[str, str] = {}
_longest_first: list[tuple[str, str]] = []


def learn_secrets() -> None:
    """Reads the environment again. A value that was once a secret stays one."""
    add_secrets({_secret_in(name, value).strip(): name for name, value in [*os.environ.items()]})


def add_secrets(names: dict[str, str]) -> None:
    """Masks each key from now on, under the name that it maps to."""
    global _longest_first
    for secret, name in names.items():
        if len(secret) >= _MIN_LENGTH:
            for spelling in _spellings(secret):
                _known.setdefault(spelling, f"{MARKER}{name}]")
    _longest_first = sorted(_known.items(), key=lambda pair: -len(pair[0]))


def _secret_in(name: str, value: str) -> str:
    if _SECRET_NAME.search(name.upper()) and not _ABOUT_A_SECRET.search(name.upper()):
        return value
    try:
        return (urlsplit(value).password or "") if "://" in value else ""
    except ValueError:
        return ""


def _spellings(secret: str) -> set[str]:
    """The secret as typed, and as it looks inside JSON, a repr or a URL."""
    return {
        secret,
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        repr(secret)[1:-1],
        quote(secret, safe="", errors="replace"),
    }


def mask(text: str) -> str:
    for secret, stand_in in _longest_first:
        if secret in text:
            text = text.replace(secret, stand_in)
    return text


def mask_json(value: Json) -> Json:
    if not _longest_first:
        return value
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {mask(key): mask_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_json(item) for item in value]
    return value


learn_secrets()
