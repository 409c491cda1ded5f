"""A provider's address and key, read from the environment."""

import os
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from evalgate.llm.names import ModelName
from evalgate.llm.providers import ADAPTERS
from evalgate.schema.errors import ConfigError
from evalgate.schema.secrets import learn_secrets


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    host: str
    headers: dict[str, str] = field(repr=False)


def find_endpoint(model: ModelName) -> Endpoint:
    adapter = ADAPTERS[model.provider]
    key = os.environ.get(adapter.key_variable, "").strip()
    base_url = os.environ.get(adapter.url_variable, "").strip()
    keyless = model.provider == "openai"
    if not key and not (keyless and base_url):
        other = f", or {adapter.url_variable} for a compatible server" if keyless else ""
        raise ConfigError(f"the model {model} needs a key: set {adapter.key_variable}{other}")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(
            f"{adapter.key_variable} holds a line break or a character that is not ASCII. "
            "Set it to the key alone."
        )
    learn_secrets()
    address = _split(base_url or adapter.default_url)
    if address is None:
        raise ConfigError(
            f"{adapter.url_variable} is not a valid address. It starts with http:// or https://, "
            f"holds no user name or password, and looks like {adapter.default_url}"
        )
    root = address.path.rstrip("/").removesuffix(adapter.version)
    path = root + adapter.version + adapter.path(model.name)
    url = address._replace(path=path, fragment="").geturl()
    return Endpoint(url, address.netloc, adapter.headers(key))


def _split(url: str) -> SplitResult | None:
    try:
        address = urlsplit(url)
        has_host = address.hostname and address.hostname.encode("idna") and address.port != 0
    except ValueError:
        return None
    is_clean = url.isprintable() and " " not in url and "@" not in address.netloc
    return address if has_host and is_clean and address.scheme in ("http", "https") else None
