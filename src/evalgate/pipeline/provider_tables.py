"""Reads [tool.evalgate.providers]. No message repeats a value, since it may be a key."""

import json
import math
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from evalgate.llm.providers import KINDS, NAME, Provider
from evalgate.llm.providers.endpoints import REFERENCE, split_address
from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.secret_shapes import is_ordinary, is_secret_name
from evalgate.schema.secrets import add_secrets, declare_secret
from evalgate.schema.text import shorten

_KEYS = ("kind", "base_url", "api_key_env", "headers", "rpm", "max_concurrency", "models")
_KEY_HEADER = r"(?i)(authorization|(api|subscription)[-_]?key|(access|api|auth)[-_]token|secret)$"
_SCHEME = r"(?i)(bearer|basic) \S+$"
# Variables that describe a run. Masking them would hide its commit or branch in reports.
_DESCRIBES_A_RUN = r"^(GITHUB|CI)_|(^|_)(ID|SHA|COMMIT|REF|BRANCH|TAG|VERSION|NAME|URL)$"
_OUR_HEADERS = {"content-length", "transfer-encoding"}
_NOT_IN_A_FILE = (
    "A key does not belong in a file that is committed. Put it in an environment variable or in "
    ".env"
)
_NAME_IT = 'and give that variable\'s name, as in api_key_env = "CORP_KEY".'


def read_providers(value: Any) -> dict[str, Provider]:
    """Check the tables, and mask the keys that they name. Raises ConfigError."""
    try:
        tables = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        tables = None
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise ConfigError(
            "each provider is a table under its own name, as in [tool.evalgate.providers.corp]"
        )
    providers: dict[str, Provider] = {}
    for written, table in tables.items():
        name = written.lower()
        try:
            if not re.fullmatch(NAME, name) or name == "ft":
                raise ConfigError(
                    "a name starts with a letter, holds only letters, digits, - and _, and is "
                    "not ft, which starts a fine-tuned model"
                )
            if name in providers:
                raise ConfigError("it is given twice; letter case makes no difference")
            providers[name] = _provider(name, {k.replace("-", "_"): v for k, v in table.items()})
        except ConfigError as error:
            raise ConfigError(f"provider {shorten(written)!r}: {error}") from None
    return providers


def _provider(name: str, table: Mapping[str, Any]) -> Provider:
    kind = _text(table, "kind") or name
    if kind not in KINDS:
        said = f"kind {kind!r} is unknown" if is_ordinary(kind) else "its kind is unknown"
        said = said if "kind" in table else "it has no kind"
        raise ConfigError(f"{said}. Set kind to one of {', '.join(sorted(KINDS))}.")
    options = KINDS[kind].options
    for key in table:
        if key not in (*_KEYS, *options):
            if is_secret_name(key) and not key.endswith(("_env", "_var")):
                raise ConfigError(f"{shorten(key)} is refused. {_NOT_IN_A_FILE}, {_NAME_IT}")
            nearest = suggestion(key, (*_KEYS, *options))
            raise ConfigError(f"{shorten(key)!r} is not a setting of kind {kind}. {nearest}")
    return Provider(
        name,
        kind,
        _base_url(_text(table, "base_url")),
        _key_variable(_text(table, "api_key_env")),
        _headers(_texts(table, "headers", '{X-Team = "search"}')),
        _limit(table, "rpm", (int, float), "requests a minute, a number above 0"),
        _limit(table, "max_concurrency", (int,), "a whole number, 1 or more"),
        _texts(table, "models", '{my-deployment = "gpt-5.4-mini"}'),
        {key: text for key in options if (text := _text(table, key))},
    )


def _text(table: Mapping[str, Any], key: str) -> str | None:
    if key not in table:
        return None
    if not isinstance(value := table[key], str) or not value.strip():
        raise ConfigError(f"{key} must be text in quotes, and not empty")
    return value.strip()


def _texts(table: Mapping[str, Any], key: str, example: str) -> dict[str, str]:
    value = table.get(key, {})
    if not isinstance(value, dict) or not all(isinstance(v, str) for v in value.values()):
        raise ConfigError(
            f"{key} must be a table of texts, as in {example}. Quote a name that holds a dot."
        )
    return {name: text.strip() for name, text in value.items()}


def _limit(table: Mapping[str, Any], key: str, types: tuple[type, ...], wanted: str) -> Any:
    value = table.get(key)
    if value is not None and not (type(value) in types and 0 < value < math.inf):
        raise ConfigError(f"{key} must be {wanted}")
    return value


def _base_url(url: str | None) -> str | None:
    if url is None:
        return None
    if (address := split_address(url)) is None or "${" in url:
        raise ConfigError(
            "base_url is not a valid address. It starts with http:// or https://, and holds no "
            "user name, password or variable."
        )
    if any(is_secret_name(name.replace("-", "_")) for name, _ in parse_qsl(address.query)):
        raise ConfigError(f"base_url holds a key in its query. {_NOT_IN_A_FILE}, {_NAME_IT}")
    return url


def _key_variable(name: str | None) -> str | None:
    if name is None:
        return None
    # Many keys would do as names, but have a long stretch that is no word.
    is_random = any(
        len(part) >= 16 and (re.search(r"\d.*\D", part) or not (part.isupper() or part.islower()))
        for part in name.split("_")
    )
    is_name = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and not is_random
    if name not in os.environ and (not is_name or name in os.environ.values()):
        raise ConfigError(
            f"api_key_env is not a variable's name, written with no $. {_NOT_IN_A_FILE}, {_NAME_IT}"
        )
    declare_secret(name)
    return name


def _headers(headers: Mapping[str, str]) -> Mapping[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
            raise ConfigError("a header's name holds a space, a colon or the like")
        if name.lower() in _OUR_HEADERS:
            raise ConfigError(f"the header {name} depends on each request; leave it out")
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"the header {name} holds a line break, or is not ASCII")
        variables = re.findall(REFERENCE, value)
        is_key = re.search(_KEY_HEADER, name) or re.match(_SCHEME, value)
        if is_key and not variables:
            raise ConfigError(
                f"the header {name} holds a key. {_NOT_IN_A_FILE}, and name that variable in "
                'api_key_env, or in the header, as in "Bearer ${CORP_KEY}".'
            )
        is_secret = is_key or is_secret_name(name.replace("-", "_")) or name.lower() == "cookie"
        for each in variables:
            if is_secret or _may_hold_a_key(each):
                declare_secret(each)
        if is_secret and not variables:
            add_secrets({value.rpartition(" ")[2]: name})
    return headers


def _may_hold_a_key(variable: str) -> bool:
    """Whether a header's variable may be a credential, since a gateway's header has any name."""
    value = os.environ.get(variable, "")
    is_plain = is_ordinary(value) and not re.search(r"\d", value)
    return not (is_plain or re.search(_DESCRIBES_A_RUN, variable.upper()))
