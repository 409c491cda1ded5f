"""Reads a provider's address and key from the environment."""

import os
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from evalgate.llm.names import ModelName
from evalgate.llm.providers import PROVIDERS, Provider
from evalgate.schema.errors import ConfigError
from evalgate.schema.secrets import learn_secrets


@dataclass(frozen=True, slots=True)
class Endpoint:
    provider: Provider
    url: str
    host: str
    key: str = field(repr=False)


def find_endpoint(model: ModelName) -> Endpoint:
    provider = PROVIDERS[model.provider]
    key = os.environ.get(provider.key_variable, "").strip()
    base_url = os.environ.get(provider.url_variable, "").strip()
    keyless = provider.key_is_optional
    if not key and not (keyless and base_url):
        other = f", or {provider.url_variable} for a compatible server" if keyless else ""
        raise ConfigError(f"the model {model} needs a key: set {provider.key_variable}{other}")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(
            f"{provider.key_variable} holds a line break or a character that is not ASCII. "
            "Set it to the key alone."
        )
    learn_secrets()
    address = _split(base_url or provider.default_url)
    if address is None:
        raise ConfigError(
            f"{provider.url_variable} is not a valid address. It starts with http:// or https://, "
            f"holds no user name or password, and looks like {provider.default_url}"
        )
    protocol = provider.protocol
    root = address.path.rstrip("/").removesuffix(protocol.version)
    path = root + protocol.version + protocol.path(model.name)
    url = address._replace(path=path, fragment="").geturl()
    return Endpoint(provider, url, address.netloc, key)


def _split(url: str) -> SplitResult | None:
    try:
        address = urlsplit(url)
        has_host = address.hostname and address.hostname.encode("idna") and address.port != 0
    except ValueError:
        return None
    is_clean = url.isprintable() and " " not in url and "@" not in address.netloc
    return address if has_host and is_clean and address.scheme in ("http", "https") else None
