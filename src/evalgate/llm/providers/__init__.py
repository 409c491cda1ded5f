"""Lists the kinds of provider, and defines `Provider`: a kind under a name, with its settings.

This is data only. The module that speaks to a kind is imported when one of its models is used.
"""

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import field, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from evalgate.schema.dataclass import dataclass

_T = TypeVar("_T")

# What may stand before the colon of a model.
NAME = r"[A-Za-z][A-Za-z0-9_-]*"


class Kind(NamedTuple):
    # "module:function" in this package. It takes a Provider and a Use, and returns an Endpoint.
    connect: str
    # The provider's id in genai-prices.
    seller: str | None
    # The first that is set is used. Messages ask for the last.
    key_variables: tuple[str, ...] = ()
    url_variables: tuple[str, ...] = ()
    default_url: str | None = None
    # The keys that its table takes besides those of every kind. Each holds text.
    options: tuple[str, ...] = ()
    embeds: bool = True

    @property
    def key_variable(self) -> str:
        return in_force(*self.key_variables)


KINDS = {
    "openai": Kind(
        "direct:openai",
        "openai",
        ("OPENAI_API_KEY",),
        ("OPENAI_BASE_URL",),
        "https://api.openai.com/v1",
    ),
    "openai-responses": Kind(
        "direct:openai",
        "openai",
        ("OPENAI_API_KEY",),
        ("OPENAI_BASE_URL",),
        "https://api.openai.com/v1",
    ),
    "anthropic": Kind(
        "direct:anthropic",
        "anthropic",
        ("ANTHROPIC_API_KEY",),
        ("ANTHROPIC_BASE_URL",),
        "https://api.anthropic.com",
        embeds=False,
    ),
    "google": Kind(
        "direct:google",
        "google",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        ("GOOGLE_GEMINI_BASE_URL", "GEMINI_BASE_URL"),
        "https://generativelanguage.googleapis.com",
    ),
    "azure": Kind(
        "azure:connect",
        "azure",
        ("AZURE_OPENAI_API_KEY",),
        ("AZURE_OPENAI_ENDPOINT",),
        options=("api_version",),
    ),
    "vertex": Kind(
        "vertex:connect",
        "google",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        ("GOOGLE_VERTEX_BASE_URL",),
        options=("project", "location"),
    ),
    "bedrock": Kind(
        "bedrock:connect",
        "aws",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"),
        options=("region", "profile"),
    ),
    "openrouter": Kind(
        "direct:openrouter",
        "openrouter",
        ("OPENROUTER_API_KEY",),
        ("OPENROUTER_BASE_URL",),
        "https://openrouter.ai/api/v1",
    ),
    "ollama": Kind(
        "direct:ollama", None, ("OLLAMA_API_KEY",), ("OLLAMA_HOST",), "http://127.0.0.1:11434"
    ),
}


def variable(name: str) -> str:
    """Read an environment variable. An empty one is unset."""
    return os.environ.get(name, "").strip()


def in_force(*names: str) -> str:
    """Name the first of these variables that is set, or else the last."""
    return next(filter(variable, names), names[-1])


@dataclass(frozen=True)
class Provider:
    name: str
    kind: str
    base_url: str | None = None
    api_key_env: str | None = None
    # A value may name variables, as ${NAME}.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    rpm: float | None = None
    max_concurrency: int | None = None
    # The model behind each deployment whose name does not say.
    models: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=dict)
    _kept: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def is_builtin(self) -> bool:
        """Whether the vendor's variables are its own. No other may read a key from them."""
        return self.name in (self.kind, self.kind.removesuffix("-responses"))

    @property
    def table(self) -> str:
        return f"[tool.evalgate.providers.{self.name}]"

    @property
    def key_variable(self) -> str | None:
        known = KINDS[self.kind].key_variables
        return self.api_key_env or (in_force(*known) if known and self.is_builtin else None)

    @property
    def url_variable(self) -> str | None:
        known = KINDS[self.kind].url_variables
        return in_force(*known) if known and self.is_builtin and not self.base_url else None

    @property
    def key_source(self) -> str:
        """Where its key is set, for a message."""
        return self.key_variable or f"api_key_env under {self.table}"

    @property
    def url_source(self) -> str:
        """Where its address is set, for a message."""
        return self.url_variable or f"base_url under {self.table}"

    @property
    def given_url(self) -> str | None:
        """The address that the user gave, unchecked."""
        return self.base_url or (variable(name) if (name := self.url_variable) else None) or None

    def address(self) -> str | None:
        """Give its base URL as written, or else its kind's. It needs no key, and never raises."""
        return self.given_url or KINDS[self.kind].default_url

    def model_behind(self, name: str) -> str:
        return self.models.get(name, name)

    def kept(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Share something, such as credentials, among this provider's models in one session."""
        if key not in self._kept:
            self._kept.setdefault(key, make())
        return cast(_T, self._kept[key])


Providers: TypeAlias = Mapping[str, Provider]


def all_providers(tables: Providers | None = None) -> Providers:
    """Make a session's own providers: one for each kind, and those of its settings."""
    named = {name: replace(provider) for name, provider in (tables or {}).items()}
    return {kind: Provider(kind, kind) for kind in KINDS} | named
