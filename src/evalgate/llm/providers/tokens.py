"""Keeps an access token fresh. A vendor's library fetches it, on a thread of its own."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from importlib import import_module
from typing import NamedTuple

from evalgate.llm.failures import Failure
from evalgate.llm.providers import Provider
from evalgate.schema.errors import ConfigError
from evalgate.schema.secrets import add_secrets, mask
from evalgate.schema.text import shorten

# A token is replaced this long before it expires.
_MARGIN_SECONDS = 120
# How long a refusal stands without asking again.
_REFUSAL_SECONDS = 30
# How long planning waits for a first token. After that the cases wait, under their own timeouts.
_SIGN_IN_SECONDS = 60
_CREDENTIAL_HEADERS = {"authorization", "api-key", "x-goog-api-key", "ocp-apim-subscription-key"}


class Grant(NamedTuple):
    token: str
    # In seconds since the epoch.
    expires: float
    # Whatever else the credentials ask to be sent, and the project that they belong to.
    headers: Mapping[str, str] = {}
    project: str | None = None

    @property
    def all_headers(self) -> dict[str, str]:
        return {**self.headers, "authorization": f"Bearer {self.token}"}


class Tokens:
    """One identity's tokens, shared by every thread and event loop, with one fetch at a time."""

    def __init__(self, fetch: Callable[[], Grant], is_outage: Callable[[Exception], bool]) -> None:
        self._fetch, self._is_outage = fetch, is_outage
        self._lock = threading.Lock()
        self._latest: Future[Grant | Failure] | None = None
        self._stands_until = 0.0

    async def get(self) -> Grant | Failure:
        latest = self._fresh()
        return latest.result() if latest.done() else await asyncio.wrap_future(latest)

    def sign_in(self, model: str, remedy: str) -> Grant | None:
        """Wait for a token. Raises ConfigError for a refusal, but not for an outage."""
        try:
            result = self._fresh().result(_SIGN_IN_SECONDS)
        except TimeoutError:
            return None
        if isinstance(result, Failure) and result.kind != "outage":
            raise ConfigError(f"the model {model} {result.detail.rstrip('.')}. {remedy}")
        return result if isinstance(result, Grant) else None

    def _fresh(self) -> Future[Grant | Failure]:
        with self._lock:
            if not self._latest or (self._latest.done() and time.time() >= self._stands_until):
                self._latest = Future()
                # No case's timeout may cancel it, and no case's trace or meter may see it.
                self._latest.set_running_or_notify_cancel()
                thread = threading.Thread(target=self._settle, args=[self._latest], daemon=True)
                contextvars.Context().run(thread.start)
            return self._latest

    def _settle(self, future: Future[Grant | Failure]) -> None:
        result: Grant | Failure
        try:
            result = self._fetch()
            add_secrets({result.token: "access token"})
            self._stands_until = result.expires - _MARGIN_SECONDS
        except Exception as error:  # The libraries pass on those of files, processes and sockets.
            is_outage = self._is_outage(error)
            said = shorten(mask(" ".join(str(error).split())), 600) or type(error).__name__
            result = Failure("outage" if is_outage else "key", f"has no access token: {said}")
            self._stands_until = 0.0 if is_outage else time.time() + _REFUSAL_SECONDS
        future.set_result(result)


def has_credential_header(provider: Provider) -> bool:
    """Whether a table authenticates by a header of its own, so that no token is looked for."""
    return any(name.lower() in _CREDENTIAL_HEADERS for name in provider.headers)


def require_extra(module: str, extra: str, needs: str) -> None:
    """Raise ConfigError, which starts with `needs`, if a vendor's library is not installed."""
    try:
        import_module(module)
    except ImportError:
        raise ConfigError(
            f"{needs} install the extra `{extra}` from your clone of evalgate: "
            f"pip install 'path/to/evalgate[{extra}]'"
        ) from None
