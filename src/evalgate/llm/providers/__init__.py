"""Lists the model providers. Each is a name, a protocol, an address and an authentication step."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from evalgate.llm.providers.anthropic import Anthropic
from evalgate.llm.providers.base import Adapter
from evalgate.llm.providers.google import Google
from evalgate.llm.providers.openai import OpenAI

if TYPE_CHECKING:
    import httpx

# Called with the key on each finished request, just before it is sent.
Authenticate = Callable[["httpx.Request", str], None]


class Provider(NamedTuple):
    protocol: Adapter
    default_url: str
    url_variable: str
    key_variable: str
    authenticate: Authenticate
    # Whether a compatible server at `url_variable` may be called with no key.
    key_is_optional: bool = False


def _key_header(name: str, prefix: str = "") -> Authenticate:
    def authenticate(request: "httpx.Request", key: str) -> None:
        if key:
            request.headers[name] = prefix + key

    return authenticate


PROVIDERS = {
    "openai": Provider(
        OpenAI(),
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        "OPENAI_API_KEY",
        _key_header("authorization", "Bearer "),
        key_is_optional=True,
    ),
    "anthropic": Provider(
        Anthropic(),
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_API_KEY",
        _key_header("x-api-key"),
    ),
    "google": Provider(
        Google(),
        "https://generativelanguage.googleapis.com",
        "GEMINI_BASE_URL",
        "GEMINI_API_KEY",
        _key_header("x-goog-api-key"),
    ),
}
