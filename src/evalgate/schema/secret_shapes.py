"""Finds the secrets in an environment variable, from its name and the shape of its value."""

import re
from collections.abc import Iterator
from urllib.parse import SplitResult, unquote, unquote_plus, urlsplit

_SECRET_NAME = re.compile(
    r"(KEYS?|TOKENS?|(^|_)(PASS|PAT|AUTH|DSN)|_PWD)(_|\d*$)"
    r"|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|AUTHORIZATION"
)
# These say where a secret is kept or how it is used, and are not one.
_ABOUT_A_SECRET = re.compile(
    r"_(FILE|PATH|DIR|SOCK|NAME|TYPE|METHOD|MODE|BACKEND|REGION|PROVIDER|ENABLED|RESET_URL)$"
    r"|^(GIT_CONFIG_KEY|USE|ENABLE|REQUIRE)_|(^|_)(SORT|PARTITION|RANGE|FOREIGN)_KEYS?$"
    r"|^AZURE_TOKEN_CREDENTIALS$"
)
# Published defaults, and what people type where a value is required but not checked.
_STAND_INS = frozenset(
    {"password", "postgres", "postgresql", "rabbitmq", "minioadmin", "localstack", "changeme"}
    | {"placeholder", "anything", "whatever", "development", "disabled", "required", "optional"}
)
# The variables that the settings name as holding a key.
declared_names: set[str] = set()

# The rest are compiled on first use: most environments need few of them.
# Under these names even a plain word is a secret. Under SORT_KEYS or `?code=`, it is not.
_SURELY_SECRET = (
    r"(?i)((api|access|account|subscription)[_-]?keys?|(access|auth|api|bot)[_-]?tokens"
    r"|token|secrets?|passwords?|passwd|pwd)$"
)
_SECRET_FIELD = (
    r"(?i)((?<!ssl)key|token|secret|password|passwd|pwd|pass|sig|signature|credential"
    r"|auth|authorization|jwt|(?<![\w-])code)(?:\s*=|\":)\s*(?:(?:bearer|basic)(?: |%20))?"
    r"""(?=(?:"([^"]*)"|'([^']*)'|\{([^}]*)\}|([^;\n]*)))"""
)
_WORD = r"(?:[A-Z]?[a-z]{1,15}(?![a-z])|[A-Z]{1,15}(?![A-Z]))"
_HOOK = r"(?i)hook|^api\.telegram\.org/|/services/T\w*/B"


def whole_secret(name: str, value: str) -> str:
    """Return the value if the name says that it is secret, or else the password of its URL."""
    if is_secret_name(name):
        return value.strip()
    url = _split(value) if "://" in value else None
    return ((url and url.password) or "").strip()


def secret_parts(name: str, value: str) -> Iterator[str]:
    """List the secrets that lie inside a value, and may turn up without the rest of it."""
    if "=" in value or '":' in value:
        yield from _fields(value)
    if "://" in value:
        for address in re.findall(r"""(?<![\w+])[\w+]+://[^\s,;"']+""", value):
            if url := _split(address):
                yield from _url_parts(name, url)
    if is_secret_name(name):
        yield from _items(name, value)


def is_ordinary(text: str) -> bool:
    """Whether text is up to three plain words, such as `created_at`, and so no random key."""
    return bool(re.fullmatch(rf"[\W_]*(?:{_WORD}[\W_]*){{1,3}}\d{{0,2}}", text))


def is_stand_in(value: str) -> bool:
    """Whether a value is a word that everyone knows, so that masking it would hide only prose."""
    return value.lower() in _STAND_INS


def is_secret_name(name: str) -> bool:
    if name in declared_names:
        return True
    return bool(_SECRET_NAME.search(name.upper()) and not _ABOUT_A_SECRET.search(name.upper()))


def _split(address: str) -> SplitResult | None:
    try:
        return urlsplit(address)
    except ValueError:
        return None


def _fields(value: str) -> Iterator[str]:
    """Read the secret fields of a query, a connection string, a list of headers or JSON."""
    for field in re.finditer(_SECRET_FIELD, value):
        *quoted, bare = field.groups("")[1:]
        found = {*quoted, re.split(r"""[&,#\s"']""", bare)[0]}
        if ";" in value:  # Only a semicolon ends a connection string's field.
            found.add(bare.strip())
        is_sure = re.search(_SURELY_SECRET, value[max(0, field.start() - 20) : field.end(1)])
        for secret in found:
            if not secret.startswith("$") and (is_sure or not is_ordinary(secret)):
                yield from (secret, unquote(secret), unquote_plus(secret))
                yield secret.replace(r"\n", "\n")


def _url_parts(name: str, url: SplitResult) -> Iterator[str]:
    if url.password:
        # A default such as "postgres" in a second URL is no reason to mask the word.
        yield from (p for p in (url.password, unquote(url.password)) if not is_ordinary(p))
    elif url.username and len(url.username) >= 20 and re.search(r"\d", url.username):
        yield url.username
    if "HOOK" in name.upper() or re.search(_HOOK, url.netloc + url.path):
        *folders, last = url.path.rstrip("/").split("/")
        yield from (part for part in folders if len(part) >= 20 and not is_ordinary(part))
        if not is_ordinary(last) or (len(folders) == 4 and folders[1] == "services"):
            yield last


def _items(name: str, value: str) -> Iterator[str]:
    """Read a list of keys, the token after "Bearer", or the lines of a private key."""
    if re.search(_SURELY_SECRET, name) and name.upper().endswith("S") and "{" not in value:
        yield from (item.strip("[]\"' ") for item in re.split(r"[,;\n]", value))
    for item in re.split(r"""[\s,;|"'\[\]]+""", value):
        for part in (item, item.rpartition(":")[2]) if "://" not in item else ():
            # A service account's JSON also holds names, such as its project's.
            is_long = "{" not in value or re.search(r"[A-Za-z0-9]{16}", part)
            if is_long and re.fullmatch(r"[\w.~+/=:-]+", part) and not is_ordinary(part):
                yield part
