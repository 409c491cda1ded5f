"""Keeps suites and the pytest process around them out of each other's way."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn
from unittest.mock import patch

from evalgate.definitions.discovery import SUFFIX
from evalgate.pipeline.settings import Settings
from evalgate.runner.capture import routed_output
from evalgate.schema.text import printable


@contextmanager
def apart_from_tests(settings: Settings) -> Iterator[None]:
    """Hides the folders of ordinary tests, whose `helpers.py` is not a suite's `helpers.py`."""
    path_before = list(sys.path)
    folders = {entry for entry in path_before if _holds_only_tests(Path(entry), settings)}
    tops = {name for name, module in list(sys.modules.items()) if _folder(module) in folders}
    hidden = {name: sys.modules.pop(name) for name in tops if "." not in name}
    try:
        yield
    finally:
        sys.modules.update(hidden)
        sys.path += [entry for entry in path_before if entry not in sys.path]


def _holds_only_tests(folder: Path, settings: Settings) -> bool:
    if folder in (settings.root, settings.folder) or not folder.is_relative_to(settings.root):
        return False
    has_tests = (folder / "conftest.py").exists() or any(folder.glob("test_*.py"))
    return has_tests and "site-packages" not in folder.parts and not any(folder.rglob(f"*{SUFFIX}"))


def _folder(module: object) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return os.path.dirname(file) if isinstance(file, str) else None


@contextmanager
def guarding_process() -> Iterator[None]:
    """Masks what suites print, and keeps their `os._exit(0)` from ending pytest green."""
    stream, exit_now, ours = sys.stderr, os._exit, os.getpid()

    def guarded(status: int) -> NoReturn:
        if status == 0 and os.getpid() == ours:
            sys.exit(status)
        exit_now(status)

    with (
        patch.object(os, "_exit", guarded),
        routed_output(lambda text: print(printable(text), file=stream)),
    ):
        yield
