"""Wraps methods of other libraries while cases run, including those that are imported later."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# A class, the name of a method, and a function from that method to its replacement.
Hook = tuple[type, str, Callable[[Any], Any]]

# What to do with a module, by its name, if it is imported while cases run.
after_import: dict[str, Callable[[ModuleType], None]] = {}


class Patches:
    """A set of wrapped methods, restored when the last of its concurrent users is done."""

    def __init__(
        self, start: Callable[[], None] = lambda: None, stop: Callable[[], None] = lambda: None
    ) -> None:
        self._start, self._stop = start, stop
        self._lock = threading.Lock()
        self._users = 0
        self._patched: dict[tuple[type, str], tuple[Any, Any]] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._start()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._restore()
                    self._stop()

    def apply(self, hooks: Iterable[Hook]) -> None:
        listed = list(hooks)
        with self._lock:
            for owner, name, wrap in listed:
                if self._users and (owner, name) not in self._patched:
                    original = getattr(owner, name)
                    hook = functools.wraps(original)(wrap(original))
                    self._patched[owner, name] = original, hook
                    setattr(owner, name, hook)

    def _restore(self) -> None:
        for (owner, name), (original, hook) in self._patched.items():
            # If the app has wrapped our hook, it keeps its own. Ours does nothing outside a run.
            if getattr(owner, name) is hook:
                setattr(owner, name, original)
        self._patched.clear()


class ImportWatcher:
    """An entry for `sys.meta_path`."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (loaded := after_import.get(name)) is None:
            return None
        for finder in sys.meta_path[sys.meta_path.index(ImportWatcher) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if spec.loader:
                    spec.loader = _Loader(spec, loaded)  # type: ignore[assignment]
                return spec
        return None


def when_imported(name: str, loaded: Callable[[ModuleType], None]) -> None:
    """Call `loaded` with a top-level module, now or whenever it is imported."""

    class Finder:
        @staticmethod
        def find_spec(wanted: str, *_: object, **__: object) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name) if wanted == name else None
            if spec and spec.loader:
                spec.loader = _Loader(spec, loaded)  # type: ignore[assignment]
            return spec

    if name in sys.modules:
        loaded(sys.modules[name])
    else:
        sys.meta_path.insert(0, Finder)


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
