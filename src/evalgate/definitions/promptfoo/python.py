"""Loads the Python files that a promptfoo configuration names, when a suite runs."""

import hashlib
import importlib.util
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evalgate.definitions.casefiles.faults import located
from evalgate.definitions.promptfoo.files import existing
from evalgate.schema.errors import suggestion
from evalgate.tracing.trace import describe_exception

_LOCK = threading.RLock()


def load_function(path: Path, name: str) -> Callable[..., Any]:
    """Find a function, or `Class.method`, in a file. The file is imported once."""
    found: Any = _module(existing(path).resolve())
    for part in name.split("."):
        if not hasattr(found, part):
            own = [key for key in vars(found) if not key.startswith("_")]
            raise located(path, None, f"it defines no {name!r}. {suggestion(part, own)}")
        found = getattr(found, part)
    if not callable(found):
        raise located(path, None, f"{name!r} is not a function")
    function: Callable[..., Any] = found
    return function


def _module(path: Path) -> object:
    # Two configurations may each have a provider.py.
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    with _LOCK:
        if str(path.parent) not in sys.path:
            sys.path.insert(0, str(path.parent))
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, path)
            if spec is None:
                raise located(path, None, "this is not a Python file. End its name in .py.")
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                # Not through the loader, whose cache can miss an edit.
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
            except (Exception, SystemExit) as error:
                del sys.modules[name]
                raise located(
                    path, None, f"it failed to load: {describe_exception(error)}"
                ) from None
        return sys.modules[name]
