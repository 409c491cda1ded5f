"""Resolves a model's name: who serves it, at which address and with which key, and who made it."""

import os
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from evalgate.llm.providers import PROVIDERS, Provider
from evalgate.llm.providers.base import EmbeddingAdapter
from evalgate.schema.errors import ConfigError, DefinitionError, suggestion
from evalgate.schema.secrets import learn_secrets
from evalgate.schema.text import shorten

DEFAULT_JUDGES = ("anthropic:claude-haiku-4-5", "openai:gpt-5.4-mini", "google:gemini-3.5-flash")

_IMPLIED_PROVIDER = re.compile(
    r"(?P<openai>(ft:)?(gpt-|chatgpt-|o\d(-|$))|text-embedding-(3|ada)-)"
    r"|(?P<anthropic>claude-)"
    r"|(?P<google>(models/)?gemini-)"
)
_MODEL_LINES = {
    "openai": r"(chat)?gpt(?!-?(j|neox?|4all)\b)|o\d(?=-|$)|codex|davinci",
    "anthropic": r"claude|haiku|sonnet|opus",
    "google": r"gemini|(code|med)?gemma",
    "meta": r"(code)?llama|muse",
    "mistral": r"(mis|mix|minis|magis|codes|devs|pix)tral",
    "alibaba": r"qwen|qwq",
    "deepseek": r"deepseek",
    "xai": r"grok",
    "microsoft": r"phi",
    "cohere": r"command|aya",
    "amazon": r"nova|titan",
    "moonshot": r"kimi",
    "zhipu": r"(chat)?glm",
    "minimax": r"minimax",
    "ibm": r"granite",
    "nvidia": r"nemotron",
    "huggingface": r"smollm",
}
_MAKER = re.compile(
    "|".join(f"(?<![a-z])(?P<{maker}>{line})(?![a-z])" for maker, line in _MODEL_LINES.items())
)


class ModelName(NamedTuple):
    provider: str
    name: str

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"


def parse_model(text: object) -> ModelName:
    if not isinstance(text, str) or not text.strip():
        raise DefinitionError(f"a model is text such as {DEFAULT_JUDGES[0]!r}, not {text!r}")
    text = text.strip()
    if not text.isprintable():
        raise DefinitionError(f"the model {shorten(text)!r} holds a control character")
    prefix, colon, rest = text.partition(":")
    if colon and prefix.lower() in PROVIDERS:
        if not rest.strip():
            raise DefinitionError(f"the model {text!r} has no name after the colon")
        return ModelName(prefix.lower(), rest.strip())
    if implied := _IMPLIED_PROVIDER.match(text):
        return ModelName(str(implied.lastgroup), text)
    shown = shorten(text)
    nearest = f" {suggestion(prefix, PROVIDERS)}" if colon else ""
    raise DefinitionError(
        f"the model {shown!r} names no known provider.{nearest} Write it as provider:name, "
        f"with openai, anthropic or google; for a compatible server, write 'openai:{shown}' "
        "and set OPENAI_BASE_URL."
    )


def embedding_adapter(model: ModelName) -> EmbeddingAdapter:
    """Find the protocol of an embedding model. Raises DefinitionError if its provider has none."""
    adapter = PROVIDERS[model.provider].embeddings
    if adapter is None:
        raise DefinitionError(
            f"{model.provider} has no embedding models. Name one such as "
            "'openai:text-embedding-3-small' or 'google:gemini-embedding-001'."
        )
    return adapter


@dataclass(frozen=True, slots=True)
class Endpoint:
    provider: Provider
    url: str
    host: str
    key: str = field(repr=False)


def find_endpoint(model: ModelName, *, embeds: bool = False) -> Endpoint:
    """Read a provider's address and key from the environment."""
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
    path = (
        root
        + protocol.version
        + (embedding_adapter(model) if embeds else protocol).path(model.name)
    )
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


@lru_cache(maxsize=256)
def family(model: str) -> str | None:
    """Name the model's maker, whoever serves it; None when the name does not say."""
    # The last part of a path is the model; the parts before it may only be its host.
    for part in reversed(model.lower().split("/")):
        if found := _MAKER.search(part):
            return found.lastgroup
    return None
