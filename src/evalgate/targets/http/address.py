"""Checks a service's url and headers without quoting them, and masks their secrets."""

import base64
import re
from collections.abc import Mapping
from dataclasses import field
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import DefinitionError
from evalgate.schema.secrets import add_secrets
from evalgate.schema.version import __version__

_DEFAULTS = {
    "content-type": "application/json",
    "accept": "application/json, */*",
    "accept-encoding": "identity",
    "user-agent": f"evalgate/{__version__}",
}
# Masking "application/json" wherever it occurs would only garble reports.
_PUBLIC_HEADERS = {*_DEFAULTS, "accept-language", "cache-control", "connection", "host"}
_HEADER_NAME = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_SECRET_PARAMETER = r"key|token|secret|pass|pwd|auth|sig|credential|session|jwt|^code$"


@dataclass(frozen=True)
class Address:
    # Without its user, password and query: the only form that messages use.
    shown: str
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)


def read_address(url: object, headers: object) -> Address:
    parts = _split(url)
    sent = _headers(headers)
    secrets = {part: name for name, value in sent.items() for part in _secrets_in(name, value)}
    if parts.username or parts.password:
        if "authorization" in sent:
            raise DefinitionError("give a user in the url or an Authorization header, not both")
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        token = base64.b64encode(f"{user}:{password}".encode()).decode()
        sent["authorization"] = f"Basic {token}"
        secrets |= dict.fromkeys((token, user, password, parts.password or ""), "url")
    for name, value in parse_qsl(parts.query):
        if re.search(_SECRET_PARAMETER, name.lower()):
            secrets[value] = "url"
    add_secrets(secrets)
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="")
    return Address(shown_url(url), bare.geturl(), _DEFAULTS | sent)


def shown_url(url: object) -> str:
    """Checks a url, and leaves out its user, password and query."""
    parts = _split(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def _split(url: object) -> SplitResult:
    try:
        parts = urlsplit(url.strip() if isinstance(url, str) else "")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if usable and " " not in parts.netloc and parts.geturl().isprintable():
            return parts
    except ValueError:
        pass
    raise DefinitionError(
        "url must be http:// or https://, a host and an optional port, such as "
        '"http://127.0.0.1:3000/chat". Percent-encode any punctuation in a password.'
    )


def _headers(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping | None):
        raise DefinitionError('headers must be a dict, such as {"Authorization": "Bearer ..."}')
    checked = {}
    for name, value in (headers or {}).items():
        if not isinstance(name, str) or not re.fullmatch(_HEADER_NAME, name):
            raise DefinitionError("a header's name must be one word with no colon, such as X-Key")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise DefinitionError(f"the header {name} follows from the body; remove it")
        if not isinstance(value, str):
            raise DefinitionError(
                f"the header {name} must be text, not {type(value).__name__}. "
                "If it comes from an environment variable, check that it is set."
            )
        # A secret read from a file often ends in a newline.
        value = value.strip()
        if not (value.isascii() and value.isprintable()):
            raise DefinitionError(f"the header {name} must be one line of printable ASCII")
        checked[name.lower()] = value
    return checked


def _secrets_in(name: str, value: str) -> list[str]:
    """List a header's secrets. A service may echo only a token, or one cookie's value."""
    if name in _PUBLIC_HEADERS:
        return []
    cookies = value.split(";") if name == "cookie" else []
    return [value, value.partition(" ")[2], *(cookie.partition("=")[2] for cookie in cookies)]
