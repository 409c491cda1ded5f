"""Watches the model calls that an app makes through its own SDK, by hooking its HTTP library."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from evalgate.llm.loading import load_httpx
from evalgate.llm.observing.recognising import SDKS
from evalgate.llm.prices import Prices
from evalgate.tracing.background.watch import targets_own_context
from evalgate.tracing.imports import ImportWatcher, Patches, after_import
from evalgate.tracing.threads import rejoined

# Each library, and our module whose `hooks(library)` says what to wrap in it.
_HOOKS = {
    "httpx": "clients",
    "httpx2": "clients",
    "botocore.session": "boto",
    "google.genai._api_client": "genai",
    "litellm.rust_bridge.runtime": "litellm",
    "openai._client": "auxiliary",
    "openai.lib.azure": "auxiliary",
    "anthropic._client": "auxiliary",
}


@contextmanager
def observing_models() -> Iterator[None]:
    """Observe model calls. An HTTP library is hooked when the app imports it, not before."""
    with _patches.in_use():
        for name in _HOOKS:
            if sys.modules.get(name):
                # Waits, should another thread be halfway through importing it.
                _patch(name, import_module(name))
        if any(name in sys.modules for name in SDKS):
            # Loading the price list is no case's latency.
            Prices().cost("openai:gpt-5.4-mini", 0, 0)
        yield


def _patch(name: str, library: ModuleType) -> None:
    if name == "httpx2":
        # OpenAI's SDK reads httpx from sys.modules on every call, and would find it half made
        # while a judge on another thread imports it.
        load_httpx()
    hooks = import_module(f"{__package__}.{_HOOKS[name]}").hooks(library)
    _patches.apply([(owner, key, partial(_in_its_run, hook)) for owner, key, hook in hooks])


def _in_its_run(hook: Callable[[Any], Any], original: Any) -> Any:
    """Apply a hook so that it sees a target's run, whatever context the target calls it in."""
    hooked = hook(original)

    def call(*args: Any, **kwargs: Any) -> Any:
        with _own_run():
            return hooked(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with _own_run():
            return await hooked(*args, **kwargs)

    return call_async if inspect.iscoroutinefunction(hooked) else call


def _own_run() -> AbstractContextManager[None]:
    context = targets_own_context()
    return nullcontext() if context is None else rejoined(context)


def _watch_imports() -> None:
    after_import.update({name: partial(_patch, name) for name in _HOOKS})
    sys.meta_path.insert(0, ImportWatcher)


def _stop_watching() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not ImportWatcher]


_patches = Patches(_watch_imports, _stop_watching)
