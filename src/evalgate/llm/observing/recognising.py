"""Tells a model call from other traffic by its path and body, whatever the host."""

import json
import re
from typing import Literal, NamedTuple, TypeAlias
from urllib.parse import unquote, urlsplit

from evalgate.schema.jsonvalue import JsonObject, objects_in
from evalgate.schema.lazy_regex import lazy_regex

# The modules of the vendors' SDKs.
SDKS = ("openai", "anthropic", "google.genai", "ollama", "cohere", "litellm")

# A call in an "other" protocol is metered and its failures are judged, but its reply is not read.
Dialect: TypeAlias = Literal[
    "chat",
    "responses",
    "anthropic",
    "google",
    "ollama",
    "cohere",
    "converse",
    "completion",
    "other",
]

# A path's ending, the dialect, the provider, and the body's keys of which one must be there.
_ROUTES: tuple[tuple[re.Pattern[str], Dialect, str, tuple[str, ...]], ...] = (
    (lazy_regex(r"/chat/completions$"), "chat", "openai", ("messages",)),
    (lazy_regex(r"/responses(/compact)?$"), "responses", "openai", ("model", "input", "prompt")),
    (lazy_regex(r"/messages$"), "anthropic", "anthropic", ("messages",)),
    (
        lazy_regex(r"/(?!count-tokens)([^/]+):(?:streamR|r)awPredict$"),
        "anthropic",
        "anthropic",
        ("anthropic_version",),
    ),
    (lazy_regex(r"/([^/]+):(?:streamG|g)enerateContent$"), "google", "google", ("contents",)),
    (lazy_regex(r"/interactions$"), "other", "google", ("input",)),
    (lazy_regex(r"/completions$"), "other", "openai", ("prompt",)),
    (lazy_regex(r"/api/(?:chat|generate)$"), "ollama", "ollama", ("messages", "prompt")),
    (
        lazy_regex(r"/v[12]/(?:chat|generate)$"),
        "cohere",
        "cohere",
        ("messages", "message", "prompt"),
    ),
)
# Calls that are recorded and counted, and tell nothing of the run's turns or tools.
_AUXILIARY_ROUTES: tuple[tuple[re.Pattern[str], Dialect, str, tuple[str, ...]], ...] = (
    (lazy_regex(r"/api/embed(?:dings)?$"), "other", "ollama", ("input", "prompt")),
    (lazy_regex(r"/(?:embeddings|moderations)$"), "other", "openai", ("input",)),
    (
        lazy_regex(r"/([^/]+):(?:embedContent|batchEmbedContents)$"),
        "other",
        "google",
        ("content", "requests"),
    ),
    (lazy_regex(r"/google/models/([^/]+):predict$"), "other", "google", ("instances",)),
    (lazy_regex(r"/v[12]/(?:embed|rerank)$"), "other", "cohere", ("texts", "inputs", "documents")),
)
# An app's own service may have /model/NAME/invoke, but Bedrock's ids hold a dot or are ARNs.
_BEDROCK = lazy_regex(r"/model/(.+)/(converse(?:-stream)?|invoke(?:-with-response-stream)?)$")
_BEDROCK_ID = r"[.:]"
_NOT_TEXT = r"embed|rerank|stability\.|image-generator|nova-canvas"
_DEFAULT_MODERATOR = "omni-moderation-latest"
_DEPLOYMENT = lazy_regex(r"/deployments/([^/]+)/")


class ModelRequest(NamedTuple):
    dialect: Dialect
    provider: str
    name: str
    url: str
    body: JsonObject
    streamed: bool
    is_auxiliary: bool = False

    @property
    def has_usage(self) -> bool:
        """Whether the reply's token counts can be read."""
        if self.provider == "bedrock":  # It counts them for every model of text.
            return not self.is_auxiliary or "embed" in self.name
        if not self.is_auxiliary:
            return self.dialect != "other"
        return not (self.streamed or urlsplit(self.url).path.endswith("/api/embeddings"))

    @property
    def is_moderation(self) -> bool:
        return urlsplit(self.url).path.rstrip("/").endswith("/moderations")

    @property
    def model(self) -> str:
        return f"{self.provider}:{self.name}"

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def offers_tools(self) -> bool:
        """Whether the model may call tools, counting those in a stored prompt or a cache."""
        holders = ("tools", "functions", "mcp_servers", "cachedContent", "agent", "toolConfig")
        return any(map(self.body.get, holders)) or isinstance(self.body.get("prompt"), dict)


def recognise(url: str, content: bytes) -> ModelRequest | None:
    """Recognise a model call by the `url` and `content` of a POST."""
    path = urlsplit(url).path.rstrip("/")
    if found := _BEDROCK.search(path):
        return _bedrock_request(url, unquote(found[1]), found[2], _object(content))
    for route in (*_ROUTES, *_AUXILIARY_ROUTES):
        ending, dialect, provider, keys = route
        if found := ending.search(path):
            body = _object(content)
            name = _model_name(found, body)
            is_stored_prompt = dialect == "responses" and isinstance(body.get("prompt"), dict)
            if not any(key in body for key in keys) or not (
                name or is_stored_prompt or dialect == "chat"
            ):
                return None
            # Ollama streams unless it is told not to.
            asks_to_stream = body.get("stream", dialect == "ollama") is True
            streamed = asks_to_stream or bool(re.search("[:-]stream", found[0]))
            name, is_auxiliary = name or "unknown", route in _AUXILIARY_ROUTES
            return ModelRequest(dialect, provider, name, url, body, streamed, is_auxiliary)
    return None


def is_bedrock_call(url: str) -> bool:
    return bool(_BEDROCK.search(urlsplit(url).path))


def _bedrock_request(url: str, name: str, action: str, body: JsonObject) -> ModelRequest | None:
    """Recognise a call to Bedrock, where InvokeModel carries each model's own protocol."""
    is_converse, dialect = action.startswith("converse"), _invoked_dialect(body)
    if not (is_converse or dialect == "anthropic" or re.search(_BEDROCK_ID, name)):
        return None
    is_auxiliary = bool(re.search(_NOT_TEXT, name))
    dialect = "converse" if is_converse else "other" if is_auxiliary else dialect
    return ModelRequest(dialect, "bedrock", name, url, body, "-stream" in action, is_auxiliary)


def _invoked_dialect(body: JsonObject) -> Dialect:
    messages = objects_in(body.get("messages"))
    if not messages:
        return "other" if body.get("tools") else "completion"
    if "anthropic_version" in body:
        return "anthropic"
    # Nova's blocks are those of Converse, which have no type.
    blocks = (block for message in messages for block in objects_in(message.get("content")))
    return "converse" if any("type" not in block for block in blocks) else "chat"


def _model_name(ending: re.Match[str], body: JsonObject) -> str | None:
    if ending.lastindex and not ending[1].startswith("/"):
        return unquote(ending[1])
    name = body.get("model") or body.get("agent")
    if isinstance(name, str):
        return name
    if ending.string.endswith("/v1/moderations"):
        return _DEFAULT_MODERATOR
    deployment = _DEPLOYMENT.search(ending.string)
    return unquote(deployment[1]) if deployment else None


def _object(content: bytes) -> JsonObject:
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}
