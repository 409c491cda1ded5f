"""Imports httpx without its command line."""

import sys
from importlib import import_module


def load_httpx() -> None:
    """Where click is installed, httpx would import it, rich and pygments, and take twice as long.

    It does without them when the import of its command line fails.
    """
    if "httpx" not in sys.modules:
        sys.modules["httpx._main"] = None  # type: ignore[assignment]
    try:
        import_module("httpx")
    finally:
        if sys.modules.get("httpx._main") is None:
            sys.modules.pop("httpx._main", None)
