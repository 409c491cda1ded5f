"""Connects to Azure OpenAI, with a key or with a token from Microsoft Entra ID."""

import logging
import re
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, quote, urlencode

from evalgate.llm.failures import Failure
from evalgate.llm.providers import Provider, variable
from evalgate.llm.providers.direct import openai_protocol
from evalgate.llm.providers.endpoints import (
    Endpoint,
    Use,
    base_address,
    header_variable,
    read_key,
    send_key,
)
from evalgate.llm.providers.openai import OpenAIEmbeddings
from evalgate.llm.providers.tokens import Grant, Tokens, has_credential_header, require_extra
from evalgate.schema.errors import ConfigError

if TYPE_CHECKING:
    import httpx
    from azure.identity import DefaultAzureCredential

_EXAMPLE = "https://RESOURCE.openai.azure.com"
_TOKEN_VARIABLE = "AZURE_OPENAI_AD_TOKEN"
_SCOPE = "https://cognitiveservices.azure.com/.default"
# What may follow a resource's address, up to the whole target URI that the portal shows.
_API_PATH = (
    r"/openai(?P<v1>/v1)?(/deployments(/[^/]+)?)?(/chat/completions|/responses|/embeddings)?$"
)
# azure-identity reports every failure as one class, so only its words tell an outage.
_OUTAGE = (
    r"(?i)timed out|connection (refused|reset|aborted|error)|failed to (establish|resolve)"
    r"|max retries|temporar|server_error|too many requests|\b(429|50[0234])\b"
)


def connect(provider: Provider, use: Use) -> Endpoint:
    protocol, embeddings = openai_protocol(provider, use), OpenAIEmbeddings()
    url = _url(provider, use, (embeddings if use.api == "embeddings" else protocol).path(use.name))
    # As in OpenAI's SDK, a token in the environment comes before a key.
    if provider.is_builtin and not provider.api_key_env and variable(_TOKEN_VARIABLE):
        bearer = send_key("authorization", header_variable(_TOKEN_VARIABLE), "Bearer ")
        return Endpoint(provider, url, protocol, embeddings, bearer, _TOKEN_VARIABLE)
    key = read_key(provider, use, optional=True)
    if key or use.offline or has_credential_header(provider):
        return Endpoint(provider, url, protocol, embeddings, send_key("api-key", key))
    model = f"{provider.name}:{use.name}"
    needs = f"the model {model} needs a key: set {provider.key_source}. To use Entra ID instead,"
    require_extra("azure.identity", "azure", needs)
    tokens = provider.kept("tokens", lambda: Tokens(_Entra().fetch, _is_outage))

    async def authenticate(request: "httpx.Request") -> Failure | None:
        if isinstance(grant := await tokens.get(), Failure):
            return grant
        request.headers.update(grant.all_headers)
        return None

    def sign_in() -> None:
        tokens.sign_in(model, f"Set {provider.key_source}, or sign in, as with `az login`.")

    source = f"your Entra ID sign-in and its role on the resource, or set {provider.key_source}"
    return Endpoint(provider, url, protocol, embeddings, authenticate, source, sign_in=sign_in)


def _url(provider: Provider, use: Use, path: str) -> str:
    """Address a deployment as `AzureOpenAI` does, or with no API version, by the v1 API."""
    if not provider.given_url:
        why = ". Recordings are matched by it" if use.offline else ""
        raise ConfigError(
            f"the model {provider.name}:{use.name} needs an address such as {_EXAMPLE}: "
            f"set {provider.url_source}{why}"
        )
    address = base_address(provider.given_url, provider.url_source, _EXAMPLE)
    root, query = address.path.rstrip("/"), dict(parse_qsl(address.query))
    api = re.search(_API_PATH, root)
    root = f"{root[: api.start()] if api else root}/openai"
    version = provider.options.get("api_version") or query.get("api-version")
    if not (api and api["v1"]):
        version = version or variable("OPENAI_API_VERSION")
    if version:
        query["api-version"] = version
    if (api and api["v1"]) or version in (None, "", "v1", "preview"):
        root += "/v1"
    elif path != "/responses":
        root += f"/deployments/{quote(use.name, safe='')}"
    return address._replace(path=root + path, query=urlencode(query), fragment="").geturl()


class _Entra:
    @cached_property
    def _credential(self) -> "DefaultAzureCredential":
        from azure.identity import DefaultAzureCredential

        # With no handler, Python would print each failure a second time, unmasked.
        logging.getLogger("azure.identity").addHandler(logging.NullHandler())
        # The gateway retries, and counts that as waiting.
        return DefaultAzureCredential(retry_total=0)

    def fetch(self) -> Grant:
        try:
            found = self._credential.get_token(_SCOPE)
        except Exception as error:
            # The chain lists each credential on a line, and stops at one that is set up and fails.
            last = str(error).rpartition("\n\t")[2].partition("\nTo mitigate")[0]
            raise ConfigError(f"azure-identity gave up at {last}") from None
        return Grant(found.token, found.expires_on)


def _is_outage(error: Exception) -> bool:
    return bool(re.search(_OUTAGE, str(error)))
