"""Puts the hooks on the HTTP libraries that an app imports, and takes them off again."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from evalgate.llm.observing.recognising import SDKS
from evalgate.llm.prices import Prices

# Each library, and our module whose `hooks(library)` says what to wrap in it.
_HOOKS = {
    "httpx": "clients",
    "httpx2": "clients",
    "google.genai._api_client": "genai",
    "openai._client": "auxiliary",
    "openai.lib.azure": "auxiliary",
    "anthropic._client": "auxiliary",
}

# What else to do with a module, by its name, if it is imported while cases run.
after_import: dict[str, Callable[[ModuleType], None]] = {}

_lock = threading.Lock()
_users = 0
_patched: dict[tuple[type, str], tuple[Any, Any]] = {}


@contextmanager
def observing_models() -> Iterator[None]:
    """Imports no HTTP library until the app does: one imported later is hooked then."""
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            sys.meta_path.insert(0, _ImportWatcher)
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
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not _ImportWatcher]
    for (owner, method), (original, hook) in _patched.items():
        # If the app has wrapped our hook, it keeps its own. Ours does nothing outside a run.
        if getattr(owner, method) is hook:
            setattr(owner, method, original)
    _patched.clear()


class _ImportWatcher:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _HOOKS and name not in after_import:
            return None
        loaded = after_import.get(name) or (lambda module: _patch(name, module))
        for finder in sys.meta_path[sys.meta_path.index(_ImportWatcher) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if spec.loader:
                    spec.loader = _Loader(spec, loaded)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module is run."""

    def __init__(self, spec: ModuleSpec, loaded: Callable[[ModuleType], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._loaded = loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._loaded(sys.modules.get(self._spec.name, module))
