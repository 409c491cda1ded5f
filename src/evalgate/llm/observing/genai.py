"""Makes Google's SDK send its model calls through httpx, where they are seen.

Left alone, its async client takes aiohttp whenever that is installed.
"""

import json
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from evalgate.llm.observing import auxiliary
from evalgate.llm.observing.call import goes_unseen, is_observed
from evalgate.llm.observing.recognising import ModelRequest, recognise
from evalgate.tracing.imports import Hook
from evalgate.tracing.trace import current_trace

_calling_model: ContextVar[bool] = ContextVar("evalgate_calling_gemini", default=False)


def hooks(module: Any) -> Iterator[Hook]:
    yield from auxiliary.hooks(module)
    wrappers = {
        "_use_aiohttp": _prefer_httpx,
        "_request_once": _request_hook,
        "_async_request_once": _async_request_hook,
    }
    for method, wrap in wrappers.items():
        if hasattr(module.BaseApiClient, method):
            yield module.BaseApiClient, method, wrap


def _prefer_httpx(original: Any) -> Any:
    return lambda client: not _calling_model.get() and original(client)


def _request_hook(original: Any) -> Any:
    def request_once(client: Any, http_request: Any, *args: Any, **kwargs: Any) -> Any:
        # With a client certificate, it sends through requests.
        if getattr(client, "_use_google_auth_sync", bool)() and (call := _model_call(http_request)):
            _goes_unseen(call)
        return original(client, http_request, *args, **kwargs)

    return request_once


def _async_request_hook(original: Any) -> Any:
    async def request_once(client: Any, http_request: Any, *args: Any, **kwargs: Any) -> Any:
        call = _model_call(http_request)
        # A client certificate, or a session of the app's own, cannot be swapped for httpx.
        is_fixed = client._async_httpx_client is None or bool(
            getattr(client._http_options, "aiohttp_client", None) and client._use_aiohttp()
        )
        if call and is_fixed:
            _goes_unseen(call)
        is_watched = call or (current_trace() and auxiliary.is_auxiliary(str(http_request.url)))
        token = _calling_model.set(bool(is_watched) and not is_fixed)
        try:
            return await original(client, http_request, *args, **kwargs)
        finally:
            _calling_model.reset(token)

    return request_once


def _model_call(request: Any) -> ModelRequest | None:
    if not is_observed() or not isinstance(request.data, dict):
        return None
    # Only the body's shape matters here.
    shape = {key: bool(value) for key, value in request.data.items()}
    return recognise(str(request.url), json.dumps(shape).encode())


def _goes_unseen(request: ModelRequest) -> None:
    goes_unseen(
        request.model,
        f"Google's SDK calls {request.model} with a client certificate or the app's own aiohttp "
        "session",
        "Give it httpx clients: HttpOptions(httpx_client=..., httpx_async_client=...).",
        offers_tools=request.offers_tools,
    )
