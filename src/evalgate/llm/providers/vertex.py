"""Connects to Gemini and Claude on Vertex AI, with Google Cloud's credentials or an API key."""

import math
import re
from collections.abc import Sequence, Set
from datetime import UTC
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple
from urllib.parse import SplitResult, quote

from evalgate.llm.exchange import Request
from evalgate.llm.failures import Failure
from evalgate.llm.providers import Provider, base, in_force, variable
from evalgate.llm.providers.anthropic import Anthropic
from evalgate.llm.providers.endpoints import Endpoint, Use, base_address, read_key, with_path
from evalgate.llm.providers.google import Google, GoogleEmbeddings
from evalgate.llm.providers.tokens import Grant, Tokens, has_credential_header, require_extra
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject

if TYPE_CHECKING:
    import httpx

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_SIGN_IN = "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`."
_PARENT = r"projects/(?P<project>[^/]+)/locations/(?P<location>[^/]+)"
_REGIONAL_HOST = r"([a-z0-9-]+)-aiplatform\.googleapis\.com|aiplatform\.(\w+)\.rep\.googleapis\.com"


class _Variables(NamedTuple):
    """Those that a maker's SDK reads. The first that is set is used."""

    project: tuple[str, ...]
    location: tuple[str, ...]
    url: tuple[str, ...]


_GEMINI = _Variables(
    ("GOOGLE_CLOUD_PROJECT",), ("GOOGLE_CLOUD_LOCATION",), ("GOOGLE_VERTEX_BASE_URL",)
)
_CLAUDE = _Variables(
    ("ANTHROPIC_VERTEX_PROJECT_ID", *_GEMINI.project),
    ("CLOUD_ML_REGION", *_GEMINI.location),
    ("ANTHROPIC_VERTEX_BASE_URL", *_GEMINI.url),
)


def _resource(name: str) -> str:
    """Give a model's path below its project and location."""
    name = re.sub(f"^{_PARENT}/", "", name).removeprefix("models/")
    if not name.startswith(("publishers/", "endpoints/")):
        publisher, _, model = name.rpartition("/")
        publisher = publisher or ("anthropic" if model.startswith("claude") else "google")
        name = f"publishers/{publisher}/models/{model}"
    return "/" + "/".join(map(_segment, name.split("/")))


def _segment(text: str) -> str:
    return quote(text, safe="@:") if text.strip(".") else text.replace(".", "%2E")


class _Gemini(Google):
    version = "/v1beta1"

    def path(self, name: str) -> str:
        return f"{_resource(name)}:generateContent"


class _Claude(Anthropic):
    headers: ClassVar[dict[str, str]] = {}

    def path(self, name: str) -> str:
        return f"{_resource(name)}:rawPredict"

    def build(self, name: str, request: Request, refused: Set[str]) -> JsonObject:
        body = super().build(name.rpartition("/")[2].replace("@", "-"), request, refused)
        del body["model"]
        return {"anthropic_version": "vertex-2023-10-16", **body}


class _GeminiEmbeddings(GoogleEmbeddings):
    def path(self, name: str) -> str:
        return f"{_resource(name)}:batchEmbedContents"

    def build(self, name: str, texts: Sequence[str]) -> JsonObject:
        return {"requests": [{"content": {"role": "user", "parts": [{"text": t}]}} for t in texts]}


class _TextEmbeddings:
    def path(self, name: str) -> str:
        return f"{_resource(name)}:predict"

    def build(self, name: str, texts: Sequence[str]) -> JsonObject:
        return {"instances": [{"content": text} for text in texts]}

    def parse(self, body: Json) -> base.Embedded:
        items = [prediction["embeddings"] for prediction in body["predictions"]]
        counts = [base.count(item, "statistics", "token_count") for item in items]
        read = None if None in counts else sum(filter(None, counts))
        return base.Embedded([item["values"] for item in items], base.input_only(read))


class _Place(NamedTuple):
    # It ends with the version of the API.
    address: SplitResult
    url_source: str
    # Each is empty if the user gave none.
    project: str
    location: str


def connect(provider: Provider, use: Use) -> Endpoint:
    is_claude = _resource(use.name).startswith("/publishers/anthropic/")
    if is_claude and use.api == "embeddings":
        raise DefinitionError(
            f"Claude gives no embeddings. Name one such as '{provider.name}:gemini-embedding-001'."
        )
    protocol: base.Adapter = _Claude() if is_claude else _Gemini()
    embeddings: base.EmbeddingAdapter = (
        _GeminiEmbeddings() if "gemini" in use.name.rpartition("/")[2] else _TextEmbeddings()
    )
    variables = _CLAUDE if is_claude else _GEMINI
    place = _place(provider, use, variables, protocol.version)
    path = (embeddings if use.api == "embeddings" else protocol).path(use.name)
    signer = _Signer(provider, use, place, variables)
    # The project may come from the credentials, which a replay lacks, so the signer adds it.
    return Endpoint(
        provider,
        with_path(place.address, path),
        protocol,
        embeddings,
        signer.authenticate,
        "your Google Cloud credentials, their project and their role" if signer.tokens else "",
        f"{variables.location[0]} or {place.url_source}",
        signer.sign_in,
    )


def _place(provider: Provider, use: Use, variables: _Variables, version: str) -> _Place:
    """Find where a model is served: its own path decides, then the table, then the variables."""
    given, source = provider.base_url, f"base_url under {provider.table}"
    if not given and provider.is_builtin:
        given = variable(source := in_force(*variables.url))
    parents = (re.match(_PARENT, use.name), re.search(_PARENT, (given or "").partition("?")[0]))
    written = next((found.groupdict() for found in parents if found), provider.options)
    host = re.search(_REGIONAL_HOST, given or "")
    project = written.get("project") or variable(in_force(*variables.project))
    location = written.get("location") or (host and (host[1] or host[2]))
    location = location or variable(in_force(*variables.location))
    if not re.fullmatch(r"[a-z0-9-]*", location):
        raise ConfigError(
            f"the location of {provider.name}:{use.name} is not one such as us-central1 or global. "
            f"Check {in_force(*variables.location)}, or location under {provider.table}."
        )
    address = base_address(given or _default_url(location), source, _default_url(""))
    root = re.sub(f"/{_PARENT}$", "", address.path.rstrip("/"))
    root += "" if re.search(r"/v1(beta1)?$", root) else version
    return _Place(address._replace(path=root), source, project, location)


def _default_url(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    region = "" if location in ("", "global") else f"{location}-"
    return f"https://{region}aiplatform.googleapis.com"


class _Signer:
    """Adds the credentials to a request, and the project and location to its path."""

    def __init__(self, provider: Provider, use: Use, place: _Place, variables: _Variables) -> None:
        self._model, self._place = f"{provider.name}:{use.name}", place
        self._set_project = f"set {variables.project[0]}, or project under {provider.table}"
        self._headers: dict[str, str] = {}
        self.tokens: Tokens | None = None
        is_claude = variables is _CLAUDE
        # As in Google's SDK, a key in the environment serves only if no project or location is set.
        takes_key = provider.api_key_env or not (is_claude or place.project or place.location)
        key = read_key(provider, use, optional=True) if takes_key else ""
        if key and (is_claude or key.startswith("ya29.")):  # An access token, not an API key.
            self._headers = {"authorization": f"Bearer {key}"}
        elif key:
            self._headers = {"x-goog-api-key": key}
        elif not (use.offline or has_credential_header(provider)):
            needs = f"the model {self._model} signs in to Google Cloud;"
            require_extra("google.auth.transport.requests", "vertex", needs)
            self.tokens = provider.kept("tokens", lambda: Tokens(_Default().fetch, _is_outage))
        if "authorization" in self._headers and not place.project:
            raise ConfigError(f"the model {self._model} needs a project: {self._set_project}")

    def sign_in(self) -> None:
        grant = self.tokens and self.tokens.sign_in(self._model, _SIGN_IN)
        if grant and not (self._place.project or grant.project):
            raise ConfigError(f"the model {self._model} needs a project: {self._set_project}")

    async def authenticate(self, request: "httpx.Request") -> Failure | None:
        project, headers = self._place.project, self._headers
        if self.tokens:
            if isinstance(grant := await self.tokens.get(), Failure):
                return grant
            project, headers = project or grant.project or "", grant.all_headers
            if not project:
                return Failure("key", f"needs a project: {self._set_project}")
        request.headers.update(headers)
        if project:
            parent = f"/projects/{_segment(project)}/locations/{self._place.location or 'global'}"
            target = request.url.raw_path.decode()
            at = len(quote(self._place.address.path, safe="/%:@!$&'()*+,;="))
            request.url = request.url.copy_with(
                raw_path=f"{target[:at]}{parent}{target[at:]}".encode()
            )
        return None


class _Default:
    """Application Default Credentials."""

    @cached_property
    def _found(self) -> tuple[Any, str | None]:
        import google.auth

        return google.auth.default(scopes=[_SCOPE])

    def fetch(self) -> Grant:
        from google.auth.transport.requests import Request as Transport

        credentials, project = self._found
        credentials.refresh(Transport())
        expiry, billed = credentials.expiry, credentials.quota_project_id
        return Grant(
            credentials.token,
            expiry.replace(tzinfo=UTC).timestamp() if expiry else math.inf,
            {"x-goog-user-project": billed} if billed else {},
            project,
        )


def _is_outage(error: Exception) -> bool:
    from google.auth.exceptions import TransportError

    causes = (error, error.__cause__)
    return any(isinstance(e, TransportError) or getattr(e, "retryable", False) for e in causes)
