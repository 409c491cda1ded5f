"""Imports the user's files so that each sees its own neighbours, whatever their names."""

import importlib
import importlib.machinery as machinery
import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from evalgate.schema.errors import ConfigError
from evalgate.tracing.background.children import announce

_OWN_PACKAGE = Path(__file__).parents[1]
# Standard modules that our libraries need later, and that an app's file may well be named after.
_NEEDED_LATER = (
    *("calendar", "csv", "difflib", "email", "fractions", "gettext", "hmac", "platform"),
    *("secrets", "uuid", "zipfile", "zoneinfo"),
)


class _UncachedLoader(machinery.SourceFileLoader):
    """Writes no bytecode: a cache misses an edit of equal length within the same second."""

    def set_data(self, path: str, data: Any, *, _mode: int = 0o666) -> None:
        return None


class Importer:
    """Imports the user's files, though two folders may each hold a `helpers.py`.

    Modules are cached by name alone, so those that the active file would not find are stashed,
    and come back as the same objects when a file that sees them is active again.
    """

    def __init__(self, root: Path, folder: Path) -> None:
        announce()  # Processes that the app starts as it loads report their tool calls too.
        self._root = root
        # A nested project's own modules come before those of the folder above it.
        own = (root, root / "src")
        shared = (*own, folder) if folder in root.parents else (folder, *own)
        self._shared = [str(p) for p in shared if p.is_dir()]
        self._active: list[str] = []
        self._known: set[str] = set()
        self._stashed: dict[tuple[str, str], dict[str, ModuleType]] = {}
        sys.path_hooks.insert(0, self._project_finder)
        for entry in self._shared:
            sys.path_importer_cache.pop(entry, None)

    def _project_finder(self, entry: str) -> machinery.FileFinder:
        path = Path(entry)
        library = "site-packages" in path.parts or path.is_relative_to(_OWN_PACKAGE)
        if library or not path.is_relative_to(self._root) or not path.is_dir():
            raise ImportError(entry)
        return machinery.FileFinder(
            entry,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_UncachedLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )

    def activate(self, file: Path | None) -> None:
        """Makes imports resolve as `file` expects, both while it loads and while it runs."""
        self.search_in(self.search_path(file))

    def search_path(self, file: Path | None) -> tuple[str, ...]:
        """List the folders in which `file` expects to find its imports."""
        own = []
        if file is not None:
            base = _package_base(file)
            between = [p for p in base.parents if p.is_relative_to(self._root)]
            own = [file.parent, base, *(p for p in between if (p / "pyproject.toml").exists())]
        return tuple(dict.fromkeys([*map(str, own), *self._shared]))

    def library_path(self) -> list[str]:
        """List the entries of `sys.path` that are the same for every file."""
        return [entry for entry in sys.path if entry not in self._active]

    def search_in(self, folders: Iterable[str]) -> None:
        """Put these folders first on `sys.path`, in place of the last ones."""
        wanted = list(folders)
        if wanted != self._active:
            _import_shadowed([folder for folder in wanted if folder not in self._known])
            # First, since a package with no __init__.py finds itself again on the new path.
            homes = {name: _home(m) for name, m in sys.modules.copy().items() if "." not in name}
            ours = {*self._active, *wanted}
            sys.path[:] = [*wanted, *(entry for entry in sys.path if entry not in ours)]
            self._active = wanted
            self._known.update(wanted)
            self._swap_modules(homes)

    def import_app(self, name: str) -> ModuleType:
        self.activate(None)
        if name.endswith(".py"):
            files = [Path(folder, name) for folder in self._shared]
            return self.import_file(next(filter(Path.exists, files), files[0]))
        return importlib.import_module(name)

    def import_file(self, file: Path) -> ModuleType:
        self.activate(file)
        package = ".".join(file.parent.relative_to(_package_base(file)).parts)
        if package:
            found = getattr(importlib.import_module(package), "__path__", ())
            if not any(os.path.samefile(entry, file.parent) for entry in found):
                raise ConfigError(
                    f"its package {package!r} has the name of another module, "
                    f"{sys.modules[package]!r}. Rename the folder."
                )
        name = ".".join(filter(None, [package, file.stem.replace(".", "_")]))
        for loaded in (name, ".".join(file.with_suffix("").parts[len(self._root.parts) :])):
            if getattr(sys.modules.get(loaded), "__file__", None) == str(file):
                return sys.modules[loaded]
        loader = _UncachedLoader(name, str(file))
        spec = importlib.util.spec_from_loader(name, loader)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
        except BaseException:
            sys.modules.pop(name, None)
            raise
        return module

    def _swap_modules(self, homes: dict[str, str | None]) -> None:
        for name, home in homes.items():
            if name in ("__main__", "evalgate"):
                continue
            if home in self._known and home != _provider(name, self._active):
                family = [n for n in sys.modules if n.partition(".")[0] == name]
                self._stashed[name, home] = {n: sys.modules.pop(n) for n in family}
        for name, home in list(self._stashed):
            if home in self._active and home == _provider(name, self._active):
                sys.modules.update(self._stashed.pop((name, home)))


def _import_shadowed(folders: list[str]) -> None:
    """Import the standard modules that `folders` will hide once they are on the search path."""
    for name in _NEEDED_LATER:
        if name not in sys.modules and machinery.PathFinder.find_spec(name, folders):
            importlib.import_module(name)


def _package_base(file: Path) -> Path:
    """The folder above the outermost package that holds `file`."""
    base = file.parent
    while (base / "__init__.py").exists() and base.name.isidentifier():
        base = base.parent
    return base


def _home(module: object) -> str | None:
    """The search-path entry that a top-level module came from."""
    attributes = getattr(module, "__dict__", {})
    location = next(iter(attributes.get("__path__", ())), None) or attributes.get("__file__")
    return os.path.dirname(location) if isinstance(location, str) else None


def _provider(name: str, folders: Iterable[str]) -> str | None:
    spec = machinery.PathFinder.find_spec(name, list(folders))
    if spec is None:
        return None
    if spec.origin is None:  # A folder without __init__.py; its search path would recompute itself.
        return next(folder for folder in folders if os.path.isdir(os.path.join(folder, name)))
    return os.path.dirname(next(iter(spec.submodule_search_locations or ()), spec.origin))
