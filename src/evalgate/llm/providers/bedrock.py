"""Connects to Amazon Bedrock as boto3 does: with a bearer key, or by signing with botocore."""

import asyncio
import re
import threading
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from evalgate.llm.aws import is_unreachable
from evalgate.llm.failures import Failure
from evalgate.llm.providers import KINDS, Provider, in_force, variable
from evalgate.llm.providers.converse import BedrockEmbeddings, Converse
from evalgate.llm.providers.endpoints import (
    Endpoint,
    Use,
    base_address,
    read_key,
    send_key,
    with_path,
)
from evalgate.schema.errors import ConfigError
from evalgate.schema.secrets import add_secrets
from evalgate.schema.text import quote, shorten

if TYPE_CHECKING:
    import httpx

_EXAMPLE = "https://bedrock-runtime.us-east-1.amazonaws.com"
_URL_VARIABLES = KINDS["bedrock"].url_variables


def connect(provider: Provider, use: Use) -> Endpoint:
    model = f"{provider.name}:{use.name}"
    key = read_key(provider, use, optional=True)
    signs = not (key or use.offline or "authorization" in map(str.lower, provider.headers))
    has_botocore = find_spec("botocore") is not None
    if signs and not has_botocore:
        raise ConfigError(
            f"the model {model} needs a key: set {provider.key_source}. To sign with AWS "
            "credentials, install the extra `bedrock` from your clone of evalgate: "
            "pip install 'path/to/evalgate[bedrock]'"
        )
    url = provider.base_url or _url_variable()
    url_source = provider.url_source if provider.base_url else in_force(*_URL_VARIABLES)
    region = _region(provider, use.name, url)
    if has_botocore and (signs or not url):
        try:
            region, url = provider.kept((region, url), lambda: _configured(provider, region, url))
        except ConfigError:
            # A replay or a key needs no profile.
            if signs:
                raise
    if not region and (signs or not url):
        raise ConfigError(
            f"the model {model} needs a region: set AWS_DEFAULT_REGION, or region under "
            f"{provider.table}"
        )
    url = url or f"https://bedrock-runtime.{region}.amazonaws.com"
    protocol, embeddings = Converse(), BedrockEmbeddings(provider.model_behind(use.name))
    path = (embeddings if use.api == "embeddings" else protocol).path(use.name)
    url = with_path(base_address(url, url_source, _EXAMPLE), path)
    signer = provider.kept(("signer", region), lambda: _Signer(provider, region)) if signs else None
    credentials = "the AWS credentials" if signer else provider.key_source
    return Endpoint(
        provider,
        url,
        protocol,
        embeddings,
        signer.authenticate if signer else send_key("authorization", key, "Bearer "),
        key_source=f"{credentials}, and the account's access to this model in this region",
        url_source=f"the region, or {url_source}",
        sign_in=signer.sign_in if signer else None,
        most_texts=embeddings.most_texts,
    )


def _url_variable() -> str:
    is_ignored = variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS").lower() == "true"
    return "" if is_ignored else variable(in_force(*_URL_VARIABLES))


def _region(provider: Provider, name: str, url: str) -> str:
    """Find the region that is given outright. An ARN, or a host of AWS, is served in one alone."""
    fixed = re.match(r"arn:[\w-]+:\w+:([\w-]+):", name) or re.search(
        r"bedrock-runtime(?:-fips)?\.([a-z]+(?:-[a-z]+)+-\d+)\.", url
    )
    source = in_force("AWS_DEFAULT_REGION", "AWS_REGION")
    region = provider.options.get("region") or (fixed[1] if fixed else variable(source))
    if not re.fullmatch("[a-z0-9-]{0,63}", region):
        source = f"region under {provider.table}" if "region" in provider.options else source
        raise ConfigError(f"{source} is {quote(region)}, which is no region such as us-east-1")
    return region


def _session(provider: Provider) -> Any:
    from botocore.session import Session

    return Session(profile=provider.options.get("profile"))


def _configured(provider: Provider, region: str, url: str) -> tuple[str, str]:
    """Complete the region and the address from the AWS config file, with no credentials."""
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    session = _session(provider)
    try:
        region = region or session.get_config_variable("region") or ""
        if region and not url:
            # The mode "auto" would ask the instance's metadata service.
            config = Config(signature_version=UNSIGNED, defaults_mode="legacy")
            url = session.create_client("bedrock-runtime", region, config=config).meta.endpoint_url
    except (BotoCoreError, ValueError) as error:
        raise ConfigError(
            f"the AWS configuration of {provider.name} cannot be used: {shorten(str(error), 400)}. "
            "Check AWS_PROFILE and the AWS config file."
        ) from None
    return region, url


class _Signer:
    """Signs requests with the credentials that botocore finds, and renews."""

    def __init__(self, provider: Provider, region: str) -> None:
        self._provider, self._region = provider, region
        self._session = _session(provider)
        # Roles are assumed in the same region, as for a client of boto3.
        self._session.set_config_variable("region", region)
        self._lock = threading.Lock()
        # Credentials that never expire, which need no thread to read.
        self._static: Any = None

    def sign_in(self) -> None:
        found = self._credentials()
        if isinstance(found, Failure) and found.kind != "outage":
            raise ConfigError(
                f"the provider {self._provider.name} {found.detail}. Set AWS_PROFILE, or "
                f"AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or {self._provider.key_source}."
            )

    async def authenticate(self, request: "httpx.Request") -> Failure | None:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        found = self._static or await asyncio.to_thread(self._credentials)
        if isinstance(found, Failure):
            return found
        covered = {
            name: value
            for name, value in request.headers.items()
            if name == "content-type" or name.startswith("x-amz")
        }
        signed = AWSRequest("POST", str(request.url), covered, request.content)
        SigV4Auth(found, "bedrock", self._region).add_auth(signed)
        request.headers.update(dict(signed.headers))
        return None

    def _credentials(self) -> Any:
        """Get the current credentials, or a Failure. It may run a program or ask another host."""
        from botocore.credentials import RefreshableCredentials

        try:
            with self._lock:
                source = self._session.get_credentials()
                found = source and source.get_frozen_credentials()
        except Exception as error:  # Also those of a credential_process and of its output.
            said = shorten(str(error), 400).rstrip(". ")
            return Failure(
                "outage" if is_unreachable(error) else "key", f"got no AWS credentials: {said}"
            )
        if not found:
            return Failure("key", "found no AWS credentials")
        token = found.token or ""
        add_secrets({found.secret_key: "AWS_SECRET_ACCESS_KEY", token: "AWS_SESSION_TOKEN"})
        if not ((sent := found.access_key + token).isascii() and sent.isprintable()):
            return Failure(
                "key", "has AWS credentials with a line break or a character not in ASCII"
            )
        if not isinstance(source, RefreshableCredentials):
            self._static = found
        return found
