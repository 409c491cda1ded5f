"""Names and changes files in ways that also hold on Windows."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_TRIES, _PAUSE_SECONDS = 100, 0.01


def relative_path(path: str | os.PathLike[str], start: str | os.PathLike[str] = os.curdir) -> str:
    """Give the way from `start` to `path`, or the whole path if it is on another drive."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.path.abspath(path)


def once_free(action: Callable[[], T]) -> T:
    """Open, replace or delete a file, which Windows refuses while another process is at it."""
    for _ in range(_TRIES if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            return action()
        time.sleep(_PAUSE_SECONDS)
    return action()
