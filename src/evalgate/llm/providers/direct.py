"""Connects to the providers that take one address and one key."""

from contextlib import suppress
from urllib.parse import SplitResult

from evalgate.llm.providers import KINDS, Provider
from evalgate.llm.providers.anthropic import Anthropic
from evalgate.llm.providers.base import Adapter, EmbeddingAdapter
from evalgate.llm.providers.endpoints import (
    Authenticate,
    Endpoint,
    Use,
    base_address,
    read_key,
    send_key,
    with_path,
)
from evalgate.llm.providers.google import Google, GoogleEmbeddings
from evalgate.llm.providers.openai import OpenAI, OpenAIEmbeddings
from evalgate.llm.providers.responses import Responses

_OLLAMA_PORT = 11434


def openai_protocol(provider: Provider, use: Use) -> Adapter:
    """Choose the protocol in which a host of OpenAI's API is asked."""
    is_responses = use.api == "responses" or provider.kind == "openai-responses"
    return Responses() if is_responses else OpenAI()


def openai(provider: Provider, use: Use) -> Endpoint:
    hint = f", or {provider.url_source} for a compatible server"
    key = read_key(provider, use, optional=bool(provider.given_url), hint=hint)
    return _compatible(provider, use, _address(provider), key)


def anthropic(provider: Provider, use: Use) -> Endpoint:
    authenticate = send_key("x-api-key", _key(provider, use))
    return _endpoint(provider, use, _address(provider), Anthropic(), None, authenticate)


def google(provider: Provider, use: Use) -> Endpoint:
    authenticate = send_key("x-goog-api-key", _key(provider, use))
    return _endpoint(provider, use, _address(provider), Google(), GoogleEmbeddings(), authenticate)


def openrouter(provider: Provider, use: Use) -> Endpoint:
    return _compatible(provider, use, _address(provider), _key(provider, use))


def ollama(provider: Provider, use: Use) -> Endpoint:
    """Connect to Ollama's compatible API. As in its own client, a host needs no scheme or port."""
    given = provider.address() or ""
    if is_bare := "://" not in given:
        given = f"http://{'127.0.0.1' if given.startswith(':') else ''}{given}"
    address = base_address(given, provider.url_source, KINDS["ollama"].default_url)
    with suppress(ValueError):
        if is_bare and address.port is None:
            address = address._replace(netloc=f"{address.netloc.rstrip(':')}:{_OLLAMA_PORT}")
    root = address.path.rstrip("/").removesuffix("/v1").removesuffix("/api")
    key = read_key(provider, use, optional=True)
    return _compatible(provider, use, address._replace(path=f"{root}/v1"), key)


def _key(provider: Provider, use: Use) -> str:
    # A table's own server may want no key, or take one in a header.
    return read_key(provider, use, optional=bool(provider.base_url))


def _address(provider: Provider) -> SplitResult:
    return base_address(provider.address(), provider.url_source, KINDS[provider.kind].default_url)


def _compatible(provider: Provider, use: Use, address: SplitResult, key: str) -> Endpoint:
    protocol, bearer = openai_protocol(provider, use), send_key("authorization", key, "Bearer ")
    return _endpoint(provider, use, address, protocol, OpenAIEmbeddings(), bearer)


def _endpoint(
    provider: Provider,
    use: Use,
    address: SplitResult,
    protocol: Adapter,
    embeddings: EmbeddingAdapter | None,
    authenticate: Authenticate,
) -> Endpoint:
    path = (embeddings if embeddings and use.api == "embeddings" else protocol).path(use.name)
    url = with_path(address, path, protocol.version)
    return Endpoint(provider, url, protocol, embeddings, authenticate)
