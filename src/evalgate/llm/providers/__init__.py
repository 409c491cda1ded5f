"""Lists the model providers. Each is a name, a protocol, an address and an authentication step."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from evalgate.llm.providers.anthropic import Anthropic
from evalgate.llm.providers.base import Adapter, EmbeddingAdapter
from evalgate.llm.providers.google import Google, GoogleEmbeddings
from evalgate.llm.providers.openai import OpenAI, OpenAIEmbeddings

if TYPE_CHECKING:
    import httpx

# Called with the key on each finished request, just before it is sent.
Authenticate = Callable[["httpx.Request", str], None]


class Provider(NamedTuple):
    protocol: Adapter
    default_url: str
    # The first that is set is used. Messages ask for the last.
    url_variables: tuple[str, ...]
    key_variables: tuple[str, ...]
    authenticate: Authenticate
    # Whether a compatible server at `url_variable` may be called with no key.
    key_is_optional: bool = False
    embeddings: EmbeddingAdapter | None = None

    @property
    def url_variable(self) -> str:
        return _in_force(self.url_variables)

    @property
    def key_variable(self) -> str:
        return _in_force(self.key_variables)


def _in_force(variables: tuple[str, ...]) -> str:
    return next((name for name in variables if os.environ.get(name, "").strip()), variables[-1])


def _key_header(name: str, prefix: str = "") -> Authenticate:
    def authenticate(request: "httpx.Request", key: str) -> None:
        if key:
            request.headers[name] = prefix + key

    return authenticate


PROVIDERS = {
    "openai": Provider(
        OpenAI(),
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL",),
        ("OPENAI_API_KEY",),
        _key_header("authorization", "Bearer "),
        key_is_optional=True,
        embeddings=OpenAIEmbeddings(),
    ),
    "anthropic": Provider(
        Anthropic(),
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY",),
        _key_header("x-api-key"),
    ),
    "google": Provider(
        Google(),
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL", "GEMINI_BASE_URL"),
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        _key_header("x-goog-api-key"),
        embeddings=GoogleEmbeddings(),
    ),
}
