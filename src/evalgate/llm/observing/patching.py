"""Puts the hooks on the HTTP libraries that an app imports, and takes them off again."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from evalgate.llm.observing.recognising import SDKS
from evalgate.llm.prices import Prices
from evalgate.tracing.imports import ImportWatcher, after_import

# Each library, and our module whose `hooks(library)` says what to wrap in it.
_HOOKS = {
    "httpx": "clients",
    "httpx2": "clients",
    "google.genai._api_client": "genai",
    "openai._client": "auxiliary",
    "openai.lib.azure": "auxiliary",
    "anthropic._client": "auxiliary",
}

_lock = threading.Lock()
_users = 0
_patched: dict[tuple[type, str], tuple[Any, Any]] = {}


@contextmanager
def observing_models() -> Iterator[None]:
    """Observe model calls. An HTTP library is hooked when the app imports it, not before."""
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            after_import.update({name: partial(_patch, name) for name in _HOOKS})
            sys.meta_path.insert(0, ImportWatcher)
    try:
        for name in _HOOKS:
            if sys.modules.get(name):
                # Waits, should another thread be halfway through importing it.
                _patch(name, import_module(name))
        if any(name in sys.modules for name in SDKS):
            # Loading the price list is no case's latency.
            Prices().cost("openai:gpt-4o", 0, 0)
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _restore()


def _patch(name: str, library: ModuleType) -> None:
    if name == "httpx2":
        # OpenAI's SDK reads httpx from sys.modules on every call, and would find it half made
        # while a judge on another thread imports it.
        import_module("httpx")
    hooks = list(import_module(f"{__package__}.{_HOOKS[name]}").hooks(library))
    with _lock:
        for owner, method, wrap in hooks:
            if _users and (owner, method) not in _patched:
                original = getattr(owner, method)
                _patched[owner, method] = original, wrap(original)
                setattr(owner, method, _patched[owner, method][1])


def _restore() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not ImportWatcher]
    for (owner, method), (original, hook) in _patched.items():
        # If the app has wrapped our hook, it keeps its own. Ours does nothing outside a run.
        if getattr(owner, method) is hook:
            setattr(owner, method, original)
    _patched.clear()
