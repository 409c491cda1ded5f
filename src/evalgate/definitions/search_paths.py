"""Joins the search paths of suite files, where no import would then find another module."""

import functools
import importlib.machinery as machinery
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Every import looks through them all.
_MOST_PATHS = 50


class JointPath:
    def __init__(self, folders: tuple[str, ...], libraries: list[str]) -> None:
        """`libraries` is the rest of `sys.path`, which follows the folders."""
        self._paths = [folders]
        self._libraries = libraries
        self._names_in = functools.cache(lambda folder: frozenset(_module_names(folder)))

    @property
    def folders(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(folder for path in self._paths for folder in path))

    def join(self, folders: tuple[str, ...], *, only_same: bool = False) -> bool:
        """Add a search path, unless a name would mean one module on it and another on the rest."""
        if only_same or folders in self._paths:
            return self._paths == [folders] if only_same else True
        if len(self._paths) >= _MOST_PATHS:
            return False
        ours, theirs = self._providers(self.folders), self._providers(folders)
        if any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys()):
            return False
        if any(map(self._is_a_library, ours.keys() ^ theirs.keys())):
            return False
        self._paths.append(folders)
        return True

    def _providers(self, folders: tuple[str, ...]) -> dict[str, str]:
        return {name: folder for folder in folders[::-1] for name in self._names_in(folder)}

    def _is_a_library(self, name: str) -> bool:
        is_standard = name in sys.stdlib_module_names
        return is_standard or machinery.PathFinder.find_spec(name, self._libraries) is not None


def _module_names(folder: str) -> Iterator[str]:
    """List what can be imported from a folder. One that holds only data is no package."""
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if not entry.is_dir():
                if (name := inspect.getmodulename(entry.name)) and name != "__init__":
                    yield name
            elif entry.name.isidentifier() and _has_code(Path(entry)):
                yield entry.name


def _has_code(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in ("*.py", "*/*.py", "*/*/*.py"))
