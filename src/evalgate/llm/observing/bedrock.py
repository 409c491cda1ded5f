"""Reads what only Bedrock has: the replies of its text completion models, and boto3's errors."""

import json
from contextlib import suppress
from typing import Any

from evalgate.llm.aws import ERROR_TYPE, tokens_of
from evalgate.llm.failures import Failure, classify, no_answer
from evalgate.llm.observing.recognising import is_bedrock_call
from evalgate.llm.providers.base import Tokens, count
from evalgate.schema.jsonvalue import JsonObject, objects_in

# Where the models of Meta, Anthropic, Amazon, Mistral and Cohere put the parts of a completion.
_LISTS = ("results", "outputs", "generations", "choices")
_TEXTS = ("generation", "completion", "outputText", "text")
_STOPS = ("stop_reason", "completionReason", "finish_reason")
_COUNTED = ("input", "output", "cacheReadInput", "cacheWriteInput")
_MODEL_OPERATIONS = ("Converse", "InvokeModel", "InvokeAgent", "RetrieveAndGenerate")


def completion_text(body: JsonObject) -> str | None:
    """Read a text completion, or a piece of a streamed one."""
    return next((text for text in map(_first(body).get, _TEXTS) if isinstance(text, str)), None)


def has_stopped(event: JsonObject) -> bool:
    return any(map(_first(event).get, _STOPS))


def _first(body: JsonObject) -> JsonObject:
    return next((item for key in _LISTS for item in objects_in(body.get(key))), body)


def stream_tokens(event: JsonObject) -> Tokens | None:
    """Read the counts that Bedrock adds to the last event of any model's stream."""
    metrics = event.get("amazon-bedrock-invocationMetrics")
    return tokens_of(*(count(metrics, f"{n}TokenCount") for n in _COUNTED)) if metrics else None


def failure_behind(error: Any) -> Failure | None:
    """Classify an exception of botocore's, if it is about a model call and not another service."""
    if not type(error).__module__.startswith("botocore."):
        return None
    with suppress(AttributeError, LookupError):
        if str(getattr(error, "operation_name", "")).startswith(_MODEL_OPERATIONS):
            said = error.response["Error"]
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            return classify(status, {ERROR_TYPE: str(said["Code"])}, json.dumps(said, default=str))
        if is_bedrock_call(error.kwargs["endpoint_url"] or ""):
            return no_answer(error, began=False)
    return None
