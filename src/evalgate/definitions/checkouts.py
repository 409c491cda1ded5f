"""Refuses code that was imported from another checkout of the same repository."""

import functools
import os
import re
import sys
from pathlib import Path

from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import Aborted
from evalgate.schema.lazy_regex import lazy_regex

ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}

_OWN_PACKAGE = Path(__file__).resolve().parents[1]
_REMOTE_URL = lazy_regex(r"^\s*url\s*=\s*(.+?)(?:/?\.git)?/?\s*$", re.MULTILINE)


@dataclass(frozen=True)
class Checkout:
    folder: Path
    # The git directory that all worktrees of a repository share.
    repository: Path

    def is_other_worktree(self, other: "Checkout") -> bool:
        return self.repository == other.repository and self.folder != other.folder

    def is_other_clone(self, other: "Checkout") -> bool:
        return self.repository != other.repository and bool(self._addresses & other._addresses)

    @functools.cached_property
    def _addresses(self) -> set[str]:
        return {str(self.folder), *_REMOTE_URL.findall(_read(self.repository / "config"))}


class CheckoutGuard:
    """Watches the imports of code in `folder`, which an editable install can lead elsewhere."""

    def __init__(self, folder: Path) -> None:
        self._ours = checkout_of(folder)
        self._module_count = 0
        self._cleared: set[str] = set()

    def check_new_imports(self) -> None:
        if self._ours and len(sys.modules) != self._module_count:
            self.check_imports()

    def check_imports(self) -> None:
        if (ours := self._ours) is None:
            return
        modules = sys.modules.copy()
        for name, module in modules.items():
            file = _file_of(module)
            if file is None or file in self._cleared or name == "__main__":
                continue
            if other := _other_checkout(ours, file):
                raise Aborted(
                    f"The module {name!r} was imported from {file}, in the checkout "
                    f"{other.folder}, so the code of this one, {ours.folder}, would not be tested. "
                    "Install the package from this checkout, in an environment of its own, or put "
                    "its folder first in PYTHONPATH."
                )
            self._cleared.add(file)
        self._module_count = len(modules)


def checkout_of(folder: Path) -> Checkout | None:
    """Find the git checkout that `folder` is source code of. Installed code has none."""
    folder = Path(os.path.realpath(folder))
    if "site-packages" in folder.parts or folder.is_relative_to(_OWN_PACKAGE):
        return None
    for above in (folder, *folder.parents):
        if found := checkout_at(above):
            return found
        if any(os.path.exists(above / mark) for mark in ENVIRONMENT_MARKS):
            break
    return None


def checkout_at(folder: Path) -> Checkout | None:
    git = folder / ".git"
    if os.path.isfile(git):
        git = folder / _read(git).removeprefix("gitdir:").strip()
    elif not os.path.isdir(git):
        return None
    return Checkout(folder, Path(os.path.realpath(git / _read(git / "commondir").strip())))


def _other_checkout(ours: Checkout, file: str) -> Checkout | None:
    if "site-packages" in file or file.startswith(os.path.dirname(os.__file__) + os.sep):
        return None
    theirs = _checkout_of_module(os.path.dirname(file))
    if theirs is None or ours.is_other_worktree(theirs):
        return theirs
    if not ours.is_other_clone(theirs):
        return None
    # Two projects may have been cloned from one template, and share nothing else.
    inside = os.path.relpath(os.path.realpath(file), theirs.folder)
    return theirs if os.path.exists(ours.folder / inside) else None


@functools.cache
def _checkout_of_module(folder: str) -> Checkout | None:
    return checkout_of(Path(folder))


def _file_of(module: object) -> str | None:
    try:  # An ordinary attribute access would load a lazy module.
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return file if isinstance(file, str) and os.path.isabs(file) else None


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
