"""Finds a model's endpoint: its address, its protocol, and how a request to it is authenticated."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import field, replace
from importlib import import_module
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias
from urllib.parse import SplitResult, urlsplit

from evalgate.llm.failures import Failure
from evalgate.llm.providers import KINDS, Provider, variable
from evalgate.llm.providers.base import Adapter, EmbeddingAdapter
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.secrets import learn_secrets

if TYPE_CHECKING:
    import httpx

Api: TypeAlias = Literal["chat", "responses", "embeddings"]
# Called on each finished request, just before it is sent. After a failure it is not sent.
Authenticate: TypeAlias = Callable[["httpx.Request"], Awaitable[Failure | None]]

# How a header's value names a variable.
REFERENCE = r"\$\{(\w+)\}"


class Use(NamedTuple):
    """What an endpoint is wanted for."""

    # The model, without its provider.
    name: str
    api: Api = "chat"
    # Under --replay nothing is sent, so no credentials are needed or looked for.
    offline: bool = False


@dataclass(frozen=True, slots=True)
class Endpoint:
    provider: Provider
    # Recordings are matched by it, so it does not depend on credentials.
    url: str
    protocol: Adapter
    embeddings: EmbeddingAdapter | None
    authenticate: Authenticate = field(repr=False)
    # What a message tells the user to check, if not the provider's usual settings.
    key_source: str = ""
    url_source: str = ""
    # Finds credentials before any case runs. It may block, and raises ConfigError.
    sign_in: Callable[[], None] | None = None
    # Those of the provider's table, with their variables read.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    # How many texts one request for embeddings may hold, if there is a limit.
    most_texts: int | None = None

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc


def find_endpoint(provider: Provider, use: Use) -> Endpoint:
    """Read a provider's settings and variables, with no I/O. Raises ConfigError."""
    if use.api == "embeddings":
        require_embeddings(provider.kind)
    learn_secrets()
    module, _, function = KINDS[provider.kind].connect.partition(":")
    found: Endpoint = getattr(import_module(f"{__package__}.{module}"), function)(provider, use)
    return replace(
        found,
        key_source=found.key_source or provider.key_source,
        url_source=found.url_source or provider.url_source,
        headers={} if use.offline else _headers(provider),
    )


def require_embeddings(kind: str) -> None:
    if kind in KINDS and not KINDS[kind].embeds:
        raise DefinitionError(
            f"{kind} has no embedding models. Name one such as "
            "'openai:text-embedding-3-small' or 'google:gemini-embedding-001'."
        )


def read_key(provider: Provider, use: Use, *, optional: bool = False, hint: str = "") -> str:
    """Read a provider's own key. One that its table names is never optional."""
    if use.offline:
        return ""
    key = header_variable(name) if (name := provider.key_variable) else ""
    if not key and (provider.api_key_env or not optional):
        hint = f", as {provider.table} says" if provider.api_key_env else hint
        raise ConfigError(
            f"the model {provider.name}:{use.name} needs a key: set {provider.key_source}{hint}"
        )
    return key


def header_variable(name: str) -> str:
    """Read a variable whose value is sent in a header."""
    if not ((value := variable(name)).isascii() and value.isprintable()):
        raise ConfigError(
            f"{name} holds a line break or a character that is not ASCII. Set it to the key alone."
        )
    return value


def send_key(header: str, key: str, prefix: str = "") -> Authenticate:
    async def authenticate(request: "httpx.Request") -> None:
        if key:
            request.headers[header] = prefix + key

    return authenticate


def base_address(url: str | None, source: str, example: str | None) -> SplitResult:
    """Parse the address that `source` sets. Raises ConfigError without repeating it."""
    if (address := split_address(url or "")) is None:
        raise ConfigError(
            f"{source} is not a valid address. It starts with http:// or https://, "
            f"holds no user name or password, and looks like {example or 'https://host/path'}"
        )
    return address


def split_address(url: str) -> SplitResult | None:
    try:
        address = urlsplit(url)
        has_host = address.hostname and address.hostname.encode("idna") and address.port != 0
    except ValueError:
        return None
    is_clean = url.isprintable() and " " not in url and "@" not in address.netloc
    return address if has_host and is_clean and address.scheme in ("http", "https") else None


def with_path(address: SplitResult, path: str, version: str = "") -> str:
    """Add a version and a path to an address, which may already end with that version."""
    root = address.path.rstrip("/").removesuffix(version)
    return address._replace(path=root + version + path, fragment="").geturl()


def _headers(provider: Provider) -> dict[str, str]:
    def read(reference: re.Match[str]) -> str:
        if value := header_variable(reference[1]):
            return value
        raise ConfigError(f"a header under {provider.table} needs a variable: set {reference[1]}")

    return {name.lower(): re.sub(REFERENCE, read, v) for name, v in provider.headers.items()}
