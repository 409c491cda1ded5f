"""Notes how an SDK's calls for embeddings or moderation end, and a client that has no key.

An app that catches one of these failures has only its fallback to show, as after a model's.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from evalgate.llm.failures import Failure, classify, no_answer
from evalgate.llm.observing import blame
from evalgate.schema.errors import Aborted
from evalgate.tracing.imports import Hook
from evalgate.tracing.trace import current_trace

_PATHS = re.compile(r"(?P<openai>/(embeddings|moderations))$|:(embedContent|batchEmbedContents)$")
# Where each client finds that it has no key.
_KEY_CHECKS = {
    "OpenAI": "__init__",
    "AsyncOpenAI": "__init__",
    "AzureOpenAI": "__init__",
    "AsyncAzureOpenAI": "__init__",
    "Anthropic": "_validate_headers",
    "AsyncAnthropic": "_validate_headers",
    "BaseApiClient": "__init__",
}


def is_auxiliary(url: str) -> bool:
    return bool(_PATHS.search(urlsplit(url).path))


@contextmanager
def watching(httpx: Any, request: Any) -> Iterator[Callable[[Any], Any]]:
    """Watch the sending of any request. Pass the response through what this yields."""
    trace = current_trace()
    if not (trace and request.method == "POST" and (found := _PATHS.search(request.url.path))):
        yield lambda response: response
        return
    label = f"{request.url.netloc.decode()}{request.url.path}"
    call = blame.begin_call(trace, label, is_auxiliary=True)

    def end(failure: Failure | None) -> None:
        provider = "openai" if found["openai"] else "google"
        error = failure and blame.error_for(failure, provider, f"{label} {failure.detail}")
        trace.model_calls.end(call, error)

    def answered(response: Any) -> Any:
        text = ""
        with suppress(httpx.ResponseNotRead):
            text = response.text if response.is_error else ""
        end(classify(response.status_code, response.headers, text) if response.is_error else None)
        return response

    try:
        yield answered
    except httpx.HTTPStatusError as error:
        answered(error.response)
        raise
    except (httpx.RequestError, OSError) as error:
        end(no_answer(error, began=False))
        raise
    except BaseException:
        trace.model_calls.give_up(call)
        raise


def hooks(module: Any) -> Iterator[Hook]:
    for name, method in _KEY_CHECKS.items():
        if (client := vars(module).get(name)) and method in vars(client):
            yield client, method, _noting_a_missing_key


def _noting_a_missing_key(original: Any) -> Any:
    def check(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            trace, fault = current_trace(), blame.unobserved_outage(error)
            if trace and isinstance(fault, Aborted):
                trace.model_calls.end(blame.begin_call(trace, "a client"), fault)
            raise

    return check
